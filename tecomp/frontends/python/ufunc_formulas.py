"""What each ufunc, of NumPy or of `scipy.special`, does to one element."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.arithmetic import NUMPY_NAMES
from tecomp.lang.expr import as_expr, call
from tecomp.ops import bits

Formula = Callable[..., Any]


def _log_of_sum(x: Any, y: Any, unit: float) -> Any:
    """In the base whose natural logarithm is `unit`. Equal operands may be infinite, and share the gradient."""
    unequal = te.maximum(x, y) + te.log1p(te.exp(-abs(x - y) * unit)) / unit
    return te.if_then_else(x == y, x * 0.5 + y * 0.5 + math.log(2) / unit, unequal)


def _hypot(x: Any, y: Any) -> Any:
    """A power of two brings the operands to where their squares neither overflow nor underflow."""
    octaves, greater = np.finfo(x.dtype).maxexp, te.maximum(abs(x), abs(y))
    edge, far = 2.0 ** (octaves * 3 // 8), te.const(2.0 ** (octaves * 3 // 4), x.dtype)
    scale = te.if_then_else(greater > edge, 1 / far, te.if_then_else(greater < 1 / edge, far, 1))
    return te.if_then_else(te.isinf(x) | te.isinf(y), math.inf, te.sqrt((x * scale) ** 2 + (y * scale) ** 2) / scale)


def _unless_nan(pick: Formula) -> Formula:
    return lambda x, y: te.if_then_else(te.isnan(y), x, te.if_then_else(te.isnan(x), y, pick(x, y)))


def _fraction(x: Any) -> Any:
    return bits.copysign(te.if_then_else(te.isinf(x), 0, x - te.trunc(x)), x)


def _times_log(log: Formula) -> Formula:
    return lambda x, y: te.if_then_else((x == 0) & ~te.isnan(y), 0, x * log(y))


def _logit(p: Any) -> Any:
    """Near one half, the quotient would lose the digits that matter."""
    return te.if_then_else(abs(p - 0.5) < 0.25, 2 * te.atanh(2 * p - 1), te.log(p / (1 - p)))


# By the kinds of dtypes that they take. A ufunc with several results has a formula for each.
_NUMPY: dict[str, dict[str, Any]] = {
    "biufc": {
        "fmin": _unless_nan(te.minimum),
        "fmax": _unless_nan(te.maximum),
        "reciprocal": lambda x: te.div(1, x),
        "divmod": (te.floordiv, te.floormod),
        "float_power": te.power,
        "exp2": lambda x: te.power(2, x),
        "bitwise_count": bits.bit_count,
    },
    "if": {
        "hypot": _hypot,
        "logaddexp": functools.partial(_log_of_sum, unit=1.0),
        "logaddexp2": functools.partial(_log_of_sum, unit=math.log(2)),
        **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
        **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
        "heaviside": lambda x, at_zero: te.if_then_else(x == 0, at_zero, te.maximum(te.sign(x), 0)),
        "signbit": bits.signbit,
        "copysign": bits.copysign,
        "nextafter": bits.nextafter,
        "modf": (_fraction, te.trunc),
        "ldexp": bits.ldexp,
        "frexp": (lambda x: bits.ldexp(x, -bits.binary_exponent(x)), bits.binary_exponent),
    },
}
_SCIPY: dict[str, Formula] = {
    "loggamma": lambda x: te.if_then_else(x < 0, math.nan, te.loggamma(x)),
    "logit": _logit,
    "log_expit": lambda x: -_log_of_sum(0, -x, 1.0),
    "ndtr": lambda x: te.erfc(x * -math.sqrt(0.5)) * 0.5,
    "xlogy": _times_log(te.log),
    "xlog1py": _times_log(te.log1p),
}


def is_special(function: Any) -> bool:
    """Whether it is one of `scipy.special`'s, which is loaded only if the user has imported it."""
    return getattr(sys.modules.get("scipy.special"), getattr(function, "__name__", ""), None) is function


def formulas_of(ufunc: np.ufunc, types: list[str]) -> tuple[Formula, ...]:
    """One for each result, on operands of these dtypes; or none."""
    name, kinds = ufunc.__name__, set(map(dtypes.kind, types))
    if getattr(np, name, None) is ufunc:
        found = next((table[name] for taken, table in _NUMPY.items() if name in table and kinds <= set(taken)), None)
    elif is_special(ufunc) and (kinds == {"f"} or name in ("expm1", "log1p")):
        found = _SCIPY.get(name)
    else:
        return ()
    if name in NUMPY_NAMES:
        return (functools.partial(call, NUMPY_NAMES[name]),)
    if found is None or (name == "nextafter" and dtypes.is_half(types[0])):
        return ()
    return tuple(map(_in_working_dtypes, found if isinstance(found, tuple) else [found]))


def _in_working_dtypes(formula: Formula) -> Formula:
    return lambda *values: formula(*[x.astype(dtypes.working(x.dtype)) for x in map(as_expr, values)])
