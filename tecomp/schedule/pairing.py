"""Sums of products of 8- and 16-bit integers, taken two terms at a time, for x86's dot-product instruction."""

from __future__ import annotations

from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, ZERO, Call, Cast, Const, Expr, Range, Read, Reduce, Select, Var
from tecomp.ir.graph import Compute
from tecomp.ir.traverse import replace, substitute
from tecomp.schedule.formula import Inliner
from tecomp.schedule.restaging import check_totals, redefine
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage

_DEEPEST = 6  # steps back from a factor, in search of the casts that bound it


def can_pair(schedule: Schedule, reduction: Reduce, axis: Var) -> bool:
    """`reduction` is a stage's own, with inlined stages written out."""
    is_fixed = all(bound.pure and axis not in bound.free for bound in reduction.bounds)
    match reduction.sources:
        case (Call("mul", factors, dtype="int32"),) if reduction.reducer.kind == "sum" and reduction.where is TRUE:
            ranges = [_range(schedule, factor, _DEEPEST) for factor in factors]
            is_narrow = all(low >= -(2**15) and high < 2**15 for low, high in ranges)
            return is_fixed and is_narrow and axis in [span.var for span in reduction.ranges]
    return False


def _range(schedule: Schedule, value: Expr, steps: int) -> tuple[int, int]:
    """Bounds on an integer: a narrower one that was cast, perhaps less a zero point, perhaps padded."""
    least, greatest = low, high = dtypes.integer_range(value.dtype)
    match value if steps else None:
        case Const(value=number):
            low = high = number
        case Cast(args=(source,)) if dtypes.kind(source.dtype) in "iu":
            low, high = _range(schedule, source, steps - 1)
        case Call("sub", terms):
            (a, b), (c, d) = [_range(schedule, term, steps - 1) for term in terms]
            low, high = a - d, b - c
        case Select(args=(_, *arms)):
            lows, highs = zip(*[_range(schedule, arm, steps - 1) for arm in arms], strict=True)
            low, high = min(lows), max(highs)
        case Read(tensor=tensor) if (stage := schedule.producers.get(tensor)) and isinstance(stage.op, Compute):
            low, high = _range(schedule, stage.bodies[stage.outputs.index(tensor)], steps - 1)
    return (low, high) if least <= low and high <= greatest else (least, greatest)


def pair_terms(schedule: Schedule, stage: Stage, axis: Var) -> None:
    """`axis` gives way to one of half its length. Each factor becomes a word that holds two neighbouring values."""
    check_totals(stage, "pair terms")
    reduction = Inliner(schedule).formula(stage).reduction
    if reduction is None or stage.reduction is None or not can_pair(schedule, reduction, axis):
        raise stage.fail(f"cannot pair terms along {axis.name}: choose an int32 sum of products of narrower integers")
    ((_, start, stop),) = [span for span in reduction.ranges if span.var is axis]
    pair = Var(f"{axis.name}.pair")
    first = make.add(start, make.mul(pair, 2))
    second = make.add(first, 1)

    def word(factor: Expr) -> Expr:
        low = Call("and", substitute(factor, {axis: first}), Const(0xFFFF, "int32"))
        high = make.select(make.lt(second, stop), substitute(factor, {axis: second}), Const(0, "int32"))
        return Call("or", low, Call("shl", high, Const(16, "int32")))

    pairs = Range(pair, ZERO, make.ceildiv(make.sub(stop, start), 2))
    ranges = [pairs if span.var is axis else span for span in reduction.ranges]
    total = Reduce(
        reduction.reducer, [Call("dot2", *map(word, reduction.sources[0].args))], ranges, TRUE, reduction.init
    )
    stage.record("pair_terms", axis)
    redefine(stage, [replace(body, {stage.reduction.value(0): total}) for body in stage.bodies])
