"""Convolutions and pools. Each backward operator is the gradient of the forward formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tecomp import ops
from tecomp.autodiff.gradient import pull_back
from tecomp.frontends.torch.table import Call, operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.nn.windows import (
    Window,
    convolution,
    counts_within,
    flat_position,
    max_pooled,
    peak_positions,
    pooled,
    transposed_convolution,
)
from tecomp.ops.operands import stage
from tecomp.ops.scatter import scatter
from tecomp.ops.shapes import copy
from tecomp.ops.sizes import Needs, Shape, Size, product, same, simplified

Sizes = Sequence[Size]


def _each(values: Sizes, rank: int) -> Shape:
    """One value serves every axis."""
    return tuple(values) * (rank // len(values))


def _gradient(forward: Callable[[Tensor], Tensor], x: Tensor, head: Tensor) -> Tensor:
    """Of a linear function, so `x` gives only the shape."""
    source = copy(ops.astype(x, dtypes.working(x.dtype)))
    result = forward(source)
    return wrap(pull_back([result.node], [ops.astype(head, result.dtype).node], [source.node])[0])


@operator("convolution")
def convolve(
    call: Call,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    transposed: bool,
    extras: Sizes,
    groups: Size,
) -> Tensor:
    rank = w.ndim - 2
    ends = zip(_each(padding, rank), _each(extras if transposed else [0], rank), strict=True)
    widths = [(width, width - extra) for width, extra in ends]
    window = Window(w.shape[2:], _each(strides, rank), _each(dilations, rank), widths)
    return (transposed_convolution if transposed else convolution)(Needs("convolution"), x, w, bias, window, groups)


@operator("convolution_backward")
def convolve_backward(call: Call, head: Tensor, x: Tensor, w: Tensor, bias_shape: Any, *rest: Any) -> list[Any]:
    *options, (by_x, by_w, by_bias) = rest
    return [
        _gradient(lambda source: convolve(call, source, w, None, *options), x, head) if by_x else None,
        _gradient(lambda source: convolve(call, x, source, None, *options), w, head) if by_w else None,
        ops.sum(head, [axis for axis in range(head.ndim) if axis != 1]) if by_bias else None,
    ]


def _rank(call: Call) -> int:
    return 2 if "2d" in call.name else 3


def _pool_window(x: Tensor, counts: Shape, sizes: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes) -> Window:
    """Padded at the end for as many places as PyTorch says, which covers `ceil_mode`."""
    rank = len(counts)
    window = Window(_each(sizes, rank), _each(strides or sizes, rank), _each(dilations, rank), [(0, 0)] * rank)
    spans = zip(window.covered(counts), x.shape[-rank:], _each(padding, rank), strict=True)
    return window._replace(
        padding=[(width, simplified(te.maximum(room - size - width, 0), size)) for room, size, width in spans]
    )


@operator("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(
    call: Call, x: Tensor, sizes: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, ceil_mode: bool
) -> list[Tensor]:
    window = _pool_window(x, call.shape[-_rank(call) :], sizes, strides, padding, dilations)
    peaks = max_pooled(Needs("max_pool"), x, window)
    return [peaks, peak_positions(x, peaks, window)]


@operator("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@operator("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def max_pool_backward(call: Call, head: Tensor, x: Tensor, *rest: Any) -> Tensor:
    lead, positions = x.ndim - _rank(call), rest[-1]
    planes = ops.zeros((*x.shape[:lead], product(x.shape[lead:])), call.dtype)
    return ops.reshape(scatter(planes, head.shape, lambda *i: (*i[:lead], positions(*i)), head, "add"), x.shape)


def _average(
    x: Tensor, counts: Shape, sizes: Sizes, strides: Sizes, padding: Sizes, ceil: bool, pads_count: bool, divisor: Any
) -> Tensor:
    window = _pool_window(x, counts, sizes, strides, padding, [1])
    sums = pooled(Needs("avg_pool"), te.sum, ops.astype(x, dtypes.working(x.dtype)), 0, window)
    if divisor is None and not ceil and (pads_count or all(same(width, 0) for width in padding)):
        divisor = product(window.sizes)
    if divisor is None:
        ends = zip(x.shape[-window.rank :], window.padding, strict=True)
        limits = [(0, size + 2 * width) if pads_count else (width, size + width) for size, (width, _) in ends]
        divisor = counts_within(window, limits, sums.shape[-window.rank :], sums.dtype)
    return ops.divide(sums, divisor)


@operator("avg_pool2d avg_pool3d")
def average_pool(call: Call, x: Tensor, *options: Any) -> Tensor:
    return _average(x, call.shape[-_rank(call) :], *options)


@operator("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(call: Call, head: Tensor, x: Tensor, *options: Any) -> Tensor:
    return _gradient(lambda source: _average(source, head.shape[-_rank(call) :], *options), x, head)


def _bins(position: Sequence[Any], space: Shape, counts: Shape) -> list[tuple[Any, Any]]:
    """Where the window of an adaptive pool starts and stops, along each axis."""
    return [
        (index * size // count, te.minimum(((index + 1) * size + count - 1) // count, size))
        for index, size, count in zip(position, space, counts, strict=True)
    ]


def _adaptive(x: Tensor, counts: Shape, reduce: Callable[..., Any]) -> Tensor:
    """`reduce(i, value, axes)`, where `value` is an element of the window of position `i`."""
    lead = x.ndim - len(counts)

    def formula(*i: Any) -> Any:
        axes = [te.reduce_axis(ends) for ends in _bins(i[lead:], x.shape[lead:], counts)]
        return reduce(i, x(*i[:lead], *axes), axes)

    return stage("adaptive_pool", (*x.shape[:lead], *counts), formula)


def _adaptive_average(x: Tensor, counts: Shape) -> Tensor:
    sums = _adaptive(ops.astype(x, dtypes.working(x.dtype)), counts, lambda i, value, axes: te.sum(value, axis=axes))
    space = x.shape[-len(counts) :]
    areas = stage("area", counts, lambda *i: math.prod([stop - start for start, stop in _bins(i, space, counts)]))
    return ops.divide(sums, ops.astype(areas, sums.dtype))


@operator("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Tensor, counts: Sizes) -> Tensor:
    return _adaptive_average(x, call.shape[-_rank(call) :])


@operator("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_average_pool_backward(call: Call, head: Tensor, x: Tensor) -> Tensor:
    return _gradient(lambda source: _adaptive_average(source, head.shape[-_rank(call) :]), x, head)


@operator("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Tensor, counts: Sizes) -> list[Tensor]:
    shape, space = call.shape[-_rank(call) :], x.shape[-_rank(call) :]
    peaks = _adaptive(x, shape, lambda i, value, axes: te.max(value, axis=axes))

    def first(i: Sequence[Any], value: Any, axes: Sequence[Any]) -> Any:
        return te.min(flat_position(axes, space), axis=axes, where=(value == peaks(*i)) | (value != value))

    return [peaks, _adaptive(x, shape, first)]


@operator("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replication_pad_backward(call: Call, head: Tensor, x: Tensor, widths: Sizes) -> Tensor:
    lead = x.ndim - len(widths) // 2

    def place(*i: Any) -> list[Any]:
        padded = zip(i[lead:], widths[-2::-2], x.shape[lead:], strict=True)
        return [*i[:lead], *[te.clip(index - start, 0, size - 1) for index, start, size in padded]]

    return scatter(ops.zeros(x.shape, call.dtype), head.shape, place, head, "add")
