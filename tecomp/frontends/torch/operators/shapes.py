"""Operators that make tensors, or give the same elements in another arrangement."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.rows import reshaped
from tecomp.frontends.torch.table import Call, operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import element, replaced, stage
from tecomp.ops.sizes import Size, same, simplified


@operator("alias detach clone _to_copy lift_fresh lift_fresh_copy prims.convert_element_type")
def identity(call: Call, x: Tensor, dtype: Any = None) -> Tensor:
    return x


@operator("copy")
def overwritten(call: Call, x: Tensor, source: Any, non_blocking: bool) -> Tensor:
    return ops.broadcast_to(source, call.shape)


def _filled(call: Call, value: Any) -> Tensor:
    if isinstance(value, complex):
        raise DefinitionError("complex numbers are not supported")
    return stage(call.name, call.shape, lambda *i: te.const(value, call.dtype))


@operator("full full_like")
def full(call: Call, like: Any, value: Any) -> Tensor:
    return _filled(call, value)


@operator("scalar_tensor")
def scalar(call: Call, value: Any) -> Tensor:
    return _filled(call, value)


@operator("empty.memory_format empty_strided empty_permuted empty_like new_empty_strided")
def empty(call: Call, *description: Any) -> Tensor:
    return _filled(call, 0)


@operator("arange.start_step")
def arange(call: Call, start: Any, stop: Any, step: Any) -> Tensor:
    wide = "float64" if dtypes.is_float(call.dtype) else "int64"
    return stage(call.name, call.shape, lambda i: te.const(start, wide) + i * te.const(step, wide))


@operator("prims.iota")
def iota(call: Call, length: Size, *, start: Size, step: Size, requires_grad: bool) -> Tensor:
    return stage(call.name, call.shape, lambda i: start + i * step)


@operator("view _unsafe_view _reshape_alias unsqueeze squeeze squeeze.dim squeeze.dims")
def reshape(call: Call, x: Tensor, *description: Any) -> Tensor:
    return x if x.ndim == len(call.shape) and all(map(same, x.shape, call.shape)) else reshaped(x, call.shape)


@operator("expand")
def expand(call: Call, x: Tensor, sizes: Sequence[Size], *, implicit: bool) -> Tensor:
    if x.ndim == len(call.shape) and all(map(same, x.shape, call.shape)):
        return x
    return stage(call.name, call.shape, lambda *i: element(x, i, call.shape))


@operator("permute")
def permute(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.transpose(x, dims)


def _position(index: Size | None, size: Size) -> Any:
    """A negative index counts from the end."""
    if isinstance(index, int):
        return index + size if index < 0 else index
    return 0 if index is None else simplified(te.if_then_else(index < 0, index + size, index), size)


def _start(start: Size | None, size: Size) -> Any:
    return simplified(te.maximum(_position(start, size), 0), size)


def _window(x: Tensor, axis: int, start: Size, step: Size, shape: Sequence[Size]) -> Tensor:
    return stage("slice", shape, lambda *i: x(*replaced(i, axis, start + i[axis] * step)))


@operator("slice.Tensor")
def slice_of(call: Call, x: Tensor, dim: int, start: Size | None, end: Size | None, step: Size) -> Tensor:
    return _window(x, dim % x.ndim, _start(start, x.shape[dim]), step, call.shape)


@operator("select.int")
def select(call: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    axis, place = dim % x.ndim, _position(index, x.shape[dim])
    return stage(call.name, call.shape, lambda *i: x(*i[:axis], place, *i[axis:]))


@operator("split_with_sizes")
def split(call: Call, x: Tensor, lengths: Sequence[Size], dim: int) -> list[Tensor]:
    starts = itertools.accumulate([0, *lengths])
    return [_window(x, dim % x.ndim, start, 1, shape) for start, shape in zip(starts, call.shapes, strict=False)]


@operator("slice_scatter")
def write_slice(call: Call, x: Tensor, source: Tensor, dim: int, start: Size | None, end: Any, step: Size) -> Tensor:
    axis, first = dim % x.ndim, _start(start, x.shape[dim])

    def formula(*i: Any) -> Any:
        place, rest = divmod(i[axis] - first, step)
        inside = te.all(place >= 0, place < source.shape[axis], rest == 0)
        return te.if_then_else(inside, source(*replaced(i, axis, place)).astype(call.dtype), x(*i))

    return stage(call.name, call.shape, formula)


@operator("select_scatter")
def write_row(call: Call, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    axis, place = dim % x.ndim, _position(index, x.shape[dim])

    def formula(*i: Any) -> Any:
        return te.if_then_else(i[axis] == place, source(*replaced(i, axis)).astype(call.dtype), x(*i))

    return stage(call.name, call.shape, formula)


@operator("diagonal")
def diagonal(call: Call, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    starts = {dim1 % x.ndim: max(-offset, 0), dim2 % x.ndim: max(offset, 0)}

    def formula(*i: Any) -> Any:
        others = iter(i)
        return x(*[i[-1] + starts[axis] if axis in starts else next(others) for axis in range(x.ndim)])

    return stage(call.name, call.shape, formula)


@operator("diagonal_scatter")
def write_diagonal(call: Call, x: Tensor, source: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    def formula(*i: Any) -> Any:
        others = [index for axis, index in enumerate(i) if axis not in (dim1 % x.ndim, dim2 % x.ndim)]
        value = source(*others, i[dim1 if offset >= 0 else dim2]).astype(call.dtype)
        return te.if_then_else(i[dim2] - i[dim1] == offset, value, x(*i))

    return stage(call.name, call.shape, formula)


@operator("cat")
def concatenate(call: Call, pieces: Sequence[Tensor], dim: int) -> Tensor:
    """PyTorch skips an empty vector, whatever the rank of the others."""
    kept = [ops.astype(x, call.dtype) for x in pieces if x.ndim == len(call.shape) and not same(x.shape[dim], 0)]
    return ops.concatenate(kept, dim) if kept else _filled(call, 0)


@operator("flip")
def flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.flip(x, dims) if x.ndim else x


@operator("repeat")
def repeat(call: Call, x: Tensor, counts: Sequence[Size]) -> Tensor:
    return ops.tile(x, counts)


@operator("constant_pad_nd")
def pad(call: Call, x: Tensor, widths: Sequence[Size], value: Any) -> Tensor:
    """The widths are pairs, from the last axis. A negative one cuts."""
    starts = [*[0] * (x.ndim - len(widths) // 2), *widths[-2::-2]]

    def formula(*i: Any) -> Any:
        place = [index - start for index, start in zip(i, starts, strict=True)]
        padded = range(x.ndim - len(widths) // 2, x.ndim)
        inside = [test for axis in padded for test in (place[axis] >= 0, place[axis] < x.shape[axis])]
        return te.if_then_else(te.all(*inside), x(*place), te.const(value, call.dtype))

    return stage(call.name, call.shape, formula)
