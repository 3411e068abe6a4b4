"""Recurrences along axis 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecomp.arith.polynomial import Poly
from tecomp.errors import DefinitionError, ShapeError, public, user_location
from tecomp.ir import graph
from tecomp.ir.expr import Expr, Read
from tecomp.ir.printer import format_expr, format_shape
from tecomp.ir.traverse import reads
from tecomp.lang.stages import as_name
from tecomp.lang.tensor import tensor_nodes, wrap_all


@public
def scan(init: Any, update: Any, state_placeholder: Any, inputs: Any = None, name: str = "scan") -> Any:
    """The tensor whose first steps along axis 0 are `init`, and whose later steps are those of `update`.

    `update` reads earlier steps through `state_placeholder`. Lists give several states, and a tuple of tensors.
    `inputs` is optional, since the formulas tell what they read.

    >>> X, state = te.placeholder((10, 4)), te.placeholder((10, 4))
    >>> first = te.compute((1, 4), lambda _, i: X[0, i])
    >>> te.scan(first, te.compute((10, 4), lambda t, i: state[t - 1, i] + X[t, i]), state, name="cumsum")
    Tensor(cumsum: float32 (10, 4))
    """
    name = as_name(name)
    inits, updates = tensor_nodes(init, f"the init of {name}"), tensor_nodes(update, f"the update of {name}")
    states = tensor_nodes(state_placeholder, f"the state of {name}")
    tensor_nodes([] if inputs is None else inputs, f"the inputs of {name}")
    if not states or not len(inits) == len(updates) == len(states):
        raise DefinitionError(
            f"{name} needs one init and one update for each of its states, "
            f"but has {len(inits)}, {len(updates)} and {len(states)} of them"
        )
    if len(set(states)) < len(states) or len(set(updates)) < len(updates):
        raise DefinitionError(f"{name} lists a state or an update twice")
    for parts in zip(inits, updates, states, strict=True):
        _check_types(name, *parts)
    _check_sizes(name, inits, updates, states)
    op = graph.Scan(name, inits, updates, states, user_location())
    _check_cell(op)
    return wrap_all(op)


def _check_types(name: str, init: graph.Tensor, update: graph.Tensor, state: graph.Tensor) -> None:
    if not isinstance(state.op, graph.Placeholder) or state.op.array is not None:
        raise DefinitionError(f"the state of {name} must come from te.placeholder, but is {state.op.label}")
    if not state.shape:
        raise DefinitionError(f"the state {state.name} of {name} has rank 0, so it has no axis for the steps")
    for role, part in (("init", init), ("update", update)):
        if (part.dtype, len(part.shape)) != (state.dtype, len(state.shape)):
            raise DefinitionError(
                f"the {role} {part.name} of {name} is {part.dtype} of rank {len(part.shape)}, "
                f"but its state {state.name} is {state.dtype} of rank {len(state.shape)}"
            )


def _excess(a: Expr, b: Expr) -> int:
    """`a - b` if that is constant. Else 0: each call compares them."""
    return (Poly.of(a) - b).constant or 0


def _check_sizes(
    name: str, inits: Sequence[graph.Tensor], updates: Sequence[graph.Tensor], states: Sequence[graph.Tensor]
) -> None:
    def differ(a: graph.Tensor, b: graph.Tensor, what: str) -> ShapeError:
        shapes = f"{a.name} has shape {format_shape(a.shape)} and {b.name} has {format_shape(b.shape)}"
        return ShapeError(f"in {name}, {what}, but {shapes}")

    for init, update, state in zip(inits, updates, states, strict=True):
        if any(map(_excess, update.shape, state.shape)):
            raise differ(update, state, "an update must have its state's shape")
        if any(map(_excess, init.shape[1:], state.shape[1:])) or _excess(init.shape[0], state.shape[0]) > 0:
            raise differ(init, state, "an init must be the first steps of its state")
        for part, first in ((init, inits[0]), (state, states[0])):
            if _excess(part.shape[0], first.shape[0]):
                raise differ(part, first, "all inits must have one number of steps, and all states too")


def _check_cell(op: graph.Scan) -> None:
    inside = {*op.cell, *[state.op for state in op.states]}
    for source in graph.operations(op.inits):
        if source in inside:
            raise DefinitionError(f"the init of {op.name} depends on {source.label}, which is part of the recurrence")
    for stage in op.cell:
        if not isinstance(stage, graph.Compute) or not stage.axes:
            raise DefinitionError(
                f"{stage.label} runs at each step of {op.name}, so it must be a te.compute whose first axis is the step"
            )
        for read in reads(*stage.bodies):
            if read.tensor.op in inside:
                _check_step(op, stage, read)


def _check_step(op: graph.Scan, stage: graph.Compute, read: Read) -> None:
    """A step of a state that is not plainly too late is left to the bounds check."""
    step = stage.axes[0]
    if read.tensor in op.states:
        ahead = (Poly.of(read.args[0]) - step).constant
        if ahead is not None and ahead >= 0:
            raise DefinitionError(
                f"{stage.label} reads {format_expr(read)}, but step {step.name} of {op.name} may read only "
                f"earlier steps of its state, such as {step.name} - 1"
            )
    elif read.args[0] is not step:
        raise DefinitionError(
            f"{stage.label} reads {format_expr(read)}, but {read.tensor.name} is computed at each step of {op.name}, "
            f"so only its step {step.name} can be read; earlier steps come from a state"
        )
