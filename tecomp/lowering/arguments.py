"""The buffers through which a function sees its arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from tecomp.ir import make
from tecomp.ir.expr import ONE, Expr, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import Buffer, dense_strides

# C-contiguous, or the axes whose stride is one element. The other strides are run-time values.
Layout = Literal["dense"] | tuple[int, ...]


def argument_buffers(
    tensors: Sequence[Tensor],
    layouts: Sequence[Layout],
    strides: Sequence[Sequence[Var]],
    holds: Callable[[Expr], bool],
) -> dict[Tensor, Buffer]:
    """`strides` are the parameters that hold each array's strides, where its layout does not fix them.

    `holds` says whether a condition on those and the sizes can be relied on.
    """
    buffers = {}
    for tensor, layout, given in zip(tensors, layouts, strides, strict=True):
        steps = dense_strides(tensor.shape) if layout == "dense" else _strides(tensor.shape, layout, given, holds)
        buffers[tensor] = Buffer(tensor.name, tensor.dtype, tensor.shape, steps, "argument")
    return buffers


def _strides(
    shape: Sequence[Expr], unit: Sequence[int], given: Sequence[Var], holds: Callable[[Expr], bool]
) -> tuple[Expr, ...]:
    """An axis that starts where another ends, as in Fortran's order, has a formula, so that their loops can merge."""
    known: dict[int, Expr] = dict.fromkeys(unit, ONE)
    last = unit[0] if unit else None
    while last is not None:
        span = make.mul(known[last], shape[last])
        others = [axis for axis, size in enumerate(shape) if axis not in known and size is not ONE]
        last = next((axis for axis in others if holds(make.eq(given[axis], span))), None)
        if last is not None:
            known[last] = span
    return tuple([known.get(axis, stride) for axis, stride in enumerate(given)])
