"""Operators that reduce or accumulate along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecomp import ops
from tecomp.frontends.torch.table import Call, operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import listed
from tecomp.ops.sizes import product

Axes = int | Sequence[int] | None


def axes_of(x: Tensor, dims: Axes) -> list[int]:
    """None and an empty list stand for all. PyTorch lets a scalar have an axis 0."""
    named = [] if dims is None or not x.ndim else listed(dims)
    return [dim % x.ndim for dim in named] or list(range(x.ndim))


@operator("sum sum.dim_IntList prod prod.dim_int mean mean.dim")
def accumulate(call: Call, x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    dtype = "int64" if call.dtype == "bool" else call.dtype
    result: Tensor = getattr(ops, call.name)(ops.astype(x, call.dtype), axes_of(x, dims), dtype, keepdims=keepdim)
    return result


@operator("amax amin max min")
def extreme(call: Call, x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    return (ops.max if call.name.endswith("max") else ops.min)(x, axes_of(x, dims), keepdims=keepdim)


@operator("argmax argmin")
def extreme_position(call: Call, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return (ops.argmax if call.name.endswith("max") else ops.argmin)(x, dim if x.ndim else None, keepdims=keepdim)


@operator("max.dim min.dim")
def extreme_and_position(call: Call, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    return [extreme(call, x, dim, keepdim), extreme_position(call, x, dim, keepdim)]


@operator("any any.dim any.dims")
def some(call: Call, x: Tensor, dims: Axes = None, keepdim: bool = False) -> Tensor:
    return ops.any(x, [] if dims == [] else axes_of(x, dims), keepdims=keepdim)


@operator("var.correction var_mean.correction")
def variance(call: Call, x: Tensor, dims: Axes, *, correction: Any, keepdim: bool) -> Tensor | list[Tensor]:
    """In two passes, which share the mean."""
    wide, axes = ops.astype(x, dtypes.working(x.dtype)), axes_of(x, dims)
    mean = ops.mean(wide, axes, keepdims=True)
    centred, count = wide - mean, product([x.shape[axis] for axis in axes])
    divisor = te.maximum(count - (1 if correction is None else correction), 0)
    spread = ops.sum(centred * centred, axes, keepdims=keepdim) / te.const(divisor, wide.dtype)
    return spread if call.name == "var" else [spread, mean if keepdim else ops.squeeze(mean, axes)]


@operator("cumsum")
def running_sum(call: Call, x: Tensor, dim: int) -> Tensor:
    return ops.cumsum(x, dim, call.dtype) if x.ndim else x
