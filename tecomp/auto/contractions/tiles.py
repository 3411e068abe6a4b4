"""A contraction in tiles of registers.

One side's values fill the lanes, from a packed panel that stays in the second cache, or from where they lie. The other
side's are broadcast, a few rows at a time, from the first cache.
"""

from __future__ import annotations

from tecomp.auto.budgets import BLOCK_TERMS, UNROLLED_STEPS
from tecomp.auto.contractions.sides import Contraction, in_panels
from tecomp.auto.contractions.tiling import DEPTH, NEAR_COLUMNS, SHALLOW_DEPTH, Tiling
from tecomp.auto.machine import SHORT_FORMULA, STREAM_RUN, TASK, TASKS
from tecomp.auto.reductions import SHARING_ROWS, needs_blocks
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Expr, Var
from tecomp.schedule.stage import Place

_PANEL_SHARE = 0.5  # of the second cache; rows and totals pass through the rest
_REPACKED_COLUMNS = STREAM_RUN // 4  # in a panel at least, if rows are packed again for each; it may outgrow that cache
_WINDOW_DEPTH = DEPTH * 9 // 8  # for a convolution: a power of two of channels of a 3 x 3 window takes one visit
_WINDOW_STEPS = DEPTH // 4  # of the inner reduce axes that are never cut
_MOST_ROWS = TASK  # in a task; a buffer of partial totals is this long
_TASK_ROWS = TASK // TASKS  # of a task that takes some of the columns
_DEAR_TERM = SHORT_FORMULA * 2 // 3  # instructions; such a term has work enough to hide its loads in a small tile


class Tiles(Tiling):
    def apply(self, loops: StageLoops) -> None:
        stage, sizes, target, found = loops.stage, loops.sizes, loops.target, _by_image(loops, self.found)
        height, width, tile_columns = loops.volume(found.rows), loops.volume(found.columns), self.vectors * loops.lanes
        is_near = self.streams(loops) and sizes.at_most(width, NEAR_COLUMNS)  # then no other size needs a variant
        is_short = not is_near and sizes.at_most(loops.volume(loops.reducing), SHALLOW_DEPTH)
        streams = self.streams(loops) and not is_near and not is_short
        shallow, packs_rows = is_short or streams, self.packs_rows(loops)
        repacks = self.packs and packs_rows
        most = SHALLOW_DEPTH if shallow else DEPTH // 2 if repacks else DEPTH
        blocks, inside, depth = _reduction_blocks(loops, most)
        itemsize = target.vector_bytes // loops.lanes
        panel = max(int(target.l2_bytes * _PANEL_SHARE) // (itemsize * max(depth, most)), tile_columns)
        panel = STREAM_RUN if streams else max(panel, _REPACKED_COLUMNS) if repacks else panel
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
        elif self.rows <= SHARING_ROWS if is_near else _is_wide(loops, height, width, tile_columns, shallow):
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
    order = sorted(loops.reducing, key=lambda axis: (make.constant(loops.size[axis]) or depth) <= UNROLLED_STEPS)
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
        if not inside and make.constant(size) is not None and most <= UNROLLED_STEPS:
            stage.unroll(leaf)
        inside, steps = [leaf, *inside], steps * most
    count = max((_WINDOW_DEPTH if inside and depth == DEPTH else depth) // steps, 1)
    blocks, leaf = stage.block(loops.merge(groups.pop()), count, 1)
    outer = [loops.merge(group) for group in groups]
    # The longest loop goes directly around the unrolled one, where a single register can index every row.
    return loops.fuse([*outer, blocks]), [*inside[:-1], leaf, *inside[-1:]], count * steps
