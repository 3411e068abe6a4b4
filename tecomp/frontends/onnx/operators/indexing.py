"""Operators that pick elements by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tecomp import ops
from tecomp.frontends.onnx.constants import constant
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.table import operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced, stage
from tecomp.ops.sizes import Needs, Size, same, simplified
from tecomp.ops.slicing import from_end

_PAST_ANY_END = 2**61  # exporters write the greatest int64 for an open end


@operator("Slice")
def slice_of(
    node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = node.sizes(starts), node.sizes(ends)
    along = node.axes(range(len(firsts)) if axes is None else axes, x.ndim)
    strides = [1] * len(firsts) if steps is None else node.numbers(steps)
    node.check(len({*map(len, (firsts, lasts, along, strides))}) == 1, "starts, ends, axes and steps differ in length")
    key = [slice(None)] * x.ndim
    for axis, first, last, stride in zip(along, firsts, lasts, strides, strict=True):
        if stride < 0:  # a start before the axis is its first element, where Python's slice would be empty
            first = simplified(te.maximum(first, -x.shape[axis]))
        is_open = stride > 0 and isinstance(last, int) and last >= _PAST_ANY_END
        key[axis] = slice(None if stride > 0 and same(first, 0) else first, None if is_open else last, stride)
    result: Tensor = x[tuple(key)]
    return result


@operator("Gather")
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    node.check(indices.ndim == x.ndim, "the data and the indices differ in rank")
    along = node.axis(axis, x.ndim)
    return stage(node.name, indices.shape, lambda *i: x(*replaced(i, along, from_end(indices(*i), x.shape[along]))))


def index_tuple(indices: Tensor, position: Sequence[Any], sizes: Sequence[Size]) -> list[Any]:
    return [from_end(indices(*position, place), size) for place, size in enumerate(sizes)]


@operator("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    end, lead, needs = batch_dims + node.integer(indices.shape[-1]), indices.ndim - 1, Needs(node.name)
    node.check(0 <= batch_dims <= lead and end <= x.ndim, "the indices do not fit the rank of the data")
    needs.equal_shapes(x.shape[:batch_dims], indices.shape[:batch_dims], "the batch axes must be equal")

    def formula(*i: Any) -> Any:
        return x(*i[:batch_dims], *index_tuple(indices, i[:lead], x.shape[batch_dims:end]), *i[lead:])

    return stage(node.name, (*indices.shape[:-1], *x.shape[end:]), formula, needs)


@operator("Compress")
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return ops.take(x, constant(np.flatnonzero(node.numbers(condition))), axis)


@operator("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    along, count, needs = node.axis(axis, indices.ndim + 1), node.size(depth), Needs(node.name)
    needs.equal_shapes(values.shape, (2,), "the values must be a pair")

    def formula(*i: Any) -> Any:
        return te.if_then_else(from_end(indices(*replaced(i, along)), count) == i[along], values(1), values(0))

    return stage(node.name, (*indices.shape[:along], count, *indices.shape[along:]), formula, needs)


@operator("ReverseSequence")
def reverse_sequence(
    node: Node, x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    needs = Needs(node.name)
    needs.that(batch_axis != time_axis, "the batch and the time must be two axes")
    needs.equal_shapes(lengths.shape, (x.shape[batch_axis],), "there must be a length for each sequence")

    def formula(*i: Any) -> Any:
        length, time = lengths(i[batch_axis]), i[time_axis]
        return x(*replaced(i, time_axis, te.if_then_else(time < length, length - 1 - time, time)))

    return stage(node.name, x.shape, formula, needs)
