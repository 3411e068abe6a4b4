"""Convolutions and pools, over any number of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.operators.reductions import widened
from tecomp.frontends.onnx.table import operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.nn.windows import (
    Window,
    convolution,
    counts_within,
    flat_position,
    max_pooled,
    overlap_add,
    peak_positions,
    pooled,
    transposed_convolution,
)
from tecomp.ops.operands import stage
from tecomp.ops.reductions import reduced
from tecomp.ops.sizes import Needs, Shape, Size, product, same, simplified

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Integers = Sequence[int]


def _halves(total: Size, auto_pad: AutoPad) -> tuple[Size, Size]:
    small, large = simplified(total // 2), simplified(total - total // 2)
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def window_of(
    node: Node,
    space: Shape,
    sizes: Sequence[Size],
    strides: Integers,
    dilations: Integers,
    pads: Integers,
    auto_pad: AutoPad = "NOTSET",
) -> Window:
    """An empty attribute has its default."""
    rank = len(space)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    fits = rank > 0 and {len(sizes), len(strides), len(dilations), len(pads) / 2} == {rank}
    node.check(fits, f"the window, its strides, dilations and pads must be for {rank} axes")
    window = Window(tuple(sizes), tuple(strides), tuple(dilations), [*zip(pads[:rank], pads[rank:], strict=True)])
    window.check(Needs(node.name))
    if auto_pad == "NOTSET":
        return window
    spans = zip(space, strides, window.reaches, strict=True)
    totals = [te.maximum(reach - 1 - (size - 1) % stride, 0) for size, stride, reach in spans]
    return window._replace(padding=[_halves(0 if auto_pad == "VALID" else total, auto_pad) for total in totals])


def filter_sizes(node: Node, w: Tensor, kernel_shape: Integers) -> Shape:
    sizes = w.shape[2:]
    node.check(
        not kernel_shape or [*map(node.integer, sizes)] == kernel_shape, "kernel_shape is not the filters' shape"
    )
    return sizes


@operator("Conv")
def conv(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    window = window_of(node, x.shape[2:], filter_sizes(node, w, kernel_shape), strides, dilations, pads, auto_pad)
    return convolution(Needs(node.name), x, w, bias, window, group)


@operator("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    output_padding: Integers = (),
    output_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    space = x.shape[2:]
    window = window_of(node, space, filter_sizes(node, w, kernel_shape), strides, dilations, pads)
    extras = output_padding or [0] * window.rank
    node.check({len(extras), len(output_shape or extras)} == {window.rank}, f"the output must have {window.rank} axes")
    padding = []
    for axis, (size, stride, reach) in enumerate(zip(space, window.strides, window.reaches, strict=True)):
        before, after = (0, 0) if auto_pad == "VALID" else window.padding[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis] if output_shape else size * stride
            excess = simplified((size - 1) * stride + reach + extras[axis] - wanted)
            # A result that is longer than the filters reach grows at its end.
            before, after = _halves(excess, auto_pad) if node.holds(excess >= 0, usually=True) else (0, excess)
        padding.append((before, after - extras[axis]))
    return transposed_convolution(Needs(node.name), x, w, bias, window._replace(padding=padding), group)


@operator("Col2Im")
def columns_to_image(
    node: Node,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    space, sizes = tuple(node.sizes(image_shape)), node.numbers(block_shape)
    window, needs = window_of(node, space, sizes, strides, dilations, pads), Needs(node.name)
    counts = window.positions(
        tuple([size + sum(ends) for size, ends in zip(space, window.padding, strict=True)]), needs
    )
    needs.equal(x.shape[2], product(counts), "there must be a column for each place of the block")
    checked = stage(node.name, x.shape, x, needs)
    columns = ops.reshape(checked, (x.shape[0], x.shape[1] // math.prod(sizes), *sizes, *counts))
    return overlap_add(node.name, columns, window, space)


def _rounded_up(window: Window, space: Shape, ceil_mode: int) -> Window:
    """With `ceil_mode`, padded for a last window that hangs over the end, unless it would start in the padding."""
    if not ceil_mode:
        return window
    padding = []
    for size, stride, reach, (before, after) in zip(space, window.strides, window.reaches, window.padding, strict=True):
        last = te.minimum((size + before + after - reach + stride - 1) // stride, (size + before - 1) // stride)
        padding.append((before, simplified(te.maximum(last * stride + reach - size - before, 0))))
    return window._replace(padding=padding)


@operator("MaxPool")
def max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Integers,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Integers = (),
    pads: Integers = (),
    storage_order: Literal[0, 1] = 0,
    strides: Integers = (),
) -> list[Tensor]:
    space = x.shape[2:]
    window = _rounded_up(window_of(node, space, kernel_shape, strides, dilations, pads, auto_pad), space, ceil_mode)
    peaks = max_pooled(Needs(node.name), x, window)
    if node.outputs == 1:
        return [peaks]
    found = peak_positions(x, peaks, window)

    def index(*i: Any) -> Any:
        place = [found(*i) // product(space[axis + 1 :]) % space[axis] for axis in range(window.rank)]
        within = flat_position(place[::-1], space[::-1]) if storage_order else found(*i)
        return (i[0] * x.shape[1] + i[1]) * product(space) + within

    return [peaks, stage("indices", peaks.shape, index)]


@operator("AveragePool")
def average_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Integers,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    space = x.shape[2:]
    asked = window_of(node, space, kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded_up(asked, space, ceil_mode)
    if count_include_pad and set(dilations) - {1}:
        for (_, end), (_, asked_end) in zip(window.padding, asked.padding, strict=True):
            if node.holds(end > asked_end):
                raise DefinitionError(
                    "count_include_pad is not supported for a dilated window that ceil_mode lets hang over the "
                    "padding, since ONNX's reference and ONNX Runtime disagree on its divisor"
                )
    sums = pooled(Needs(node.name), te.sum, widened(x), 0, window)
    if not ceil_mode and (count_include_pad or all(same(sum(ends), 0) for ends in window.padding)):
        return ops.divide(sums, math.prod(kernel_shape))
    ends = [ends if count_include_pad else (0, 0) for ends in asked.padding]
    rooms = zip(space, window.padding, ends, strict=True)
    limits = [(before - start, before + size + end) for size, (before, _), (start, end) in rooms]
    return ops.divide(sums, counts_within(window, limits, sums.shape[2:], sums.dtype))


@operator("LpPool")
def lp_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Integers,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Integers = (),
    p: int = 2,
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    node.check(p > 0, "p must be positive")
    space = x.shape[2:]
    window = _rounded_up(window_of(node, space, kernel_shape, strides, dilations, pads, auto_pad), space, ceil_mode)
    return ops.power(pooled(Needs(node.name), te.sum, ops.abs(widened(x)) ** p, 0, window), 1 / p)


@operator("GlobalAveragePool")
def global_average_pool(node: Node, x: Tensor) -> Tensor:
    return ops.mean(x, range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    return ops.expand_dims(reduced(node.name, te.max, x, range(2, x.ndim)), range(2, x.ndim))


@operator("GlobalLpPool")
def global_lp_pool(node: Node, x: Tensor, *, p: int = 2) -> Tensor:
    node.check(p > 0, "p must be positive")
    return ops.power(ops.sum(ops.abs(widened(x)) ** p, range(2, x.ndim), keepdims=True), 1 / p)
