"""A contraction in tiles of registers.

One side's values fill the lanes, from a packed panel that stays in the second cache, or from where they lie. The other
side's are broadcast, a few rows at a time, from the first cache.
"""

from __future__ import annotations

from typing import NamedTuple

from tecomp.auto.amounts import Amount, either, larger
from tecomp.auto.contractions.sides import Contraction, in_panels
from tecomp.auto.estimates import loading, transposing
from tecomp.auto.machine import Cycles
from tecomp.auto.reductions import BLOCK_TERMS, needs_blocks
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Expr, Var
from tecomp.schedule.stage import Place

DEPTH = 512  # steps of the reduction between two visits to a tile's totals
_PANEL_SHARE = 0.5  # of the second cache; rows and totals pass through the rest
_REPACKED_COLUMNS = 512  # in a panel at least, if rows are packed again for each; it may outgrow that cache
_WINDOW_DEPTH = 576  # for a convolution: 64 channels of a 3 x 3 window take one visit
_WINDOW_STEPS = 128  # of the inner reduce axes that are never cut
_STREAMED_COLUMNS = 2048  # in a task; the prefetcher needs long runs
_NEAR_COLUMNS = 128  # so few lie close enough together to be read in place, down all their rows
_UNROLLED_STEPS = 7  # of a window's row; each adds a whole tile of code
_MOST_ROWS = 4096  # in a task; a buffer of partial totals is this long
_TASK_ROWS = 128  # of a task that takes some of the columns
_SHALLOW_DEPTH = 32  # rows of an unpacked operand that are read side by side; so few leave room for wide panels
_DEAR_TERM = 16  # instructions; such a term has work enough to hide its loads in a small tile


