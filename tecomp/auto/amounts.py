"""Counts and times as formulas of the sizes, so that a variant's guard can compare two estimates."""

from __future__ import annotations

import operator

from tecomp.ir.expr import Call, Cast, Const, Expr, Select

_FLOAT = "float64"  # which cannot wrap


class Amount:
    def __init__(self, value: float | Expr) -> None:
        self.value = value

    @staticmethod
    def of(count: Amount | Expr | float) -> Amount:
        """An expression is of integers."""
        if isinstance(count, Expr):
            return Amount(float(count.value) if isinstance(count, Const) else Cast(count, _FLOAT))
        return count if isinstance(count, Amount) else Amount(float(count))

    @property
    def expr(self) -> Expr:
        return self.value if isinstance(self.value, Expr) else Const(self.value, _FLOAT)

    def _with(self, op: str, other: Amount | float, neutral: float) -> Amount:
        a, b = self, Amount.of(other)
        if not isinstance(a.value, Expr) and not isinstance(b.value, Expr):
            return Amount(getattr(operator, op)(a.value, b.value))
        if b.value == neutral or (op == "mul" and a.value == 0):
            return a
        if op != "sub" and (a.value == neutral or (op == "mul" and b.value == 0)):
            return b
        return Amount(Call(op, a.expr, b.expr))

    def __add__(self, other: Amount | float) -> Amount:
        return self._with("add", other, 0)

    def __sub__(self, other: Amount | float) -> Amount:
        return self._with("sub", other, 0)

    def __mul__(self, other: Amount | float) -> Amount:
        return self._with("mul", other, 1)

    __radd__, __rmul__ = __add__, __mul__

    def at_most(self, other: Amount | float) -> Expr:
        limit = Amount.of(other)
        if isinstance(self.value, Expr) or isinstance(limit.value, Expr):
            return Call("le", self.expr, limit.expr)
        return Const(self.value <= limit.value, "bool")


def either(condition: Expr, then: Amount | float, otherwise: Amount | float = 0) -> Amount:
    a, b = Amount.of(then), Amount.of(otherwise)
    if isinstance(condition, Const):
        return a if condition.value else b
    return Amount(Select(condition, a.expr, b.expr))


def larger(a: Amount | float, b: Amount | float) -> Amount:
    return either(Amount.of(a).at_most(b), b, a)


def smaller(a: Amount | float, b: Amount | float) -> Amount:
    return either(Amount.of(a).at_most(b), a, b)
