"""Short ways to build integer and boolean expressions. They fold constants, and stay right when integers wrap."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable

from tecomp.ir import dtypes
from tecomp.ir.expr import FALSE, TRUE, Call, Cast, Const, Expr, Select

Operand = Expr | int


def _truncdiv(a: int, b: int) -> int:
    return (abs(a) // abs(b)) * (1 if (a < 0) == (b < 0) else -1) if b else 0


# Each integer operation on unbounded integers.
INTEGER_OPS: dict[str, Callable[..., int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs,
    "min": min, "max": max, "eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - b * _truncdiv(a, b) if b else 0,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor,
}  # fmt: skip


def expr(value: Operand) -> Expr:
    """A Python integer as an index constant."""
    return value if isinstance(value, Expr) else Const(value)


def constant(value: Expr) -> int | None:
    """The value of an integer or boolean constant, else None."""
    return value.value if isinstance(value, Const) and isinstance(value.value, int) else None


def binary(op: str, left: Operand, right: Operand) -> Expr:
    """`op` on two operands; a Python integer takes the other's dtype."""
    a = left if isinstance(left, Expr) else Const(left, right.dtype if isinstance(right, Expr) else dtypes.INDEX)
    b = right if isinstance(right, Expr) else Const(right, a.dtype)
    if type(a) is not Const and type(b) is not Const:
        return Call(op, a, b)
    x, y, dtype = constant(a), constant(b), a.dtype
    if x is not None and y is not None and op in INTEGER_OPS:
        return Const(INTEGER_OPS[op](x, y), "bool" if op in ("eq", "ne", "lt", "le") else dtype)
    if (y == 0 and op in ("add", "sub")) or (y == 1 and op in ("mul", "floordiv")):
        return a
    if (x == 0 and op == "add") or (x == 1 and op == "mul"):
        return b
    if op == "mul" and 0 in (x, y) and a.pure and b.pure:
        return Const(0, dtype)
    return Call(op, a, b)


def _maker(op: str) -> Callable[[Operand, Operand], Expr]:
    return functools.partial(binary, op)


add, sub, mul, floordiv, floormod = map(_maker, ("add", "sub", "mul", "floordiv", "floormod"))
minimum, maximum, eq, ne, lt, le = map(_maker, ("min", "max", "eq", "ne", "lt", "le"))


def ceildiv(a: Operand, b: Operand) -> Expr:
    """For a positive `b`."""
    return floordiv(add(a, sub(b, 1)), b)


def total(terms: Iterable[Operand]) -> Expr:
    return functools.reduce(add, terms, expr(0))


def product(factors: Iterable[Operand]) -> Expr:
    return functools.reduce(mul, factors, expr(1))


def cast(value: Expr, dtype: str) -> Expr:
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and dtypes.kind(value.dtype) in "biu" and dtypes.kind(dtype) in "biu":
        return Const(value.value, dtype)
    return Cast(value, dtype)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    then, otherwise = expr(then), expr(otherwise)
    if condition is TRUE or (then is otherwise and condition.pure):
        return then
    if then is TRUE and otherwise is FALSE:
        return condition
    return otherwise if condition is FALSE else Select(condition, then, otherwise)


def negate(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return FALSE if condition.value else TRUE
    if isinstance(condition, Call) and condition.op == "not":
        return condition.args[0]
    return Call("not", condition)


def all_of(conditions: Iterable[Expr]) -> Expr:
    """Lazy: each condition guards those after it."""
    return balanced(list(conditions), TRUE, lambda a, b: select(a, b, FALSE))


def any_of(conditions: Iterable[Expr]) -> Expr:
    """Lazy: a condition is evaluated only if none before it holds."""
    return balanced(list(conditions), FALSE, lambda a, b: select(a, TRUE, b))


def balanced(items: list[Expr], empty: Expr, join: Callable[[Expr, Expr], Expr]) -> Expr:
    """A tree, since each node of a chain would list all the variables before it."""
    if len(items) <= 1:
        return items[0] if items else empty
    half = len(items) // 2
    return join(balanced(items[:half], empty, join), balanced(items[half:], empty, join))
