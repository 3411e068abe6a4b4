"""Schedules stages in which each thread has outputs of its own."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.ir.graph import Scatter
from tecomp.ir.loops import GPU_AXES, LoopKind
from tecomp.schedule.restaging import cache_write
from tecomp.schedule.stage import Place, Stage, independent_axes

THREADS = 256  # in a block
WARP = 32
_ELEMENTS = 4  # for each thread of a cheap map, which share the divisions that find its row
_CHEAP = 60  # instructions
_LONG_ROW = 512  # elements that are worth blocks of their own


def bind(stage: Stage, leaf: Var, kind: LoopKind) -> None:
    stage.bind(leaf, GPU_AXES.index(kind))


def thread_each(loops: StageLoops, order: Sequence[Var], unrolls: bool = False) -> None:
    """One thread for each point of these axes, which go outside all others."""
    if not order:
        return
    stage, run = loops.stage, loops.run_ending(order, order[-1])
    others = [leaf for leaf in stage.leaves[stage.stepped :] if leaf not in loops.leaves(order)]
    if loops.sizes.at_most(loops.volume(run), _LONG_ROW):
        run, unrolls = [*[axis for axis in order if axis not in run], *run], False
    blocks, thread = stage.split(loops.merge(run), THREADS * (_ELEMENTS if unrolls else 1))
    tasks, turns = [*loops.leaves([axis for axis in order if axis not in run]), blocks], list[Var]()
    if unrolls:
        *turns, thread = stage.split(thread, THREADS)
        stage.unroll(turns[0])
    loops.arrange([*tasks, thread, *turns, *others])
    bind(stage, loops.fuse(tasks), "blockIdx.x")
    bind(stage, thread, "threadIdx.x")


def schedule_map(loops: StageLoops) -> None:
    order = loops.output_order()
    scattered = [read for read in loops.reads if order and not read.is_nearby(order[-1])]
    across = next((axis for read in scattered for axis in order[:-1] if read.is_contiguous(axis)), None)
    stage, sizes = loops.stage, loops.sizes
    may_tile = (
        len(stage.outputs) == 1
        and not stage.stepped
        and not loops.formula.scatters
        and 2 * len(scattered) > len(loops.reads)
    )
    if across and may_tile and not any(sizes.at_most(loops.size[x], WARP // 4) for x in (across, order[-1])):
        _transposed(loops, [axis for axis in order[:-1] if axis is not across], across, order[-1])
    else:
        thread_each(loops, order, unrolls=loops.cost <= _CHEAP)


def _transposed(loops: StageLoops, outer: Sequence[Var], across: Var, along: Var) -> None:
    """A square passes through shared memory. A warp computes one of its columns, and then stores one of its rows."""
    stage = loops.stage
    tile = cache_write(loops.context.schedule, stage)
    own = dict(zip(stage.axes, tile.axes, strict=True))
    (rows, row), (columns, column) = stage.split(across, WARP), stage.split(along, WARP)
    loops.arrange([*outer, rows, columns, row, column])
    bind(stage, task := loops.fuse([*outer, rows, columns]), "blockIdx.x")
    tile.compute_at(Place(stage, task))
    for each, slow, quick in ((stage, row, column), (tile, own[along], own[across])):
        turns, thread = each.split(slow, THREADS // WARP)
        each.unroll(turns)
        bind(each, thread, "threadIdx.y")
        bind(each, quick, "threadIdx.x")


def schedule_scatter(loops: StageLoops) -> None:
    """One thread makes all the writes that could meet, in order."""
    op = loops.stage.op
    assert isinstance(op, Scatter)
    distinct = [axis for axis in loops.output_order() if axis in independent_axes(op)]
    dtype = loops.stage.outputs[0].dtype
    if op.is_sum and dtypes.widest(dtype) != dtype and len(distinct) < len(loops.axes):
        loops.stage.widen()
    thread_each(loops, distinct)
