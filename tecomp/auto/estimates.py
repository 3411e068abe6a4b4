"""Ways to schedule a stage, each with an estimate of its time, and the choice among them.

An estimate is a formula of the sizes. So a class of sizes ends where another candidate becomes the quickest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar

from tecomp.auto.amounts import Amount, either
from tecomp.auto.budgets import MARGIN
from tecomp.auto.machine import Cycles, cycles_of
from tecomp.auto.stage_loops import Access, StageLoops
from tecomp.ir.expr import Var
from tecomp.target import LINE_BYTES


class Candidate(Protocol):
    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        """On one core."""

    def apply(self, loops: StageLoops) -> None:
        """Give the directives. They are right at every size."""


C = TypeVar("C", bound=Candidate)


def quickest(loops: StageLoops, candidates: Sequence[C], contenders: Sequence[C]) -> C:
    """Only the `contenders` can win at these sizes. A benchmark times all the candidates, to see if that is so."""
    if len(contenders) == 1:
        return contenders[0]
    cost = cycles_of(loops.target)
    usual, *others = [each.cycles(loops, cost) for each in contenders]
    return contenders[loops.sizes.least([usual * MARGIN - cost.task, *others])]


def loading(
    loops: StageLoops, cost: Cycles, reads: Sequence[Access], axis: Var, lanes: int, masked: bool = False
) -> float:
    """The cycles to load one vector of each read, with the lanes along `axis`."""

    def one(read: Access) -> float:
        if lanes == 1 or not read.uses([axis]):
            return cost.load
        if read.is_contiguous(axis):
            return cost.load + masked * cost.masked_load
        if read.is_nearby(axis):
            spans = abs(((step := read.step(axis)) and step.constant) or 2)
            is_line = lanes * loops.target.vector_bytes >= loops.lanes * LINE_BYTES
            return spans * (cost.load + cost.spaced_load + is_line * cost.split_load + masked * cost.masked_load)
        return lanes * cost.gather

    return sum(map(one, reads))


def transposing(cost: Cycles, lanes: int) -> float:
    """The cycles for each vector of a square."""
    return cost.load + (lanes - 1).bit_length() * cost.shuffle


def beyond(loops: StageLoops, level: int, vectors: Amount, cycles: Amount | float) -> Amount:
    """The cycles, if so many vectors do not fit the first cache, or the second."""
    size = loops.target.l1_bytes if level == 1 else loops.target.l2_bytes
    return either(vectors.at_most(size // loops.target.vector_bytes), 0, cycles)
