"""The values that a pure expression may take when its variables lie in intervals of numbers. Integers wrap."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tecomp.arith.evaluate import apply
from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Cast, Const, Expr, Select, Var
from tecomp.ir.make import INTEGER_OPS
from tecomp.ir.traverse import walk

Interval = tuple[Any, Any]  # inclusive; a float is either one value or `_UNKNOWN`

_UNKNOWN: Interval = (-float("inf"), float("inf"))
_MONOTONE = ("add", "sub", "mul", "neg", "min", "max", "lt", "le")  # in each operand, the others being fixed


def interval(root: Expr, box: Mapping[Var, Interval]) -> Interval:
    """It is one value whenever every variable has just one, unless that is NaN."""
    done: dict[Expr, Interval] = {}
    for node in walk(root):
        if isinstance(node, Var):
            done[node] = box[node]
        elif isinstance(node, Const):
            done[node] = (node.value, node.value)
        else:
            done[node] = _apply(node, [done[arg] for arg in node.args])
    return done[root]


def range_of(node: Expr, depth: int = 4) -> Interval:
    """Of an integer, whatever its variables and reads hold. It looks only at the last few operations."""
    if isinstance(node, Const):
        return node.value, node.value
    if depth and isinstance(node, Call | Cast | Select) and all(dtypes.kind(x.dtype) in "biu" for x in node.args):
        return _apply(node, [range_of(arg, depth - 1) for arg in node.args])
    return dtypes.integer_range(node.dtype)


def _apply(node: Expr, operands: list[Interval]) -> Interval:
    if isinstance(node, Select) and operands[0][0] == operands[0][1]:
        return operands[1 if operands[0][0] else 2]
    if all(low is high or low == high for low, high in operands):
        value = apply(node, [low for low, _ in operands])
        return value, value
    if dtypes.kind(node.dtype) not in "biu":
        return _UNKNOWN
    least, greatest = dtypes.integer_range(node.dtype)
    found = None
    if isinstance(node, Select):
        found = _hull(*operands[1], *operands[2])
    elif dtypes.kind(node.args[0].dtype) in "biu":
        if isinstance(node, Call):
            found = _unbounded(node.op, operands[0], operands[-1], node.args[0].dtype)
        elif isinstance(node, Cast):
            found = operands[0]
    return found if found and least <= found[0] and found[1] <= greatest else (least, greatest)


def _hull(*values: int) -> Interval:
    return min(values), max(values)


def _corners(op: str, a: Interval, b: Interval) -> Interval:
    return (-a[1], -a[0]) if op == "neg" else _hull(*[INTEGER_OPS[op](x, y) for x in a for y in b])


def _unbounded(op: str, a: Interval, b: Interval, dtype: str) -> Interval | None:
    if op in _MONOTONE or (op in ("and", "or") and dtype == "bool"):
        return _corners(op, a, b)
    match op:
        case "add_overflows" | "sub_overflows" | "mul_overflows":
            (low, high), (least, greatest) = _corners(op[:3], a, b), dtypes.integer_range(dtype)
            return (False, False) if least <= low and high <= greatest else None
        case "eq" | "ne" if a[1] < b[0] or b[1] < a[0]:
            return op == "ne", op == "ne"
        case "abs":
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case "floordiv" | "truncdiv":
            divisors = [d for d in (*b, -1, 0, 1) if b[0] <= d <= b[1]]
            return _hull(*[INTEGER_OPS[op](x, d) for x in a for d in divisors])
        case "floormod" | "truncmod" if op == "floormod" or min(a[0], b[0]) >= 0:
            if b[0] == b[1] != 0 and a[0] // b[0] == a[1] // b[0]:
                return a[0] % b[0], a[1] % b[0]
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "truncmod":
            largest = max(-b[0], b[1], 1) - 1
            return -largest, largest
        case "shl" | "shr" if b[0] >= 0 and b[1] < 64:
            return _hull(*[x << y if op == "shl" else x >> y for x in a for y in b])
        case "and" | "or" | "xor":
            return _bitwise(op, a, b)
    return None


def _bitwise(op: str, a: Interval, b: Interval) -> Interval | None:
    if op == "and" and max(a[0], b[0]) >= 0:
        return 0, min([high for low, high in (a, b) if low >= 0])
    if min(a[0], b[0]) < 0:
        return None
    # Each operand's values share their high bits; the low ones may be anything.
    loose = (1 << max(a[0] ^ a[1], b[0] ^ b[1]).bit_length()) - 1
    fixed = INTEGER_OPS[op](a[0], b[0]) & ~loose
    return fixed, fixed | loose
