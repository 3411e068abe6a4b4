"""Schedules contractions: reductions whose reads each miss some output axis, so that a tile can reuse them.

One side's values fill the lanes, from a packed panel that stays in the second cache. The other side's are broadcast,
a few rows at a time, from the first cache. The combiner does not matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecomp.arith.polynomial import Poly
from tecomp.auto.reductions import BLOCK_TERMS, needs_blocks
from tecomp.auto.stage_loops import Access, StageLoops, cost
from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, Call, Expr, Read, Var
from tecomp.schedule.formula import cotangent_product
from tecomp.schedule.pairing import can_pair
from tecomp.schedule.stage import Place
from tecomp.schedule.symmetry import is_symmetric
from tecomp.target import Target

_DEPTH = 512  # steps of the reduction between two visits to a tile's totals
_PANEL_SHARE = 0.5  # of the second cache; rows and totals pass through the rest
_REPACKED_COLUMNS = 512  # in a panel at least, if rows are packed again for each; it may outgrow that cache
_WINDOW_DEPTH = 576  # for a convolution: 64 channels of a 3 x 3 window take one visit
_WINDOW_STEPS = 128  # of the inner reduce axes that are never cut
_STREAMED_COLUMNS = 2048  # in a task; the prefetcher needs long runs
_UNROLLED_STEPS = 7  # of a window's row; each adds a whole tile of code
_MOST_ROWS = 4096  # in a task; a buffer of partial totals is this long
_LEAST_ROWS = 32  # in a task, which packs its panels anew
_FEW_ROWS = 12  # up to here, packing costs more than it saves
_SHALLOW_DEPTH = 32  # rows of an unpacked operand that are read side by side; so few leave room for wide panels
_LONG_DOT = 64  # steps that are worth a sum across lanes for each of several columns
_SMALL_OUTPUT = 128 * 128  # elements that are too few to share among threads
_MIRRORED_WORK = 384  # instructions for one output, below which mirroring it costs more than computing it
_CHUNK = 1024  # steps of such a contraction in one task


class Contraction(NamedTuple):
    batch: list[Var]
    rows: list[Var]
    columns: list[Var]  # the lanes run along these
    row_reads: list[Access]
    column_reads: list[Access]


def find_contraction(loops: StageLoops) -> Contraction | None:
    reduction = loops.formula.reduction
    if reduction is None or reduction.where is not TRUE or reduction.ranges_from_data or len(loops.axes) < 2:
        return None
    for axis in reversed(loops.output_order()):
        found = _around(loops, axis)
        # A window's elements would be packed once for each of its positions, so the other side takes the lanes.
        if found and not any(read.is_window(loops.axes, loops.reducing) for read in found.column_reads):
            return found if axis is loops.output_order()[-1] or _fills_lanes(loops, found) else None
    return None


def _fills_lanes(loops: StageLoops, found: Contraction) -> bool:
    """Whether the columns make better vectors than the rows of the output do. A short row has no full one."""
    sizes, columns, row = loops.sizes, loops.volume(found.columns), loops.size[loops.output_order()[-1]]
    if not sizes.at_most(columns, loops.lanes - 1):
        return True
    if sizes.at_most(row, 2 * loops.lanes - 1):
        return not sizes.at_most(columns, 1)
    # Columns are stored lane by lane, which a shallow reduction does not repay.
    return not sizes.at_most(columns, loops.lanes // 2) and not sizes.at_most(
        loops.volume(loops.reducing), _SHALLOW_DEPTH
    )


def _around(loops: StageLoops, axis: Var) -> Contraction | None:
    varying = [read for read in loops.reads if read.uses(loops.reducing)]
    column_reads = [read for read in varying if read.uses([axis])]
    row_reads = [read for read in varying if not read.uses([axis])]

    def only(reads: Sequence[Access], others: Sequence[Access]) -> list[Var]:
        return [x for x in loops.axes if any(r.uses([x]) for r in reads) and not any(r.uses([x]) for r in others)]

    rows = only(row_reads, column_reads)
    if not rows or not column_reads:
        return None
    columns = loops.run_ending(only(column_reads, row_reads), axis)
    batch = [x for x in loops.axes if x not in rows and x not in columns]
    if not loops.range_variables <= {*batch, *loops.stage.axes[: loops.stage.stepped]}:
        return None
    return Contraction(batch, rows, columns, row_reads, column_reads)


def panel_width(target: Target, lanes: int) -> int:
    """The columns of the usual tile."""
    return target.registers // 8 * lanes


def _in_panels(loops: StageLoops, found: Contraction) -> bool:
    """Whether the columns' side lies in panels already, as constant weights do."""
    column, width = found.columns[-1], panel_width(loops.target, loops.lanes)
    if len(found.columns) > 1 or (size := make.constant(loops.size[column])) is None:
        return False
    if size <= width:
        row = Poly.of(size)
        return all(read.is_contiguous(column) and row in map(read.step, loops.reducing) for read in found.column_reads)
    panel, lane = make.floordiv(column, width), make.floormod(column, width)
    return all(read.indices[0] is panel and read.indices[-1] is lane for read in found.column_reads)


