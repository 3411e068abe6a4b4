"""Schedules reductions that read each element about once, so that memory sets their pace."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.auto.questions import constant_product
from tecomp.auto.stage_loops import Access, StageLoops
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ONE, Var
from tecomp.schedule.restaging import rfactor
from tecomp.schedule.stage import Stage

# A float32 accumulator takes about this many terms before its error nears 1e-5, and so does a total of such blocks.
BLOCK_TERMS = 128
SHARING_ROWS = 4  # outputs that use one load of a shared operand
_SHORT = 7  # a reduce axis this short is not worth a sum across lanes
_SHORT_SEARCH = 40  # the same for a position, which costs far more to find across lanes
_SHORT_VECTORS = 8  # so few terms need only one accumulator
_WINDOW = 64  # steps of a reduction that needs no blocks
_UNROLLED_COST = 108  # instructions for all the terms of one vector, if they are to be written out
_STREAMS = 8  # rows that are read side by side; more would defeat the prefetcher
_STRIP_BYTES = 8192  # of partial totals, which stay in the first cache
_CHUNK = 16384  # elements of a long reduction in one task
_POSITION_BLOCK = 1 << 20  # steps within which positions are counted in 32 bits
_FEW_OUTPUTS = 16
_FEW_COLUMNS = 4096


def needs_blocks(loops: StageLoops) -> bool:
    """Whether a long run of additions would lose accuracy."""
    reduction = loops.formula.reduction
    return reduction is not None and reduction.reducer.kind == "sum" and dtypes.component(reduction.dtype) == "float32"


def _seeks_position(loops: StageLoops) -> bool:
    return loops.formula.reduction is not None and loops.formula.reduction.reducer.kind in ("argmin", "argmax")


def main_read(loops: StageLoops) -> Access:
    """The one that spans the most loops."""
    axes = {*loops.axes, *loops.reducing}
    return max(loops.reads, key=lambda read: len(read.address.free & axes), default=loops.output)


def lane_axis(loops: StageLoops, read: Access) -> Var:
    """A data axis if vectors of outputs suit `read`, else a reduce axis."""
    data = [axis for axis in reversed(loops.output_order()) if axis not in loops.range_variables]
    movable = loops.reducing[-1:] if loops.range_variables else loops.reducing
    if data and not read.uses(data[:1]) and loops.volume(loops.reducing) is ONE:
        return data[0]  # an outer product, which spends its time on storing
    along = next((axis for axis in reversed(movable) if read.is_contiguous(axis)), None)
    if across := next((axis for axis in data if read.uses([axis]) and read.is_nearby(axis)), None):
        return across if along is None or loops.sizes.at_most(loops.size[along], _WINDOW, default=True) else along
    if along is None:
        along = next((axis for axis in reversed(movable) if read.uses([axis]) and read.is_nearby(axis)), movable[-1])
    limit = _SHORT_SEARCH if _seeks_position(loops) else _SHORT
    short = data and loops.sizes.at_most(loops.volume(loops.run_ending(loops.reducing, along)), limit)
    idle = short and loops.sizes.at_most(loops.volume(loops.run_ending(data[::-1], data[0])), loops.lanes // 2)
    return data[0] if short and not idle else along


def factor_out(loops: StageLoops, steps: int) -> Stage:
    """Give threads a part of the reduction each. The parts depend on sizes alone, never on the number of threads."""
    stage, order = loops.stage, loops.reducing
    run = loops.run_ending(order, order[-1])
    if len(run) == len(order):
        chunks, _ = stage.split(loops.merge(run), steps)
    elif loops.sizes.at_most(loops.volume(order[1:]), steps // 16):
        chunks, _ = stage.split(order[0], max(steps // (constant_product([loops.volume(order[1:])]) or 64), 16))
    else:
        chunks = order[0]
    return rfactor(loops.context.schedule, stage, chunks, int(stage.stepped))


def chunk_for_threads(loops: StageLoops, read: Access) -> int | None:
    """The steps in each part, if there are too few outputs to share among threads."""
    if loops.range_variables or loops.ranges_from_data:
        return None
    outputs, depth = loops.volume(loops.axes), loops.volume(loops.reducing)
    if lane_axis(loops, read) in loops.reducing:
        return _CHUNK if loops.sizes.few_and_long(outputs, _FEW_OUTPUTS, depth, 2 * _CHUNK, not loops.axes) else None
    if read.is_window(loops.axes, loops.reducing):
        return None
    return BLOCK_TERMS if loops.sizes.few_and_long(outputs, _FEW_COLUMNS, depth, 4 * BLOCK_TERMS) else None


def schedule_reduction(loops: StageLoops, read: Access) -> None:
    axis = lane_axis(loops, read)
    # Loops that leave `read` where it is go inside the others, which find it in the cache.
    order = sorted(loops.output_order(), key=lambda each: not read.uses([each]))
    if axis in loops.reducing:
        _along(loops, read, order, loops.run_ending(loops.reducing, axis))
    else:
        run = loops.run_ending(order, axis)
        _across(loops, read, [each for each in order if each not in run], run)


def _accumulators(loops: StageLoops) -> int:
    """Enough to hide the latency of each step."""
    assert loops.formula.reduction is not None
    return 2 if len(loops.formula.reduction.sources) > 1 + _seeks_position(loops) or loops.cost > 24 else 4


def shares_loads(loops: StageLoops) -> bool:
    """Whether several outputs can take their terms side by side, in registers."""
    return _accumulators(loops) > 2 and not loops.range_variables


def _along(loops: StageLoops, read: Access, order: Sequence[Var], run: Sequence[Var]) -> None:
    """Lanes take neighbouring terms of one output."""
    stage, vectors, tasks, tile = loops.stage, _accumulators(loops), loops.leaves(order), []
    shared = [other for other in loops.reads if other.uses(run)]
    sharing = [axis for axis in order if read.uses([axis]) and not all(other.uses([axis]) for other in shared)]
    if sharing and shares_loads(loops):
        at = order.index(sharing[-1])
        tasks[at], rows = stage.split(tasks[at], SHARING_ROWS)
        stage.unroll(rows)
        tile, vectors = [rows], 2
    outer = loops.leaves([axis for axis in loops.reducing if axis not in run])
    short = loops.sizes.at_most(loops.volume(loops.reducing), _SHORT_VECTORS * loops.lanes)
    terms, width = loops.merge(run), loops.lanes * (1 if short else vectors)
    total = constant_product([loops.size[axis] for axis in loops.reducing])
    if needs_blocks(loops) and not short and (total is None or total > BLOCK_TERMS * width or loops.range_variables):
        blocks, terms = stage.split(terms, BLOCK_TERMS * width)
        outer.append(blocks)
        stage.accumulate_at(blocks)
        stage.widen()
    elif _seeks_position(loops) and total is None:
        blocks, terms = stage.split(terms, _POSITION_BLOCK)
        outer.append(blocks)
        stage.accumulate_at(blocks)
    steps, vector = stage.split(terms, width)
    loops.arrange([*tasks, *outer, steps, *tile, vector])
    stage.vectorize(vector)
    loops.share(tasks)


def _across(loops: StageLoops, read: Access, order: Sequence[Var], run: Sequence[Var]) -> None:
    """Lanes take neighbouring outputs."""
    sizes, depth, width = loops.sizes, loops.volume(loops.reducing), loops.lanes * _accumulators(loops)
    if loops.ranges_from_data:
        return _across_in_blocks(loops, order, run, width)
    if (make.constant(depth) or _WINDOW) * (loops.cost + 1) <= _UNROLLED_COST:
        return _across_at_once(loops, order, run, loops.lanes, unrolled=True)
    window = read.is_window(loops.axes, loops.reducing)
    if not window and not sizes.at_most(depth, 2 * _STREAMS):
        width *= 1 if _seeks_position(loops) else 2
        if not sizes.at_most(loops.volume(run), width // 2):
            return _across_in_blocks(loops, order, run, width, streaming=True)
        width = loops.lanes  # most of a wider tile would be masked
    if sizes.at_most(depth, _WINDOW, default=window):
        return _across_at_once(loops, order, run, width)
    return _across_in_blocks(loops, order, run, width)


def _strips(
    loops: StageLoops, order: Sequence[Var], run: Sequence[Var], width: int
) -> tuple[list[Var], list[Var], Var]:
    """The loops over tasks, those over the vectors of a task's strips, and the vector."""
    stage, (tasks, rows) = loops.stage, loops.tasks_and_rows(order)
    strip = _STRIP_BYTES * loops.lanes // loops.target.vector_bytes
    if loops.is_threaded:
        strips, columns = stage.spread(loops.merge(run), strip, width, width, tasks)
    else:
        strips, columns = stage.split(loops.merge(run), strip)
    steps, vector = stage.split(columns, width)
    stage.vectorize(vector)
    return [*tasks, strips], [*rows, steps], vector


