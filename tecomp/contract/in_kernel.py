"""Puts `Checked` nodes into formulas, where data decides whether an index is good."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tecomp.arith.conditions import is_index_operation
from tecomp.contract.faults import Faults, step_divides_by_zero, step_overflows
from tecomp.contract.search import within
from tecomp.contract.uses import Place, doubled_steps
from tecomp.ir import make
from tecomp.ir.expr import FALSE, ZERO, Call, Checked, Expr, Range, Read, Reduce
from tecomp.ir.graph import Operation, Scatter
from tecomp.ir.traverse import walk


class KernelCheck(NamedTuple):
    """An index's limit, and the site for each of its faults."""

    limit: Expr | None
    outside: int
    zero_divisor: int
    overflow: int


def with_checks(op: Operation, checks: Mapping[Place, KernelCheck]) -> tuple[Expr, ...]:
    """`op.expressions()`, with the index at each place checked."""
    roots = op.expressions()
    done: dict[Expr, Expr] = {}
    for node in walk(*roots, enter=lambda node: not node.pure):
        new = node if node.pure else node.with_args([done[arg] for arg in node.args])
        if isinstance(node, Read):
            new = new.with_args([_subscript(index, checks.get((node, axis))) for axis, index in enumerate(new.args)])
        elif isinstance(node, Reduce) and isinstance(new, Reduce):
            ranges = [_range(span, checks.get((node.value(0), number))) for number, span in enumerate(new.ranges)]
            new = Reduce(new.reducer, new.sources, ranges, new.where, new.init, new.index)
        done[node] = new
    formulas = [done[root] for root in roots]
    if isinstance(op, Scatter):
        formulas[1:-1] = [_subscript(index, checks.get((op, axis))) for axis, index in enumerate(formulas[1:-1])]
    return tuple(formulas)


def _unless(failure: Expr, value: Expr, site: int) -> Expr:
    return value if failure is FALSE else Checked(value, make.negate(failure), ZERO, site)


def _subscript(index: Expr, check: KernelCheck | None) -> Expr:
    if check is None or check.limit is None:
        return index
    value = _arithmetic(index, check)
    return Checked(value, within(value, check.limit), value, check.outside)


def _range(span: Range, check: KernelCheck | None) -> Range:
    if check is None:
        return span
    span = Range(span.var, _arithmetic(span.start, check), _arithmetic(span.stop, check))
    counting = Faults()
    counting.trust(span.start)
    counting.trust(span.stop)
    return span._replace(stop=_unless(counting.overflow(doubled_steps(span)), span.stop, check.overflow))


def _arithmetic(index: Expr, check: KernelCheck) -> Expr:
    done: dict[Expr, Expr] = {}
    for node in walk(index, enter=is_index_operation):
        new = node.with_args([done[arg] for arg in node.args]) if is_index_operation(node) else node
        if isinstance(new, Call) and is_index_operation(new):
            new = Call(new.op, *new.args[:-1], _unless(step_divides_by_zero(new), new.args[-1], check.zero_divisor))
            new = _unless(step_overflows(new), new, check.overflow)
        done[node] = new
    return done[index]
