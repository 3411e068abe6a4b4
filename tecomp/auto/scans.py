"""Schedules scans whose elements each keep to themselves, such as running sums along any axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from tecomp.auto.machine import CHAINS, strip
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir.expr import Var
from tecomp.ir.graph import Scan
from tecomp.schedule.carrying import can_carry, carry
from tecomp.schedule.formula import is_view
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage


def carry_scans(schedule: Schedule, order: Sequence[Stage], stored: Collection[Stage]) -> None:
    """Each goes into its only reader, past any views, or else stays a stage of its own."""
    readers: defaultdict[Stage | None, set[Stage]] = defaultdict(set)
    for stage in order:
        for tensor in stage.inputs:
            readers[schedule.producers.get(tensor)].add(stage)
    for scan in [stage for stage in order if isinstance(stage.op, Scan)]:
        chain = [scan]
        while chain[-1] not in stored and len(readers[chain[-1]]) == 1 and (len(chain) == 1 or is_view(chain[-1])):
            chain += readers[chain[-1]]
        if host := next((stage for stage in reversed(chain) if can_carry(schedule, stage)), None):
            carry(schedule, host)


def schedule_carrying(loops: StageLoops, steps: Var) -> None:
    """Several columns go side by side, since each step of one must wait for the last."""
    stage, order = loops.stage, [axis for axis in loops.output_order() if axis is not steps]
    if not order:
        return
    run = loops.run_ending(order, order[-1])
    tasks, length = loops.leaves([axis for axis in order if axis not in run]), loops.volume(run)
    in_lanes = loops.output.is_contiguous(run[-1]) and not loops.sizes.at_most(length, CHAINS - 1)
    columns, width, vectors = loops.merge(run), CHAINS * loops.lanes if in_lanes else CHAINS, list[Var]()
    if in_lanes and loops.sizes.at_most(length, loops.lanes):
        width = loops.lanes
    if in_lanes and all(read.is_nearby(run[-1]) for read in loops.reads) and not loops.sizes.at_most(length, width):
        most = strip(loops.target, loops.lanes)
        groups, columns = stage.spread(columns, most, width, most // 2, tasks)
        *vectors, column = stage.split(columns, loops.lanes)
    else:
        groups, column = stage.split(columns, width)
    loops.arrange([*tasks, groups, steps, *vectors, column])
    (stage.vectorize if in_lanes else stage.unroll)(column)
    loops.share([*tasks, groups])
