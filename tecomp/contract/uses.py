"""Every use of index arithmetic in an operation, and the scope in which it is evaluated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tecomp.contract.messages import Subject
from tecomp.contract.scopes import Scope, union
from tecomp.ir import make
from tecomp.ir.expr import ZERO, Call, Const, Expr, Range, Read, Reduce, Select, Var
from tecomp.ir.graph import Compute, Operation, Scan, Scatter
from tecomp.ir.traverse import walk

# Past this many, the ways to reach a shared node are joined: proofs get harder, but their number stays linear.
_MOST_SCOPES = 6

# What holds an index, and which one: a read and an axis, a scatter and an axis, or a reduction and a range.
Place = tuple[Read | Scatter | Reduce, int]


class Use(NamedTuple):
    """At each point of `scope`, the index `value` must neither fail nor, if there is a `limit`, leave [0, limit)."""

    scope: Scope
    value: Expr
    limit: Expr | None
    place: Place
    subject: Subject

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,) if self.limit is None else (self.value, self.limit)

    @property
    def by_data(self) -> bool:
        return self.scope.by_data or not self.value.pure


def uses(op: Operation, root: Scope) -> Iterator[Use]:
    """Outer scopes come first, so that each use may take it that the ranges around it are good."""
    match op:
        case Compute():
            yield from _in_formulas(op, [(body, _grid(root, op.axes, op.shape)) for body in op.bodies])
        case Scatter():
            everywhere = _grid(root, op.axes, op.domain)
            yield from (_range_use(op, root, span, (op, axis)) for axis, span in enumerate(everywhere.ranges))
            kept, (target,) = everywhere.guarded(op.where), op.outputs
            yield from _in_formulas(op, [(op.where, everywhere), *[(e, kept) for e in (*op.indices, op.value)]])
            for axis, (index, size) in enumerate(zip(op.indices, target.shape, strict=True)):
                yield Use(kept, index, size, (op, axis), Subject(op, "writes", target, op.indices, axis))
        case Scan():
            for cell in op.cell:
                assert isinstance(cell, Compute)
                steps = root.within(Range(cell.axes[0], op.inits[0].shape[0], op.states[0].shape[0]))
                scope = _grid(steps, cell.axes[1:], cell.shape[1:])
                for use in _in_formulas(cell, [(body, scope) for body in cell.bodies]):
                    if use.subject.tensor in op.states and use.subject.axis == 0:
                        use = use._replace(limit=cell.axes[0], subject=use.subject._replace(step=cell.axes[0]))
                    yield use


def _grid(outer: Scope, axes: Sequence[Var], shape: Sequence[Expr]) -> Scope:
    return outer.inside([Range(axis, ZERO, size) for axis, size in zip(axes, shape, strict=True)])


def _in_formulas(op: Operation, roots: Sequence[tuple[Expr, Scope]]) -> Iterator[Use]:
    reached: dict[Expr, dict[Scope, None]] = defaultdict(dict)
    for root, scope in roots:
        reached[root][scope] = None
    found: list[list[Use]] = []  # consumers first
    for node in reversed(walk(*[root for root, _ in roots], enter=lambda node: not node.pure)):
        if node.pure:
            continue
        for scope in _fewest(list(reached.pop(node)), 1 if isinstance(node, Reduce) else _MOST_SCOPES):
            for operand, inner in _operands(node, scope):
                reached[operand][inner] = None
            found.append(list(_in_node(op, node, scope)))
    return iter(sorted([use for group in found[::-1] for use in group], key=lambda use: len(use.scope.frames)))


def _fewest(scopes: list[Scope], most: int) -> list[Scope]:
    if len(scopes) == 1:
        return scopes
    groups: dict[tuple[Scope, bool], list[Scope]] = defaultdict(list)
    for scope in sorted(scopes, key=lambda scope: len(scope.frames)):
        if not any(other.encloses(scope) for other in (*groups[scope.loop, False], *groups[scope.loop, True])):
            groups[scope.loop, scope.by_data].append(scope)
    return [scope for group in groups.values() for scope in (group if len(group) <= most else [union(group)])]


def _operands(node: Expr, scope: Scope) -> Iterator[tuple[Expr, Scope]]:
    if isinstance(node, Select):
        condition, then, otherwise = node.args
        yield condition, scope
        yield from ((arm, scope.guarded(condition, arm is then)) for arm in (then, otherwise) if not arm.pure)
        if then is otherwise:
            yield then, scope
    elif isinstance(node, Reduce):
        yield from ((value, scope) for value in node.init)
        for span in node.ranges:
            yield from ((span.start, scope), (span.stop, scope))
            scope = scope.within(span)
        yield node.where, scope
        yield from ((source, scope.guarded(node.where)) for source in node.sources)
    else:
        yield from ((arg, scope) for arg in node.args)


def _in_node(op: Operation, node: Expr, scope: Scope) -> Iterator[Use]:
    if isinstance(node, Read):
        for axis, (index, size) in enumerate(zip(node.args, node.tensor.shape, strict=True)):
            yield Use(scope, index, size, (node, axis), Subject(op, "reads", node.tensor, node.args, axis))
    elif isinstance(node, Reduce):
        for number, span in enumerate(node.ranges):
            yield _range_use(op, scope, span, (node.value(0), number))
            scope = scope.within(span)


def _range_use(op: Operation, scope: Scope, span: Range, place: Place) -> Use:
    subject = Subject(op, f"sets {span.var.name} to run over", None, span[1:], 0)
    return Use(scope, doubled_steps(span), None, place, subject)


def doubled_steps(span: Range) -> Expr:
    """A loop rounds its number of steps up to whole tiles, which cannot overflow unless this does."""
    steps = span.stop if span.start is ZERO else Call("sub", span.stop, span.start)
    return Call("mul", make.maximum(steps, 0), Const(2))
