"""Schedules many tiny contractions, such as products of 3 x 3 matrices: each is written out in full."""

from __future__ import annotations

import itertools

from tecomp.auto.maps import SHORT_ROW, is_short
from tecomp.auto.work import Work
from tecomp.ir import make
from tecomp.ir.expr import Var

_CHUNK = 256  # contractions in a task
_MOST_COST = 24  # instructions for one term; a dearer one needs vectors more than it needs unrolling


def tiny_axes(work: Work) -> list[Var]:
    """The last one or two data axes, if they and the reduction are short, and merge with no longer axis."""
    if not is_short(work, work.reducing) or work.cost > _MOST_COST or work.range_variables or work.ranges_from_data:
        return []
    order = work.output_order()
    inner = list(itertools.takewhile(lambda axis: is_short(work, [axis]), order[:0:-1]))[1::-1]
    return inner if inner and set(work.run_ending(order, order[-1])) <= set(inner) else []


def schedule_tiny(work: Work, inner: list[Var]) -> None:
    stage, unrolled = work.stage, work.leaves(inner)
    tasks, steps = work.chunks([axis for axis in work.output_order() if axis not in inner], _CHUNK)
    vector = [unrolled.pop()] if make.constant(work.size[inner[-1]]) == SHORT_ROW else []
    work.arrange([*tasks, steps, *unrolled, *work.reducing, *vector])
    for leaf in (*unrolled, *work.reducing):
        stage.unroll(leaf)
    for leaf in vector:
        stage.vectorize(leaf)
    work.share(tasks)
