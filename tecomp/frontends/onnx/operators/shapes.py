"""Operators that make tensors, tell their shapes, or give the same elements in another arrangement."""

from __future__ import annotations

import itertools
from typing import Any, Literal

import numpy as np
import onnx

from tecomp import ops
from tecomp.frontends.onnx.constants import constant
from tecomp.frontends.onnx.node import Node, with_shape
from tecomp.frontends.onnx.reading import array_of
from tecomp.frontends.onnx.table import operator
from tecomp.frontends.rows import reshaped
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced, stage
from tecomp.ops.sizes import Needs, Size, product, same, simplified


@operator("Constant")
def from_attribute(
    node: Node,
    *,
    value: onnx.TensorProto | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    if value is not None:
        return constant(array_of(value))
    numbers = {"float32": (value_float, value_floats), "int64": (value_int, value_ints)}
    arrays = [np.array(x, dtype) for dtype, forms in numbers.items() for x in forms if x is not None]
    return constant(arrays[0])


@operator("ConstantOfShape")
def filled(node: Node, shape: Tensor, *, value: onnx.TensorProto | None = None) -> Tensor:
    fill = np.zeros(1, "float32") if value is None else array_of(value)
    node.check(fill.size == 1, "the value must have one element")
    return ops.full(node.sizes(shape), fill.item(), fill.dtype)


@operator("EyeLike")
def eye(node: Node, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    return stage(node.name, x.shape, lambda i, j: j - i == k)


@operator("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    read = node.size if dtypes.is_integer(start.dtype) else node.formula
    return ops.arange(read(start), read(limit), read(delta))


@operator("Shape")
def shape_of(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = x.shape[start:end]

    def formula(i: Any) -> Any:
        value = sizes[-1] if sizes else 0
        for place, size in reversed(list(enumerate(sizes[:-1]))):
            value = te.if_then_else(i == place, size, value)
        return value

    return stage(node.name, (len(sizes),), formula)


@operator("Size")
def size_of(node: Node, x: Tensor) -> Tensor:
    return ops.full((), product(x.shape), "int64")


@operator("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    def meaning(axis: int, size: Size) -> Any:
        if (axis < x.ndim and same(size, x.shape[axis])) or node.holds(size >= int(not allowzero), usually=True):
            return size
        if node.integer(size) == -1:
            return -1
        node.check(node.integer(size) == 0 and axis < x.ndim, f"the size {size} on axis {axis} has no meaning")
        return x.shape[axis]

    return reshaped(x, [meaning(axis, size) for axis, size in enumerate(node.sizes(shape))])


def as_matrix(x: Tensor, axis: int) -> Tensor:
    return ops.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Flatten")
def flatten(node: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    return as_matrix(x, axis)


@operator("Squeeze")
def squeeze(node: Node, x: Tensor, given: Tensor | None = None, *, axes: list[int] | None = None) -> Tensor:
    if given is None and axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if node.holds(size == 1, usually=False)]
    return ops.squeeze(x, axes if given is None else node.numbers(given))


@operator("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, given: Tensor | None = None, *, axes: list[int] | None = None) -> Tensor:
    return ops.expand_dims(x, axes if given is None else node.numbers(given))


@operator("Transpose")
def transpose(node: Node, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@operator("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    own, asked = node.broadcast_shapes(x.shape, node.sizes(shape))
    return ops.broadcast_to(with_shape(x, own), Needs(node.name).broadcast(own, asked))


@operator("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    counts = node.sizes(repeats)
    node.check(len(counts) == x.ndim, f"there are {len(counts)} repeats for {x.ndim} axes")
    return ops.tile(x, counts)


@operator("Concat")
def concatenate(node: Node, *pieces: Tensor, axis: int) -> Tensor:
    return ops.concatenate(pieces, axis)


@operator("Split")
def split(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: list[int] | None = None,
    num_outputs: int = 0,
) -> list[Tensor]:
    along, needs = node.axis(axis, x.ndim), Needs(node.name)
    size, count = x.shape[along], node.outputs
    lengths: Any = split if given is None else node.sizes(given)
    if lengths is None:
        part = simplified((size + count - 1) // count)
        lengths = [part] * (count - 1) + [simplified(size - part * (count - 1)) if num_outputs else part]
    node.check(len(lengths) == count and num_outputs in (0, count), f"the parts do not match the {count} outputs")
    needs.equal(simplified(sum(lengths)), size, "the parts must add up to the axis")
    for length in lengths:
        needs.that(length >= 0, f"a part has the length {length}")

    def piece(start: Size, length: Size) -> Tensor:
        shape = replaced(x.shape, along, length)
        return stage(node.name, shape, lambda *i: x(*replaced(i, along, i[along] + start)), needs)

    return [*map(piece, itertools.accumulate([0, *lengths]), lengths)]


@operator("Pad")
def pad(
    node: Node,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    """A negative width cuts."""
    amounts, along = node.sizes(pads), node.axes(axes, x.ndim)
    node.check(len(amounts) == 2 * len(along), f"there are {len(amounts)} widths for {len(along)} axes")
    widths: list[list[Size]] = [[0, 0] for _ in x.shape]
    cuts: list[list[Size]] = [[0, 0] for _ in x.shape]
    for place, amount in enumerate(amounts):
        end, axis = place // len(along), along[place % len(along)]
        if node.holds(amount >= 0, usually=True):
            widths[axis][end] = amount
        else:
            cuts[axis][end] = -amount

    def cut(y: Tensor) -> Tensor:
        shape = [simplified(size - sum(ends)) for size, ends in zip(y.shape, cuts, strict=True)]
        return stage("cut", shape, lambda *i: y(*[index + ends[0] for index, ends in zip(i, cuts, strict=True)]))

    if not x.ndim:
        return x
    if mode == "constant":
        return cut(ops.pad(x, widths, constant_values=None if value is None else node.scalar(value)))
    return ops.pad(cut(x), widths, mode)


@operator("Trilu")
def triangle(node: Node, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offset = 0 if k is None else node.scalar(k)()

    def formula(*i: Any) -> Any:
        diagonal = i[-1] - i[-2]
        return te.if_then_else(diagonal >= offset if upper else diagonal <= offset, x(*i), te.const(0, x.dtype))

    return stage(node.name, x.shape, formula)


@operator("DepthToSpace")
def depth_to_space(node: Node, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    node.check(x.ndim == 4 and blocksize > 0, "the input must have rank 4, and the block a positive size")
    (batch, channels, height, width), b = x.shape, blocksize
    depth = simplified(channels // (b * b))
    parts, order = ((b, b, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, b, b), (0, 1, 4, 2, 5, 3))
    blocks = ops.transpose(ops.reshape(x, (batch, *parts, height, width)), order)
    return ops.reshape(blocks, (batch, depth, height * b, width * b))


@operator("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    node.check(x.ndim == 4 and blocksize > 0, "the input must have rank 4, and the block a positive size")
    (batch, channels, height, width), b = x.shape, blocksize
    blocks = ops.reshape(x, (batch, channels, height // b, b, width // b, b))
    moved = ops.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return ops.reshape(moved, (batch, channels * b * b, height // b, width // b))
