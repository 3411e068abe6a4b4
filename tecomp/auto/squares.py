"""A map that reads across the rows of its output, in squares that are transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecomp.auto.amounts import Amount
from tecomp.auto.estimates import loading, transposing
from tecomp.auto.machine import CHAINS, NEAR_LINES, Cycles
from tecomp.auto.stage_loops import Access, StageLoops
from tecomp.ir import make
from tecomp.ir.expr import Expr, Var

_TILE_BYTES = 2 * NEAR_LINES  # a side of a tile; its lines of output stay cached while they are part written


class Squares(NamedTuple):
    """A read is contiguous along the rows, whose loop lies directly around the lanes, and the output along columns."""

    rows: list[Var]
    columns: list[Var]
    lanes: int

    def shorter_side(self, loops: StageLoops) -> Expr:
        return make.minimum(loops.volume(self.rows), loops.volume(self.columns))

    def cycles(self, loops: StageLoops, cost: Cycles) -> Amount:
        rows, columns, lanes = self
        crossing = [x for x in loops.reads if not x.is_nearby(columns[-1]) and x.is_contiguous(rows[-1])]
        others = [read for read in loops.reads if read not in crossing]
        uneven = [x for x in others if x.uses(columns) and loops.run_ending(columns, columns[-1], [x]) != columns]
        plain = loading(loops, cost, others, columns[-1], lanes) + loops.cost * cost.instruction + cost.store
        plain += len(uneven) * lanes * (cost.gather + cost.far_gather)
        height, turned = loops.extent(rows), len(crossing) * transposing(cost, lanes)
        rest = Amount.of(make.floormod(height, lanes)) * (len(crossing) * lanes * cost.gather - turned)
        places = lanes * (cost.load + cost.division * (len(columns) > len(loops.run_ending(columns, columns[-1]))))
        divisions = [cost.row_division if loops.size[axis].free else 4 * cost.instruction for axis in rows[1:]]
        strip = loops.steps(rows) * (plain + turned + sum(divisions)) + rest
        edge = loops.if_cut(columns, lanes, loops.steps(rows) * cost.masked_store)
        edge += loops.steps(rows) * cost.far_row
        planes = loops.steps([axis for axis in loops.axes if axis not in (*rows, *columns)])
        return planes * (loops.steps(columns, lanes) * (strip + (cost.loop + places)) + edge + cost.task)

    def apply(self, loops: StageLoops) -> None:
        stage, side = loops.stage, max(_TILE_BYTES * loops.lanes // loops.target.vector_bytes, loops.lanes)
        outer = loops.leaves([axis for axis in loops.output_order() if axis not in (*self.rows, *self.columns)])
        columns, column = stage.split(loops.merge(self.columns), side)
        rows, row = stage.split(loops.merge(self.rows), side)
        vectors, vector = stage.split(column, self.lanes)
        tasks = [*outer, rows, columns]
        loops.arrange([*tasks, vectors, row, vector])
        stage.vectorize(vector)
        loops.share(tasks)


def squares_for(loops: StageLoops, order: Sequence[Var], run: list[Var]) -> list[Squares]:
    """The first is the one for long sides. A short side may take in the axes that continue it."""
    scattered = [read for read in loops.reads if not read.is_nearby(run[-1])]
    found = [(read, axis) for read in scattered for axis in order if axis not in run and read.is_contiguous(axis)]
    if not found:
        return []
    read, across = found[0]
    sides = []
    for rows in ([across], _lengthened(loops, [across], [axis for axis in order if axis not in run], read)):
        wider = _lengthened(loops, run, [axis for axis in order if axis not in rows], loops.output)
        sides += [(rows, run), (rows, wider)]
    room = loops.target.registers if len(found) == 1 else max(loops.target.registers // (2 * len(found)), 4)
    widest = min(loops.lanes, room)  # the squares of all reads are in registers at once
    widths = [lanes for lanes in (64, 32, 16, 8, 4, 2) if min(loops.lanes // 2, 4) <= lanes <= widest]
    distinct = [side for at, side in enumerate(sides) if side not in sides[:at]]
    return [Squares(rows, columns, lanes) for rows, columns in distinct for lanes in widths]


def _lengthened(loops: StageLoops, side: list[Var], free: Sequence[Var], access: Access) -> list[Var]:
    """With as many of the axes that continue it in `access` as make it a few vectors long."""
    longest = loops.run_ending(free, side[-1], [access])
    while len(side) < len(longest) and loops.sizes.at_most(loops.volume(side), CHAINS * loops.lanes - 1):
        side = longest[-len(side) - 1 :]
    return side
