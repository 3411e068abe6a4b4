"""Schedules contractions, with any combiner: a block keeps both operands' tiles in shared memory."""

from __future__ import annotations

from tecomp.auto.contractions.sides import Contraction, find_contraction
from tecomp.auto.gpu.maps import bind
from tecomp.auto.reductions import needs_blocks
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import dtypes
from tecomp.ir.expr import Var

_SIDE = 16  # threads along each side of a block
_RUN = 4  # neighbouring outputs of a thread, whose operands come in one load
_DEPTH = 8  # steps of the reduction in a tile
_THIN = 8  # rows, columns or steps that are too few for tiles
_MANY_OUTPUTS = 1 << 20  # enough to fill a GPU with the larger tiles
_FEW_OUTPUTS, _CHUNK = 1 << 16, 1024  # too few to fill it with the smaller ones, and the steps of each part then
_DEEP = 1 << 14  # steps, past which a float32 total loses too much
_SIMPLE = 4  # instructions for one term, if a thread is to have registers for 64 totals
_MOST_COST = 64  # instructions for one term; a dearer one gains nothing from shared operands
_MOST_BYTES = 32  # of the totals of one output, and of the operands of one term on one side


def tiled_contraction(loops: StageLoops) -> Contraction | None:
    found = find_contraction(loops)
    if found is None or loops.range_variables or loops.cost > _MOST_COST:
        return None
    sides = [loops.formula.results, loops.formula.operands(found.rows), loops.formula.operands(found.columns)]
    if any(sum([dtypes.itemsize(node.dtype) for node in side]) > _MOST_BYTES for side in sides):
        return None
    is_thin = any(
        loops.sizes.at_most(loops.volume(axes), _THIN) for axes in (found.rows, found.columns, loops.reducing)
    )
    return None if is_thin else found


def chunk_for_blocks(loops: StageLoops) -> int | None:
    outputs, depth = loops.volume(loops.axes), loops.volume(loops.reducing)
    return _CHUNK if loops.sizes.few_and_long(outputs, _FEW_OUTPUTS, depth, 4 * _CHUNK) else None


def schedule_contraction(loops: StageLoops, found: Contraction) -> None:
    stage, sizes, reduction = loops.stage, loops.sizes, loops.formula.reduction
    widens = needs_blocks(loops) and not sizes.at_most(loops.volume(loops.reducing), _DEEP, default=True)
    operands = [*loops.formula.operands(found.rows), *loops.formula.operands(found.columns)]
    is_light = sum([dtypes.itemsize(x.dtype) for x in (*loops.formula.results, *operands)]) <= 12 and not widens
    is_simple = loops.cost <= _SIMPLE and reduction is not None and reduction.reducer.kind == "sum"
    runs = 2 if is_light and is_simple and not sizes.at_most(loops.volume(loops.axes), _MANY_OUTPUTS) else 1

    def cut(axes: list[Var]) -> tuple[Var, Var, Var, Var]:
        """Over blocks, over threads, and a thread's own two loops."""
        blocks, tile = stage.split(loops.merge(axes), runs * _SIDE * _RUN)
        halves, half = stage.split(tile, _SIDE * _RUN)
        threads, run = stage.split(half, _RUN)
        return blocks, threads, halves, run

    (row_blocks, row_threads, *rows), (column_blocks, column_threads, *columns) = cut(found.rows), cut(found.columns)
    tiles, steps = stage.split(loops.merge(loops.reducing), _DEPTH)
    tasks = [*loops.leaves(found.batch), row_blocks, column_blocks]
    loops.arrange([*tasks, row_threads, column_threads, tiles, steps, *rows, *columns])
    for leaf in (*rows, *columns):
        stage.unroll(leaf)
    stage.pack(rows[-1], tiles)
    stage.pack(columns[-1], tiles)
    if widens:
        stage.widen()
    bind(stage, loops.fuse(tasks), "blockIdx.x")
    bind(stage, row_threads, "threadIdx.y")
    bind(stage, column_threads, "threadIdx.x")
