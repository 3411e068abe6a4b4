"""Schedules stages with no reduction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecomp.auto import estimates
from tecomp.auto.amounts import Amount
from tecomp.auto.budgets import BLOCK_TERMS, MOST_SITES, USUAL_ROWS
from tecomp.auto.estimates import Candidate, loading
from tecomp.auto.machine import CHAINS, LOOP_WORK, OVERLAP, SHORT_FORMULA, TASK, Cycles
from tecomp.auto.squares import squares_for
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Call, Const, Expr, Select, Var
from tecomp.ir.graph import Scatter
from tecomp.ir.traverse import walk
from tecomp.schedule.stage import independent_axes

SHORT_ROW = max(USUAL_ROWS)  # elements, which would leave most lanes idle
_NARROW_TERMS = 4 * BLOCK_TERMS  # that a scatter adds to a float32 total; most totals get far fewer
_LONG_ROW = 8 * TASK  # elements, which are worth cutting into tasks


def _vectors_per_step(loops: StageLoops, axis: Var) -> int:
    """Several hide the loop's own instructions, and the latency of a long formula, until they crowd the registers."""
    if loops.cost <= SHORT_FORMULA and any(axis in condition.free for condition in _seams(loops)):
        return 1  # any step that meets a seam takes the slow way for all its vectors
    if all(read.is_contiguous(axis) or not read.uses([axis]) for read in loops.reads):
        return CHAINS if loops.cost <= OVERLAP // (CHAINS + 1) else 2 if loops.cost <= OVERLAP // 2 else 1
    return CHAINS if loops.cost <= LOOP_WORK else 2 if loops.cost <= SHORT_FORMULA else 1


def _seams(loops: StageLoops) -> list[Expr]:
    """The conditions on the indices by which the formula chooses."""
    nodes = walk(*loops.formula.bodies, enter=lambda node: not node.pure)
    return [node.args[0] for node in nodes if isinstance(node, Select) and node.args[0].pure]


def is_short(loops: StageLoops, axes: Sequence[Var]) -> bool:
    """Whether they make a small, constant number of steps."""
    return make.constant(loops.volume(axes)) in range(1, SHORT_ROW + 1)


def _is_stacked(loops: StageLoops, row: Sequence[Var]) -> bool:
    """Whether a row's elements have formulas of their own, so many that a vector along it would blend too long."""
    length = make.constant(loops.volume(row))
    if len(row) > 1 or length is None or length > MOST_SITES:
        return False
    return sum([condition.free == {*row} for condition in _seams(loops)]) >= min(loops.lanes, length) // 2


def _period(loops: StageLoops, axis: Var) -> int:
    """How many neighbours read the same elements, as in an upsampling. Each of them gets a vector of its own."""
    for node in walk(*[index for read in loops.reads for index in read.indices if axis in index.free]):
        if isinstance(node, Call) and node.op == "floordiv" and node.args[0] is axis:
            count = make.constant(node.args[1]) or 1
            if 1 < count <= SHORT_ROW:
                return count
    return 1


def schedule_map(loops: StageLoops) -> None:
    if not loops.axes:
        return
    order = loops.output_order()
    if is_short(loops, order) and (loops.volume(order) is not Const(loops.lanes) or _is_stacked(loops, order)):
        for axis in loops.leaves(order):  # a masked store would keep a small state out of registers
            loops.stage.unroll(axis)
        return
    run = loops.run_ending(order, order[-1])
    rows = Rows([axis for axis in order if axis not in run], run)
    squares = [] if rows.outer and _is_stacked(loops, run) else squares_for(loops, order, run)
    is_clear = bool(squares) and not loops.sizes.at_most(squares[0].shorter_side(loops), 16 * loops.lanes - 1)
    candidates: list[Candidate] = [*squares, rows]
    estimates.quickest(loops, candidates, candidates[:1] if is_clear else candidates).apply(loops)


