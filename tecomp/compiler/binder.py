"""The binder: the procedure that solves and checks a call's sizes, for the native entry and for exported C alike."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tecomp.contract import Contract, Refusal, counts
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, Call, Const, Expr, Var
from tecomp.ir.loops import Fail, If, Let, Procedure, Stmt, guarded
from tecomp.runtime.frames import LONG, CallFrame

BINDER = "tecomp_bind"

# Giving up the GIL costs about 50 ns, but getting it back from a busy thread costs milliseconds. This many steps
# take from a few microseconds as vectors to a hundred as scalars.
LONG_STEPS = 100_000


def binder(
    contract: Contract,
    slots: CallFrame,
    with_outputs: bool,
    named: Sequence[Var],
    in_python: bool,
    declined: Expr = FALSE,
) -> Procedure:
    """From the given sizes and numbers in a frame, it fills in the variables and the outputs' sizes.

    `in_python`, it sets `LONG` too, and leaves to Python the calls that need a long search or a message about a number,
    and those for which `declined` holds.
    """
    binding = contract.binding(with_outputs, named)
    body: list[Stmt] = [Let(var, slots.load(slots.variable[var], var.dtype)) for var in binding.given]
    body += [stmt for var in binding.given if in_python for stmt in _refuse_overflow(var, slots)]
    for tensor, sizes in binding.sizes.items():
        body += [Let(size, slots.load(slot)) for size, slot in zip(sizes, slots.sizes[tensor], strict=True)]
    body += binding.statements(LONG_STEPS if in_python else math.inf)
    body += guarded(declined, (Fail(Refusal.UNDECIDED),))
    body += [slots.store(slot, var) for var, slot in slots.variable.items() if var not in binding.given]
    for tensor in () if with_outputs else contract.outputs:
        body += map(slots.store, slots.sizes[tensor], tensor.shape)
    if in_python:
        steps = counts.steps(contract)
        body.append(slots.store(LONG, TRUE if steps is None else make.lt(Const(LONG_STEPS, "float64"), steps)))
    return slots.procedure("binder", tuple(body))


def _refuse_overflow(var: Var, slots: CallFrame) -> Iterator[Stmt]:
    if dtypes.is_float(var.dtype) and var.dtype != "float64":
        exact, narrowed = slots.load(slots.variable[var], "float64"), make.cast(var, "float64")
        yield If(make.all_of([Call("isinf", narrowed), Call("isfinite", exact)]), (Fail(Refusal.UNDECIDED),))
