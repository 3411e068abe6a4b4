"""The buffers through which a function sees its arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tecomp.ir.expr import ONE, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import Buffer, dense_strides

# C-contiguous, or the axes whose stride is one element. The other strides are run-time values.
Layout = Literal["dense"] | tuple[int, ...]


def argument_buffers(
    tensors: Sequence[Tensor], layouts: Sequence[Layout], strides: Sequence[Sequence[Var]]
) -> dict[Tensor, Buffer]:
    """`strides` are the parameters that hold each array's strides, where its layout does not fix them."""
    buffers = {}
    for tensor, layout, given in zip(tensors, layouts, strides, strict=True):
        if layout == "dense":
            steps = dense_strides(tensor.shape)
        else:
            steps = tuple([ONE if axis in layout else stride for axis, stride in enumerate(given)])
        buffers[tensor] = Buffer(tensor.name, tensor.dtype, tensor.shape, steps, "argument")
    return buffers
