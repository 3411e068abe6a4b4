"""The words of the stored formats, each beside what it means to today's compiler.

Files are readable for good: a stored word is never removed or given another meaning. When the compiler renames
something, only the right-hand side changes.
"""

from __future__ import annotations

VERSION = 2


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


# Stored name: key of `ir.primitives.PRIMITIVES`. Primitives that only lowering makes have no stored name.
FUNCTIONS = {
    "subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg",
    "floor_divide": "floordiv", "remainder": "floormod", "trunc_divide": "truncdiv", "fmod": "truncmod",
    "minimum": "min", "maximum": "max", "left_shift": "shl", "right_shift": "shr",
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le",
    **_same("add abs sign power and or xor not isnan isinf isfinite floor ceil trunc round sqrt rsqrt"),
    **_same("exp expm1 log log1p log2 log10 sigmoid tanh sin cos tan asin acos atan sinh cosh erf atan2"),
    **_same("asinh acosh atanh cbrt erfc erfinv gamma loggamma"),
    **{f"{name}{n}": f"{name}{n}" for name in "besselj bessely besseli besselk polygamma".split() for n in range(17)},
    **_same("real imag conj complex rounded"),
}  # fmt: skip
FUNCTION_NAMES = {primitive: name for name, primitive in FUNCTIONS.items()}

# The compiler's own names for these are the stored ones.
REDUCERS = ("sum", "prod", "min", "max", "argmin", "argmax")
COMBINES = ("set", "add", "mul", "min", "max", "and", "or", "xor")
REQUIREMENT_ERRORS = ("shape", "bounds")
DIRECTIVES = (
    "split", "split_parts", "fuse", "reorder", "vectorize", "unroll", "parallel", "compute_at", "compute_inline",
    "compute_root", "cache_read", "cache_write", "rfactor", "bind", "share",
)  # fmt: skip
