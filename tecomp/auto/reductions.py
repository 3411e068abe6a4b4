"""Schedules reductions that read each element about once, so that memory sets their pace."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.auto.sizes import constant_product
from tecomp.auto.work import Access, Work
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Var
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


def needs_blocks(work: Work) -> bool:
    """Whether a long run of additions would lose accuracy."""
    reduction = work.formula.reduction
    return reduction is not None and reduction.reducer.kind == "sum" and dtypes.component(reduction.dtype) == "float32"


def _seeks_position(work: Work) -> bool:
    return work.formula.reduction is not None and work.formula.reduction.reducer.kind in ("argmin", "argmax")


def main_read(work: Work) -> Access:
    """The one that spans the most loops."""
    loops = {*work.axes, *work.reducing}
    return max(work.reads, key=lambda read: len(read.address.free & loops), default=work.output)


def lane_axis(work: Work, read: Access) -> Var:
    """A data axis if vectors of outputs suit `read`, else a reduce axis."""
    data = [axis for axis in reversed(work.output_order()) if axis not in work.range_variables]
    movable = work.reducing[-1:] if work.range_variables else work.reducing
    along = next((axis for axis in reversed(movable) if read.is_contiguous(axis)), None)
    if across := next((axis for axis in data if read.uses([axis]) and read.is_nearby(axis)), None):
        return across if along is None or work.sizes.at_most(work.size[along], _WINDOW, default=True) else along
    if along is None:
        along = next((axis for axis in reversed(movable) if read.uses([axis]) and read.is_nearby(axis)), movable[-1])
    limit = _SHORT_SEARCH if _seeks_position(work) else _SHORT
    short = data and work.sizes.at_most(work.volume(work.run_ending(work.reducing, along)), limit)
    idle = short and work.sizes.at_most(work.volume(work.run_ending(data[::-1], data[0])), work.lanes // 2)
    return data[0] if short and not idle else along


def factor_out(work: Work, steps: int) -> Stage:
    """Give threads a part of the reduction each. The parts depend on sizes alone, never on the number of threads."""
    stage, order = work.stage, work.reducing
    run = work.run_ending(order, order[-1])
    if len(run) == len(order):
        chunks, _ = stage.split(work.merge(run), steps)
    elif work.sizes.at_most(work.volume(order[1:]), steps // 16):
        chunks, _ = stage.split(order[0], max(steps // (constant_product([work.volume(order[1:])]) or 64), 16))
    else:
        chunks = order[0]
    return rfactor(work.context.schedule, stage, chunks, int(stage.stepped))


def chunk_for_threads(work: Work, read: Access) -> int | None:
    """The steps in each part, if there are too few outputs to share among threads."""
    if work.range_variables or work.ranges_from_data:
        return None
    outputs, depth = work.volume(work.axes), work.volume(work.reducing)
    if lane_axis(work, read) in work.reducing:
        return _CHUNK if work.sizes.few_and_long(outputs, _FEW_OUTPUTS, depth, 2 * _CHUNK, not work.axes) else None
    if read.is_window(work.axes, work.reducing):
        return None
    return BLOCK_TERMS if work.sizes.few_and_long(outputs, _FEW_COLUMNS, depth, 4 * BLOCK_TERMS) else None


def schedule_reduction(work: Work, read: Access) -> None:
    axis = lane_axis(work, read)
    # Loops that leave `read` where it is go inside the others, which find it in the cache.
    order = sorted(work.output_order(), key=lambda each: not read.uses([each]))
    if axis in work.reducing:
        _along(work, read, order, work.run_ending(work.reducing, axis))
    else:
        run = work.run_ending(order, axis)
        _across(work, read, [each for each in order if each not in run], run)


def _accumulators(work: Work) -> int:
    """Enough to hide the latency of each step."""
    assert work.formula.reduction is not None
    return 2 if len(work.formula.reduction.sources) > 1 + _seeks_position(work) or work.cost > 24 else 4


def shares_loads(work: Work) -> bool:
    """Whether several outputs can take their terms side by side, in registers."""
    return _accumulators(work) > 2 and not work.range_variables


def _along(work: Work, read: Access, order: Sequence[Var], run: Sequence[Var]) -> None:
    """Lanes take neighbouring terms of one output."""
    stage, vectors, tasks, tile = work.stage, _accumulators(work), work.leaves(order), []
    shared = [other for other in work.reads if other.uses(run)]
    sharing = [axis for axis in order if read.uses([axis]) and not all(other.uses([axis]) for other in shared)]
    if sharing and shares_loads(work):
        at = order.index(sharing[-1])
        tasks[at], rows = stage.split(tasks[at], SHARING_ROWS)
        stage.unroll(rows)
        tile, vectors = [rows], 2
    outer = work.leaves([axis for axis in work.reducing if axis not in run])
    short = work.sizes.at_most(work.volume(work.reducing), _SHORT_VECTORS * work.lanes)
    terms, width = work.merge(run), work.lanes * (1 if short else vectors)
    total = constant_product([work.size[axis] for axis in work.reducing])
    if needs_blocks(work) and not short and (total is None or total > BLOCK_TERMS * width or work.range_variables):
        blocks, terms = stage.split(terms, BLOCK_TERMS * width)
        outer.append(blocks)
        stage.accumulate_at(blocks)
        stage.widen()
    elif _seeks_position(work) and total is None:
        blocks, terms = stage.split(terms, _POSITION_BLOCK)
        outer.append(blocks)
        stage.accumulate_at(blocks)
    steps, vector = stage.split(terms, width)
    work.arrange([*tasks, *outer, steps, *tile, vector])
    stage.vectorize(vector)
    work.share(tasks)


def _across(work: Work, read: Access, order: Sequence[Var], run: Sequence[Var]) -> None:
    """Lanes take neighbouring outputs."""
    sizes, depth, width = work.sizes, work.volume(work.reducing), work.lanes * _accumulators(work)
    if work.ranges_from_data:
        return _across_in_blocks(work, order, run, width)
    if (make.constant(depth) or _WINDOW) * (work.cost + 1) <= _UNROLLED_COST:
        return _across_at_once(work, order, run, work.lanes, unrolled=True)
    window = read.is_window(work.axes, work.reducing)
    if not window and not sizes.at_most(depth, 2 * _STREAMS):
        width *= 1 if _seeks_position(work) else 2
        if not sizes.at_most(work.volume(run), width // 2):
            return _across_in_blocks(work, order, run, width, streaming=True)
        width = work.lanes  # most of a wider tile would be masked
    if sizes.at_most(depth, _WINDOW, default=window):
        return _across_at_once(work, order, run, width)
    return _across_in_blocks(work, order, run, width)


def _strips(work: Work, order: Sequence[Var], run: Sequence[Var], width: int) -> tuple[list[Var], list[Var], Var]:
    """The loops over tasks, those over the vectors of a task's strips, and the vector."""
    stage, (tasks, rows) = work.stage, work.tasks_and_rows(order)
    strip = _STRIP_BYTES * work.lanes // work.target.vector_bytes
    if work.is_threaded:
        strips, columns = stage.spread(work.merge(run), strip, width, width, tasks)
    else:
        strips, columns = stage.split(work.merge(run), strip)
    steps, vector = stage.split(columns, width)
    stage.vectorize(vector)
    return [*tasks, strips], [*rows, steps], vector


