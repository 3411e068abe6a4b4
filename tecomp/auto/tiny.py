"""Schedules many tiny contractions, such as products of 3 x 3 matrices: each is written out in full."""

from __future__ import annotations

import itertools

from tecomp.auto.machine import SHORT_FORMULA, TASK
from tecomp.auto.maps import SHORT_ROW, is_short
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Var

_CHUNK = TASK // SHORT_ROW**2  # contractions in a task


def tiny_axes(loops: StageLoops) -> list[Var]:
    """The last one or two data axes, if they and the reduction are short, and merge with no longer axis.

    A long term needs vectors more than it needs unrolling.
    """
    if (
        not is_short(loops, loops.reducing)
        or loops.cost > SHORT_FORMULA
        or loops.range_variables
        or loops.ranges_from_data
    ):
        return []
    order = loops.output_order()
    inner = list(itertools.takewhile(lambda axis: is_short(loops, [axis]), order[:0:-1]))[1::-1]
    return inner if inner and set(loops.run_ending(order, order[-1])) <= set(inner) else []


def schedule_tiny(loops: StageLoops, inner: list[Var]) -> None:
    stage, unrolled = loops.stage, loops.leaves(inner)
    tasks, steps = loops.chunks([axis for axis in loops.output_order() if axis not in inner], _CHUNK)
    vector = [unrolled.pop()] if make.constant(loops.size[inner[-1]]) == SHORT_ROW else []
    loops.arrange([*tasks, steps, *unrolled, *loops.reducing, *vector])
    for leaf in (*unrolled, *loops.reducing):
        stage.unroll(leaf)
    for leaf in vector:
        stage.vectorize(leaf)
    loops.share(tasks)
