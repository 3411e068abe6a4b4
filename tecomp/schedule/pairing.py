"""Sums of products of 8- and 16-bit numbers, taken several terms at a time, for x86's dot-product instructions."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tecomp.ir import dtypes, make
from tecomp.ir.expr import ONE, TRUE, ZERO, Call, Cast, Const, Expr, Range, Read, Reduce, Reinterpret, Select, Var
from tecomp.ir.graph import Compute
from tecomp.ir.traverse import replace, substitute, substitute_all
from tecomp.schedule.formula import Inliner
from tecomp.schedule.restaging import check_totals, own_axes, redefine
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage

_BYTES = ("uint8", "int8")
_DEEPEST = 6  # steps back from a factor, in search of the casts that bound it


def can_pair(schedule: Schedule, reduction: Reduce, axis: Var) -> bool:
    """`reduction` is a stage's own, with inlined stages written out."""
    is_fixed = all(bound.pure and axis not in bound.free for bound in reduction.bounds)
    is_plain = is_fixed and reduction.reducer.kind == "sum" and reduction.where is TRUE
    match reduction.sources if is_plain and axis in [span.var for span in reduction.ranges] else None:
        case (Call("mul", factors, dtype="int32"),):
            ranges = [_range(schedule, factor, _DEEPEST) for factor in factors]
            return all(low >= -(2**15) and high < 2**15 for low, high in ranges)
        case (Call("mul", factors, dtype="float32"),):
            return all(isinstance(factor, Cast) and factor.args[0].dtype == "bfloat16" for factor in factors)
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
        raise stage.fail(f"cannot pair terms along {axis.name}: choose a sum of products of 8- or 16-bit numbers")
    stage.record("pair_terms", axis)
    factors = reduction.sources[0].args
    if dtypes.is_float(reduction.dtype):
        factors = tuple([Cast(Reinterpret(factor.args[0], "uint16"), "int32") for factor in factors])
    _redefine_total(stage, _in_words(reduction, factors, Var(f"{axis.name}.pair"), axis, 2))


def byte_factors(schedule: Schedule, reduction: Reduce) -> tuple[Expr, Expr, int] | None:
    """Of a sum that `can_pair`: two bytes, and what to add to the first so that just one of them is signed.

    The first is the one that varies along more axes, since the other's sum then takes that amount out again.
    """
    if dtypes.is_float(reduction.dtype):
        return None
    factors = sorted(reduction.sources[0].args, key=lambda factor: -len(factor.free))
    first, second = [[kind for kind in _BYTES if _fits(schedule, factor, kind)] for factor in factors]
    if not first or not second:
        return None
    return factors[0], factors[1], 0 if len({*first, *second}) > 1 else 128 if first == ["int8"] else -128


def _fits(schedule: Schedule, value: Expr, dtype: str) -> bool:
    (low, high), (least, greatest) = _range(schedule, value, _DEEPEST), dtypes.integer_range(dtype)
    return least <= low and high <= greatest


def group_bytes(schedule: Schedule, stage: Stage, axis: Var) -> Stage | None:
    """As `pair_terms`, with four values in a word. Gives the stage that sums the second factor, if one is needed."""
    check_totals(stage, "group bytes")
    reduction = Inliner(schedule).formula(stage).reduction
    found = (
        reduction and can_pair(schedule, reduction, axis) and not stage.stepped and byte_factors(schedule, reduction)
    )
    if reduction is None or stage.reduction is None or not found:
        raise stage.fail(f"cannot group bytes along {axis.name}: choose an int32 sum of products of bytes, in no scan")
    first, second, shift = found
    is_first_unsigned = shift > 0 if shift else _fits(schedule, first, "uint8") and _fits(schedule, second, "int8")
    factors = [Call("add", first, Const(shift, "int32")) if shift else first, second]
    total: Expr = _in_words(reduction, factors[:: 1 if is_first_unsigned else -1], Var(f"{axis.name}.four"), axis, 4)
    correction = None
    if shift:
        own = {span.var: Var(span.var.name) for span in reduction.ranges}
        ranges = [Range(own[var], *substitute_all((start, stop), own)) for var, start, stop in reduction.ranges]
        plain = Reduce(reduction.reducer, [substitute(second, own)], ranges)
        sizes = {each: size for each, size in zip(stage.axes, stage.shape, strict=True) if each in plain.free}
        # An empty stage promises nothing about its reads, so then this one must be empty too.
        exists = make.all_of([make.lt(0, size) for size in stage.shape])
        shape = [make.select(exists, size, 0) for size in (*sizes.values(), ONE)]
        op = own_axes(f"{stage.name}.correction", stage, [*sizes, Var("unit")], shape, [plain])
        correction = schedule.make(op, stage)
        correction.pinned = "it corrects a sum of bytes for their signs"
        total = Call("sub", total, Call("mul", Read(correction.outputs[0], [*sizes, ZERO]), Const(shift, "int32")))
    stage.record("group_bytes", axis)
    _redefine_total(stage, total)
    return correction


def _in_words(reduction: Reduce, factors: Sequence[Expr], group: Var, axis: Var, count: int) -> Reduce:
    """With `group` in place of `axis`, for `count` of its steps. Those past its end are 0."""
    ((_, start, stop),) = [span for span in reduction.ranges if span.var is axis]
    steps, bits = [make.add(make.add(start, make.mul(group, count)), k) for k in range(count)], 32 // count

    def part(factor: Expr, k: int) -> Expr:
        value = substitute(factor, {axis: steps[k]})
        value = make.select(make.lt(steps[k], stop), value, Const(0, "int32")) if k else value
        value = Call("and", value, Const((1 << bits) - 1, "int32")) if k < count - 1 else value
        return Call("shl", value, Const(k * bits, "int32")) if k else value

    words = [functools.reduce(functools.partial(Call, "or"), [part(x, k) for k in range(count)]) for x in factors]
    groups = Range(group, ZERO, make.ceildiv(make.sub(stop, start), count))
    ranges = [groups if span.var is axis else span for span in reduction.ranges]
    op = "bfloat_dot" if dtypes.is_float(reduction.dtype) else f"dot{count}"
    return Reduce(reduction.reducer, [Call(op, *words)], ranges, TRUE, reduction.init)


def _redefine_total(stage: Stage, total: Expr) -> None:
    assert stage.reduction is not None
    redefine(stage, [replace(body, {stage.reduction.value(0): total}) for body in stage.bodies])
