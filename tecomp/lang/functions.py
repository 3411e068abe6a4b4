"""Constants, conditions and scalar functions. On whole tensors, the functions apply to every element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tecomp.errors import DefinitionError, public
from tecomp.ir import dtypes
from tecomp.ir.primitives import MAX_ORDER
from tecomp.lang.expr import Expr, as_expr, call, describe, dispatch

F = TypeVar("F", bound=Callable[..., Any])

_BFLOAT16_MAX = (2 - 2**-7) * 2.0**127


@public
def const(value: Any, dtype: Any = None) -> Expr:
    """A number of exactly `dtype`. With no dtype, it is weak, like the Python number itself.

    >>> te.const(3, "uint8").dtype
    'uint8'
    """
    return as_expr(value) if dtype is None else as_expr(value).astype(dtype)


def _finite_range(dtype: str) -> tuple[float, float]:
    if dtypes.is_complex(dtype):
        raise DefinitionError(f"{dtype} has no least or greatest value")
    if not dtypes.is_float(dtype):
        return dtypes.integer_range(dtype)
    greatest = _BFLOAT16_MAX if dtype == "bfloat16" else float(np.finfo(dtype).max)
    return -greatest, greatest


@public
def min_value(dtype: Any) -> Expr:
    """The least finite value of `dtype`.

    >>> te.min_value("float16")
    -65500.0
    """
    return const(_finite_range(dtypes.canonical(dtype))[0], dtype)


@public
def max_value(dtype: Any) -> Expr:
    """The greatest finite value of `dtype`.

    >>> te.max_value("int8")
    127
    """
    return const(_finite_range(dtypes.canonical(dtype))[1], dtype)


@public
def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t` if `cond` holds, else `f`. Only the chosen branch touches memory.

    >>> A = te.placeholder((4,), name="A")
    >>> te.compute((5,), lambda i: te.if_then_else(i < 4, A[i], 0)).dtype
    'float32'
    """
    return dispatch("select", cond, t, f)


@public
def all(*conditions: Any) -> Expr:
    """Whether every condition holds. Each guards the reads of those after it.

    >>> n = te.var("n")
    >>> te.all(0 < n, n < 8)
    0 < n and n < 8
    """
    return call("all", *conditions)


@public
def any(*conditions: Any) -> Expr:
    """Whether some condition holds. One is evaluated only if none before it holds.

    >>> n = te.var("n")
    >>> te.any(n < 1, n == 8)
    n < 1 or n == 8
    """
    return call("any", *conditions)


@public
def clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    """`x`, raised to `a_min` and then lowered to `a_max`. None is no bound.

    >>> te.clip(te.var("n"), 0, 8)
    min(max(n, 0), 8)
    """
    if a_min is None or a_max is None:
        op, bound = ("at_most", a_max) if a_min is None else ("at_least", a_min)
        return dispatch("pos", x) if bound is None else dispatch(op, x, bound)
    return dispatch("clip", x, a_min, a_max)


@public
def sinc(x: Any) -> Any:
    """`sin(pi x) / (pi x)`, as in NumPy, and 1 at 0.

    >>> te.sinc(te.var("x", "float64")).dtype
    'float64'
    """
    return dispatch("sinc", x)


def _published(function: F, name: str, summary: str, arguments: str, shown: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}\n\n>>> te.{name}({arguments})\n{shown}\n"
    return public(function)


def _unary(name: str, summary: str, dtype: str = "float64", op: str = "") -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return dispatch(op or name, x)

    return _published(function, name, summary, f'te.var("x", "{dtype}")', f"{op or name}(x)")


def of_order(family: str, n: Any, x: Any) -> Any:
    """A member of one of the families in `ir.primitives.ORDERED`."""
    lowest = 0 if family == "polygamma" else -MAX_ORDER
    if not isinstance(n, int | float | np.integer | np.floating) or n not in range(lowest, MAX_ORDER + 1):
        raise DefinitionError(
            f"the order of {family} must be a fixed whole number from {lowest} to {MAX_ORDER}, but is {describe(n)}"
        )
    value = dispatch(f"{family}{int(-n if n < 0 else n)}", x)
    return -value if n < 0 and n % 2 and family in ("besselj", "bessely") else value


