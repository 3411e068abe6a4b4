"""A contraction whose lanes lie far apart in its output, as a convolution's channels do.

Stored lane by lane, a tile would touch a line in each of many planes, and planes of a power of two share their cache
sets. So the totals of a block of rows go to a buffer in which lanes are neighbours, and are transposed from there.
"""

from __future__ import annotations

from typing import NamedTuple

from tecomp.auto.amounts import Amount
from tecomp.auto.contractions.sides import Contraction, orientations
from tecomp.auto.contractions.tiles import Tiles
from tecomp.auto.estimates import transposing
from tecomp.auto.machine import CHAINS, TASK, Cycles
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Var
from tecomp.schedule.formula import Inliner
from tecomp.schedule.restaging import cache_totals
from tecomp.schedule.stage import Place

_BLOCK = TASK // 4  # elements of each plane, at most
_VECTORS = CHAINS  # of planes in a block


def plane_of(loops: StageLoops, found: Contraction) -> list[Var]:
    """The last rows, if they are neighbours in the output."""
    order = loops.output_order()
    alone = loops.is_threaded and not loops.stage.stepped and not loops.range_variables and not loops.stage.triangle
    if not alone or order[-1] not in found.rows or len(found.columns) > 1:
        return []
    return order[-2:] if order[-2] in found.rows else order[-1:]


class Planes(NamedTuple):
    """A block is some whole lines of the plane, or a part of one long line."""

    tiles: Tiles
    plane: list[Var]

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        found, lanes, (*lines, line) = self.tiles.found, loops.lanes, self.plane
        batch = [*found.batch, *[axis for axis in found.rows if axis not in self.plane]]
        totals = self.tiles._replace(found=found._replace(batch=batch, rows=self.plane)).totalling(loops, cost)
        cached = loops.steps(found.columns, lanes) * cost.store + self.tiles.edge(loops, cost)
        vectors = loops.steps([line], lanes) * (transposing(cost, lanes) + cost.store)
        moved = loops.steps(found.columns) * (vectors + loops.if_cut([line], lanes, cost.masked_store))
        moved += loops.if_cut(found.columns, lanes, loops.steps([line]) * (lanes * cost.gather / 2))
        blocks = loops.steps(found.columns, _VECTORS * lanes) * (2 * cost.task)
        return totals + loops.steps(batch) * (loops.steps(lines) * (loops.steps([line]) * cached + moved) + blocks)

    def apply(self, loops: StageLoops) -> None:
        stage, (column,), lanes, plane = loops.stage, self.tiles.found.columns, loops.lanes, self.plane
        widths = [width for width in (_BLOCK // 16, _BLOCK // 4) if len(plane) > 1]
        width = next((width for width in widths if loops.sizes.at_most(loops.size[plane[-1]], width)), 1)
        cut, *whole = plane if width > 1 else plane[-1:]
        outer = [axis for axis in loops.axes if axis not in (column, cut, *whole)]
        cache, inliner = cache_totals(loops.context.schedule, stage, column), Inliner(loops.context.schedule)

        host = StageLoops(loops.context, stage, inliner.formula(stage))
        column_blocks, columns = stage.split(column, _VECTORS * lanes)
        row_blocks, rows = stage.spread(cut, _BLOCK // width, 1, max(_BLOCK // width // 4, 1), [*outer, column_blocks])
        *lines, line = rows, *whole
        vectors, vector = stage.split(line, host.lanes)
        groups, columns = stage.split(columns, host.lanes)
        tasks = [*outer, row_blocks, column_blocks]
        host.arrange([*tasks, groups, *lines, vectors, columns, vector])
        stage.vectorize(vector)
        stage.parallel(task := host.fuse(tasks))
        cache.compute_at(Place(stage, task))

        guest = StageLoops(loops.context, cache, inliner.formula(cache))
        own = dict(zip(sorted(stage.axes, key=lambda axis: axis is column), cache.axes, strict=True))
        guest.threads, guest.halos = False, loops.halos
        guest.axes = [own[axis] for axis in (cut, *whole, column)]
        for axis, most in ((cut, _BLOCK // width), (column, _VECTORS * lanes)):
            guest.size[own[axis]] = make.minimum(loops.size[axis], most)
        (inner,) = [each for each in orientations(guest) if each.columns == [own[column]]]
        self.tiles._replace(found=inner).apply(guest)
