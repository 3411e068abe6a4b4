"""Binds the loops of each stage that the user has not scheduled."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tecomp.auto.fusion import ReadSites
from tecomp.auto.gpu import contractions, reductions
from tecomp.auto.gpu.maps import schedule_map, schedule_scatter
from tecomp.auto.reductions import factor_out
from tecomp.auto.stage_loops import Context, StageLoops
from tecomp.schedule.formula import Inliner
from tecomp.schedule.stage import Stage


def schedule_for_gpu(context: Context, stages: Sequence[Stage], sites: ReadSites, stored: Collection[Stage]) -> None:
    """`stages` has consumers first. With no `sites`, nothing is fused."""

    def studied() -> dict[Stage, StageLoops]:
        inliner = Inliner(context.schedule)
        return {stage: StageLoops(context, stage, inliner.formula(stage)) for stage in stages if not stage.inlined}

    stage_loops = studied()
    groups = reductions.fusable_rows(stage_loops, sites, stored) if sites else []
    inlined = [stage for group in groups for stage in reductions.row_maps(group, stage_loops)]
    for stage in inlined:
        stage.compute_inline()
    stage_loops = studied() if inlined else stage_loops
    for group in groups:
        reductions.schedule_rows(group, stage_loops)
    for stage, loops in stage_loops.items():
        if not any(stage in group.shared for group in groups):
            _schedule(loops, may_factor=not stage.stepped)


def _schedule(loops: StageLoops, may_factor: bool) -> None:
    if not loops.reducing:
        return (schedule_scatter if loops.formula.scatters else schedule_map)(loops)
    found = contractions.tiled_contraction(loops)
    if may_factor and (steps := (contractions if found else reductions).chunk_for_blocks(loops)):
        for stage in (factor_out(loops, steps), loops.stage):
            formula = Inliner(loops.context.schedule).formula(stage)
            _schedule(StageLoops(loops.context, stage, formula), may_factor=False)
        return None
    return contractions.schedule_contraction(loops, found) if found else reductions.schedule_reduction(loops)
