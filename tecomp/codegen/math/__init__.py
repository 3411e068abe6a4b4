"""Math functions and 16-bit casts as branch-free arithmetic, which vectorizes like any other expression."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tecomp.codegen.math import bessel, exponential, halves, logarithm, power, rounding, special, trigonometric
from tecomp.ir import dtypes
from tecomp.ir.costs import multiplied_exponent
from tecomp.ir.expr import Call, Cast, Expr
from tecomp.ir.primitives import ORDERED
from tecomp.ir.terms import Term, call, where
from tecomp.target import Target


def _sign(x: Term) -> Term:
    return where(x < 0, -1, where(x > 0, 1, abs(x)))


def _in_double(function: Callable[..., Term], *order: int) -> Callable[[Term], Term]:
    return lambda x: function(*order, x.astype("float64")).astype(x.dtype)


_FAMILIES = {
    "besselj": bessel.besselj, "bessely": bessel.bessely, "besseli": bessel.besseli, "besselk": bessel.besselk,
    "polygamma": special.polygamma,
}  # fmt: skip


@functools.cache
def _float_functions(fused: bool, rounds: bool) -> dict[str, Callable[..., Term]]:
    functions: dict[str, Callable[..., Term]] = {
        "exp": exponential.exp, "expm1": exponential.expm1, "sigmoid": exponential.sigmoid, "erf": exponential.erf,
        "sinh": exponential.sinh, "cosh": exponential.cosh, "tanh": exponential.tanh,
        "log": logarithm.log, "log2": logarithm.log2, "log10": logarithm.log10, "log1p": logarithm.log1p,
        **{op: functools.partial(trigonometric.circular, op, fused=fused) for op in ("sin", "cos", "tan")},
        "asin": trigonometric.asin, "acos": trigonometric.acos,
        "atan": trigonometric.atan, "atan2": trigonometric.atan2,
        "asinh": logarithm.asinh, "acosh": logarithm.acosh, "atanh": logarithm.atanh,
        "cbrt": _in_double(special.cbrt), "erfc": _in_double(special.erfc), "erfinv": _in_double(special.erfinv),
        "gamma": _in_double(lambda x: call("libm_tgamma", x)), "loggamma": _in_double(lambda x: call("libm_lgamma", x)),
        **{op: _in_double(_FAMILIES[family], order) for op, (family, order) in ORDERED.items()},
        "power": functools.partial(power.float_power, fused=fused),
        "floordiv": rounding.floordiv, "floormod": rounding.floormod,
        "sign": _sign, "rsqrt": lambda x: 1 / call("sqrt", x),
    }  # fmt: skip
    if fused:
        functions.update(truncmod=rounding.fmod)
    if not rounds:
        functions.update(round=rounding.round_to_even, floor=rounding.floor, ceil=rounding.ceil, trunc=rounding.trunc)
    return functions


def expand(node: Expr, target: Target) -> Expr | None:
    """`node` in simpler operations, which may need expanding in turn, or None if the target takes it as it is."""
    operands = [Term(arg) for arg in node.args]
    if isinstance(node, Cast):
        sides = {operands[0].dtype, node.dtype}
        native = len(sides) == 1 or (target.half_casts and sides == {"float16", "float32"})
        return None if native or not any(map(dtypes.is_half, sides)) else halves.cast(operands[0], node.dtype).node
    if not isinstance(node, Call):
        return None
    if (exponent := multiplied_exponent(node)) is not None:
        return power.constant_power(operands[0], exponent, target.fma).node
    if target.is_gpu and node.op in ("libm_sin", "libm_cos", "libm_tan"):
        return trigonometric.of_huge_angle(node.op.removeprefix("libm_"), *operands).node
    if dtypes.is_float(node.dtype):
        function = _float_functions(target.fma, target.rounding).get(node.op)
        return function(*operands).node if function else None
    return power.integer_power(*operands).node if node.op == "power" else None
