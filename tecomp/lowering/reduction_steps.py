"""One step of a reduction, and the cheaper steps that give the same values while no NaN arises."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Const, Expr, Reduce, Reducer
from tecomp.ir.traverse import combine


def step(reducer: Reducer, totals: Sequence[Expr], sources: Sequence[Expr]) -> tuple[Expr, ...]:
    match reducer.kind, sources[0]:
        case "sum", Call("mul", (a, b)) if dtypes.is_float(a.dtype):
            return (Call("fma", a, b, totals[0]),)
    return combine(reducer, totals, sources)


def balanced(source: Expr) -> Expr:
    """A source whose own add or subtraction is a multiply-add by 1, leaving the adders to the reduction."""
    match source:
        case Call("abs" | "neg", (operand,)):
            return source.with_args([balanced(operand)])
        case Call("add" | "sub" as op, (a, b)) if dtypes.is_float(a.dtype):
            return Call("fma", b, Call("opaque", Const(1 if op == "add" else -1, a.dtype)), a)
    return source


def unchecked_step(reducer: Reducer, totals: Sequence[Expr], sources: Sequence[Expr]) -> tuple[Expr, ...]:
    """A step of a float `min` or `max` in one instruction, which would lose a NaN.

    Of two zeros it keeps the total, as `step` does on x86: which of them runs depends on how threads cut the panels.
    """
    return (Call("lesser" if reducer.kind == "min" else "greater", sources[0], totals[0]),)


def watch_for_nan(reduction: Reduce, operands: Collection[Expr]) -> Callable[[Expr], Expr] | None:
    """A function such that the source is no NaN if it maps every operand above -inf; None if none is known."""
    kind, source = reduction.reducer.kind, reduction.sources[0]
    if kind not in ("min", "max") or not dtypes.is_float(source.dtype):
        return None
    while isinstance(source, Call) and source.op in ("abs", "neg", "rounded") and source not in operands:
        source = source.args[0]
    if not isinstance(source, Call) or not all(arg in operands for arg in source.args):
        return None
    if source.op in ("add", "min", "max"):
        # Infinities of one sign are harmless, and the identity is how such problems say "no path".
        return (lambda value: value) if kind == "min" else (lambda value: Call("neg", value))
    return (lambda value: Call("neg", Call("abs", value))) if source.op in ("sub", "mul") else None
