"""The shape of a contraction's tile, and the cycles that the contraction then takes."""

from __future__ import annotations

from typing import NamedTuple

from tecomp.auto.amounts import Amount, either, larger
from tecomp.auto.contractions.sides import Contraction, in_panels
from tecomp.auto.estimates import beyond, loading, transposing
from tecomp.auto.machine import NEAR_LINES, STREAMS, Cycles
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make

DEPTH = NEAR_LINES  # steps of the reduction between two visits to a tile's totals
SHALLOW_DEPTH = 4 * STREAMS  # rows of an unpacked operand that are read side by side, with prefetches
NEAR_COLUMNS = NEAR_LINES // 4  # so few lie close enough together to be read in place, down all their rows


class Tiling(NamedTuple):
    found: Contraction
    rows: int
    vectors: int
    packs: bool  # the columns' side

    def streams(self, loops: StageLoops) -> bool:
        """Whether the columns are read in place, from rows of an array that may lie far apart."""
        return not self.packs and not in_panels(loops, self.found) and not self.found.has_window_columns(loops)

    def packs_rows(self, loops: StageLoops) -> bool:
        """The broadcast side is read in place, unless that takes arithmetic or crosses cache lines at every step."""
        found, reduction = self.found, loops.formula.reduction
        assert reduction is not None
        if not self.packs and not in_panels(loops, found):
            return False
        if reduction.reducer.kind in ("min", "max"):  # a packed operand can be cleared of NaN in passing
            return True
        return found.term.row_work > 0 or not all(
            read.is_window(found.rows, loops.reducing) or any(read.is_contiguous(axis) for axis in loops.reducing)
            for read in found.row_reads
        )

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        batch, rows, columns = self.found[:3]
        if loops.output.is_contiguous(columns[-1]):
            row = loops.steps(columns, loops.lanes) * cost.store + self.edge(loops, cost)
            row += loops.if_cut(columns, loops.lanes, cost.masked_store)
        else:
            is_uneven = loops.run_ending(rows, rows[-1], [loops.output]) != rows
            row = loops.steps(columns) * cost.scatter + loops.steps(columns, loops.lanes) * cost.spill
            row += loops.steps(columns, self.vectors * loops.lanes) * (cost.loop + cost.division * is_uneven)
        return self.totalling(loops, cost) + loops.steps(batch) * loops.steps(rows) * row * self._visits(loops)

    def edge(self, loops: StageLoops, cost: Cycles) -> Amount:
        """For each row, the way out of the last tile."""
        return loops.if_cut(self.found.columns, self.vectors * loops.lanes, cost.loop + self.vectors * cost.spill)

    def totalling(self, loops: StageLoops, cost: Cycles) -> Amount:
        """The cycles for all but storing the results."""
        (batch, rows, columns), depth = self.found[:3], loops.steps(loops.reducing)
        packs_rows, is_uneven = self.packs_rows(loops), len(loops.run_ending(rows, rows[-1])) < len(rows)
        visits = loops.steps(columns, self.vectors * loops.lanes) * self._visits(loops)
        band = depth * self._band(loops, cost, packs_rows) + visits * (
            cost.tile + self.rows * cost.division * is_uneven
        )
        operands = self._packing_columns(loops, cost) + self._fetching_rows(loops, cost, packs_rows)
        each = loops.steps(rows, self.rows) * band + depth * operands + cost.task
        return loops.steps(batch) * each + cost.buffer * (self.packs + packs_rows)

    def _band(self, loops: StageLoops, cost: Cycles, packs_rows: bool) -> Amount:
        """One step of the reduction, for all the tiles that have the same rows."""
        found, columns, lanes, term = self.found, self.found.columns, loops.lanes, self.found.term
        tiles, vectors = loops.steps(columns, self.vectors * lanes), loops.steps(columns, lanes)
        rolled = cost.rolled * (len(loops.run_ending(loops.reducing, loops.reducing[-1])) < len(loops.reducing))
        each = self.rows * term.instructions + (
            0 if self.packs else self.rows * (loops.combining - 1) + term.column_work
        )

        def step(count: int, load: float) -> Amount:
            arithmetic = (count * each + (0 if packs_rows else self.rows * term.row_work)) * cost.instruction
            return larger(larger(arithmetic, cost.latency), self.rows * cost.load + count * load) + cost.step

        if self.packs or in_panels(loops, found):  # the last tile has only as many vectors as it needs
            full, one = step(self.vectors, cost.load), step(1, cost.load)
            more = (full - one) * (1 / max(self.vectors - 1, 1))
            is_narrower = make.ne(make.floormod(make.ceildiv(loops.extent(columns), lanes), self.vectors), 0)
            return tiles * (one - more) + vectors * more + either(is_narrower, rolled)
        full, cut = [
            step(self.vectors, loading(loops, cost, found.column_reads, columns[-1], lanes, x)) for x in (False, True)
        ]
        masks = (self.vectors > 1) * (rolled + self.rows * (self.vectors - 1) * cost.crowded)
        far = beyond(loops, 1, loops.steps(loops.reducing) * vectors, vectors * cost.scattered_load)
        return tiles * full + loops.if_cut(columns, self.vectors * lanes, cut - full + masks) + far

    def _packing_columns(self, loops: StageLoops, cost: Cycles) -> Amount:
        """For one step of the reduction."""
        if not self.packs:
            return Amount.of(0)
        columns, reads, lanes = self.found.columns, self.found.column_reads, loops.lanes
        vector = Amount.of(loading(loops, cost, reads, columns[-1], lanes))
        if not reads[0].is_nearby(columns[-1]) and reads[0].is_contiguous(loops.reducing[-1]):
            run = loops.run_ending(loops.reducing, loops.reducing[-1], reads[:1])
            vector = either(make.le(lanes, loops.extent(run)), transposing(cost, lanes), vector)
        work = cost.store + cost.far_load + self.found.term.column_work * cost.instruction
        return loops.steps(columns, lanes) * (vector + work)

    def _fetching_rows(self, loops: StageLoops, cost: Cycles, packs_rows: bool) -> Amount:
        """For one step of the reduction."""
        found, total = self.found, Amount.of(0)
        vectors = loops.steps(found.rows) * (1 / loops.lanes)
        if any(not any(read.uses([axis]) for read in found.row_reads) for axis in found.batch):  # so it is read again
            total += beyond(loops, 2, vectors * loops.steps(loops.reducing), vectors * cost.far_load)
        if packs_rows:
            along = all(any(map(read.is_contiguous, loops.reducing)) for read in found.row_reads)
            total += vectors * (cost.store + cost.far_load if along else loops.lanes * cost.gather)
        return total

    def _visits(self, loops: StageLoops) -> Amount:
        deep = loops.steps(loops.reducing, DEPTH)
        if not self.streams(loops):
            return deep
        is_near = loops.steps(self.found.columns).at_most(NEAR_COLUMNS)
        return either(is_near, deep, loops.steps(loops.reducing, SHALLOW_DEPTH))
