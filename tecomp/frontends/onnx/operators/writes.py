"""Operators that give a tensor with some elements replaced or updated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tecomp import ops
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.operators.indexing import index_tuple
from tecomp.frontends.onnx.operators.windows import Integers, window_of
from tecomp.frontends.onnx.table import operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced
from tecomp.ops.scatter import scatter
from tecomp.ops.sizes import Needs, product
from tecomp.ops.slicing import from_end

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def _written(
    x: Tensor, index: Callable[..., Sequence[Any]], updates: Tensor, reduction: Reduction, needs: Needs
) -> Tensor:
    if reduction != "mean":
        return scatter(x, updates.shape, index, updates, "set" if reduction == "none" else reduction, needs=needs)
    exact = dtypes.is_integer(x.dtype)
    x, updates = [ops.astype(part, dtypes.widest(part.dtype)) for part in (x, updates)]
    totals = _written(x, index, updates, "add", needs)
    counts = _written(ops.ones_like(x), index, ops.ones_like(updates), "add", needs)
    return ops.floor_divide(totals, counts) if exact else ops.divide(totals, counts)


@operator("ScatterElements Scatter")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    along, needs = node.axis(axis, x.ndim), Needs(node.name)
    needs.that(indices.ndim == x.ndim, "the data and the indices differ in rank")
    needs.equal_shapes(updates.shape, indices.shape, "there must be an update for each index")
    return _written(x, lambda *i: replaced(i, along, from_end(indices(*i), x.shape[along])), updates, reduction, needs)


@operator("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    node.check(indices.ndim > 0, "the indices must have an axis")
    depth, lead, needs = node.integer(indices.shape[-1]), indices.ndim - 1, Needs(node.name)
    needs.that(depth <= x.ndim, "the indices do not fit the rank of the data")
    needs.equal_shapes(updates.shape, (*indices.shape[:-1], *x.shape[depth:]), "there must be a slice for each index")
    return _written(
        x, lambda *i: [*index_tuple(indices, i[:lead], x.shape[:depth]), *i[lead:]], updates, reduction, needs
    )


@operator("TensorScatter")
def write_cache(
    node: Node,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    along, needs = node.axis(axis, cache.ndim), Needs(node.name)
    needs.that(along > 0 and update.ndim == cache.ndim, "the ranks must be equal, and the axis not the batch's")
    needs.equal_shapes(replaced(update.shape, along), replaced(cache.shape, along), "the update must match the cache")
    if starts is not None:
        needs.equal_shapes(starts.shape, cache.shape[:1], "there must be a write index for each sample")

    def index(*i: Any) -> Sequence[Any]:
        place = i[along] if starts is None else starts(i[0]) + i[along]
        return replaced(i, along, place % te.maximum(cache.shape[along], 1) if mode == "circular" else place)

    return _written(cache, index, update, "none", needs)


@operator("MaxUnpool")
def max_unpool(
    node: Node,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Integers,
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    window, needs = window_of(node, x.shape[2:], kernel_shape, strides, (), pads), Needs(node.name)
    needs.equal_shapes(indices.shape, x.shape, "there must be an index for each value")
    shape = (*x.shape[:2], *window.covered(x.shape[2:])) if output_shape is None else node.sizes(output_shape)
    return ops.reshape(_written(ops.zeros(product(shape), x.dtype), lambda *i: [indices(*i)], x, "none", needs), shape)
