"""One step of a reduction, and the cheaper steps that give the same values for all but rare operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence

from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Const, Expr, Reduce, Reducer, Reinterpret
from tecomp.ir.traverse import combine
from tecomp.target import Target

# Biased. From 2^-56 up a bfloat16 is a multiple of 2^-63, so sums of products are multiples of the least normal number.
_LEAST_EXPONENT = 127 - 56


def step(reducer: Reducer, totals: Sequence[Expr], sources: Sequence[Expr]) -> tuple[Expr, ...]:
    match reducer.kind, sources[0]:
        case "sum", Call("mul", (a, b)) if dtypes.is_float(a.dtype):
            return (Call("fma", a, b, totals[0]),)
        case "sum", Call("bfloat_dot", words):
            total = totals[0]
            for factors in zip(*map(_bfloats, words), strict=True):
                total = Call("fma", *[Reinterpret(bits, "float32") for bits in factors], total)
            return (total,)
    return combine(reducer, totals, sources)


def balanced(source: Expr) -> Expr:
    """A source whose own add or subtraction is a multiply-add by 1, leaving the adders to the reduction."""
    match source:
        case Call("abs" | "neg", (operand,)):
            return source.with_args([balanced(operand)])
        case Call("add" | "sub" as op, (a, b)) if dtypes.is_float(a.dtype):
            return Call("fma", b, Call("opaque", Const(1 if op == "add" else -1, a.dtype)), a)
    return source


def _bfloats(word: Expr) -> tuple[Expr, Expr]:
    """The float32 bits of its halves, in the order in which x86 adds their products."""
    return Call("and", word, Const(-(1 << 16), "int32")), Call("shl", word, Const(16, "int32"))


def unchecked_step(reducer: Reducer, totals: Sequence[Expr], sources: Sequence[Expr]) -> tuple[Expr, ...]:
    """A step in one instruction, which gives the same bits as `step` unless an operand is a `hazard`.

    Which of the two runs depends on how threads cut the panels. So of two zeros a `min` keeps the total, as on x86.
    """
    if reducer.kind == "sum":
        return (Call("bfloat_step", Reinterpret(totals[0], "int32"), *sources[0].args),)
    return (Call("lesser" if reducer.kind == "min" else "greater", sources[0], totals[0]),)


def hazard(reduction: Reduce, operands: Collection[Expr], target: Target) -> Callable[[Expr], Expr] | None:
    """The test for values of the operands that rule out `unchecked_step`; None if there is no such step."""
    kind, source = reduction.reducer.kind, reduction.sources[0]
    if isinstance(source, Call) and source.op == "bfloat_dot":
        return _is_tiny if target.pairs_bfloat16 and all(arg in operands for arg in source.args) else None
    if kind not in ("min", "max") or not dtypes.is_float(source.dtype) or target.nan_extremes:
        return None
    while isinstance(source, Call) and source.op in ("abs", "neg", "rounded") and source not in operands:
        source = source.args[0]
    if not isinstance(source, Call) or not all(arg in operands for arg in source.args):
        return None
    # The instruction would lose a NaN.
    if source.op in ("add", "min", "max"):
        # Infinities of one sign are harmless, and the identity is how such problems say "no path".
        return lambda value: _is_least(value if kind == "min" else Call("neg", value))
    return (lambda value: _is_least(Call("neg", Call("abs", value)))) if source.op in ("sub", "mul") else None


def _is_least(value: Expr) -> Expr:
    """Whether it is -inf or NaN."""
    return Call("not", Call("lt", Const(-math.inf, value.dtype), value))


def _is_tiny(word: Expr) -> Expr:
    """Whether either bfloat16 is small enough to lead to a subnormal total. Zero is not."""
    one = Const(1, "uint32")
    sizes = [Call("shl", Reinterpret(bits, "uint32"), one) for bits in _bfloats(word)]
    least = Call("min", *[Call("sub", size, one) for size in sizes])  # zero wraps to the top
    return Call("lt", least, Const((_LEAST_EXPONENT << 24) - 1, "uint32"))
