"""Schedules reductions that read each element about once, so that memory sets their pace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecomp.auto import estimates
from tecomp.auto.amounts import Amount, either, larger
from tecomp.auto.budgets import BLOCK_TERMS, POSITION_BLOCK, UNROLLED_COST
from tecomp.auto.estimates import loading, transposing
from tecomp.auto.machine import CHAINS, SHORT_FORMULA, STREAMS, TASK, TASKS, Cycles, strip
from tecomp.auto.maps import is_short
from tecomp.auto.questions import constant_product
from tecomp.auto.stage_loops import Access, StageLoops
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ONE, Var
from tecomp.schedule.restaging import rfactor
from tecomp.schedule.stage import Stage

SHARING_ROWS = CHAINS  # outputs that use one load of a shared operand
_SHORT_VECTORS = 2 * CHAINS  # so few terms need only one accumulator
_WINDOW = BLOCK_TERMS // 2  # steps of a reduction that needs no blocks
_CHUNK = 4 * TASK  # elements of a long reduction in one task, which stores none of them
_FEW_OUTPUTS = TASKS // 2
_SHORT_ROW = TASK // _FEW_OUTPUTS  # outputs that are not worth cutting into strips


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


def choose(loops: StageLoops, read: Access) -> Along | Across:
    """The lanes take terms or outputs. If either are plenty, and lie side by side in `read`, nothing is estimated."""
    # Loops that leave `read` where it is go inside the others, which find it in the cache.
    order = sorted(loops.output_order(), key=lambda each: not read.uses([each]))
    data = [axis for axis in reversed(loops.output_order()) if axis not in loops.range_variables]
    movable = (loops.reducing[-1:] if loops.range_variables else loops.reducing)[::-1]
    near = [axis for axis in (*data, *movable) if read.uses([axis]) and read.is_nearby(axis)]
    terms = next((x for x in movable if read.is_contiguous(x)), next((x for x in movable if x in near), movable[0]))
    along = Along(read, order, loops.run_ending(loops.reducing, terms))
    if not data:
        return along
    is_outer_product = not read.uses(data[:1]) and loops.volume(loops.reducing) is ONE  # it spends its time on storing
    run = loops.run_ending(order, data[0] if is_outer_product else next((x for x in data if x in near), data[0]))
    outer = [axis for axis in order if axis not in run]
    across = [Across(read, outer, run, lanes) for lanes in dict.fromkeys([loops.lanes, loops.lanes // 2 or 1, 1])]
    candidates: list[Along | Across] = [*across, along]
    if read.is_contiguous(terms) and not loops.sizes.at_most(loops.volume(along.run), _WINDOW, run[-1] in near):
        return estimates.quickest(loops, candidates, [along])
    if loops.ranges_from_data or loops.range_variables:
        is_narrow = terms in near and is_short(loops, run) and not loops.ranges_from_data
        return across[0] if run[-1] in near and not is_narrow else along
    is_clear = (is_outer_product or run[-1] in near) and not loops.sizes.at_most(loops.volume(run), 2 * loops.lanes - 1)
    is_spaced = (step := read.step(run[-1])) is not None and abs(step.constant or 0) > 1
    return estimates.quickest(loops, candidates, candidates[: 1 + is_spaced] if is_clear else candidates)


class Along(NamedTuple):
    """Lanes take neighbouring terms of one output."""

    read: Access
    order: list[Var]
    run: list[Var]

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        lanes, axis = loops.lanes, self.run[-1]
        full, cut = [_term(loops, cost, axis, lanes, masked) for masked in (False, True)]
        run = loops.steps(self.run, lanes) * full + loops.if_cut(self.run, lanes, cut - full) + cost.loop
        runs = loops.steps([axis for axis in loops.reducing if axis not in self.run])
        return loops.steps(self.order) * (runs * run + (cost.lane_sum * loops.combining + cost.store))

    def apply(self, loops: StageLoops) -> None:
        _along(loops, *self)


class Across(NamedTuple):
    """Lanes take neighbouring outputs. With one lane there is no vector."""

    read: Access
    order: list[Var]
    run: list[Var]
    lanes: int

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        lanes, axis, depth = self.lanes, self.run[-1], loops.steps(loops.reducing)
        full, cut = [Amount.of(_term(loops, cost, axis, lanes, masked)) for masked in (False, True)]
        if not _is_written_out(loops):
            wait = either(depth.at_most(2 * STREAMS), 0, cost.latency * min(loops.combining, 2))
            full, cut = larger(full + cost.step, wait), larger(cut + cost.step, wait)
        vector = depth * full + (cost.store + cost.loop * (not _is_written_out(loops)))
        edge = loops.if_cut(self.run, lanes, depth * (cut - full) + cost.masked_store)
        row = loops.steps(self.run, lanes) * (vector - self._saved_by_squares(loops, cost)) + edge
        return loops.steps(self.order) * (row + cost.loop)

    def _saved_by_squares(self, loops: StageLoops, cost: Cycles) -> Amount:
        """One vector that takes a plain loop over neighbouring terms has them transposed, a square at a time."""
        lanes, (terms, *others), depth = self.lanes, loops.reducing, loops.extent(loops.reducing)
        crossing = sum([read.is_contiguous(terms) and not read.is_nearby(self.run[-1]) for read in loops.reads])
        if others or not crossing or not 1 < lanes < loops.lanes or _is_written_out(loops) or _seeks_position(loops):
            return Amount.of(0)
        turned = Amount.of(make.sub(depth, make.floormod(depth, lanes)))
        return either(make.le(depth, _WINDOW), turned * (crossing * (lanes * cost.gather - transposing(cost, lanes))))

    def apply(self, loops: StageLoops) -> None:
        if self.lanes == loops.lanes:
            _across(loops, self.read, self.order, self.run)
        elif _is_written_out(loops) or loops.sizes.at_most(loops.volume(loops.reducing), _WINDOW):
            _across_at_once(loops, self.order, self.run, self.lanes)
        else:
            _across_in_blocks(loops, self.order, self.run, self.lanes)


def _term(loops: StageLoops, cost: Cycles, axis: Var, lanes: int, masked: bool) -> float:
    """The cycles to add a vector of terms."""
    arithmetic = loops.cost - len(loops.reads) + loops.combining + masked
    return loading(loops, cost, loops.reads, axis, lanes, masked) + arithmetic * cost.instruction


def _is_written_out(loops: StageLoops) -> bool:
    """Whether all terms of an output are few enough to be unrolled."""
    return (make.constant(loops.volume(loops.reducing)) or _WINDOW) * (loops.cost + 1) <= UNROLLED_COST


def factor_out(loops: StageLoops, steps: int) -> Stage:
    """Give threads a part of the reduction each. The parts depend on sizes alone, never on the number of threads."""
    stage, order = loops.stage, sorted(loops.reducing, key=main_read(loops).is_contiguous)
    run = loops.run_ending(order, order[-1])
    if len(run) == len(order):
        chunks, _ = stage.split(loops.merge(run), steps)
    elif loops.sizes.at_most(loops.volume(order[1:]), steps // 16):
        chunks, _ = stage.split(order[0], max(steps // (constant_product([loops.volume(order[1:])]) or 64), 16))
    else:
        chunks = order[0]
    loops.arrange([axis for axis in order[1:] if axis in stage.leaves])
    return rfactor(loops.context.schedule, stage, chunks, int(stage.stepped))


def chunk_for_threads(loops: StageLoops, chosen: Along | Across) -> int | None:
    """The steps in each part, if there are too few outputs to share among threads."""
    if loops.range_variables or loops.ranges_from_data:
        return None
    outputs, depth = loops.volume(loops.axes), loops.volume(loops.reducing)
    if isinstance(chosen, Along):
        return _CHUNK if loops.sizes.few_and_long(outputs, _FEW_OUTPUTS, depth, 2 * _CHUNK, not loops.axes) else None
    if chosen.read.is_window(loops.axes, loops.reducing):
        return None
    return BLOCK_TERMS if loops.sizes.few_and_long(outputs, TASK, depth, 4 * BLOCK_TERMS) else None


def _accumulators(loops: StageLoops) -> int:
    """Enough to hide the latency of each step."""
    assert loops.formula.reduction is not None
    has_several_totals = len(loops.formula.reduction.sources) > 1 + _seeks_position(loops)
    return 2 if has_several_totals or loops.cost > SHORT_FORMULA else CHAINS


def shares_loads(loops: StageLoops) -> bool:
    """Whether several outputs can take their terms side by side, in registers."""
    return _accumulators(loops) > 2 and not loops.range_variables


def _along(loops: StageLoops, read: Access, order: Sequence[Var], run: Sequence[Var]) -> None:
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
        blocks, terms = stage.split(terms, POSITION_BLOCK)
        outer.append(blocks)
        stage.accumulate_at(blocks)
    steps, vector = stage.split(terms, width)
    loops.arrange([*tasks, *outer, steps, *tile, vector])
    stage.vectorize(vector)
    loops.share(tasks)


def _across(loops: StageLoops, read: Access, order: Sequence[Var], run: Sequence[Var]) -> None:
    sizes, depth, width = loops.sizes, loops.volume(loops.reducing), loops.lanes * _accumulators(loops)
    if loops.ranges_from_data:
        return _across_in_blocks(loops, order, run, width)
    if _shares_weights(loops, read, order, run):
        return _filter_rows(loops, order, run)
    if _is_written_out(loops):
        is_long = depth is ONE and not sizes.at_most(loops.volume(run), 4 * width)
        return _across_at_once(loops, order, run, width if is_long else loops.lanes)
    window = read.is_window(loops.axes, loops.reducing)
    streams = not window and not sizes.at_most(depth, 2 * STREAMS)
    width *= 2 if streams and not _seeks_position(loops) else 1
    if sizes.at_most(loops.volume(run), width // 2):
        width = loops.lanes  # most of a wider tile would be masked
    elif streams:
        return _across_in_blocks(loops, order, run, width, streaming=True)
    if sizes.at_most(depth, _WINDOW, default=window):
        return _across_at_once(loops, order, run, width)
    return _across_in_blocks(loops, order, run, width)


def _shares_weights(loops: StageLoops, read: Access, order: Sequence[Var], run: Sequence[Var]) -> bool:
    """Whether it is a small filter that slides down the rows too, as in a depthwise convolution."""
    has_weights = any(x.uses(loops.reducing) and not x.uses([*order[-1:], *run]) for x in loops.reads)
    is_small = 1 < (make.constant(loops.volume(loops.reducing)) or 0) <= _WINDOW
    if not (order and has_weights and is_small and shares_loads(loops) and read.is_window(order[-1:], loops.reducing)):
        return False
    return not loops.sizes.at_most(loops.size[order[-1]], SHARING_ROWS - 1)


def _filter_rows(loops: StageLoops, order: Sequence[Var], run: Sequence[Var]) -> None:
    """A few rows at a time: their chains overlap, and each weight serves them all."""
    stage, tasks = loops.stage, loops.leaves(order[:-1])
    tiles, row = stage.split(loops.leaf[order[-1]], SHARING_ROWS)
    steps, vector = stage.split(loops.merge(run), loops.lanes)
    window = loops.leaves(loops.reducing)
    loops.arrange([*tasks, tiles, steps, *window, row, vector])
    for leaf in (*(window if _is_written_out(loops) else window[-1:]), row):
        stage.unroll(leaf)
    stage.vectorize(vector)
    loops.share([*tasks, tiles])


def _strips(
    loops: StageLoops, order: Sequence[Var], run: Sequence[Var], width: int
) -> tuple[list[Var], list[Var], Var]:
    """The loops over tasks, those over the vectors of a task's strips, and the vector."""
    stage, (tasks, rows) = loops.stage, loops.tasks_and_rows(order, run)
    columns, most = loops.merge(run), strip(loops.target, loops.lanes)
    if not order or not loops.sizes.few_and_long(loops.volume(run), _SHORT_ROW, loops.volume(order), _FEW_OUTPUTS):
        if loops.is_threaded:
            strips, columns = stage.spread(columns, most, width, width, tasks)
        else:
            strips, columns = stage.split(columns, most)
        tasks.append(strips)
    steps, vector = stage.split(columns, width)
    if width > 1:
        stage.vectorize(vector)
    return tasks, [*rows, steps], vector


def _across_at_once(loops: StageLoops, order: Sequence[Var], run: Sequence[Var], width: int) -> None:
    """Each vector of outputs takes all of its few terms before the next."""
    tasks, steps, vector = _strips(loops, order, run, width)
    reducing = loops.leaves(loops.reducing)
    loops.arrange([*tasks, *steps, *reducing, vector])
    for leaf in reducing if _is_written_out(loops) else ():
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
    blocks, rows = stage.split(last, STREAMS if streaming else terms)
    inner = [*outer, blocks, steps] if streaming else [steps, *outer, blocks]
    is_one_chain = 1 < width <= loops.lanes and not (window or loops.ranges_from_data or _seeks_position(loops))
    rows, *chain = stage.split(rows, CHAINS) if is_one_chain and _accumulators(loops) >= CHAINS else [rows]
    loops.arrange([*tasks, *strips, *inner, rows, *chain, *loops.leaves(window), vector])
    for leaf in chain:
        stage.interleave(leaf)
    stage.accumulate_at(inner[-1])
    depth = loops.volume(loops.reducing)
    if needs_blocks(loops) and (loops.ranges_from_data or not loops.sizes.at_most(depth, BLOCK_TERMS * STREAMS)):
        stage.widen()
    loops.share(tasks)
