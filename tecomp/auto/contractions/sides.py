"""Finds the two sides of a contraction. Its combiner does not matter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecomp.arith.polynomial import Poly
from tecomp.auto.stage_loops import Access, StageLoops, cost
from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, Call, Var
from tecomp.ir.traverse import reads
from tecomp.schedule.formula import cotangent_product
from tecomp.target import Target

_PRODUCTS = ("mul", "dot2", "dot4", "bfloat_dot")
TILE_ROWS = 6  # of the usual tile, whose totals then take three quarters of the registers


class Term(NamedTuple):
    """What it takes to add one term to a vector of totals. Loads aside, all is in instructions or registers."""

    instructions: int
    row_work: int  # for an operand, unless it is packed
    column_work: int
    spare: int  # registers for temporaries
    weight: int  # registers for each vector


class Contraction(NamedTuple):
    batch: list[Var]
    rows: list[Var]
    columns: list[Var]  # the lanes run along these
    row_reads: list[Access]
    column_reads: list[Access]
    term: Term

    def has_window_columns(self, loops: StageLoops) -> bool:
        return any(read.is_window(self.columns, loops.reducing) for read in self.column_reads)


def orientations(loops: StageLoops) -> list[Contraction]:
    """One for each side that can take the lanes. Windows come last: a panel repeats each of their elements."""
    reduction = loops.formula.reduction
    if reduction is None or reduction.where is not TRUE or reduction.ranges_from_data or len(loops.axes) < 2:
        return []
    found: list[Contraction] = []
    for axis in reversed(loops.output_order()):
        if (each := _around(loops, axis)) and not any(each.column_reads == other.column_reads for other in found):
            found.append(each)
    return sorted(found[:2], key=lambda each: each.has_window_columns(loops))


def find_contraction(loops: StageLoops) -> Contraction | None:
    return next((each for each in orientations(loops) if not each.has_window_columns(loops)), None)


def _around(loops: StageLoops, axis: Var) -> Contraction | None:
    varying = [read for read in loops.reads if read.uses(loops.reducing)]
    column_reads = [read for read in varying if read.uses([axis])]
    row_reads = [read for read in varying if not read.uses([axis])]

    def only(own: Sequence[Access], others: Sequence[Access]) -> list[Var]:
        return [x for x in loops.axes if any(r.uses([x]) for r in own) and not any(r.uses([x]) for r in others)]

    rows = only(row_reads, column_reads)
    if not rows or not column_reads:
        return None
    columns = loops.run_ending(only(column_reads, row_reads), axis)
    batch = [x for x in loops.axes if x not in rows and x not in columns]
    if not loops.range_variables <= {*batch, *loops.stage.axes[: loops.stage.stepped]}:
        return None
    return Contraction(batch, rows, columns, row_reads, column_reads, _term(loops, rows, columns))


def _term(loops: StageLoops, rows: Sequence[Var], columns: Sequence[Var]) -> Term:
    reduction, target = loops.formula.reduction, loops.target
    assert reduction is not None
    source = cotangent_product(reduction.sources[0]) or reduction.sources[0]
    sides = [loops.formula.operands(columns), loops.formula.operands(rows)]
    costs = [cost(*operands) for operands in sides]
    row_work, column_work = [total - len(reads(*operands)) for total, operands in zip(costs, sides, strict=True)]
    arithmetic = cost(source) - sum(costs)
    plain = isinstance(source, Call) and source.op in _PRODUCTS and reduction.reducer.kind == "sum"
    fused = plain and target.fma and dtypes.is_float(source.dtype)
    spare = 0 if fused else 1 if plain else min(arithmetic + target.adds_apart, 4)
    size = sum([dtypes.itemsize(each.dtype) for each in reduction.sources])
    weight = max(size * loops.lanes // target.vector_bytes, 1)
    return Term((1 if fused else max(arithmetic, 1) + 1) * weight, row_work, column_work, spare, weight)


def panel_width(target: Target, lanes: int) -> int:
    """The columns of the usual tile."""
    return target.registers // 8 * lanes


def in_panels(loops: StageLoops, found: Contraction) -> bool:
    """Whether the columns' side lies in panels already, as constant weights do."""
    column, width = found.columns[-1], panel_width(loops.target, loops.lanes)
    if len(found.columns) > 1 or (size := make.constant(loops.size[column])) is None:
        return False
    if size <= width:
        row = Poly.of(size)
        return all(read.is_contiguous(column) and row in map(read.step, loops.reducing) for read in found.column_reads)
    panel, lane = make.floordiv(column, width), make.floormod(column, width)
    return all(read.indices[0] is panel and read.indices[-1] is lane for read in found.column_reads)
