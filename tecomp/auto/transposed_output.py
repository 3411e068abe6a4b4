"""Schedules a contraction whose lanes lie far apart in its output, as a convolution's channels do.

Stored lane by lane, a tile would touch a line in each of many planes, and planes of a power of two share their cache
sets. So the totals of a block of rows go to a buffer in which lanes are neighbours, and are transposed from there.
"""

from __future__ import annotations

from tecomp.auto.contractions import Contraction, find_contraction, schedule_contraction
from tecomp.auto.stage_loops import StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Var
from tecomp.schedule.formula import Inliner
from tecomp.schedule.restaging import cache_totals
from tecomp.schedule.stage import Place

_SMALL_PLANE = 256  # elements; a block of fewer would not repay the packing of its panels
_SHALLOW = 96  # steps of a reduction whose panels are so cheap that half as many elements repay them
_BLOCK = 1024  # elements of each plane, at most
_VECTORS = 4  # of planes in a block


def plane_of(loops: StageLoops, found: Contraction) -> list[Var]:
    """The last rows, if they are neighbours in the output, and so many that transposing the totals pays."""
    order = loops.output_order()
    alone = loops.is_threaded and not loops.stage.stepped and not loops.range_variables
    if not alone or order[-1] not in found.rows or len(found.columns) > 1:
        return []
    plane = order[-2:] if order[-2] in found.rows else order[-1:]
    sizes, area = loops.sizes, loops.volume(plane)
    if sizes.at_most(loops.volume(found.columns), loops.lanes - 1):
        return []
    is_small = sizes.at_most(area, _SMALL_PLANE)
    return (
        plane if not is_small or sizes.few_and_long(loops.volume(loops.reducing), _SHALLOW, area, _SHALLOW // 2) else []
    )


def schedule_transposed(loops: StageLoops, found: Contraction, plane: list[Var], inliner: Inliner) -> None:
    """A block is some whole lines of the plane, or a part of one long line."""
    stage, (column,), lanes = loops.stage, found.columns, loops.lanes
    widths = [width for width in (_BLOCK // 16, _BLOCK // 4) if len(plane) > 1]
    width = next((width for width in widths if loops.sizes.at_most(loops.size[plane[-1]], width)), 1)
    cut, *whole = plane if width > 1 else plane[-1:]
    outer = [axis for axis in loops.axes if axis not in (column, cut, *whole)]
    cache = cache_totals(loops.context.schedule, stage, column)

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
    inner = find_contraction(guest)
    assert inner is not None
    schedule_contraction(guest, inner)
