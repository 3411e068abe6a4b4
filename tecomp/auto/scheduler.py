"""Schedules whatever the user has not: first which stages are stored and fused, then the loops of each."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from tecomp.auto import reductions
from tecomp.auto.contractions import choice
from tecomp.auto.contractions.sides import find_contraction
from tecomp.auto.fusion import ReadSites, fuse_halos, fuse_rows
from tecomp.auto.gpu.scheduler import schedule_for_gpu
from tecomp.auto.inlining import inline
from tecomp.auto.maps import schedule_map, schedule_scatter
from tecomp.auto.pinning import bound_rows, pin_sizes
from tecomp.auto.questions import Decide, SizeQuestions
from tecomp.auto.scans import carry_scans, schedule_carrying
from tecomp.auto.stage_loops import Context, StageLoops
from tecomp.auto.tiny import schedule_tiny, tiny_axes
from tecomp.errors import ScheduleError
from tecomp.ir.expr import ONE, Reduce
from tecomp.ir.graph import Compute, Scan, Scatter, Tensor
from tecomp.ir.traverse import walk
from tecomp.schedule.formula import Inliner
from tecomp.schedule.pairing import group_bytes, pair_terms
from tecomp.schedule.restaging import lift_reductions, rfactor
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage
from tecomp.schedule.symmetry import mirror
from tecomp.target import Target


def complete(schedule: Schedule, outputs: Sequence[Tensor], target: Target, decide: Decide, frugal: bool) -> None:
    """Beside stages with directives, the others are stored whole. If `frugal`, rows are fused wherever they can be."""
    pin_sizes(schedule, schedule.order(outputs), decide)
    if not target.is_gpu:
        bound_rows(schedule, schedule.order(outputs), decide, target.vector_bytes)
    context = Context(schedule, target, SizeQuestions(schedule.facts, decide))
    by_hand = bool(schedule.steps)
    if by_hand:
        _lift(schedule, outputs)
        stages = [stage for stage in reversed(schedule.order(outputs)) if not stage.scheduled]
    else:
        if frugal:
            _total_by_rows(schedule, schedule.producers[outputs[0]])
        sites, stored = choose_stored(schedule, outputs, carries=not target.is_gpu)
        stages = list(sites)
    stages = [stage for stage in stages if isinstance(stage.op, Compute | Scatter)]
    if target.is_gpu:
        return schedule_for_gpu(context, stages, *(({}, ()) if by_hand else (sites, stored)))
    inliner = Inliner(schedule)
    stage_loops = {stage: StageLoops(context, stage, inliner.formula(stage)) for stage in stages}
    if not by_hand:
        fuse_rows(stage_loops, sites, stored, frugal)
        fuse_halos(stage_loops, sites, stored)
    for loops in reversed(stage_loops.values()):
        _schedule(loops, inliner, may_factor=loops.threads)
    return None


def choose_stored(schedule: Schedule, outputs: Sequence[Tensor], carries: bool = True) -> tuple[ReadSites, set[Stage]]:
    """Inline what is worth it. Gives where each stage that is left is read, and the stages that must exist whole."""
    _lift(schedule, outputs)
    order = schedule.order(outputs)
    if carries and any(isinstance(stage.op, Scan) for stage in order):
        carry_scans(schedule, order, _whole(schedule, order, outputs))
        order = schedule.order(outputs)
    stored = _whole(schedule, order, outputs)
    return inline(schedule, order, stored), stored


def _whole(schedule: Schedule, order: Sequence[Stage], outputs: Sequence[Tensor]) -> set[Stage]:
    whole = [*outputs, *[tensor for stage in order if stage.op.is_opaque for tensor in stage.inputs]]
    return {*[schedule.producers[tensor] for tensor in whole], *[stage for stage in order if stage.pinned]}


def _total_by_rows(schedule: Schedule, stage: Stage) -> None:
    """A reduction to one number has no loop that its operand could share, until it takes one row at a time."""
    if len(stage.spans) > 1 and all(size is ONE for size in stage.shape):
        with contextlib.suppress(ScheduleError):  # its ranges may depend on data
            rfactor(schedule, stage, stage.spans[0].var, 0)


def _lift(schedule: Schedule, outputs: Sequence[Tensor]) -> None:
    stages = [stage for stage in schedule.order(outputs) if not stage.scheduled]
    while stages:
        stage = stages.pop()
        nodes = walk(*stage.bodies, enter=lambda node: not node.pure) if isinstance(stage.op, Compute) else ()
        if any(isinstance(node, Reduce) for node in nodes):
            stages += lift_reductions(schedule, stage)


def _schedule(loops: StageLoops, inliner: Inliner, may_factor: bool) -> None:
    if isinstance(loops.stage.op, Scatter):
        return schedule_scatter(loops)
    if loops.stage.carry:
        return schedule_carrying(loops, loops.stage.carry.axis)
    if not loops.reducing:
        return schedule_map(loops)
    if inner := tiny_axes(loops):
        return schedule_tiny(loops, inner)
    found = find_contraction(loops)
    if found and may_factor and choice.is_worth_mirroring(loops, found):
        half = mirror(loops.context.schedule, loops.stage, *found.rows, *found.columns)
        for stage in (half, loops.stage):
            _schedule(StageLoops(loops.context, stage, inliner.formula(stage)), inliner, may_factor)
        return None
    if found and may_factor and (axis := choice.axis_to_pair(loops, found)):
        if not choice.takes_bytes(loops, axis):
            pair_terms(loops.context.schedule, loops.stage, axis)
        elif correction := group_bytes(loops.context.schedule, loops.stage, axis):
            _schedule(StageLoops(loops.context, correction, inliner.formula(correction)), inliner, may_factor=False)
        paired = StageLoops(loops.context, loops.stage, inliner.formula(loops.stage))
        paired.halos = loops.halos
        return _schedule(paired, inliner, may_factor)
    if found:
        steps = may_factor and choice.chunk_for_threads(loops)
        return _in_parts(loops, inliner, steps) if steps else choice.choose(loops, found).apply(loops)
    chosen = reductions.choose(loops, reductions.main_read(loops))
    steps = may_factor and reductions.chunk_for_threads(loops, chosen)
    return _in_parts(loops, inliner, steps) if steps else chosen.apply(loops)


def _in_parts(loops: StageLoops, inliner: Inliner, steps: int) -> None:
    for stage in (reductions.factor_out(loops, steps), loops.stage):
        _schedule(StageLoops(loops.context, stage, inliner.formula(stage)), inliner, may_factor=False)
