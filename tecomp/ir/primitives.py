"""The operations that a `Call` can name. All operands of a call have one dtype, which is never a 16-bit float."""

from __future__ import annotations

from typing import NamedTuple


class Primitive(NamedTuple):
    arity: int
    kinds: str  # the `dtypes.kind` letters that it takes
    result: str  # "same", "component", "complex", or a dtype
    cost: int  # roughly, in vector instructions


def _rows(names: str, arity: int, kinds: str, result: str = "same", cost: int = 1) -> dict[str, Primitive]:
    return dict.fromkeys(names.split(), Primitive(arity, kinds, result, cost))


# Families of functions with a whole order. Each member is a primitive, such as "besselj2".
MAX_ORDER = 16
ORDERED = {
    f"{family}{order}": (family, order)
    for family in ("besselj", "bessely", "besseli", "besselk", "polygamma")
    for order in range(MAX_ORDER + 1)
}

PRIMITIVES: dict[str, Primitive] = {
    # Integers wrap.
    **_rows("add sub mul", 2, "iufc"),
    **_rows("neg", 1, "iufc"),
    **_rows("abs", 1, "iufc", "component"),
    **_rows("sign", 1, "iufc", cost=3),
    **_rows("div", 2, "fc", cost=10),
    # An integer divided by 0 gives 0, and the least integer by -1 wraps. On floats these are NumPy's
    # floor_divide, remainder and fmod.
    **_rows("floordiv floormod truncmod", 2, "iuf", cost=20),
    **_rows("truncdiv", 2, "iu", cost=20),
    **_rows("power", 2, "iufc", cost=60),
    # NaN propagates.
    **_rows("min max", 2, "biufc"),
    # Bitwise, and eager on bools: the lazy forms are `Select`s. Shifts past the width are as in NumPy.
    **_rows("and or xor", 2, "biu"),
    **_rows("not", 1, "biu"),
    **_rows("shl shr", 2, "iu"),
    **_rows("eq ne lt le", 2, "biufc", "bool"),
    **_rows("isnan isinf isfinite", 1, "fc", "bool"),
    **_rows("floor ceil trunc round", 1, "f"),
    **_rows("sqrt rsqrt", 1, "fc", cost=15),
    **_rows("exp expm1 log log1p log2 log10 sigmoid tanh sin cos", 1, "fc", cost=25),
    **_rows("tan asin acos atan sinh cosh", 1, "fc", cost=60),
    **_rows("erf", 1, "f", cost=30),
    **_rows("asinh acosh atanh cbrt erfc erfinv", 1, "f", cost=60),
    **_rows(" ".join(["gamma", "loggamma", *ORDERED]), 1, "f", cost=200),
    **_rows("atan2", 2, "f", cost=60),
    **_rows("real imag", 1, "c", "component", cost=0),
    **_rows("conj", 1, "c"),
    **_rows("complex", 2, "f", "complex", cost=0),
    # The rest are the compiler's own.
    **_rows("add_overflows sub_overflows mul_overflows", 2, "i", "bool"),
    **_rows("rounded", 1, "fc", cost=0),  # its operand; keeps a multiply from fusing with an add that reads it
    **_rows("fma", 3, "f"),  # rounds once where the target has the instruction, else twice
    **_rows("dot2", 2, "i"),  # of int32s that each hold two int16s: the sum of the two products, which wraps
    **_rows("dot4", 2, "i"),  # the same, of one that holds four uint8s and one that holds four int8s
    # Of int32s that each hold two bfloat16s: the sum of the two products. It is only ever the source of a sum.
    **_rows("bfloat_dot", 2, "i", "float32"),
    # (a float32's bits, and two such words): that sum's step as x86 has it, which flushes subnormal numbers.
    **_rows("bfloat_step", 3, "i", "float32"),
    **_rows("lesser greater", 2, "f"),  # `min` and `max` that give their second operand if either is NaN
    # (steps, most, least, others): the size of even blocks, as `schedule.domain.Blocks` says. Unless `others` is 0, it
    # depends on the number of threads, so it must never shape a reduction.
    **_rows("block_size", 4, "i"),
    **_rows("opaque", 1, "f", cost=0),  # a constant whose value LLVM must not see
    **_rows("rarely", 1, "iuf", cost=0),  # marks a `then` branch of the vector math that is skipped if no lane takes it
    # (x, n): an angle within pi/2 of 0 whose sine is that of x + n pi/2. A GPU has no C library, and uses this.
    **_rows("sine_angle", 2, "f", cost=200),
    # Calls of the C library, one for each lane, for rare arguments and rare functions.
    **_rows("libm_sin libm_cos libm_tan libm_tgamma libm_lgamma", 1, "f", cost=200),
    **_rows("libm_fmod libm_jn libm_yn", 2, "f", cost=200),
}
