"""A reduce loop cannot take its length from a loop inside it, or from a lane. It runs its longest, under a filter."""

from __future__ import annotations

from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.expr import Range, Reduce, Var
from tecomp.schedule.formula import Formula
from tecomp.schedule.stage import Stage


def even_ranges(stage: Stage, formula: Formula, facts: Facts) -> Formula:
    """Ranges from data, and those with no known bound, stay as they are."""
    reduction = formula.reduction
    if reduction is None or reduction.ranges_from_data:
        return formula
    ranges, filters = [], []
    for var, start, stop in reduction.ranges:
        inner, most = _axes_inside(stage, var), None
        if not (start.free | stop.free).isdisjoint(inner):
            extent = facts.simplify(make.sub(stop, start))
            if not extent.free.isdisjoint(inner):
                most = facts.bound(extent, inner, upper=True)
        if most is not None:
            filters.append(make.lt(var, stop))
        ranges.append(Range(var, start, stop if most is None else make.add(start, most)))
    if not filters:
        return formula
    where = make.all_of([*filters, reduction.where])
    return formula._replace(reduction=Reduce(reduction.reducer, reduction.sources, ranges, where, reduction.init))


def _axes_inside(stage: Stage, reducing: Var) -> frozenset[Var]:
    """The data axes that move within one run of a reduce axis."""
    first = min([at for at, leaf in enumerate(stage.leaves) if reducing in stage.roots_of[leaf]])
    inner = [leaf for at, leaf in enumerate(stage.leaves) if at > first or stage.kinds.get(leaf) == "vectorized"]
    return frozenset([root for leaf in inner for root in stage.roots_of[leaf] if root in stage.axes])