def _across_at_once(
    loops: StageLoops, order: Sequence[Var], run: Sequence[Var], width: int, unrolled: bool = False
) -> None:
    """Each vector of outputs takes all of its few terms before the next."""
    tasks, steps, vector = _strips(loops, order, run, width)
    reducing = loops.leaves(loops.reducing)
    loops.arrange([*tasks, *steps, *reducing, vector])
    for leaf in reducing if unrolled else ():
        loops.stage.unroll(leaf)
    loops.share(tasks)


def _across_in_blocks(
    loops: StageLoops, order: Sequence[Var], run: Sequence[Var], width: int, streaming: bool = False
) -> None:
    """`streaming` takes a few rows at a time along a whole strip, for reads that never come back to a line."""
    stage, axes, window = loops.stage, list(loops.reducing), list[Var]()
    # The few steps of a window are not worth a block each.
    while len(axes) > 1 and not streaming and 0 < (make.constant(loops.volume([axes[-1], *window])) or 0) <= _WINDOW:
        window.insert(0, axes.pop())
    (*outer, last), terms = loops.leaves(axes), BLOCK_TERMS // (make.constant(loops.volume(window)) or 1)
    tasks, (*strips, steps), vector = _strips(loops, order, run, width)
    blocks, rows = stage.split(last, _STREAMS if streaming else terms)
    inner = [*outer, blocks, steps] if streaming else [steps, *outer, blocks]
    loops.arrange([*tasks, *strips, *inner, rows, *loops.leaves(window), vector])
    stage.accumulate_at(inner[-1])
    depth = loops.volume(loops.reducing)
    if needs_blocks(loops) and (loops.ranges_from_data or not loops.sizes.at_most(depth, BLOCK_TERMS * _STREAMS)):
        stage.widen()
    loops.share(tasks)
