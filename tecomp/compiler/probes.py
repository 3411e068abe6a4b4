"""What a profile adds to a program's procedure: a clock around each group of steps, and counts of their work.

A group is a call of a function, or an outermost loop with the small steps that are written out in it. The readings lie
behind the call's frame. Counting would slow a loop of scalar steps, so a procedure either counts or is timed.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tecomp.contract import counts
from tecomp.ir import make
from tecomp.ir.control import Loop
from tecomp.ir.expr import Const, Expr
from tecomp.ir.graph import Operation, Placeholder
from tecomp.ir.loops import Block
from tecomp.ir.program import FunctionCall
from tecomp.ir.traverse import substitute
from tecomp.runtime.frames import CallFrame


class Reading(NamedTuple):
    """Of one group in one call. A count that more than sizes decide is NaN."""

    nanoseconds: float
    calls: float
    flops: float
    effort: float
    traffic: float


_NOW, _GROUPS = range(2)
_START = len(Reading._fields)  # a group's word after its reading
_UNKNOWN = Const(float("nan"), "float64")


@dataclass(eq=False)
class Group:
    what: FunctionCall | Loop
    first: int  # of its words in the frame
    operations: list[Operation] = field(default_factory=list)  # as the user wrote them
    inner: list[Group] = field(default_factory=list)  # the calls inside a loop, whose time is their own

    def slot(self, name: str) -> int:
        return self.first + Reading._fields.index(name)


class Probes:
    def __init__(self, slots: CallFrame, counts: bool) -> None:
        self._slots, self._counts = slots, counts
        self.groups: list[Group] = []
        self._loop: Group | None = None

    @property
    def words(self) -> int:
        return _GROUPS + (_START + 1) * len(self.groups)

    def enter(self, loop: Loop) -> None:
        self._loop = self._group(loop)

    def leave(self, loop: Block) -> Block:
        group, self._loop = self._loop, None
        assert group is not None
        return self._timed(group, loop)

    def called(self, step: FunctionCall, call: Block) -> Block:
        group = self._group(step)
        if self._loop:
            self._loop.inner.append(group)
        return (*self._counted(group, step), *self._timed(group, call))

    def inlined(self, step: FunctionCall, body: Block) -> Block:
        assert self._loop is not None
        return (*self._counted(self._loop, step), *body)

    def unseen(self, steps: Iterable[FunctionCall]) -> Block:
        """For those that threads run, whose time is the loop's, and whose work is not counted."""
        assert self._loop is not None
        self._loop.operations += [op for step in steps for op in _written_by_the_user(step)]
        return self._add(self._loop, "flops", _UNKNOWN)

    def read(self, words: Sequence[int]) -> dict[Group, Reading]:
        def reading(group: Group) -> Reading:
            own = words[group.first : group.first + _START]
            return Reading(*struct.unpack(f"{_START}d", struct.pack(f"{_START}q", *own)))

        found = {group: reading(group) for group in self.groups}
        inner = {group: sum([found[each].nanoseconds for each in group.inner]) for group in self.groups}
        return {group: x._replace(nanoseconds=max(x.nanoseconds - inner[group], 0)) for group, x in found.items()}

    def _group(self, what: FunctionCall | Loop) -> Group:
        self.groups.append(Group(what, self._slots.words + self.words))
        return self.groups[-1]

    def _add(self, group: Group, name: str, amount: Expr) -> Block:
        slots, slot = self._slots, group.slot(name)
        return (slots.store(slot, make.add(slots.load(slot, "float64"), make.cast(amount, "float64"))),)

    def _timed(self, group: Group, block: Block) -> Block:
        slots, start, now = self._slots, group.first + _START, self._slots.words + _NOW
        elapsed = self._add(group, "nanoseconds", make.sub(slots.load(now), slots.load(start)))
        return (slots.clock(start), *block, slots.clock(now), *elapsed, *self._add(group, "calls", Const(1)))

    def _counted(self, group: Group, step: FunctionCall) -> Block:
        function = step.function
        group.operations += _written_by_the_user(step)
        if not self._counts:
            return ()
        amounts = counts.flops(function), counts.effort(function), counts.traffic(function)
        values = dict(zip(function.variables, step.values, strict=True))
        known = [_UNKNOWN if amount is None else substitute(amount, values) for amount in amounts]
        return tuple(
            [x for pair in zip(("flops", "effort", "traffic"), known, strict=True) for x in self._add(group, *pair)]
        )


def _written_by_the_user(step: FunctionCall) -> list[Operation]:
    return [op for op in step.origins.values() if not isinstance(op, Placeholder)]
