"""Layers that slide a window over the last two axes: a padding stage, then a reduction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tecomp.errors import ShapeError, public
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import astype, mapped
from tecomp.ops.joining import pad
from tecomp.ops.operands import as_tensor, one_of, shape_argument, size_argument, stage
from tecomp.ops.precision import promoted, real_float, working
from tecomp.ops.sizes import Needs, Shape, Size, same, show, simplified


class _Window(NamedTuple):
    """Each field has one entry for the rows and one for the columns."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    padding: Sequence[tuple[Size, Size]]

    def padded(self, x: Tensor, value: Any) -> Tensor:
        if all(same(width, 0) for widths in self.padding for width in widths):
            return x
        return pad(x, [*[(0, 0)] * (x.ndim - 2), *self.padding], constant_values=value)

    def positions(self, padded: Tensor, needs: Needs) -> Shape:
        """How many places it takes along each axis."""
        counts = []
        for room, size, stride, dilation in zip(
            padded.shape[-2:], self.sizes, self.strides, self.dilations, strict=True
        ):
            for name, value in (("window size", size), ("stride", stride), ("dilation", dilation)):
                needs.that(value > 0, f"the {name} {value} must be positive")
            slack = simplified(room - dilation * (size - 1) - 1)
            needs.that(slack >= 0, f"a window of {size} with dilation {dilation} does not fit a padded size of {room}")
            counts.append(simplified(slack // stride + 1))
        return tuple(counts)

    def axes(self) -> list[Any]:
        return [te.reduce_axis((0, size), name=name) for size, name in zip(self.sizes, ("ry", "rx"), strict=True)]

    def at(self, position: Sequence[Any], offset: Sequence[Any]) -> list[Any]:
        return [position[k] * self.strides[k] + offset[k] * self.dilations[k] for k in (0, 1)]


def as_pair(value: Any, what: str) -> Shape:
    sizes = shape_argument(value, what)
    if len(sizes) not in (1, 2):
        raise ShapeError(f"{what} must be an integer or a pair, but is {value}")
    return sizes[0], sizes[-1]


def _images(x: Any, needs: Needs) -> Tensor:
    images = as_tensor(x)
    needs.that(images.ndim in (3, 4), f"{images.name} must be (N, C, H, W) or (C, H, W), but is {show(images.shape)}")
    return images


def _convolution_window(sizes: Shape, stride: Any, padding: Any, dilation: Any, needs: Needs) -> _Window:
    strides, dilations = as_pair(stride, "conv2d: stride"), as_pair(dilation, "conv2d: dilation")
    if isinstance(padding, str) and one_of(padding, ("valid", "same"), "conv2d: padding") == "same":
        needs.that((strides[0] == 1) & (strides[1] == 1), 'padding="same" needs a stride of 1')
        reaches = [simplified(step * (size - 1)) for step, size in zip(dilations, sizes, strict=True)]
        return _Window(sizes, strides, dilations, [(reach // 2, reach - reach // 2) for reach in reaches])
    widths = as_pair(0 if isinstance(padding, str) else padding, "conv2d: padding")
    return _Window(sizes, strides, dilations, [(width, width) for width in widths])


@public
def conv2d(
    x: Any, w: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Tensor:
    """The cross-correlation of images (N, C, H, W) or (C, H, W) with filters (O, C // groups, KH, KW).

    `stride`, `padding` and `dilation` are integers or pairs; `padding` may also be "valid" or "same".

    >>> ops.nn.conv2d(te.placeholder((1, 3, 32, 32)), te.placeholder((8, 3, 3, 3)), stride=2, padding=1).shape
    (1, 8, 16, 16)
    """
    needs = Needs("conv2d")
    images, filters, parts = _images(x, needs), as_tensor(w), size_argument(groups, "conv2d: groups")
    needs.that(filters.ndim == 4, f"{filters.name} must be (O, C // groups, KH, KW), but is {show(filters.shape)}")
    batch, (outputs, depth), offsets = images.shape[:-3], filters.shape[:2], [] if bias is None else [as_tensor(bias)]
    needs.that(parts > 0, f"groups is {parts}, but must be positive")
    channels = needs.equal(images.shape[-3], depth * parts, f"{images.name} must have the channels of {filters.name}")
    grouped = not same(parts, 1)
    if grouped:
        needs.that(outputs % parts == 0, f"the {outputs} filters do not divide into {parts} groups")
    for offset in offsets:
        needs.equal_shapes(offset.shape, (outputs,), "the bias must have one value for each filter")
    dtype = promoted(images, filters, *offsets)
    window = _convolution_window(filters.shape[2:], stride, padding, dilation, needs)
    padded, wide = window.padded(images, 0), working(dtype)
    positions, per_group = window.positions(padded, needs), simplified(outputs // parts)
    channel, taps = te.reduce_axis((0, depth if grouped else channels), name="rc"), window.axes()

    # Groups get an axis of their own, so that the images' index stays invariant along the filters of a group.
    # With one channel in each, there is too little to share for that to pay.
    apart, members = grouped and not same(depth, 1), simplified(te.maximum(per_group, 1))

    def convolved(*i: Any) -> Any:
        group = i[-4] if apart else i[-3] // members if grouped else 0
        pixel = padded(*i[: len(batch)], group * depth + channel, *window.at(i[-2:], taps))
        weight = filters(group * per_group + i[-3] if apart else i[-3], channel, *taps)
        return te.sum(pixel.astype(wide) * weight.astype(wide), axis=[channel, *taps])

    sums = stage(needs.name, (*batch, *([parts, per_group] if apart else [outputs]), *positions), convolved, needs)
    if not apart and not offsets:
        return astype(sums, dtype)

    def finished(*i: Any) -> Any:
        value = sums(*i[:-3], *(divmod(i[-3], members) if apart else [i[-3]]), *i[-2:])
        return (value + offsets[0](i[-3]).astype(wide) if offsets else value).astype(dtype)

    return stage("conv2d.output", (*batch, outputs, *positions), finished)


def _pooled(needs: Needs, reducer: Any, x: Tensor, border: Any, sizes: Shape, stride: Any, padding: Any) -> Tensor:
    strides = sizes if stride is None else as_pair(stride, f"{needs.name}: stride")
    widths = as_pair(padding, f"{needs.name}: padding")
    for width, size in zip(widths, sizes, strict=True):
        needs.that(2 * width <= size, f"the padding {width} is more than half of the window size {size}")
    window = _Window(sizes, strides, (1, 1), [(width, width) for width in widths])
    padded = window.padded(x, border)
    shape, taps = (*x.shape[:-2], *window.positions(padded, needs)), window.axes()
    return stage(needs.name, shape, lambda *i: reducer(padded(*i[:-2], *window.at(i[-2:], taps)), axis=taps), needs)


@public
def max_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Tensor:
    """The maximum of each window of (N, C, H, W) or (C, H, W). `stride` defaults to `kernel_size`.

    >>> ops.nn.max_pool2d(te.placeholder((1, 3, 32, 32)), 2).shape
    (1, 3, 16, 16)
    """
    needs = Needs("max_pool2d")
    images, sizes = _images(x, needs), as_pair(kernel_size, "max_pool2d: kernel_size")
    lowest = dtypes.integer_range(images.dtype)[0] if dtypes.kind(images.dtype) in "biu" else -math.inf
    return _pooled(needs, te.max, images, lowest, sizes, stride, padding)


@public
def avg_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Tensor:
    """The mean of each window of (N, C, H, W) or (C, H, W), in which padding counts as zeros.

    >>> ops.nn.avg_pool2d(te.placeholder((1, 3, 32, 32)), 3, stride=1, padding=1).shape
    (1, 3, 32, 32)
    """
    needs = Needs("avg_pool2d")
    images, sizes = _images(x, needs), as_pair(kernel_size, "avg_pool2d: kernel_size")
    dtype = real_float(needs.name, images)
    sums = _pooled(needs, te.sum, astype(images, working(dtype)), 0, sizes, stride, padding)
    return mapped(needs.name, lambda total: (total / (sizes[0] * sizes[1])).astype(dtype), sums)
