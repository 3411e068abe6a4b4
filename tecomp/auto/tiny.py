"""Schedules many tiny contractions, such as products of 3 x 3 matrices: each is written out in full."""

from __future__ import annotations

import itertools

from tecomp.auto.maps import SHORT_ROW
from tecomp.auto.work import Work
from tecomp.ir import make
from tecomp.ir.expr import Var

_CHUNK = 256  # contractions in a task
_MOST_COST = 24  # instructions for one term; a dearer one needs vectors more than it needs unrolling


def tiny_axes(work: Work) -> list[Var]:
    """The last one or two data axes, if they and the reduction are short, and merge with no longer axis."""

    def is_short(*axes: Var) -> bool:
        return (make.constant(work.volume(axes)) or SHORT_ROW + 1) <= SHORT_ROW

    if not is_short(*work.reducing) or work.cost > _MOST_COST or work.range_variables or work.ranges_from_data:
        return []
    order = work.output_order()
    inner = list(itertools.takewhile(is_short, order[:0:-1]))[1::-1]
    return inner if inner and set(work.run_ending(order, order[-1])) <= set(inner) else []


def schedule_tiny(work: Work, inner: list[Var]) -> None:
    stage, outer = work.stage, [axis for axis in work.output_order() if axis not in inner]
    run = work.run_ending(outer, outer[-1])
    chunks, steps = stage.split(work.merge(run), _CHUNK)
    tasks, unrolled = [*work.leaves([axis for axis in outer if axis not in run]), chunks], work.leaves(inner)
    vector = [unrolled.pop()] if make.constant(work.size[inner[-1]]) == SHORT_ROW else []
    work.arrange([*tasks, steps, *unrolled, *work.reducing, *vector])
    for leaf in (*unrolled, *work.reducing):
        stage.unroll(leaf)
    for leaf in vector:
        stage.vectorize(leaf)
    work.share(tasks)
