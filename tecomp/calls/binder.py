"""The binder: the program by which the native entry solves and checks a call's sizes."""

from __future__ import annotations

from collections.abc import Iterator

from tecomp.calls.arguments import Form
from tecomp.contract import Contract, Refusal, counts
from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, Call, Const, Var
from tecomp.ir.loops import Fail, If, Let, Procedure, Stmt
from tecomp.runtime.frames import LONG, FrameLayout

# Giving up the GIL costs about 50 ns, but getting it back from a busy thread costs milliseconds. This many steps
# take from a few microseconds as vectors to a hundred as scalars.
LONG_STEPS = 100_000


def binder_program(contract: Contract, layout: FrameLayout, form: Form) -> Procedure:
    """From the given sizes and numbers in a frame, it fills in the variables, the outputs' sizes and `LONG`."""
    binding = contract.binding(form.with_outputs, [contract.keywords[name] for name in form.names])
    body: list[Stmt] = [stmt for var in binding.given for stmt in _given(var, layout)]
    for tensor, sizes in binding.sizes.items():
        body += [Let(size, layout.load(slot)) for size, slot in zip(sizes, layout.sizes[tensor], strict=True)]
    body += binding.statements()
    body += [layout.store(slot, var) for var, slot in layout.variable.items() if var not in binding.given]
    for tensor in () if form.with_outputs else contract.outputs:
        body += map(layout.store, layout.sizes[tensor], tensor.shape)
    steps = counts.steps(contract)
    body.append(layout.store(LONG, TRUE if steps is None else make.lt(Const(LONG_STEPS, "float64"), steps)))
    return layout.scalar_program("binder", tuple(body))


def _given(var: Var, layout: FrameLayout) -> Iterator[Stmt]:
    yield Let(var, layout.load(layout.variable[var], var.dtype))
    if dtypes.is_float(var.dtype) and var.dtype != "float64":
        exact, narrowed = layout.load(layout.variable[var], "float64"), make.cast(var, "float64")
        yield If(make.all_of([Call("isinf", narrowed), Call("isfinite", exact)]), (Fail(Refusal.UNDECIDED),))
