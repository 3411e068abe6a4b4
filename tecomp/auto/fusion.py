"""Fuses stages that share their outer axes, so that what passes between them is a row or a tile of rows."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Mapping, Sequence

from tecomp.auto.contractions import find_contraction, is_tiled
from tecomp.auto.inlining import Site
from tecomp.auto.reductions import main_read
from tecomp.auto.work import Work
from tecomp.ir import make
from tecomp.ir.expr import Call, Expr, Var
from tecomp.ir.graph import Compute, tensors_read
from tecomp.schedule.stage import Place, Stage

_MOST_STAGES = 32
_CONTRACTION_ROWS = 96  # of a tile; each tile packs the other operand again, and must itself stay near the cache
_SHORT_ROW = 128  # elements; shorter rows go several at a time
_SHORT_ROWS = 32
_FEW_ROWS = 7  # too few to share among threads, if they are long
_LONG_ROW = 1 << 16
_PADDING_COST = 8  # instructions
_HALO_ROW = 1024  # elements; a block has too few longer rows to repeat any
_HALO_VOLUME = 1 << 22  # elements; a smaller map is faster whole


def fuse_rows(works: Mapping[Stage, Work], sites: Mapping[Stage, Sequence[Site]], stored: Collection[Stage]) -> None:
    """`works` has consumers first. Each is left with the loops that lie inside the shared ones."""
    stages = list(works)
    position = {stage: at for at, stage in enumerate(stages)}
    taken: set[Stage] = set()
    for root in stages:
        if root in taken or root.stepped or not isinstance(root.op, Compute):
            continue
        group = _Group(works, root)
        waiting, seen = [position[root]], {root}
        while waiting and len(group.shared) < _MOST_STAGES:
            stage = stages[heapq.heappop(waiting)]
            if stage is root or (stage not in stored and group.admit(stage, sites[stage])):
                for tensor in tensors_read(works[stage].formula.expressions):
                    source = works[stage].context.schedule.producers.get(tensor)
                    if source in position and source not in seen:
                        seen.add(source)
                        heapq.heappush(waiting, position[source])
        if len(group.shared) > 1 and group.pays():
            taken.update(group.shared)
            group.apply()


def fuse_halos(works: Mapping[Stage, Work], sites: Mapping[Stage, Sequence[Site]], stored: Collection[Stage]) -> None:
    """Bound the scratch of a large map that a contraction reads through windows, as a convolution reads its padding.

    Each block of the contraction then computes the rows that it needs, and neighbouring blocks repeat a few.
    """
    for stage, work in works.items():
        hosts = {site.host for site in sites[stage]}
        if stage in stored or stage.scheduled or stage.stepped or stage.reduction or not isinstance(stage.op, Compute):
            continue
        host = works.get(hosts.pop()) if len(hosts) == 1 and all(site.slides for site in sites[stage]) else None
        if host and host.threads and not host.stage.stepped and work.axes and is_tiled(host):
            row, whole = work.size[work.axes[-1]], work.volume(work.axes)
            if work.sizes.few_and_long(row, _HALO_ROW, whole, _HALO_VOLUME):
                host.halos.append(stage)
                work.threads = False


def _follows(index: Expr, axis: Var, may_repeat: bool) -> bool:
    """Whether each step of the axis reads one slice, which is its own unless the stage `may_repeat`."""
    match index:
        case Call("floordiv", (numerator, divisor)) if may_repeat:
            return numerator is axis and divisor.pure
    return index is axis


class _Group:
    def __init__(self, works: Mapping[Stage, Work], root: Stage) -> None:
        self.works, self.root = works, root
        work = works[root]
        self.contractions = {root} if find_contraction(work) else set()
        self.repeated: set[Stage] = set()  # whatever they read stays outside, to be computed once
        # For each member, its axes that match the root's outer ones. A map keeps one axis for its vectors.
        self.shared = {root: work.axes if root.reduction and not self.contractions else work.axes[:-1]}

    def admit(self, stage: Stage, sites: Sequence[Site]) -> bool:
        if stage.stepped or not isinstance(stage.op, Compute) or not all(site.host in self.shared for site in sites):
            return False
        if any(site.host in self.repeated for site in sites):
            return False
        # Beside the windows that read it, making a cheap slice again costs nothing.
        may_repeat = not stage.reduction and self.works[stage].cost <= _PADDING_COST and all(x.slides for x in sites)
        matched: list[Var] = []
        for level in range(len(self.shared[self.root])):
            axes = [
                axis
                for at, axis in enumerate(stage.axes)
                if all(_follows(site.indices[at], self.shared[site.host][level], may_repeat) for site in sites)
            ]
            if len(axes) != 1 or axes[0] not in self.works[stage].axes:
                break
            matched += axes
        if not matched or (len(self.shared) > 1 and len(matched) < len(self.shared[self.root])):
            return False
        if find_contraction(self.works[stage]):
            if not any(member.reduction and member not in self.contractions for member in self.shared):
                return False  # with no reduction along its rows to feed, it is faster whole
            self.contractions.add(stage)
        self.shared[self.root] = self.shared[self.root][: len(matched)]
        self.shared[stage] = matched
        if any(site.indices[stage.axes.index(axis)].args for site in sites for axis in matched):
            self.repeated.add(stage)
        return True

    def _row_length(self) -> Expr:
        """The steps of the stages that are not contractions, for one row."""
        lengths = []
        for stage, shared in self.shared.items():
            work = self.works[stage]
            reducing = [] if stage in self.contractions else work.reducing
            lengths.append(work.volume([*[axis for axis in work.axes if axis not in shared], *reducing]))
        return make.floordiv(make.total(lengths), len(lengths))

    def pays(self) -> bool:
        root = self.works[self.root]
        rows = root.volume(self.shared[self.root])
        if self.contractions:
            return self.contractions != {self.root} and not root.sizes.at_most(rows, 2 * _CONTRACTION_ROWS - 1)
        for stage, shared in self.shared.items():
            read = main_read(self.works[stage])
            inner = [axis for axis in self.works[stage].size if axis not in shared]
            if any(map(read.is_contiguous, shared)) and read.uses(inner):
                return False  # rows would cut across its memory
        return not root.sizes.few_and_long(rows, _FEW_ROWS, self._row_length(), _LONG_ROW)

    def apply(self) -> None:
        root = self.works[self.root]
        *outer, last = root.leaves(self.shared[self.root])
        inner = [*[axis for axis in root.axes if axis not in self.shared[self.root]], *root.reducing]
        tile = 1
        if self.contractions:
            tile = _CONTRACTION_ROWS
            tiles, rows = self.root.spread(last, tile, 12, 24, outer)
        elif root.sizes.at_most(self._row_length(), _SHORT_ROW):
            tile = _SHORT_ROWS
            tiles, rows = self.root.split(last, tile)
        if tile > 1:
            root.leaf[last], last, inner = rows, tiles, [rows, *inner]
        root.arrange([*outer, last, *inner])
        loop = root.fuse([*outer, last])
        if root.is_threaded or any(self.works[stage].is_threaded for stage in self.shared):
            self.root.parallel(loop)
        for stage, shared in self.shared.items():
            work = self.works[stage]
            if stage is not self.root:
                stage.compute_at(Place(self.root, loop))
            work.threads = False
            work.axes = [axis for axis in work.axes if axis not in shared or (tile > 1 and axis is shared[-1])]
            work.size[shared[-1]] = make.minimum(work.size[shared[-1]], tile)