class Rows(NamedTuple):
    """The lanes follow the output's memory."""

    outer: list[Var]
    run: list[Var]

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        lanes, axis = loops.lanes, self.run[-1]
        far = lanes * cost.far_gather * sum([not read.is_nearby(axis) for read in loops.reads])
        vector = loading(loops, cost, loops.reads, axis, lanes) + far + loops.cost * cost.instruction + cost.store
        if self.outer and is_short(loops, self.run):
            row = loops.steps(self.outer[-1:], lanes) * loops.steps(self.run) * (vector + cost.shuffle)
            return loops.steps(self.outer[:-1]) * (row + cost.task)
        row = loops.steps(self.run, lanes) * vector + loops.if_cut(self.run, lanes, cost.masked_store)
        return loops.steps(self.outer) * (row + cost.loop)

    def apply(self, loops: StageLoops) -> None:
        (outer, run), stage = self, loops.stage
        length, count = loops.volume(run), loops.volume(outer)
        is_written_out = outer and (is_short(loops, run) or _is_stacked(loops, run))
        if is_written_out and not loops.sizes.at_most(count, loops.lanes // 2):
            _across_rows(loops, outer, run)
            return
        row = loops.merge(run)
        if outer and loops.cost <= LOOP_WORK and loops.sizes.few_and_long(length, SHORT_ROW, count, TASK):
            tasks, rows = loops.tasks_and_rows(outer, run)
            loops.arrange([*tasks, *rows, row])
            loops.share(tasks)
            return
        if loops.is_threaded and not (outer and loops.sizes.at_most(length, _LONG_ROW, default=True)):
            chunks, row = stage.split(row, TASK)
            tasks, rows = [*loops.leaves(outer), chunks], []
        else:
            tasks, rows = loops.tasks_and_rows(outer, run)
        period = _period(loops, run[-1]) if row is loops.leaf[run[-1]] else 1
        row, *phase = stage.split(row, period) if period > 1 else [row]
        steps, vector = stage.split(row, loops.lanes * (1 if phase else _vectors_per_step(loops, run[-1])))
        loops.arrange([*tasks, *rows, steps, *phase, vector])
        for leaf in phase:
            stage.unroll(leaf)
        stage.vectorize(vector)
        loops.share(tasks)


def _across_rows(loops: StageLoops, outer: Sequence[Var], row: Sequence[Var]) -> None:
    """Each lane takes one short row, as of the coordinates of a point."""
    stage, (tasks, rows) = loops.stage, loops.chunks(outer, TASK)
    steps, vector = stage.split(rows, loops.lanes)
    element = loops.merge(row)
    loops.arrange([*tasks, steps, element, vector])
    stage.unroll(element)
    stage.vectorize(vector)
    loops.share(tasks)


def schedule_scatter(loops: StageLoops) -> None:
    """A map, if no two steps can write one element. Otherwise the axes along which they can stay in order."""
    op = loops.stage.op
    assert isinstance(op, Scatter)
    distinct = [axis for axis in independent_axes(op) if axis in loops.axes]
    if distinct == loops.axes:
        schedule_map(loops)
        return
    # Any number of terms may meet in one element, and there is no order in which to block them.
    terms = loops.volume([axis for axis in loops.axes if axis not in distinct])
    dtype = loops.stage.outputs[0].dtype
    if op.is_sum and dtypes.widest(dtype) != dtype and not loops.sizes.at_most(terms, _NARROW_TERMS):
        loops.stage.widen()
    last = loops.axes[-1] if distinct and distinct[-1] is loops.axes[-1] else None
    tasks = [axis for axis in distinct if axis is not last]
    if tasks:
        first = next(axis for axis in loops.stage.leaves if axis in loops.axes)
        others = loops.stage.leaves[loops.stage.leaves.index(first) :]  # those of one step keep their turn too
        loops.arrange([*tasks, *[axis for axis in others if axis not in tasks]])
        loops.share(tasks)
    if last and make.constant(loops.size[last]) not in (2, 3):
        loops.stage.vectorize(last)
