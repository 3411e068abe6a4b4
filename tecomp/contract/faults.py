"""The two ways in which index arithmetic fails, as conditions that are safe to evaluate."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tecomp.arith.conditions import DIVISIONS, index_divisors, is_index_operation
from tecomp.arith.evaluate import evaluate
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, ZERO, Call, Cast, Const, Expr, Select

LEAST = Const(dtypes.integer_range(dtypes.INDEX)[0])


def either(conditions: Iterable[Expr]) -> Expr:
    """`any_of` for conditions that need not guard one another."""
    parts = [part for part in dict.fromkeys(conditions) if part is not FALSE]
    return TRUE if TRUE in parts else make.any_of(parts)


def every(conditions: Iterable[Expr]) -> Expr:
    """`all_of` for conditions that need not guard one another."""
    parts = [part for part in dict.fromkeys(conditions) if part is not TRUE]
    return FALSE if FALSE in parts else make.all_of(parts)


def _folded(condition: Expr) -> Expr:
    return condition if condition.free or not condition.pure else Const(evaluate(condition, {}), "bool")


def step_overflows(node: Call) -> Expr:
    """Whether this one operation overflows."""
    a, b = node.args[0], node.args[-1]
    match node.op:
        case "add" | "sub" | "mul":
            return _folded(Call(f"{node.op}_overflows", a, b))
        case "neg" | "abs":
            return _folded(make.eq(a, LEAST))
        case "floordiv" | "truncdiv":
            return _folded(every([make.eq(b, -1), make.eq(a, LEAST)]))
        case "shl":
            return _folded(every([make.lt(0, b), make.ne(Call("shr", node, b), a)]))
        case "power":
            return _folded(Call("le", Const(2.0**63, "float64"), Call("abs", Call("power", *_floats(a, b)))))
    return FALSE


def _floats(base: Expr, exponent: Expr) -> list[Expr]:
    return [Cast(base, "float64"), Cast(make.maximum(exponent, 0), "float64")]


def step_divides_by_zero(node: Call) -> Expr:
    return _folded(make.eq(node.args[1], ZERO)) if node.op in DIVISIONS else FALSE


class Faults:
    """Remembers its answers, so that a chain of sizes, each built on the last, takes linear time."""

    def __init__(self, is_exact: Callable[[Call], bool] = lambda node: index_divisors(node) is not None) -> None:
        """`is_exact` picks the comparisons whose operands must not overflow."""
        self.is_exact = is_exact
        self._overflows: dict[Expr, Expr] = {}
        self._zeros: dict[Expr, Expr] = {}

    def trust(self, node: Expr) -> None:
        """An earlier check has shown that `node` does not fail."""
        self._overflows[node] = self._zeros[node] = FALSE

    def overflow(self, node: Expr) -> Expr:
        """Whether an index, or the exact comparisons of a condition, overflow."""
        return _anywhere(node, self._overflows, step_overflows, self.is_strict)

    def zero_divisor(self, node: Expr) -> Expr:
        """Whether an index divides by zero. The conditions in it may."""
        return _anywhere(node, self._zeros, step_divides_by_zero, is_index_operation)

    def any(self, node: Expr) -> Expr:
        return either([self.zero_divisor(node), self.overflow(node)])

    def is_strict(self, node: Expr) -> bool:
        """Whether an overflow in an operand of `node` is one in `node`."""
        if node.dtype != "bool" or not isinstance(node, Call | Select):
            return is_index_operation(node)
        source = node.args[-1].dtype
        return source == "bool" or (source == dtypes.INDEX and isinstance(node, Call) and self.is_exact(node))


def _anywhere(node: Expr, done: dict[Expr, Expr], step: Callable[[Call], Expr], enter: Callable[[Expr], bool]) -> Expr:
    if not node.args:
        return FALSE
    if node not in done:
        parts = [_anywhere(arg, done, step, enter) for arg in node.args] if enter(node) else []
        if isinstance(node, Select) and any(part is not FALSE for part in parts[1:]):
            parts[1:] = [make.select(node.args[0], parts[1], parts[2])]
        elif isinstance(node, Call) and is_index_operation(node):
            parts.append(step(node))
        done[node] = either(parts)
    return done[node]