class Tiles(NamedTuple):
    found: Contraction
    rows: int
    vectors: int
    packs: bool  # the columns' side

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        found = self.found
        outputs = loops.steps(found.batch) * loops.steps(found.rows)
        if loops.output.is_contiguous(found.columns[-1]):
            stores = loops.steps(found.columns, loops.lanes) * cost.store + self.edge(loops, cost)
            stores += loops.if_cut(found.columns, loops.lanes, cost.masked_store)
        else:
            stores = loops.steps(found.columns) * cost.scatter + loops.steps(found.columns, loops.lanes) * cost.spill
            is_even = loops.run_ending(found.rows, found.rows[-1], [loops.output]) == found.rows
            stores += loops.steps(found.columns, self.vectors * loops.lanes) * (
                cost.loop + cost.division * (not is_even)
            )
        return self.totalling(loops, cost) + outputs * stores * self._visits(loops)

    def edge(self, loops: StageLoops, cost: Cycles) -> Amount:
        """For each row, the way out of the last tile."""
        return loops.if_cut(self.found.columns, self.vectors * loops.lanes, cost.loop + self.vectors * cost.spill)

    def totalling(self, loops: StageLoops, cost: Cycles) -> Amount:
        """The cycles for all but storing the results."""
        found, lanes, depth = self.found, loops.lanes, loops.steps(loops.reducing)
        row_tiles, width = loops.steps(found.rows, self.rows), self.vectors * lanes
        tiles, vectors = loops.steps(found.columns, width), loops.steps(found.columns, lanes)
        is_window = len(loops.reducing) > len(loops.run_ending(loops.reducing, loops.reducing[-1]))
        if self.packs or in_panels(loops, found):
            full, one = [self._step(loops, cost, count, cost.load) for count in (self.vectors, 1)]
            more = (full - one) * (1 / max(self.vectors - 1, 1))
            is_narrower = make.ne(make.floormod(make.ceildiv(loops.extent(found.columns), lanes), self.vectors), 0)
            steps = tiles * (one - more) + vectors * more + either(is_narrower, cost.rolled * is_window)
        else:
            full, cut = [
                self._step(loops, cost, self.vectors, loading(cost, found.column_reads, found.columns[-1], lanes, mask))
                for mask in (False, True)
            ]
            masks = (self.vectors > 1) * (cost.rolled * is_window + self.rows * (self.vectors - 1) * cost.crowded)
            steps = tiles * full + loops.if_cut(found.columns, width, cut - full + masks)
            is_near = (depth * vectors).at_most(loops.target.l1_bytes // loops.target.vector_bytes)
            steps += either(is_near, 0, vectors * cost.scattered_load)
        uneven = self.rows * cost.division * (len(loops.run_ending(found.rows, found.rows[-1])) < len(found.rows))
        each = row_tiles * (depth * steps + tiles * self._visits(loops) * (cost.tile + uneven)) + cost.task
        fixed = Amount.of(cost.buffer * (self.packs + self._packs_rows(loops)))
        return loops.steps(found.batch) * (each + depth * self._packing(loops, cost)) + fixed

    def _step(self, loops: StageLoops, cost: Cycles, vectors: int, load: float) -> Amount:
        term = self.found.term
        each = term.instructions + (0 if self.packs else loops.combining - 1)
        operands = self.rows * term.row_work * (not self._packs_rows(loops)) + vectors * term.column_work * (
            not self.packs
        )
        arithmetic = (self.rows * vectors * each + operands) * cost.instruction
        return larger(larger(arithmetic, cost.latency), self.rows * cost.load + vectors * load) + cost.step

    def _packing(self, loops: StageLoops, cost: Cycles) -> Amount:
        """For one step of the reduction."""
        found, lanes, total = self.found, loops.lanes, Amount.of(0)
        if self.packs:
            axis, reads = found.columns[-1], found.column_reads
            arithmetic = found.term.column_work * cost.instruction
            vector = Amount.of(loading(cost, reads, axis, lanes))
            if not reads[0].is_nearby(axis) and reads[0].is_contiguous(loops.reducing[-1]):
                is_square = make.le(
                    lanes, loops.extent(loops.run_ending(loops.reducing, loops.reducing[-1], reads[:1]))
                )
                vector = either(is_square, transposing(cost, lanes), vector)
            total += loops.steps(found.columns, lanes) * (vector + (cost.store + cost.far_load + arithmetic))
        if any(not any(read.uses([axis]) for read in found.row_reads) for axis in found.batch):  # so it is read again
            vectors = loops.steps(found.rows) * (1 / lanes)
            is_near = (vectors * loops.steps(loops.reducing)).at_most(
                loops.target.l2_bytes // loops.target.vector_bytes
            )
            total += either(is_near, 0, vectors * cost.far_load)
        if self._packs_rows(loops):
            along = all(any(map(read.is_contiguous, loops.reducing)) for read in found.row_reads)
            total += loops.steps(found.rows) * ((cost.store + cost.far_load) / lanes if along else cost.gather)
        return total

    def _streams(self, loops: StageLoops) -> bool:
        """Whether the columns are read in place, from rows of an array that may lie far apart."""
        return not self.packs and not in_panels(loops, self.found) and not self.found.has_window_columns(loops)

    def _visits(self, loops: StageLoops) -> Amount:
        deep = loops.steps(loops.reducing, DEPTH)
        if not self._streams(loops):
            return deep
        is_near = loops.steps(self.found.columns).at_most(_NEAR_COLUMNS)
        return either(is_near, deep, loops.steps(loops.reducing, _SHALLOW_DEPTH))

    def _packs_rows(self, loops: StageLoops) -> bool:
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

    def apply(self, loops: StageLoops) -> None:
        stage, sizes, target = loops.stage, loops.sizes, loops.target
        found, tile_columns, packs_rows = (
            _by_image(loops, self.found),
            self.vectors * loops.lanes,
            self._packs_rows(loops),
        )
        height, width = loops.volume(found.rows), loops.volume(found.columns)
        streams = self._streams(loops) and not sizes.at_most(width, _NEAR_COLUMNS)
        shallow = sizes.at_most(loops.volume(loops.reducing), _SHALLOW_DEPTH)
        streams, shallow = streams and not shallow, streams or shallow
        repacks = self.packs and packs_rows
        most = _SHALLOW_DEPTH if shallow else DEPTH // 2 if repacks else DEPTH
        blocks, inside, depth = _reduction_blocks(loops, most)
        itemsize = target.vector_bytes // loops.lanes
        panel = max(int(target.l2_bytes * _PANEL_SHARE) // (itemsize * max(depth, most)), tile_columns)
        panel = _STREAMED_COLUMNS if streams else max(panel, _REPACKED_COLUMNS) if repacks else panel
        batch, rows, columns = loops.leaves(found.batch), loops.merge(found.rows), loops.merge(found.columns)
        # A panel that is read in place serves all of a block's rows in turn, while the next one is on its way.
        by_panel = in_panels(loops, found) and loops.is_threaded and not loops.halos
        by_panel = by_panel and not sizes.at_most(width, 2 * tile_columns)
        if by_panel:
            row_blocks, rows = stage.block(rows, max(panel, self.rows), self.rows)
            column_blocks, columns = stage.spread(columns, panel, tile_columns, tile_columns, [*batch, row_blocks])
        elif not loops.is_threaded:
            column_blocks, columns = stage.block(columns, panel, tile_columns)
            row_blocks, rows = stage.block(rows, _MOST_ROWS, self.rows)
        elif _is_wide(loops, height, width, tile_columns, shallow):
            column_blocks, columns = stage.spread(columns, panel, tile_columns, tile_columns, batch)
            row_blocks, rows = stage.block(rows, _TASK_ROWS + self.rows, self.rows)
        else:
            column_blocks, columns = stage.block(columns, panel, tile_columns)
            row_blocks, rows = stage.spread(rows, _MOST_ROWS, self.rows, 2 * self.rows, [*batch, column_blocks])
        row_tiles, row = stage.split(rows, self.rows)
        column_tiles, column = stage.split(columns, tile_columns)
        tasks = [*batch, row_blocks, column_blocks]
        tiles = [column_tiles, row_tiles] if streams or by_panel else [row_tiles, column_tiles]
        loops.arrange([*tasks, blocks, *tiles, *inside, row, column])
        stage.unroll(row)
        stage.vectorize(column)
        stage.accumulate_at(tiles[-1])
        if self.packs:
            stage.pack(row, blocks)
        if packs_rows:
            stage.pack(column, blocks if by_panel else row_tiles)
        if needs_blocks(loops) and not sizes.at_most(
            loops.volume(loops.reducing), BLOCK_TERMS * min(depth, DEPTH // 4), default=True
        ):
            stage.widen()
        for guest in loops.halos:
            guest.compute_at(Place(stage, blocks))
        loops.share(tasks)


def fitted(loops: StageLoops, found: Contraction, most_rows: int, vectors: int, packs: bool) -> Tiles:
    """With as many rows as leave registers for one row of operands, a broadcast and the formula's own temporaries."""
    instructions, _, _, spare, weight = found.term
    is_dear = instructions > weight * (_DEAR_TERM + 1)
    vectors = min(vectors, 2) if weight > 1 or is_dear else vectors
    rows = (loops.target.registers - vectors * weight - 1 - spare) // (vectors * weight)
    most_rows = min(2 if is_dear else most_rows, make.constant(loops.volume(found.rows)) or most_rows)
    return Tiles(found, max(min(rows, most_rows), 1), vectors, packs)


def _is_wide(loops: StageLoops, height: Expr, width: Expr, tile_columns: int, shallow: bool) -> bool:
    """Whether threads should share the columns, and so pack each panel once, though they write into the same rows."""
    return loops.sizes.few_and_long(height, _TASK_ROWS // 8 if shallow else _TASK_ROWS, width, 4 * tile_columns + 1)


def _by_image(loops: StageLoops, found: Contraction) -> Contraction:
    """Rows that are not evenly spaced in the output cost a division each, so plenty of those that are go alone."""
    rows = found.rows[-1:]
    for axis in reversed(found.rows[:-1]):
        step = loops.output.step(rows[0])
        if step is None or loops.output.step(axis) != step * loops.size[rows[0]]:
            break
        rows.insert(0, axis)
    if rows == found.rows or loops.sizes.at_most(loops.volume(rows), 2 * _TASK_ROWS):
        return found
    return found._replace(batch=[*found.batch, *found.rows[: -len(rows)]], rows=rows)


def _reduction_blocks(loops: StageLoops, depth: int) -> tuple[Var, list[Var], int]:
    """The loop over blocks of about `depth` steps, the loops inside a block, and how many steps those make."""
    stage = loops.stage
    order = sorted(loops.reducing, key=lambda axis: (make.constant(loops.size[axis]) or depth) <= _UNROLLED_STEPS)
    run = max([loops.run_ending(order, axis) for axis in order[::-1]], key=len)
    is_long = (make.constant(loops.volume(run)) or 0) > _WINDOW_STEPS and len(run) > 1
    groups = [*[[axis] for axis in order if axis not in run], run]
    inside: list[Var] = []
    steps = 1
    while len(groups) > 1:
        size = loops.volume(groups[-1])
        most = make.constant(size) or next((n for n in (3, 7, 64) if loops.sizes.at_most(size, n, default=True)), depth)
        if steps * most > (depth if is_long else _WINDOW_STEPS):
            break
        leaf = loops.merge(groups.pop())
        if not inside and make.constant(size) is not None and most <= _UNROLLED_STEPS:
            stage.unroll(leaf)
        inside, steps = [leaf, *inside], steps * most
    count = max((_WINDOW_DEPTH if inside and depth == DEPTH else depth) // steps, 1)
    blocks, leaf = stage.block(loops.merge(groups.pop()), count, 1)
    outer = [loops.merge(group) for group in groups]
    # The longest loop goes directly around the unrolled one, where a single register can index every row.
    return loops.fuse([*outer, blocks]), [*inside[:-1], leaf, *inside[-1:]], count * steps
