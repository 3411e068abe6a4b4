"""Chooses the operations whose results pass from one function to another. All others are fused into their readers.

A function must hold whatever the scheduler may want to fuse at some size, and little more: the smaller it is, the
likelier that it equals another. So this asks the scheduler's own rules, taking every question of size as favourable.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence, Set

from tecomp.auto.fusion import ReadSites, RowGroup, Traits, row_groups, window_host
from tecomp.auto.scheduler import choose_stored
from tecomp.contract.size_checks import facts_of
from tecomp.ir.control import Control
from tecomp.ir.expr import ONE, TRUE, Reduce, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Compute, Operation, Placeholder, Tensor, operations
from tecomp.ir.traverse import walk
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage


def boundaries(function: Function, constant: Collection[Tensor], recomputed: Set[Operation]) -> list[Operation]:
    """Producers first. Each is the last operation of a function. No write may change the `constant` inputs.

    Each reader of the `recomputed` operations is one, and they are not.
    """
    ops = [op for op in operations(function.outputs) if not isinstance(op, Placeholder)]
    chosen = {tensor.op for tensor in function.outputs}
    for control in [op for op in ops if isinstance(op, Control)]:
        chosen.update([control, *[tensor.op for tensor in control.inputs if not isinstance(tensor.op, Placeholder)]])
    if len(ops) > len(chosen):
        chosen |= _unfused(function)
    frugal = {op for op in ops if any(tensor.op in recomputed for tensor in op.inputs)}
    chosen = (chosen | frugal) - recomputed
    writes = _Writes(ops, constant)
    readers: dict[Operation, Operation | None] = {}  # the one function that needs it, or None for several
    for op in reversed(ops):
        # A formula is computed again in each function that needs it, which a reduction must not be.
        shared = op not in recomputed and (readers.get(op) is None or readers[op] in frugal)
        if (shared and _has_reduction(op)) or writes.needs_stored(op):
            chosen.add(op)
        writes.visit(op, op in chosen)
        reader = op if op in chosen else readers[op]
        for tensor in op.inputs:
            readers[tensor.op] = reader if readers.get(tensor.op, reader) is reader else None
    return [op for op in ops if op in chosen]


class _Writes:
    """What must be stored so that scatters and loops can write in place. A set of those is the bits of an integer."""

    def __init__(self, ops: Sequence[Operation], constant: Collection[Tensor]) -> None:
        self._bases: set[Operation] = set()
        self._overwriting: Counter[Tensor] = Counter()  # the scatters that would overwrite it
        self._follows: Counter[Operation] = Counter()  # those that it depends on
        self._fused_after: Counter[Operation] = Counter()  # those that come before a function that evaluates it
        self._own: Counter[Operation] = Counter()
        for op in ops:
            for base in filter(None, map(op.base_of, op.outputs)):
                self._bases.add(base.op)
                self._own[op] = self._own[op] or 1 << len(self._own)
                self._overwriting[base] |= self._own[op] * (base not in constant)
            for tensor in op.inputs:
                self._follows[op] |= self._follows[tensor.op] | self._own[tensor.op]

    def needs_stored(self, op: Operation) -> bool:
        """A base does. So does a part of an array that is read before a write to it, but used after."""
        too_late = self._fused_after[op] & ~self._follows[op]
        rank = len(op.outputs[0].shape)
        return op in self._bases or any(self._overwriting[x] & too_late and rank <= len(x.shape) for x in op.inputs)

    def visit(self, op: Operation, is_stored: bool) -> None:
        """Consumers first."""
        for tensor in op.inputs:
            self._fused_after[tensor.op] |= self._follows[op] if is_stored else self._fused_after[op]


def _has_reduction(op: Operation) -> bool:
    return any(isinstance(node, Reduce) for node in walk(*op.expressions(), enter=lambda node: not node.pure))


def _unfused(function: Function) -> set[Operation]:
    """Those that the scheduler would neither inline nor compute inside another's loops."""
    schedule = Schedule(function.outputs, facts_of(function.preconditions, function.unbounded))
    sites, stored = choose_stored(schedule, function.outputs)
    traits = _Outline(schedule, sites)
    stages = [stage for stage in sites if isinstance(stage.op, Compute)]
    grouped: set[Stage] = set()
    guests: set[Stage] = set()
    for group in row_groups(stages, sites, stored, traits, RowGroup.may_pay):
        grouped.update(group.shared)
        guests.update(group.shared.keys() - {group.root})
    for stage in stages:
        host = None if stage in grouped else window_host(stage, sites, stored)
        if host and host not in grouped and traits.is_contraction(host):
            guests.add(stage)
    return {stage.outputs[0].op for stage in sites if stage not in guests and not stage.stepped}


class _Outline(Traits):
    """What can be said of stages from where they read, with no formula expanded and no size known."""

    def __init__(self, schedule: Schedule, sites: ReadSites) -> None:
        self._facts = schedule.facts
        self._operands: dict[Stage, set[frozenset[Var]]] = {}  # for each read inside a reduction, its variables
        for site in [site for found in sites.values() for site in found]:
            used = frozenset().union(*[index.free for index in site.indices])
            if not used.isdisjoint(site.reducing):
                self._operands.setdefault(site.host, set()).add(used)

    def axes(self, stage: Stage) -> Sequence[Var]:
        pairs = list(zip(stage.axes, stage.shape, strict=True))[stage.stepped :]
        return [axis for axis, size in pairs if self._facts.simplify(size) is not ONE]

    def is_contraction(self, stage: Stage) -> bool:
        reduction = stage.reduction
        if reduction is None or reduction.where is not TRUE or reduction.ranges_from_data:
            return False
        bounding = frozenset().union(*[bound.free for bound in reduction.bounds])
        operands = {used.intersection(self.axes(stage)) for used in self._operands.get(stage, ())}
        return any(a - b and b - a and bounding.isdisjoint(a ^ b) for a in operands for b in operands)

    def is_cheap(self, stage: Stage) -> bool:
        return True
