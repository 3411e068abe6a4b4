"""Schedules whatever the user has not: first which stages are stored and fused, then the loops of each."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from tecomp.auto import contractions, reductions, turning
from tecomp.auto.fusion import Sites, fuse_halos, fuse_rows
from tecomp.auto.inlining import inline
from tecomp.auto.maps import schedule_map, schedule_scatter
from tecomp.auto.pinning import bound_rows, pin_sizes
from tecomp.auto.sizes import Decide, Sizes
from tecomp.auto.thin import schedule_thin
from tecomp.auto.tiny import schedule_tiny, tiny_axes
from tecomp.auto.work import Context, Work
from tecomp.errors import ScheduleError
from tecomp.ir.expr import ONE, Reduce
from tecomp.ir.graph import Compute, Scatter, Tensor
from tecomp.ir.traverse import walk
from tecomp.schedule.formula import Inliner
from tecomp.schedule.restaging import lift_reductions, rfactor
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage
from tecomp.target import Target


def complete(schedule: Schedule, outputs: Sequence[Tensor], target: Target, decide: Decide, frugal: bool) -> None:
    """Beside stages with directives, the others are stored whole. If `frugal`, rows are fused wherever they can be."""
    pin_sizes(schedule, schedule.order(outputs), decide)
    bound_rows(schedule, schedule.order(outputs), decide, target.vector_bytes)
    context = Context(schedule, target, Sizes(schedule.facts, decide))
    by_hand = bool(schedule.steps)
    if by_hand:
        _lift(schedule, outputs)
        stages = [stage for stage in reversed(schedule.order(outputs)) if not stage.scheduled]
    else:
        if frugal:
            _total_by_rows(schedule, schedule.producers[outputs[0]])
        sites, stored = choose_stored(schedule, outputs)
        stages = list(sites)
    inliner = Inliner(schedule)
    works = {
        stage: Work(context, stage, inliner.formula(stage))
        for stage in stages
        if isinstance(stage.op, Compute | Scatter)
    }
    if not by_hand:
        fuse_rows(works, sites, stored, frugal)
        fuse_halos(works, sites, stored)
    for work in reversed(works.values()):
        _schedule(work, inliner, may_factor=work.threads)


def choose_stored(schedule: Schedule, outputs: Sequence[Tensor]) -> tuple[Sites, set[Stage]]:
    """Inline what is worth it. Gives where each stage that is left is read, and the stages that must exist whole."""
    _lift(schedule, outputs)
    order = schedule.order(outputs)
    whole = [*outputs, *[tensor for stage in order if stage.op.is_opaque for tensor in stage.inputs]]
    stored = {*[schedule.producers[tensor] for tensor in whole], *[stage for stage in order if stage.pinned]}
    return inline(schedule, order, stored), stored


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


def _schedule(work: Work, inliner: Inliner, may_factor: bool) -> None:
    if isinstance(work.stage.op, Scatter):
        return schedule_scatter(work)
    if not work.reducing:
        return schedule_map(work)
    if inner := tiny_axes(work):
        return schedule_tiny(work, inner)
    found = contractions.find_contraction(work)
    read = contractions.streamed_read(work, found) if found else reductions.main_read(work)
    if may_factor and (
        steps := reductions.chunk_for_threads(work, read) if read else contractions.chunk_for_threads(work)
    ):
        for stage in (reductions.factor_out(work, steps), work.stage):
            _schedule(Work(work.context, stage, inliner.formula(stage)), inliner, may_factor=False)
    elif read and found:
        schedule_thin(work, found, read)
    elif read:
        reductions.schedule_reduction(work, read)
    elif found and (plane := turning.plane_of(work, found)):
        turning.schedule_turned(work, found, plane, inliner)
    elif found:
        contractions.schedule_contraction(work, found)
    return None
