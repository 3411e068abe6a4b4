"""Schedules stages with no reduction."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.auto.work import Work
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Var
from tecomp.ir.graph import Scatter
from tecomp.schedule.stage import independent_axes

SHORT_ROW = 4  # elements, which would leave most lanes idle
MANY_ROWS = 4096
_CHUNK = 4096  # elements of a long row in one task
_CHEAP = 10  # instructions
_NARROW_TERMS = 512  # that a float32 total can take before its error nears 1e-5
_LONG_ROW = 8 * _CHUNK
_TRANSPOSED_TILE_BYTES = 1024  # a side of a tile; its lines of output stay cached while they are part written


def _vectors_per_step(work: Work, axis: Var) -> int:
    """Several hide the loop's own instructions, and the latency of a long formula, until they crowd the registers."""
    if all(read.is_contiguous(axis) or not read.uses([axis]) for read in work.reads):
        return 4 if work.cost <= 60 else 2 if work.cost <= 150 else 1
    return 4 if work.cost <= _CHEAP else 2 if work.cost <= 24 else 1


def is_short(work: Work, axes: Sequence[Var]) -> bool:
    """Whether they make a small, constant number of steps."""
    return make.constant(work.volume(axes)) in range(1, SHORT_ROW + 1)


def schedule_map(work: Work) -> None:
    if not work.axes:
        return
    order = work.output_order()
    run = work.run_ending(order, order[-1])
    outer = [axis for axis in order if axis not in run]
    length, count = work.volume(run), work.volume(outer)
    if outer and is_short(work, run) and not work.sizes.at_most(count, work.lanes // 2):
        _across_rows(work, outer, run)
        return
    scattered = [read for read in work.reads if not read.is_nearby(run[-1])]
    across = next((axis for read in scattered for axis in outer if read.is_contiguous(axis)), None)
    if across:
        _transposed(work, [axis for axis in outer if axis is not across], across, run)
        return
    stage, row = work.stage, work.merge(run)
    if outer and work.cost <= _CHEAP and work.sizes.few_and_long(length, SHORT_ROW, count, MANY_ROWS):
        tasks, rows = work.tasks_and_rows(outer)
        work.arrange([*tasks, *rows, row])
        work.share(tasks)
        return
    if work.is_threaded and not (outer and work.sizes.at_most(length, _LONG_ROW, default=True)):
        chunks, row = stage.split(row, _CHUNK)
        tasks, rows = [*work.leaves(outer), chunks], []
    else:
        tasks, rows = work.tasks_and_rows(outer)
    steps, vector = stage.split(row, work.lanes * _vectors_per_step(work, run[-1]))
    work.arrange([*tasks, *rows, steps, vector])
    stage.vectorize(vector)
    work.share(tasks)


def _across_rows(work: Work, outer: Sequence[Var], row: Sequence[Var]) -> None:
    """Each lane takes one short row, as of the coordinates of a point."""
    stage, (tasks, rows) = work.stage, work.chunks(outer, _CHUNK)
    steps, vector = stage.split(rows, work.lanes)
    element = work.merge(row)
    work.arrange([*tasks, steps, element, vector])
    stage.unroll(element)
    stage.vectorize(vector)
    work.share(tasks)


def _transposed(work: Work, outer: Sequence[Var], across: Var, run: Sequence[Var]) -> None:
    """Tiles, in which the contiguous axis of a read is the loop directly around the lanes."""
    stage, lanes = work.stage, work.lanes
    side = max(_TRANSPOSED_TILE_BYTES * lanes // work.target.vector_bytes, lanes)
    columns, column = stage.split(work.merge(run), side)
    rows, row = stage.split(work.leaf[across], side)
    vectors, vector = stage.split(column, lanes)
    tasks = [*work.leaves(outer), rows, columns]
    work.arrange([*tasks, vectors, row, vector])
    stage.vectorize(vector)
    work.share(tasks)


def schedule_scatter(work: Work) -> None:
    """A map, if no two steps can write one element. Otherwise the axes along which they can stay in order."""
    op = work.stage.op
    assert isinstance(op, Scatter)
    distinct = [axis for axis in independent_axes(op) if axis in work.axes]
    if distinct == work.axes:
        schedule_map(work)
        return
    # Any number of terms may meet in one element, and there is no order in which to block them.
    terms = work.volume([axis for axis in work.axes if axis not in distinct])
    dtype = work.stage.outputs[0].dtype
    if op.is_sum and dtypes.widest(dtype) != dtype and not work.sizes.at_most(terms, _NARROW_TERMS):
        work.stage.widen()
    last = work.axes[-1] if distinct and distinct[-1] is work.axes[-1] else None
    tasks = [axis for axis in distinct if axis is not last]
    if tasks:
        work.arrange([*tasks, *[axis for axis in work.axes if axis not in tasks]])
        work.share(tasks)
    if last and make.constant(work.size[last]) not in (2, 3):
        work.stage.vectorize(last)
