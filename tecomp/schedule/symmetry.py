"""Reductions whose totals stay the same when two axes change places, as those of `A.T @ A` do. Half of them suffice."""

from __future__ import annotations

from tecomp.ir import make
from tecomp.ir.expr import TRUE, Call, Expr, Read, Reduce, Select, Var
from tecomp.ir.traverse import replace, substitute, substitute_all
from tecomp.schedule.formula import Inliner
from tecomp.schedule.restaging import check_totals, own_axes, redefine
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage

_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq", "ne")


def is_symmetric(schedule: Schedule, stage: Stage, reduction: Reduce, row: Var, column: Var) -> bool:
    """`reduction` is the stage's own, with inlined stages written out."""
    sizes = [schedule.facts.normal(stage.shape[stage.axes.index(axis)]) for axis in (row, column)]
    fixed = [*reduction.bounds, *reduction.init, *reduction.reducer.results, *reduction.reducer.identities]
    if sizes[0] != sizes[1] or reduction.where is not TRUE or any(x.free & {row, column} for x in fixed):
        return False
    return all(_alike(source, substitute(source, {row: column, column: row})) for source in reduction.sources)


def _alike(a: Expr, b: Expr, up_to_sign: bool = False) -> bool:
    """Whether they have the same bits, NaN's aside."""
    if a is b:
        return True
    if not isinstance(a, Call) or not isinstance(b, Call) or a.op != b.op:
        return False
    if a.op in (*_COMMUTATIVE, *["sub"] * up_to_sign) and a.args == b.args[::-1] and not a.dtype.startswith("complex"):
        return True
    is_even = a.op == "abs" or (a.op == "mul" and a.args[0] is a.args[1] and b.args[0] is b.args[1])
    return all(_alike(x, y, is_even and x.dtype.startswith("float")) for x, y in zip(a.args, b.args, strict=True))


def mirror(schedule: Schedule, stage: Stage, row: Var, column: Var) -> Stage:
    """A new stage takes the reduction alone, and need compute it only up to the diagonal. `stage` reads both halves."""
    check_totals(stage, "mirror")
    reduction, whole = Inliner(schedule).formula(stage).reduction, set(stage.axes[stage.stepped :])
    if (
        not reduction
        or row is column
        or not {row, column} <= whole
        or not is_symmetric(schedule, stage, reduction, row, column)
    ):
        raise stage.fail(f"cannot mirror {row.name} and {column.name}: its totals are not symmetric in these data axes")
    assert stage.reduction is not None
    totals = [stage.reduction.value(index) for index in range(len(stage.reduction.sources))]
    half = schedule.make(own_axes(f"{stage.name}.half", stage, stage.axes, stage.shape, totals), stage)
    half.triangle = half.axes[stage.axes.index(row)], half.axes[stage.axes.index(column)]
    half.pinned = "it holds half of a symmetric result"
    stage.record("mirror", row, column)
    across = substitute_all(stage.axes, {row: column, column: row})
    values: dict[Expr, Expr] = {
        total: Select(make.le(column, row), Read(output, stage.axes), Read(output, across), eager=True)
        for total, output in zip(totals, half.outputs, strict=True)
    }
    redefine(stage, [replace(body, values) for body in stage.bodies])
    return half
