"""What a call costs, in vector instructions, where that depends on its operands."""

from __future__ import annotations

from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Const, Expr
from tecomp.ir.primitives import PRIMITIVES

_LARGEST_EXPONENT = 64
_STEP = 3  # instructions for one multiplication that keeps its rounding error


def multiplied_exponent(node: Expr) -> float | None:
    """The exponent of a real power that is computed by multiplying: a small constant, whole or a whole and a half."""
    match node:
        case Call("power", (_, Const(value=exponent))) if dtypes.is_float(node.dtype):
            return exponent if 0 < abs(exponent) <= _LARGEST_EXPONENT and (2 * exponent).is_integer() else None
    return None


def call_cost(node: Call) -> int:
    exponent = multiplied_exponent(node)
    if exponent is None:
        return PRIMITIVES[node.op].cost
    start = PRIMITIVES["div"].cost * (exponent < 0) + PRIMITIVES["sqrt"].cost * (not exponent.is_integer())
    return start + _STEP * int(abs(exponent)).bit_length()
