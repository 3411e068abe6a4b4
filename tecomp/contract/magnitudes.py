"""A constant-time condition under which an expression overflows nowhere in a scope.

Each node gets a ceiling on its absolute value, made from those of its operands. If computing the ceilings does
not overflow, neither does the expression.
"""

from __future__ import annotations

from collections.abc import Iterable

from tecomp.contract.faults import LEAST, Faults, either, step_overflows
from tecomp.contract.scopes import Scope
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, ONE, ZERO, Call, Cast, Const, Expr, Select, Var
from tecomp.ir.traverse import walk

_UNBOUNDED = Call("abs", LEAST)  # a ceiling that always overflows


def _exact(op: str, a: Expr, b: Expr) -> Expr:
    """`make.binary`, which leaves constants that would wrap unfolded."""
    node = Call(op, a, b)
    return node if make.constant(step_overflows(node)) or op not in make.INTEGER_OPS else make.binary(op, a, b)


class Magnitudes:
    def __init__(self, scope: Scope, faults: Faults) -> None:
        self.scope, self.faults = scope.unguarded, faults
        self.ranges = {span.var: span for span in scope.ranges}
        self._ceilings: dict[Expr, Expr] = {}

    def _varies(self, node: Expr) -> bool:
        return not node.pure or not node.free.isdisjoint(self.ranges)

    def fit(self, roots: Iterable[Expr]) -> Expr:
        """`roots` are indices or conditions."""
        risks = []
        for node in walk(*roots, enter=lambda node: self._varies(node) and self.faults.is_strict(node)):
            if not self._varies(node):
                risks.append(self.faults.overflow(node))
            elif isinstance(node, Call) and node.dtype == dtypes.INDEX and step_overflows(node) is not FALSE:
                risks.append(self.faults.overflow(self._ceiling(node)))
        return make.negate(either(risks))

    def _ceiling(self, node: Expr) -> Expr:
        if node not in self._ceilings:
            self._ceilings[node] = self._derive(node)
        return self._ceilings[node]

    def _derive(self, node: Expr) -> Expr:
        if not self._varies(node):
            if isinstance(node, Const):
                return _UNBOUNDED if node is LEAST else Const(abs(node.value))
            return node if self.scope.known.nonnegative(self.scope.known.normal(node)) else Call("abs", node)
        match node:
            case Var():
                _, start, stop = self.ranges[node]
                last = self._ceiling(stop)
                return last if start is ZERO else _exact("max", self._ceiling(start), last)
            case Cast(args=(value,)) if dtypes.kind(value.dtype) in "biu" and dtypes.itemsize(value.dtype) < 8:
                return Const(max(map(abs, dtypes.integer_range(value.dtype))))
            case Select():
                return _exact("max", *map(self._ceiling, node.args[1:]))
            case Call():
                return _combine(node.op, self._ceiling(node.args[0]), self._ceiling(node.args[-1]))
        return _UNBOUNDED


def _combine(op: str, a: Expr, b: Expr) -> Expr:
    match op:
        case "add" | "sub":
            return _exact("add", a, b)
        case "mul" | "shl":
            return _exact(op, a, b)
        case "power":
            return _exact(op, _exact("max", a, ONE), b)
        case "neg" | "abs" | "floordiv" | "truncdiv" | "shr" | "sign":
            return a
        case "floormod" | "truncmod":
            return b
        case "min" | "max":
            return _exact("max", a, b)
        case "and" | "or" | "xor" | "not":
            return _exact("mul", _exact("max", a, b), Const(2)) if op != "not" else _exact("add", a, ONE)
    return _UNBOUNDED