def streamed_read(loops: StageLoops, found: Contraction) -> Access | None:
    """The read to stream past the other, if one side is so thin that the contraction is a few dot products."""
    sizes = loops.sizes
    if _in_panels(loops, found) and not sizes.at_most(loops.volume(found.columns), loops.lanes // 2):
        return None
    for thin, (wide, *_) in ((found.rows, found.column_reads), (found.columns, found.row_reads)):
        count, along = loops.volume(thin), any(wide.is_contiguous(axis) for axis in loops.reducing)
        if along and thin is found.columns and sizes.few_and_long(count, 4, loops.volume(loops.reducing), _LONG_DOT):
            return wide
        if sizes.at_most(count, 1 if not along else 8 if thin is found.rows else 2):
            return wide
    return None


def chunk_for_threads(loops: StageLoops) -> int | None:
    """The steps in each part of the reduction, if there are too few outputs to share among threads."""
    outputs, depth = loops.volume(loops.axes), loops.volume(loops.reducing)
    few = not loops.range_variables and loops.sizes.few_and_long(outputs, _SMALL_OUTPUT, depth, 4 * _CHUNK)
    return _CHUNK if few else None


def is_worth_mirroring(loops: StageLoops, found: Contraction) -> bool:
    """Whether it is symmetric, and half of its work outweighs a pass over its result."""
    stage, reduction = loops.stage, loops.formula.reduction
    if stage.triangle or stage.stepped or loops.halos or len(found.rows) > 1 or len(found.columns) > 1 or not reduction:
        return False
    if not is_symmetric(loops.context.schedule, stage, reduction, found.rows[0], found.columns[0]):
        return False
    side, work = loops.volume(found.rows), make.mul(loops.volume(loops.reducing), loops.cost)
    return not loops.sizes.at_most(side, 8 * panel_width(loops.target, loops.lanes) - 1) and not loops.sizes.at_most(
        work, _MIRRORED_WORK
    )


def axis_to_pair(loops: StageLoops, found: Contraction) -> Var | None:
    """The reduce axis to take two steps at a time, if the factors are narrow integers and enough rows repay it."""
    reduction, sizes = loops.formula.reduction, loops.sizes
    plain = [axis for axis in loops.reducing if not any(read.is_window(found.rows, [axis]) for read in found.row_reads)]
    axis = max(plain, key=lambda axis: make.constant(loops.size[axis]) or _DEPTH, default=None)
    if not (loops.target.pairs_terms and reduction and axis and can_pair(loops.context.schedule, reduction, axis)):
        return None
    is_small = sizes.at_most(loops.size[axis], 3) or sizes.at_most(loops.volume(found.rows), _FEW_ROWS)
    return None if is_small or streamed_read(loops, found) else axis


def is_tiled(loops: StageLoops) -> bool:
    """Whether `schedule_contraction` will schedule it whole."""
    found = find_contraction(loops)
    return found is not None and streamed_read(loops, found) is None and chunk_for_threads(loops) is None


def _tile(loops: StageLoops, found: Contraction, vectors: int, most_rows: int) -> tuple[int, int]:
    """As many rows as leave registers for one row of operands, a broadcast and the formula's own temporaries."""
    reduction = loops.formula.reduction
    assert reduction is not None
    source = cotangent_product(reduction.sources[0]) or reduction.sources[0]
    arithmetic = cost(source) - cost(*loops.formula.operands(found.rows), *loops.formula.operands(found.columns))
    plain = isinstance(source, Call) and source.op in ("mul", "dot2") and reduction.reducer.kind == "sum"
    fused = plain and loops.target.fma and dtypes.is_float(source.dtype)
    spare = 0 if fused else 1 if plain else min(arithmetic + loops.target.adds_apart, 4)
    size = sum([dtypes.itemsize(each.dtype) for each in reduction.sources])
    weight = max(size * loops.lanes // loops.target.vector_bytes, 1)
    vectors = min(vectors, 2) if weight > 1 or arithmetic > 16 else vectors
    rows = (loops.target.registers - vectors * weight - 1 - spare) // (vectors * weight)
    return max(min(rows, 2 if arithmetic > 16 else most_rows), 1), vectors * loops.lanes


def schedule_contraction(loops: StageLoops, found: Contraction) -> None:
    stage, sizes, target = loops.stage, loops.sizes, loops.target
    found = _by_image(loops, found)
    height, width = loops.volume(found.rows), loops.volume(found.columns)
    few_rows = sizes.at_most(height, _FEW_ROWS)
    in_panels = _in_panels(loops, found)
    streams = not in_panels and few_rows and all(read.is_contiguous(found.columns[-1]) for read in found.column_reads)
    if sizes.at_most(width, loops.lanes):
        tile_rows, tile_columns = _tile(loops, found, 1, 8)
        streams = False
    elif few_rows and not in_panels:
        vectors = 2 if sizes.at_most(width, 2 * loops.lanes) else 3 if target.registers < 32 else 4
        tile_rows, tile_columns = _tile(loops, found, vectors, 4)
    else:
        tile_rows, tile_columns = _tile(loops, found, target.registers // 8, 6)
    shallow = streams or sizes.at_most(loops.volume(loops.reducing), _SHALLOW_DEPTH)
    repacks = not streams and not in_panels and _packs_rows(loops, found)
    most = _SHALLOW_DEPTH if shallow else _DEPTH // 2 if repacks else _DEPTH
    blocks, inside, depth = _reduction_blocks(loops, most)
    itemsize = target.vector_bytes // loops.lanes
    panel = max(int(target.l2_bytes * _PANEL_SHARE) // (itemsize * max(depth, most)), tile_columns)
    panel = max(panel, _REPACKED_COLUMNS) if repacks else panel
    batch, rows, columns = loops.leaves(found.batch), loops.merge(found.rows), loops.merge(found.columns)
    # A panel that is read in place serves all of a block's rows in turn, while the next one is on its way.
    by_panel = in_panels and loops.is_threaded and not loops.halos and not sizes.at_most(width, 2 * tile_columns)
    if by_panel:
        row_blocks, rows = stage.block(rows, max(panel, tile_rows), tile_rows)
        column_blocks, columns = stage.spread(columns, panel, tile_columns, tile_columns, [*batch, row_blocks])
    elif not loops.is_threaded:
        column_blocks, columns = stage.block(columns, panel, tile_columns)
        row_blocks, rows = stage.block(rows, _MOST_ROWS, tile_rows)
    elif few_rows or (not shallow and _is_wide(loops, height, width, tile_columns)):
        column_blocks, columns = stage.spread(
            columns, _STREAMED_COLUMNS if streams else panel, tile_columns, tile_columns, batch
        )
        row_blocks, rows = stage.block(rows, 4 * _LEAST_ROWS + tile_rows, tile_rows)
    else:
        column_blocks, columns = stage.block(columns, panel, tile_columns)
        least = tile_rows if shallow else _LEAST_ROWS
        row_blocks, rows = stage.spread(rows, _MOST_ROWS, tile_rows, least, [*batch, column_blocks])
    row_tiles, row = stage.split(rows, tile_rows)
    column_tiles, column = stage.split(columns, tile_columns)
    tasks = [*batch, row_blocks, column_blocks]
    tiles = [column_tiles, row_tiles] if streams or by_panel else [row_tiles, column_tiles]
    loops.arrange([*tasks, blocks, *tiles, *inside, row, column])
    stage.unroll(row)
    stage.vectorize(column)
    stage.accumulate_at(tiles[-1])
    if not streams:
        if not in_panels:
            stage.pack(row, blocks)
        if _packs_rows(loops, found):
            stage.pack(column, blocks if by_panel else row_tiles)
    if needs_blocks(loops) and not sizes.at_most(
        loops.volume(loops.reducing), BLOCK_TERMS * min(depth, _DEPTH // 4), default=True
    ):
        stage.widen()
    for guest in loops.halos:
        guest.compute_at(Place(stage, blocks))
    loops.share(tasks)


def _is_wide(loops: StageLoops, height: Expr, width: Expr, tile_columns: int) -> bool:
    """Whether threads should share the columns, and so pack each panel once, though they write into the same rows."""
    return loops.sizes.at_most(height, 4 * _LEAST_ROWS) and not loops.sizes.at_most(width, 4 * tile_columns)


def _by_image(loops: StageLoops, found: Contraction) -> Contraction:
    """Rows that are not evenly spaced in the output cost a division each, so plenty of those that are go alone."""
    rows = found.rows[-1:]
    for axis in reversed(found.rows[:-1]):
        step = loops.output.step(rows[0])
        if step is None or loops.output.step(axis) != step * loops.size[rows[0]]:
            break
        rows.insert(0, axis)
    if rows == found.rows or loops.sizes.at_most(loops.volume(rows), 8 * _LEAST_ROWS):
        return found
    return found._replace(batch=[*found.batch, *found.rows[: -len(rows)]], rows=rows)


def _reduction_blocks(loops: StageLoops, depth: int) -> tuple[Var, list[Var], int]:
    """The loop over blocks of about `depth` steps, the loops inside a block, and how many steps those make."""
    stage = loops.stage
    order = sorted(loops.reducing, key=lambda axis: (make.constant(loops.size[axis]) or depth) <= _UNROLLED_STEPS)
    run = loops.run_ending(order, order[-1])
    groups = [*[[axis] for axis in order if axis not in run], run]
    inside: list[Var] = []
    steps = 1
    while len(groups) > 1:
        size = loops.volume(groups[-1])
        most = make.constant(size) or next((n for n in (3, 7, 64) if loops.sizes.at_most(size, n, default=True)), depth)
        if steps * most > _WINDOW_STEPS:
            break
        leaf = loops.merge(groups.pop())
        if not inside and make.constant(size) is not None and most <= _UNROLLED_STEPS:
            stage.unroll(leaf)
        inside, steps = [leaf, *inside], steps * most
    count = max((_WINDOW_DEPTH if inside and depth == _DEPTH else depth) // steps, 1)
    blocks, leaf = stage.block(loops.merge(groups.pop()), count, 1)
    outer = [loops.merge(group) for group in groups]
    # The longest loop goes directly around the unrolled one, where a single register can index every row.
    return loops.fuse([*outer, blocks]), [*inside[:-1], leaf, *inside[-1:]], count * steps


def _packs_rows(loops: StageLoops, found: Contraction) -> bool:
    """The broadcast side is read in place, unless that takes arithmetic or crosses cache lines at every step."""
    assert loops.formula.reduction is not None
    if loops.formula.reduction.reducer.kind in ("min", "max"):  # a packed operand can be cleared of NaN in passing
        return True
    if not all(isinstance(operand, Read) for operand in loops.formula.operands(found.columns)):
        return True
    return not all(
        read.is_window(found.rows, loops.reducing) or any(read.is_contiguous(axis) for axis in loops.reducing)
        for read in found.row_reads
    )
