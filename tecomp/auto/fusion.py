"""Fuses stages that share their outer axes, so that what passes between them is a row or a tile of rows."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Protocol

from tecomp.auto.budgets import MOST_STAGES
from tecomp.auto.contractions.choice import chunk_for_threads
from tecomp.auto.contractions.sides import TILE_ROWS, find_contraction
from tecomp.auto.inlining import ReadSite
from tecomp.auto.machine import FAR_ELEMENTS, LOOP_WORK, NEAR_ELEMENTS, TASK, TASKS
from tecomp.auto.questions import constant_product
from tecomp.auto.reductions import main_read
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Call, Expr, Var
from tecomp.ir.graph import Compute
from tecomp.ir.traverse import reads
from tecomp.schedule.stage import Place, Stage

_CONTRACTION_ROWS = 16 * TILE_ROWS  # of a group; each packs the other operand again, and must stay near the cache
_SHORT_ROW = TASK // TASKS  # elements; shorter rows go several at a time
_SHORT_ROWS = TASK // _SHORT_ROW
_FEW_ROWS = TASKS // 4 - 1  # too few to share among threads, if they are long
_HALO_ROW = TASK // 4  # elements; a block has too few longer rows to repeat any
_HALO_VOLUME = FAR_ELEMENTS  # a smaller map is faster whole


ReadSites = Mapping[Stage, Sequence[ReadSite]]  # where each stage that is not inlined is read, consumers first


class Traits(Protocol):
    """What the choice of a group needs to know of a stage."""

    frugal: bool = False  # whether memory counts for more than time

    def axes(self, stage: Stage) -> Sequence[Var]:
        """The data axes that have a loop."""

    def is_contraction(self, stage: Stage) -> bool: ...

    def is_cheap(self, stage: Stage) -> bool:
        """Whether it costs about as little as padding."""


class LoopTraits(Traits):
    def __init__(self, stage_loops: Mapping[Stage, StageLoops], frugal: bool) -> None:
        self._works, self.frugal = stage_loops, frugal

    def axes(self, stage: Stage) -> Sequence[Var]:
        return self._works[stage].axes

    def is_contraction(self, stage: Stage) -> bool:
        return find_contraction(self._works[stage]) is not None

    def is_cheap(self, stage: Stage) -> bool:
        return self._works[stage].cost <= LOOP_WORK


def fuse_rows(
    stage_loops: Mapping[Stage, StageLoops], sites: ReadSites, stored: Collection[Stage], frugal: bool
) -> None:
    """`stage_loops` has consumers first. Each is left with the loops that lie inside the shared ones."""
    traits = LoopTraits(stage_loops, frugal)
    for group in row_groups(
        list(stage_loops), sites, stored, traits, lambda group: frugal or _pays(group, stage_loops)
    ):
        _share_rows(group, stage_loops)


def row_groups(
    stages: Sequence[Stage],
    sites: ReadSites,
    stored: Collection[Stage],
    traits: Traits,
    pays: Callable[[RowGroup], bool],
) -> Iterator[RowGroup]:
    """The groups that pay, each grown from its last stage. `stages` has consumers first."""
    sources: defaultdict[Stage, set[int]] = defaultdict(set)
    for position, stage in enumerate(stages):
        for site in sites[stage]:
            sources[site.host].add(position)
    taken: set[Stage] = set()
    for root in stages:
        if root in taken or root.stepped or root.carry or not isinstance(root.op, Compute):
            continue
        group, waiting, seen = RowGroup(root, traits), sorted(sources[root]), set(sources[root])
        while waiting and len(group.shared) < MOST_STAGES:
            stage = stages[heapq.heappop(waiting)]
            if stage not in stored and group.admit(stage, sites[stage]):
                for position in sources[stage] - seen:
                    seen.add(position)
                    heapq.heappush(waiting, position)
        if len(group.shared) > 1 and pays(group):
            taken.update(group.shared)
            yield group


def fuse_halos(stage_loops: Mapping[Stage, StageLoops], sites: ReadSites, stored: Collection[Stage]) -> None:
    """Bound the scratch of a large map that a contraction reads through windows, as a convolution reads its padding.

    Each block of the contraction then computes the rows that it needs, and neighbouring blocks repeat a few.
    """
    for stage, loops in stage_loops.items():
        reader = None if stage.scheduled else window_host(stage, sites, stored)
        host = stage_loops.get(reader) if reader else None
        if host and host.threads and loops.axes and find_contraction(host) and not chunk_for_threads(host):
            row, whole = loops.size[loops.axes[-1]], loops.volume(loops.axes)
            if loops.sizes.few_and_long(row, _HALO_ROW, whole, _HALO_VOLUME):
                host.halos.append(stage)
                loops.threads = False


def window_host(stage: Stage, sites: ReadSites, stored: Collection[Stage]) -> Stage | None:
    """The one stage that reads this map, if it does so through windows alone."""
    if stage in stored or stage.stepped or stage.reduction or not isinstance(stage.op, Compute):
        return None
    hosts = {site.host for site in sites[stage]}
    alone = len(hosts) == 1 and all(site.slides and not site.host.stepped for site in sites[stage])
    return hosts.pop() if alone else None


def _follows(index: Expr, axis: Var, may_repeat: bool) -> bool:
    """Whether each step of the axis reads one slice, which is its own unless the stage `may_repeat`."""
    match index:
        case Call("floordiv", (numerator, divisor)) if may_repeat:
            return numerator is axis and divisor.pure
    return index is axis


class RowGroup:
    """Stages that can be computed a row at a time, inside the outer loops of `root`."""

    def __init__(self, root: Stage, traits: Traits) -> None:
        self.root, self._traits = root, traits
        axes = list(traits.axes(root))
        self.contractions = {root} if traits.is_contraction(root) else set()
        self.repeated: set[Stage] = set()  # whatever they read stays outside, to be computed once
        # For each member, its axes that match the root's outer ones. A map keeps one axis for its vectors.
        self.shared = {root: axes if root.reduction and not self.contractions else axes[:-1]}

    def admit(self, stage: Stage, sites: Sequence[ReadSite]) -> bool:
        if stage.stepped or not isinstance(stage.op, Compute) or not all(site.host in self.shared for site in sites):
            return False
        if any(site.host in self.repeated for site in sites):
            return False
        # Beside the windows that read it, making a cheap slice again costs nothing.
        may_repeat = not stage.reduction and self._traits.is_cheap(stage) and all(x.slides for x in sites)
        matched: list[Var] = []
        for level in range(len(self.shared[self.root])):
            axes = [
                axis
                for at, axis in enumerate(stage.axes)
                if all(_follows(site.indices[at], self.shared[site.host][level], may_repeat) for site in sites)
            ]
            if len(axes) != 1 or axes[0] not in self._traits.axes(stage):
                break
            matched += axes
        if not matched or (len(self.shared) > 1 and len(matched) < len(self.shared[self.root])):
            return False
        if self._traits.is_contraction(stage):
            if not self._traits.frugal and self._is_faster_whole(stage, matched):
                return False
            self.contractions.add(stage)
        self.shared[self.root] = self.shared[self.root][: len(matched)]
        self.shared[stage] = matched
        if any(site.indices[stage.axes.index(axis)].args for site in sites for axis in matched):
            self.repeated.add(stage)
        return True

    def _is_faster_whole(self, contraction: Stage, rows: Sequence[Var]) -> bool:
        if not any(member.reduction and member not in self.contractions for member in self.shared):
            return True  # it has no reduction along its rows to feed
        # A row is a whole product, or every tile of rows would read the same weights again.
        return len(rows) < len(self._traits.axes(contraction)) - 1 or self._shares_operand(contraction, rows)

    def _shares_operand(self, stage: Stage, rows: Sequence[Var]) -> bool:
        """Whether a large operand of fixed size is the same for all rows."""
        sizes = [constant_product(read.tensor.shape) for read in reads(*stage.bodies) if read.free.isdisjoint(rows)]
        return any(size is not None and size > NEAR_ELEMENTS for size in sizes)

    def may_pay(self) -> bool:
        """At some sizes. A contraction that only reads the others is faster whole."""
        return self.contractions != {self.root}


def _row_length(group: RowGroup, stage_loops: Mapping[Stage, StageLoops]) -> Expr:
    """The steps of the stages that are not contractions, for one row."""
    lengths = []
    for stage, shared in group.shared.items():
        loops = stage_loops[stage]
        reducing = [] if stage in group.contractions else loops.reducing
        lengths.append(loops.volume([*[axis for axis in loops.axes if axis not in shared], *reducing]))
    return make.floordiv(make.total(lengths), len(lengths))


def _pays(group: RowGroup, stage_loops: Mapping[Stage, StageLoops]) -> bool:
    root = stage_loops[group.root]
    rows = root.volume(group.shared[group.root])
    if group.contractions:
        return group.may_pay() and not root.sizes.at_most(rows, 2 * _CONTRACTION_ROWS - 1)
    for stage, shared in group.shared.items():
        read = main_read(stage_loops[stage])
        inner = [axis for axis in stage_loops[stage].size if axis not in shared]
        if any(map(read.is_contiguous, shared)) and read.uses(inner):
            return False  # rows would cut across its memory
    return not root.sizes.few_and_long(rows, _FEW_ROWS, _row_length(group, stage_loops), NEAR_ELEMENTS)


def _share_rows(group: RowGroup, stage_loops: Mapping[Stage, StageLoops]) -> None:
    root = stage_loops[group.root]
    *outer, last = root.leaves(group.shared[group.root])
    inner = [*[axis for axis in root.axes if axis not in group.shared[group.root]], *root.reducing]
    tile = 1
    if group.contractions:
        tile = _CONTRACTION_ROWS
        tiles, rows = group.root.spread(last, tile, 2 * TILE_ROWS, 4 * TILE_ROWS, outer)
    elif root.sizes.at_most(_row_length(group, stage_loops), _SHORT_ROW):
        tile = _SHORT_ROWS
        tiles, rows = group.root.split(last, tile)
    if tile > 1:
        root.leaf[last], last, inner = rows, tiles, [rows, *inner]
    root.arrange([*outer, last, *inner])
    loop = root.fuse([*outer, last])
    if root.is_threaded or any(stage_loops[stage].is_threaded for stage in group.shared):
        group.root.parallel(loop)
    for stage, shared in group.shared.items():
        loops = stage_loops[stage]
        if stage is not group.root:
            stage.compute_at(Place(group.root, loop))
        loops.threads = False
        loops.axes = [axis for axis in loops.axes if axis not in shared or (tile > 1 and axis is shared[-1])]
        loops.size[shared[-1]] = make.minimum(loops.size[shared[-1]], tile)
