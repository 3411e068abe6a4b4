"""Scalar functions applied to every element, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tecomp.errors import DefinitionError, public
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.arithmetic import NUMPY_NAMES
from tecomp.lang.expr import call, is_indexed
from tecomp.lang.promotion import promote, rank
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_integer, as_tensor, element, is_scalar, stage, strong
from tecomp.ops.sizes import Needs

# Functions for which NumPy, unlike `te`, first casts an operand of a lower kind to these dtypes.
_NARROWEST_LOOPS = {"conjugate": "int8", "square": "int8", "fabs": "float16", "rint": "float16"}


def mapped(name: str, function: Callable[..., Any], *operands: Any) -> Tensor:
    """`function` of the operands' elements. Scalars reach it as they are, so weak ones stay weak."""
    needs = Needs(name)
    items = [x if is_scalar(x) and not is_indexed(x) else as_tensor(x) for x in operands]
    shape = needs.broadcast(*[x.shape for x in items if isinstance(x, Tensor)])

    def formula(*i: Any) -> Any:
        return strong(function(*[element(x, i, shape) if isinstance(x, Tensor) else x for x in items]))

    return stage(name, shape, formula, needs)


def elementwise(op: str, *operands: Any) -> Tensor:
    """An operation from `lang.arithmetic.OPERATIONS`."""
    return mapped(op, lambda *values: call(op, *values), *operands)


def ufunc(name: str, *operands: Any) -> Tensor:
    """The scalar function that NumPy calls `name`."""
    if name in _NARROWEST_LOOPS:
        x, least = as_tensor(operands[0]), _NARROWEST_LOOPS[name]
        operands = (astype(x, promote(x.dtype, least)) if rank(x.dtype) < rank(least) else x,)
    return elementwise(NUMPY_NAMES.get(name, name), *operands)


def _publish(function: Callable[..., Tensor], name: str, meaning: str, example: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning or f'`np.{name}`'}, element by element.\n\n>>> ops.{name}({example}).shape\n(2, 3)\n"


def _unary(name: str, meaning: str = "") -> Callable[[Any], Tensor]:
    def function(x: Any) -> Tensor:
        return ufunc(name, x)

    _publish(function, name, meaning, 'te.placeholder((2, 3), "int32")')
    return public(function)


def _as_float(x: Any) -> Tensor:
    """A special function of integers is float64: in float16, most of its values would overflow."""
    tensor = as_tensor(x)
    return astype(tensor, "float64") if rank(tensor.dtype) <= 1 else tensor


def _special(name: str) -> Callable[[Any], Tensor]:
    def function(x: Any) -> Tensor:
        return mapped(name, getattr(te, name), _as_float(x))

    _publish(function, name, f"`te.{name}`", "te.placeholder((2, 3))")
    return public(function)


def _family(name: str) -> Callable[[Any, Any], Tensor]:
    def function(n: Any, x: Any) -> Tensor:
        return mapped(name, lambda value: getattr(te, name)(n, value), _as_float(x))

    _publish(function, name, f"`te.{name}`", "1, te.placeholder((2, 3))")
    return public(function)


def _binary(name: str) -> Callable[[Any, Any], Tensor]:
    def function(x1: Any, x2: Any) -> Tensor:
        return ufunc(name, x1, x2)

    _publish(function, name, "", 'te.placeholder((2, 1), "int32"), te.placeholder((3,), "int32")')
    return public(function)


exp, expm1, log, log1p, log2, log10, sqrt = map(_unary, "exp expm1 log log1p log2 log10 sqrt".split())
sin, cos, tan, arcsin, arccos, arctan = map(_unary, "sin cos tan arcsin arccos arctan".split())
sinh, cosh, tanh, floor, ceil, trunc = map(_unary, "sinh cosh tanh floor ceil trunc".split())
negative, absolute, sign, real, imag, conjugate = map(_unary, "negative absolute sign real imag conjugate".split())
isnan, isinf, isfinite, logical_not, invert = map(_unary, "isnan isinf isfinite logical_not invert".split())
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`")
erf = _unary("erf", "The error function")
arcsinh, arccosh, arctanh, cbrt = map(_unary, "arcsinh arccosh arctanh cbrt".split())
sinc, erfc, erfinv, gamma, loggamma, digamma = map(_special, "sinc erfc erfinv gamma loggamma digamma".split())
polygamma, besselj, bessely, besseli, besselk = map(_family, "polygamma besselj bessely besseli besselk".split())

add, subtract, multiply, divide, power = map(_binary, "add subtract multiply divide power".split())
floor_divide, remainder, fmod, arctan2 = map(_binary, "floor_divide remainder fmod arctan2".split())
minimum, maximum, equal, not_equal = map(_binary, "minimum maximum equal not_equal".split())
less, less_equal, greater, greater_equal = map(_binary, "less less_equal greater greater_equal".split())
logical_and, logical_or, logical_xor = map(_binary, "logical_and logical_or logical_xor".split())
bitwise_and, bitwise_or, bitwise_xor = map(_binary, "bitwise_and bitwise_or bitwise_xor".split())
left_shift, right_shift = map(_binary, "left_shift right_shift".split())

# NumPy's other names for the same functions.
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh = arcsinh, arccosh, arctanh
abs, conj, mod, true_divide = absolute, conjugate, remainder, divide


@public
def round(a: Any, decimals: int = 0) -> Tensor:
    """The nearest multiple of `10 ** -decimals`; halves go to the even one.

    >>> ops.round(te.placeholder((4,)), 2).dtype
    'float32'
    """
    x, digits = as_tensor(a), as_integer(decimals, "round: decimals")
    if dtypes.is_complex(x.dtype):
        return elementwise("complex", round(real(x), digits), round(imag(x), digits))
    if digits == 0 or (digits > 0 and dtypes.kind(x.dtype) in "biu"):
        return x if dtypes.is_integer(x.dtype) else ufunc("rint", x)
    scale = te.power(10.0, digits if digits > 0 else -digits)

    def rounded(value: Any) -> Any:
        whole = te.round(value * scale) / scale if digits > 0 else te.round(value / scale) * scale
        return whole.astype(x.dtype)

    return mapped("round", rounded, x)


@public
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere.

    >>> A = te.placeholder((2, 3))
    >>> ops.where(A > 0, A, 0.0).dtype
    'float32'
    """
    return elementwise("select", condition, x, y)


@public
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    """`a`, limited to an interval. A bound that is None does not limit.

    >>> ops.clip(te.placeholder((2, 3), "int8"), 0, None).dtype
    'int8'
    """
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise DefinitionError("clip: min and max are other names for a_min and a_max, so give each bound once")
    x, low, high = as_tensor(a), min if a_min is None else a_min, max if a_max is None else a_max
    if low is None:
        return x if high is None else elementwise("at_most", x, high)
    return elementwise("at_least", x, low) if high is None else elementwise("clip", x, low, high)


@public
def astype(x: Any, dtype: Any) -> Tensor:
    """`x` in another dtype. A float saturates when it becomes an integer, NaN to 0.

    >>> ops.astype(te.placeholder((2, 3)), np.int16).dtype
    'int16'
    """
    tensor, wanted = as_tensor(x), dtypes.canonical(dtype)
    return tensor if tensor.dtype == wanted else mapped("astype", lambda value: value.astype(wanted), tensor)
