"""A contraction as dot products, a few at a time. The lanes take neighbouring terms, so one side is read in place."""

from __future__ import annotations

from typing import NamedTuple

from tecomp.auto.amounts import Amount, larger
from tecomp.auto.budgets import BLOCK_TERMS
from tecomp.auto.contractions.sides import Contraction
from tecomp.auto.estimates import beyond, loading
from tecomp.auto.machine import NEAR_LINES, Cycles
from tecomp.auto.reductions import SHARING_ROWS, needs_blocks
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir.expr import Var

_MOST_ROWS = NEAR_LINES  # in a task
_LEAST_ROWS = 4 * SHARING_ROWS  # in a task that packs the other side anew


class Dots(NamedTuple):
    """The rows' side passes by once. The columns' is packed if its terms are not neighbours."""

    found: Contraction
    axis: Var  # of the reduction, along which the rows' side is contiguous
    columns: int  # in a tile

    @property
    def _packs(self) -> bool:
        return any(each.uses([self.axis]) and not each.is_contiguous(self.axis) for each in self.found.column_reads)

    @property
    def _vectors(self) -> int:
        return 2 if self.columns == 1 else 1

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        found, run = self.found, loops.run_ending(loops.reducing, self.axis)
        totals, width = SHARING_ROWS * self.columns, self._vectors * loops.lanes
        runs = loops.steps([axis for axis in loops.reducing if axis not in run])
        operands = SHARING_ROWS * found.term.row_work + self.columns * found.term.column_work * (not self._packs)
        arithmetic = (totals * (found.term.instructions + loops.combining - 1) + operands) * cost.instruction
        loads = SHARING_ROWS * loading(loops, cost, found.row_reads, self.axis, loops.lanes) + self.columns * cost.load
        step = larger(larger(arithmetic, loads) * self._vectors, cost.latency) + cost.step
        panel = loops.steps(found.columns) * loops.steps(run, loops.lanes)
        step += beyond(loops, 1, panel, self.columns * self._vectors * cost.far_load / 2)
        masks = self._vectors * ((SHARING_ROWS + self.columns) * cost.masked_load + 2 * totals * cost.instruction)
        tile = loops.steps(run, width) * step + loops.if_cut(run, width, masks) + (cost.tile + totals * cost.lane_sum)
        each = loops.steps(found.rows[-1:], SHARING_ROWS) * loops.steps(found.columns, self.columns) * tile
        if self._packs:
            vector = loading(loops, cost, found.column_reads, self.axis, loops.lanes) + cost.store
            each += panel * loops.steps(found.rows[-1:], _MOST_ROWS) * vector
        tasks = loops.steps([*found.batch, *found.rows[:-1]])
        return tasks * (runs * each + cost.task) + cost.buffer * self._packs

    def apply(self, loops: StageLoops) -> None:
        stage, found, width = loops.stage, self.found, self._vectors * loops.lanes
        tasks, run = loops.leaves([*found.batch, *found.rows[:-1]]), loops.run_ending(loops.reducing, self.axis)
        if loops.is_threaded:
            least = _LEAST_ROWS if self._packs else SHARING_ROWS
            row_blocks, rows = stage.spread(loops.leaf[found.rows[-1]], _MOST_ROWS, SHARING_ROWS, least, tasks)
        else:
            row_blocks, rows = stage.block(loops.leaf[found.rows[-1]], _MOST_ROWS, SHARING_ROWS)
        row_tiles, row = stage.split(rows, SHARING_ROWS)
        columns = loops.merge(found.columns)
        columns, *column = stage.split(columns, self.columns) if self.columns > 1 else [columns]
        blocks, terms = stage.split(loops.merge(run), BLOCK_TERMS * width)
        steps, vector = stage.split(terms, width)
        outer = [each for each in loops.reducing if each not in run]
        loops.arrange([*tasks, row_blocks, *outer, blocks, row_tiles, columns, steps, row, *column, vector])
        for leaf in (row, *column):
            stage.unroll(leaf)
        stage.vectorize(vector)
        stage.accumulate_at(columns)
        if self._packs:
            stage.pack(row, blocks)
        if needs_blocks(loops) and (outer or not loops.sizes.at_most(loops.volume(run), BLOCK_TERMS**2, default=True)):
            stage.widen()
        loops.share([*tasks, row_blocks])