def _across_at_once(work: Work, order: Sequence[Var], run: Sequence[Var], width: int, unrolled: bool = False) -> None:
    """Each vector of outputs takes all of its few terms before the next."""
    tasks, steps, vector = _strips(work, order, run, width)
    reducing = work.leaves(work.reducing)
    work.arrange([*tasks, *steps, *reducing, vector])
    for leaf in reducing if unrolled else ():
        work.stage.unroll(leaf)
    work.share(tasks)


def _across_in_blocks(
    work: Work, order: Sequence[Var], run: Sequence[Var], width: int, streaming: bool = False
) -> None:
    """`streaming` takes a few rows at a time along a whole strip, for reads that never come back to a line."""
    stage, (*outer, last) = work.stage, work.leaves(work.reducing)
    tasks, (*strips, steps), vector = _strips(work, order, run, width)
    blocks, rows = stage.split(last, _STREAMS if streaming else BLOCK_TERMS)
    inner = [*outer, blocks, steps] if streaming else [steps, *outer, blocks]
    work.arrange([*tasks, *strips, *inner, rows, vector])
    stage.accumulate_at(inner[-1])
    depth = work.volume(work.reducing)
    if needs_blocks(work) and (work.ranges_from_data or not work.sizes.at_most(depth, BLOCK_TERMS * _STREAMS)):
        stage.widen()
    work.share(tasks)
