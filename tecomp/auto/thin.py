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
from tecomp.auto.work import Access, Work

_MOST_ROWS = 512  # in a task
_LEAST_ROWS = 16  # in a task that packs the thin side anew


def schedule_thin(work: Work, found: Contraction, read: Access) -> None:
    """`read` is of the wide side. The thin one is packed if its terms are not neighbours, as a column's are not."""
    axis, sides = lane_axis(work, read), [(found.rows, found.row_reads), (found.columns, found.column_reads)]
    (wide, _), (thin, thin_reads) = sides if read in found.row_reads else sides[::-1]
    packs = any(each.uses([axis]) and not each.is_contiguous(axis) for each in thin_reads)
    if axis not in work.reducing or not shares_loads(work):
        return schedule_reduction(work, read)
    stage, width = work.stage, 2 * work.lanes
    tasks, run = work.leaves([*found.batch, *wide[:-1]]), work.run_ending(work.reducing, axis)
    if work.is_threaded:
        least = _LEAST_ROWS if packs else SHARING_ROWS
        row_blocks, rows = stage.spread(work.leaf[wide[-1]], _MOST_ROWS, SHARING_ROWS, least, tasks)
    else:
        row_blocks, rows = stage.block(work.leaf[wide[-1]], _MOST_ROWS, SHARING_ROWS)
    tiles, row = stage.split(rows, SHARING_ROWS)
    blocks, terms = stage.split(work.merge(run), BLOCK_TERMS * width)
    steps, vector = stage.split(terms, width)
    outer, dots = [each for each in work.reducing if each not in run], [tiles, *work.leaves(thin)]
    work.arrange([*tasks, row_blocks, *outer, blocks, *dots, steps, row, vector])
    stage.unroll(row)
    stage.vectorize(vector)
    stage.accumulate_at(dots[-1])
    if packs:
        stage.pack(row, blocks)
    if needs_blocks(work):
        stage.widen()
    return work.share([*tasks, row_blocks])
