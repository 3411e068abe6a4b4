"""Finds the loops that can become axes, the outermost first.

Such a loop becomes a branch: its stages with the new axes if every trip is regular, and else the loop as it was.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.control import Bind, Branch, Control, Loop, Region
from tecomp.ir.expr import Expr, Var
from tecomp.ir.graph import Callback, Compute, Rewriting, Scan, Scatter, Tensor, operations
from tecomp.ir.regions import branch_of, copied, map_controls, map_regions, transplanted
from tecomp.ir.traverse import substitute_all
from tecomp.transforms.axes.affine import Irregular, Regularity
from tecomp.transforms.axes.batches import in_batches
from tecomp.transforms.axes.branches import without_branch
from tecomp.transforms.axes.independence import Trips
from tecomp.transforms.axes.lifting import all_trips
from tecomp.transforms.axes.strips import in_strips

_OBSTACLES: dict[type, str] = {
    Bind: "a size that data decides",
    Callback: "a stage that runs in Python",
    Scan: "a scan",
}


class _Flat(NamedTuple):
    """A loop's outputs in a better form, on the parameters of its body. Right if the conditions hold."""

    conditions: tuple[Expr, ...]
    results: list[Tensor]

    def on(self, loop: Loop, copies: Mapping[Tensor, Tensor]) -> list[Tensor]:
        """On the loop's arguments, or on their copies."""
        arguments = [copies.get(argument, argument) for argument in loop.arguments]
        return transplanted(self.results, dict(zip(loop.body.parameters, arguments, strict=True)))

    def or_else(self, loop: Loop) -> Sequence[Tensor]:
        """The outputs for every call: where the conditions fail, the loop runs as it is."""
        arms = (lambda: self.on(loop, {})), (lambda: copied(loop, {}).outputs)
        return branch_of(make.all_of(self.conditions), None, *arms, loop.location) if self.conditions else arms[0]()


def loops_to_axes(roots: Sequence[Tensor]) -> list[Tensor]:
    return _graph(Facts(), roots)


def sequential_loops(roots: Sequence[Tensor], facts: Facts | None = None) -> Iterator[tuple[Loop, str]]:
    """Those that `loops_to_axes` leaves as they are, each with the reason."""
    for op in [op for op in operations(roots) if isinstance(op, Control)]:
        inside = facts or Facts()
        if isinstance(op, Loop):
            try:
                _flattened(op, inside)
                continue
            except Irregular as reason:
                yield op, str(reason)
            inside = _inside(op, op.index, inside)
        for region in op.regions:
            yield from sequential_loops(region.results, inside)


def _graph(facts: Facts, roots: Sequence[Tensor]) -> list[Tensor]:
    """`facts` hold wherever it is computed."""
    return map_controls(roots, functools.partial(_control, facts))


def _control(facts: Facts, op: Control) -> Sequence[Tensor]:
    if isinstance(op, Loop):
        with contextlib.suppress(Irregular):
            return _flattened(op, facts, or_in_strips=True).or_else(op)
        op = map_regions(op, functools.partial(_graph, _inside(op, op.index, facts)))
        assert isinstance(op, Loop)
        with contextlib.suppress(Irregular):
            return _Flat(*in_batches(op, facts)).or_else(op)
        return op.outputs
    return map_regions(op, functools.partial(_graph, facts)).outputs


def _flattened(loop: Loop, facts: Facts, or_in_strips: bool = False) -> _Flat:
    if loop.flag is not None:
        raise Irregular("a condition ends it")
    for op in [op for op in loop.body.operations if not isinstance(op, Compute | Scatter | Loop | Branch)]:
        raise Irregular(f"it holds {_OBSTACLES.get(type(op), 'a registered op')}, at {op.location}")
    regularity, inside = Regularity(loop, facts), _inside(loop, loop.index, facts)
    conditions = [requirement.condition for requirement in loop.requires]
    copies: dict[Tensor, Tensor] = {}
    for op in loop.body.operations:
        if isinstance(op, Loop):
            try:
                flat = _flattened(op, inside)
            except Irregular:
                raise Irregular(f"it holds a sequential loop, at {op.location}") from None
            conditions += flat.conditions
            copies.update(zip(op.outputs, flat.on(op, copies), strict=True))
        elif isinstance(op, Branch):
            conditions += [requirement.condition for requirement in op.requires]
            copies.update(zip(op.outputs, without_branch(op, copies, inside), strict=True))
        else:
            copies.update(zip(op.outputs, copied(op, copies).outputs, strict=True))
    for condition in conditions:
        regularity.require(condition)
    body = _regular(Region(loop.body.parameters, tuple([copies.get(x, x) for x in loop.body.results])), regularity)
    other = Var(loop.index.name)
    both = _inside(loop, other, inside).assuming(make.all_of(regularity.conditions))
    try:
        results = all_trips(loop, body, regularity.trips, Trips(loop.index, other, both))
    except Irregular:
        if not or_in_strips:
            raise
        results = in_strips(loop, body, regularity)
    return _Flat(tuple(regularity.conditions), results)


def _inside(loop: Loop, index: Var, facts: Facts) -> Facts:
    return facts.assuming(make.all_of(substitute_all(loop.index_range, {loop.index: index})))


def _regular(body: Region, regularity: Regularity) -> Region:
    """The same graph where the conditions hold: with no requirement, and with the same shapes at every trip."""
    copies = {x: x for x in body.parameters}
    for op in body.operations:
        for requirement in op.requires:
            regularity.require(requirement.condition)
        source = copied(op, copies)
        formulas = list(regularity.formulas(source.expressions()))
        if isinstance(op, Scatter):
            formulas[1:-1] = map(regularity.subscript, formulas[1:-1])
        new = source.rebuilt(Rewriting(formulas, lambda shape: tuple(map(regularity.size, shape)), lambda same: same))
        for size in new.domain:
            regularity.require(make.le(0, size))
        copies.update(zip(op.outputs, new.outputs, strict=True))
    results = tuple(map(copies.__getitem__, body.results))
    for result, state in zip(results, body.parameters, strict=False):
        for size, wanted in zip(result.shape, state.shape, strict=True):
            regularity.require(make.eq(size, wanted))
    return Region(body.parameters, results)
