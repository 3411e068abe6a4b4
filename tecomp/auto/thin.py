"""Schedules a contraction with one thin side, which is a few dot products for each row of the other."""

from __future__ import annotations

from tecomp.auto.contractions import Contraction
from tecomp.auto.reductions import (
    BLOCK_TERMS,
    SHARING_ROWS,
    lane_axis,
    needs_blocks,
    schedule_reduction,
    shares_loads,
)
from tecomp.auto.stage_loops import Access, StageLoops

_MOST_ROWS = 512  # in a task
_LEAST_ROWS = 16  # in a task that packs the thin side anew


def schedule_thin(loops: StageLoops, found: Contraction, read: Access) -> None:
    """`read` is of the wide side. The thin one is packed if its terms are not neighbours, as a column's are not."""
    axis, sides = lane_axis(loops, read), [(found.rows, found.row_reads), (found.columns, found.column_reads)]
    (wide, _), (thin, thin_reads) = sides if read in found.row_reads else sides[::-1]
    packs = any(each.uses([axis]) and not each.is_contiguous(axis) for each in thin_reads)
    if axis not in loops.reducing or not shares_loads(loops):
        return schedule_reduction(loops, read)
    stage, width = loops.stage, 2 * loops.lanes
    tasks, run = loops.leaves([*found.batch, *wide[:-1]]), loops.run_ending(loops.reducing, axis)
    if loops.is_threaded:
        least = _LEAST_ROWS if packs else SHARING_ROWS
        row_blocks, rows = stage.spread(loops.leaf[wide[-1]], _MOST_ROWS, SHARING_ROWS, least, tasks)
    else:
        row_blocks, rows = stage.block(loops.leaf[wide[-1]], _MOST_ROWS, SHARING_ROWS)
    tiles, row = stage.split(rows, SHARING_ROWS)
    blocks, terms = stage.split(loops.merge(run), BLOCK_TERMS * width)
    steps, vector = stage.split(terms, width)
    outer, dots = [each for each in loops.reducing if each not in run], [tiles, *loops.leaves(thin)]
    loops.arrange([*tasks, row_blocks, *outer, blocks, *dots, steps, row, vector])
    stage.unroll(row)
    stage.vectorize(vector)
    stage.accumulate_at(dots[-1])
    if packs:
        stage.pack(row, blocks)
    if needs_blocks(loops):
        stage.widen()
    return loops.share([*tasks, row_blocks])