def _family(name: str, summary: str) -> Callable[[Any, Any], Any]:
    def function(n: Any, x: Any) -> Any:
        return of_order(name, n, x)

    summary += f" `n` is a fixed whole number, at most {MAX_ORDER}."
    return _published(function, name, summary, '2, te.var("x", "float64")', f"{name}2(x)")


def _binary(name: str, op: str, summary: str, shown: str, dtype: str = "int64") -> Callable[[Any, Any], Any]:
    def function(x: Any, y: Any) -> Any:
        return dispatch(op, x, y)

    return _published(function, name, summary, f'te.var("x", "{dtype}"), 8', shown)


exp = _unary("exp", "e to the power `x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "`log(1 + x)`, accurate near 0.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
asin = _unary("asin", "The inverse sine, in radians.")
acos = _unary("acos", "The inverse cosine, in radians.")
atan = _unary("atan", "The inverse tangent, in radians.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "`1 - erf(x)`, accurate for a large `x`.")
erfinv = _unary("erfinv", "The inverse of `erf`.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
cbrt = _unary("cbrt", "The real cube root.")
gamma = _unary("gamma", "The gamma function.")
loggamma = _unary("loggamma", "`log(abs(gamma(x)))`, which SciPy calls `gammaln`.")
digamma = _unary("digamma", "The derivative of `loggamma`.", op="polygamma0")
polygamma = _family("polygamma", "Derivative number `n` of `digamma`.")
besselj = _family("besselj", "The Bessel function of the first kind, of order `n`.")
bessely = _family("bessely", "The Bessel function of the second kind, of order `n`.")
besseli = _family("besseli", "The modified Bessel function of the first kind, of order `n`.")
besselk = _family("besselk", "The modified Bessel function of the second kind, of order `n`.")
abs = _unary("abs", "The absolute value.")
sign = _unary("sign", "-1, 0 or 1, by the sign of `x`; NaN for NaN.")
floor = _unary("floor", "The nearest whole number that is not above `x`, in its dtype.")
ceil = _unary("ceil", "The nearest whole number that is not below `x`, in its dtype.")
trunc = _unary("trunc", "`x` without its fraction, in its dtype.")
round = _unary("round", "The nearest whole number, ties to even, in the dtype of `x`.")
isnan = _unary("isnan", "Whether `x` is NaN.")
isinf = _unary("isinf", "Whether `x` is infinite.")
isfinite = _unary("isfinite", "Whether `x` is neither NaN nor infinite.")
real = _unary("real", "The real part.", "complex128")
imag = _unary("imag", "The imaginary part.", "complex128")
conj = _unary("conj", "The complex conjugate.", "complex128")

power = _binary("power", "power", "`x ** y`.", "power(x, 8.0)", "float64")
atan2 = _binary("atan2", "atan2", "The angle whose tangent is `x / y`, from -pi to pi.", "atan2(x, 8.0)", "float64")
minimum = _binary("minimum", "min", "The lesser of two values. NaN propagates.", "min(x, 8)")
maximum = _binary("maximum", "max", "The greater of two values. NaN propagates.", "max(x, 8)")
div = _binary("div", "c_division", "Division as in C: that of integers rounds towards 0.", "truncdiv(x, 8)")
fmod = _binary("fmod", "truncmod", "The remainder with the sign of `x`.", "truncmod(x, 8.0)", "float64")
floordiv = _binary("floordiv", "floordiv", "`x // y`: the quotient, rounded down.", "x // 8")
floormod = _binary("floormod", "floormod", "`x % y`: the remainder with the sign of `y`.", "x % 8")
indexdiv = _binary("indexdiv", "floordiv", "`x // y`, under TVM's name.", "x // 8")
indexmod = _binary("indexmod", "floormod", "`x % y`, under TVM's name.", "x % 8")
ceildiv = _binary("ceildiv", "ceildiv", "The quotient, rounded up.", "(x - 1) // 8 + 1")
truncdiv = _binary("truncdiv", "truncdiv", "The quotient, rounded towards 0.", "truncdiv(x, 8)")
truncmod = _binary("truncmod", "truncmod", "The remainder of `truncdiv`, with the sign of `x`.", "truncmod(x, 8)")
