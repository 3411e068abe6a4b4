"""The buffers through which a program sees its array arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from tecomp.ir.expr import ONE, Expr, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import Buffer, dense_strides

# C-contiguous, or the axes whose stride is one element. The other strides are run-time values.
Layout = Literal["dense"] | tuple[int, ...]


def argument_buffers(
    tensors: Iterable[Tensor], layouts: Mapping[Tensor, Layout]
) -> tuple[dict[Tensor, Buffer], dict[Var, tuple[Tensor, int]]]:
    """A buffer for each tensor, and the tensor and axis of each stride that is a parameter."""
    buffers, unknown = {}, {}
    for tensor in tensors:
        layout = layouts.get(tensor, "dense")
        strides: list[Expr] = list(dense_strides(tensor.shape))
        if layout != "dense":
            for axis in range(len(strides)):
                strides[axis] = ONE
                if axis not in layout:
                    strides[axis] = stride = Var(f"{tensor.name}.stride{axis}")
                    unknown[stride] = (tensor, axis)
        buffers[tensor] = Buffer(tensor.name, tensor.dtype, tensor.shape, tuple(strides), "argument")
    return buffers, unknown
