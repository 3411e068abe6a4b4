"""Shows that a Python integer fits in 64 bits, so that the kernel need not test it.

A formula of sizes and loop indices may, and so may one of masked or narrow data. So does a *count*, which starts small
and moves by small steps: it would take years to get near the limit.
"""

from __future__ import annotations

from tecomp.arith.intervals import range_of
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.steps import Step, within
from tecomp.ir import expr as ir

_ANY_SIZE = 2**48  # no array is longer
_TOO_LARGE = 2**63
_SMALL_STEP = 8


def is_count(node: ir.Expr) -> bool:
    match node:
        case ir.Const() if node.dtype == "int64":
            return bool(abs(node.value) <= _ANY_SIZE)
        case ir.Call("add" | "sub", (a, b)) if node.dtype == "int64" and node.depth <= 32:
            return (_is_small_step(b) and is_count(a)) or (_is_small_step(a) and is_count(b))
    return ("count", node) in current().formulas


def note_count(node: ir.Expr) -> None:
    current().formulas["count", node] = True


def _is_small_step(node: ir.Expr) -> bool:
    is_flag = isinstance(node, ir.Cast) and node.args[0].dtype == "bool"
    return is_flag or (isinstance(node, ir.Const) and abs(node.value) <= _SMALL_STEP)


def always_fits(node: ir.Expr) -> bool:
    """It may add guards that the variables are not huge."""
    capture = current()
    for limit in (_ANY_SIZE, 2**30, 2**20) if node.pure else ():
        leaves: set[ir.Var] = set()
        if _magnitude(node, limit, leaves) >= _TOO_LARGE:
            continue
        steps = {var: capture.variables[var] for var in leaves if limit < _ANY_SIZE or var.role != "plural"}
        if not all(abs(step.value) <= limit and not step.drawn for step in steps.values()):
            return False
        for var, step in steps.items():
            capture.require_once((var, limit), Step(within, step, -limit, limit))
        return True
    least, greatest = range_of(node)  # one value alone may have wrapped around
    return is_count(node) or 0 < greatest - least < _TOO_LARGE


def _magnitude(node: ir.Expr, limit: int, leaves: set[ir.Var]) -> int:
    """A bound on its absolute value, if each of the `leaves` is within `limit`."""
    capture = current()
    if node.dtype == "bool":
        return 1
    if node.dtype != "int64" or node.depth > 32:
        return _TOO_LARGE
    parts = [_magnitude(arg, limit, leaves) for arg in node.args]
    match node:
        case ir.Const():
            return abs(int(node.value))
        case ir.Var() if node in capture.variables:
            leaves.add(node)
            return limit
        case ir.Var() if node in capture.ranges:
            return max([_magnitude(bound, limit, leaves) for bound in capture.ranges[node]])
        case ir.Var():
            return _ANY_SIZE if node.nonnegative else _TOO_LARGE
        case ir.Select() | ir.Cast() | ir.Call("min" | "max" | "floordiv" | "floormod" | "neg" | "abs"):
            return max(parts)
        case ir.Call("add" | "sub"):
            return sum(parts)
        case ir.Call("mul"):
            return max(parts[0] * parts[1], *parts)
    return _TOO_LARGE
