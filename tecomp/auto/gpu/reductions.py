"""Schedules reductions that read each element about once, and the rows of stages around them, as in a softmax."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tecomp.auto.budgets import BLOCK_TERMS
from tecomp.auto.fusion import LoopTraits, ReadSites, RowGroup, row_groups
from tecomp.auto.gpu.maps import THREADS, WARP, bind, thread_each
from tecomp.auto.reductions import main_read, needs_blocks
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir.expr import Var
from tecomp.schedule.stage import Place, Stage

_SHORT = 16  # terms that one thread takes alone, even if they are neighbours
_WARP_TERMS = 1024  # the most that a warp takes; more get a whole block
_FEW_ROWS, _ROW_CHUNK = 256, 1 << 14  # outputs too few to fill a GPU with a block each, and the terms of each part then
_FEW_COLUMNS, _COLUMN_CHUNK = 1 << 14, 256  # likewise, with a thread each
_MOST_MAPS = 8  # of a group, which are computed again by each of their readers
_MOST_COST = 80  # instructions of one of those


def runs_along(loops: StageLoops) -> bool:
    """Whether threads should share each output's terms, since those are neighbours, or since it is the only output."""
    read, order = main_read(loops), loops.output_order()
    if order and read.uses(order[-1:]) and read.is_nearby(order[-1]):
        return False
    return not loops.sizes.at_most(loops.volume(loops.reducing), _SHORT)


def chunk_for_blocks(loops: StageLoops) -> int | None:
    """The terms in each part of the reduction, if there are too few outputs to fill a GPU."""
    if loops.range_variables or loops.ranges_from_data:
        return None
    few, chunk = (_FEW_ROWS, _ROW_CHUNK) if runs_along(loops) else (_FEW_COLUMNS, _COLUMN_CHUNK)
    outputs, depth = loops.volume(loops.axes), loops.volume(loops.reducing)
    return chunk if loops.sizes.few_and_long(outputs, few, depth, 4 * chunk, not loops.axes) else None


def schedule_reduction(loops: StageLoops) -> None:
    if runs_along(loops):
        _bind_rows(loops, loops.output_order(), width := _width(loops, loops.reducing))
        _share_terms(loops, width)
    else:
        _widen_if_long(loops, 1)
        thread_each(loops, loops.output_order())


def _width(loops: StageLoops, row: Sequence[Var]) -> int:
    return WARP if loops.sizes.at_most(loops.volume(row), _WARP_TERMS) else THREADS


def _widen_if_long(loops: StageLoops, threads: int) -> None:
    if needs_blocks(loops) and not loops.sizes.at_most(loops.volume(loops.reducing), 2 * BLOCK_TERMS * threads):
        loops.stage.widen()


def _bind_rows(loops: StageLoops, axes: Sequence[Var], width: int) -> Var | None:
    """`width` threads for each point of these axes. Gives the innermost of their loops."""
    if not axes:
        return None
    stage = loops.stage
    others = [leaf for leaf in stage.leaves[stage.stepped :] if leaf not in axes]
    blocks, row = stage.split(loops.merge(axes), THREADS // width)
    loops.arrange([blocks, row, *others])
    bind(stage, blocks, "blockIdx.x")
    bind(stage, row, "threadIdx.y")
    return row


def _share_terms(loops: StageLoops, width: int) -> None:
    read, movable = main_read(loops), loops.reducing[-1:] if loops.range_variables else loops.reducing
    along = next((axis for axis in reversed(movable) if read.is_contiguous(axis)), movable[-1])
    run = loops.run_ending(loops.reducing, along)
    outer = [axis for axis in loops.reducing if axis not in run]
    steps, thread = loops.stage.split(loops.merge(run), width)
    loops.arrange([*outer, thread, steps])
    bind(loops.stage, thread, "threadIdx.x")
    _widen_if_long(loops, width if not outer else 1)


def fusable_rows(
    stage_loops: Mapping[Stage, StageLoops], sites: ReadSites, stored: Collection[Stage]
) -> list[RowGroup]:
    """Groups in which all that passes between stages is one number for each row, once their maps are inlined."""

    def pays(group: RowGroup) -> bool:
        wide = [stage_loops[stage] for stage in row_maps(group, stage_loops)]
        reducing = [stage_loops[stage] for stage in group.shared if stage.reduction]
        if group.contractions or group.repeated or not reducing or len(wide) > _MOST_MAPS:
            return False
        if any(loops.reducing or loops.cost > _MOST_COST for loops in wide) or not all(map(runs_along, reducing)):
            return False
        return not any(map(chunk_for_blocks, reducing))

    return list(row_groups(list(stage_loops), sites, stored, LoopTraits(stage_loops, frugal=False), pays))


def row_maps(group: RowGroup, stage_loops: Mapping[Stage, StageLoops]) -> list[Stage]:
    """Its members, but for the root, that have more than one element for each row."""
    count = len(group.shared[group.root])
    members = [stage for stage in group.shared if stage is not group.root]
    return [stage for stage in members if set(stage_loops[stage].axes) - set(group.shared[stage][:count])]


def schedule_rows(group: RowGroup, stage_loops: Mapping[Stage, StageLoops]) -> None:
    """A warp or a block takes a row through all the stages. `stage_loops` lacks those that were inlined."""
    members = [stage_loops[stage] for stage in group.shared if stage in stage_loops]
    root, rows = stage_loops[group.root], group.shared[group.root]
    width = max([_width(loops, loops.reducing) for loops in members if loops.reducing])
    place = _bind_rows(root, rows, width)
    assert place is not None
    if rest := [axis for axis in root.output_order() if axis not in rows]:
        turns, thread = root.stage.split(root.merge(rest), width)
        root.arrange([thread, turns, *root.reducing])
        bind(root.stage, thread, "threadIdx.x")
    for loops in members:
        if loops.reducing and loops is root and rest:
            _widen_if_long(loops, 1)
        elif loops.reducing:
            _share_terms(loops, width)
        if loops is not root:
            loops.stage.compute_at(Place(root.stage, place))
