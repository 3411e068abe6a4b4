"""Layers that slide a window over the last axes, of any number: a padding stage, then a reduction."""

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
from tecomp.ops.operands import as_tensor, one_of, replaced, shape_argument, size_argument, stage
from tecomp.ops.precision import promoted, real_float, working
from tecomp.ops.sizes import Needs, Shape, Size, same, show, simplified


class Window(NamedTuple):
    """Each field has one entry for each of the last axes, over which it slides."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    padding: Sequence[tuple[Size, Size]]

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def reaches(self) -> Shape:
        """How many elements it spans along each axis."""
        return tuple([simplified(step * (size - 1) + 1) for size, step in zip(self.sizes, self.dilations, strict=True)])

    def padded(self, x: Tensor, value: Any) -> Tensor:
        if all(same(width, 0) for widths in self.padding for width in widths):
            return x
        return pad(x, [*[(0, 0)] * (x.ndim - self.rank), *self.padding], constant_values=value)

    def check(self, needs: Needs) -> None:
        for name, values in (("window size", self.sizes), ("stride", self.strides), ("dilation", self.dilations)):
            for value in values:
                needs.that(value > 0, f"the {name} {value} must be positive")

    def positions(self, padded: Shape, needs: Needs) -> Shape:
        """How many places it takes along each axis of a shape that includes the padding."""
        self.check(needs)
        counts = []
        for room, reach, size, stride, dilation in zip(
            padded[-self.rank :], self.reaches, self.sizes, self.strides, self.dilations, strict=True
        ):
            slack = simplified(room - reach)
            needs.that(slack >= 0, f"a window of {size} with dilation {dilation} does not fit a padded size of {room}")
            counts.append(simplified(slack // stride + 1))
        return tuple(counts)

    def covered(self, counts: Shape) -> Shape:
        """The sizes that `counts` places cover, less the padding."""
        spans = zip(counts, self.strides, self.reaches, self.padding, strict=True)
        return tuple([simplified((count - 1) * stride + reach - sum(ends)) for count, stride, reach, ends in spans])

    def axes(self) -> list[Any]:
        names = [*["rw"] * self.rank, "rz", "ry", "rx"][-self.rank :]
        return [te.reduce_axis((0, size), name=name) for size, name in zip(self.sizes, names, strict=True)]

    def at(self, position: Sequence[Any], offset: Sequence[Any]) -> list[Any]:
        """The subscripts in the padded tensor, for the place that the last entries of `position` give."""
        return [position[k] * self.strides[k] + offset[k] * self.dilations[k] for k in range(-self.rank, 0)]


def _check_groups(needs: Needs, count: Size, what: str, groups: Size) -> None:
    needs.that(groups > 0, f"groups is {groups}, but must be positive")
    if not same(groups, 1):
        needs.that(count % groups == 0, f"the {count} {what} do not divide into {groups} groups")


def _result_dtype(needs: Needs, images: Tensor, filters: Tensor, bias: Tensor | None, outputs: Size) -> str:
    if bias is None:
        return promoted(images, filters)
    needs.equal_shapes(bias.shape, (outputs,), "the bias must have one value for each filter")
    return promoted(images, filters, bias)


def convolution(
    needs: Needs, images: Tensor, filters: Tensor, bias: Tensor | None, window: Window, groups: Size
) -> Tensor:
    """The cross-correlation of images (..., C, *space) with filters (O, C // groups, *window.sizes)."""
    lead, (outputs, depth) = images.ndim - window.rank - 1, filters.shape[:2]
    _check_groups(needs, outputs, "filters", groups)
    channels = needs.equal(
        images.shape[lead], depth * groups, f"{images.name} must have the channels of {filters.name}"
    )
    dtype, grouped = _result_dtype(needs, images, filters, bias, outputs), not same(groups, 1)
    padded, wide, batch = window.padded(images, 0), working(dtype), images.shape[:lead]
    positions, per_group = window.positions(padded.shape, needs), simplified(outputs // groups)
    channel, taps = te.reduce_axis((0, depth if grouped else channels), name="rc"), window.axes()

    # Groups get an axis of their own, so that the images' index stays invariant along the filters of a group.
    # With one channel in each, there is too little to share for that to pay.
    apart, members = grouped and not same(depth, 1), simplified(te.maximum(per_group, 1))

    def convolved(*i: Any) -> Any:
        group = i[lead] if apart else i[lead] // members if grouped else 0
        pixel = padded(*i[:lead], group * depth + channel, *window.at(i, taps))
        weight = filters(group * per_group + i[lead + 1] if apart else i[lead], channel, *taps)
        return te.sum(pixel.astype(wide) * weight.astype(wide), axis=[channel, *taps])

    sums = stage(needs.name, (*batch, *([groups, per_group] if apart else [outputs]), *positions), convolved, needs)
    if not apart and bias is None:
        return astype(sums, dtype)

    def finished(*i: Any) -> Any:
        value = sums(*replaced(i, lead, *divmod(i[lead], members))) if apart else sums(*i)
        return (value if bias is None else value + bias(i[lead]).astype(wide)).astype(dtype)

    return stage(f"{needs.name}.output", (*batch, outputs, *positions), finished)


def overlap_add(name: str, columns: Tensor, window: Window, space: Shape) -> Tensor:
    """The sum of windows (..., *window.sizes, *positions), each laid in its place in (..., *space).

    What falls on the padding is dropped. Each element gathers its terms, so no two threads write to one place.
    """
    lead, taps, counts = columns.ndim - 2 * window.rank, window.axes(), columns.shape[-window.rank :]

    def formula(*i: Any) -> Any:
        places, covers = [], []
        for k, stride in enumerate(window.strides):
            distance = i[lead + k] + window.padding[k][0] - taps[k] * window.dilations[k]
            places.append(distance // stride)
            covers += [places[k] >= 0, places[k] < counts[k], distance % stride == 0]
        return te.sum(columns(*i[:lead], *taps, *places), axis=taps, where=te.all(*covers))

    return stage(name, (*columns.shape[:lead], *space), formula)


def transposed_convolution(
    needs: Needs, images: Tensor, filters: Tensor, bias: Tensor | None, window: Window, groups: Size
) -> Tensor:
    """The adjoint of `convolution`, for images (..., C, *space) and filters (C, O // groups, *window.sizes).

    The window's padding is cut from the result, and a negative width extends it.
    """
    lead, per_group = images.ndim - window.rank - 1, filters.shape[1]
    channels = needs.equal(
        images.shape[lead], filters.shape[0], f"{images.name} must have the channels of {filters.name}"
    )
    _check_groups(needs, channels, "channels", groups)
    window.check(needs)
    outputs, depth = simplified(groups * per_group), simplified(channels // groups)
    dtype = _result_dtype(needs, images, filters, bias, outputs)
    batch, counts, wide = images.shape[:lead], images.shape[lead + 1 :], working(dtype)
    channel = te.reduce_axis((0, depth), name="rc")

    def product(*i: Any) -> Any:
        source = i[lead] * depth + channel
        pixel, weight = images(*i[:lead], source, *i[-window.rank :]), filters(source, *i[lead + 1 : -window.rank])
        return te.sum(pixel.astype(wide) * weight.astype(wide), axis=channel)

    columns = stage(f"{needs.name}.columns", (*batch, groups, per_group, *window.sizes, *counts), product, needs)
    space = window.covered(counts)
    sums, members = overlap_add(needs.name, columns, window, space), simplified(te.maximum(per_group, 1))

    def finished(*i: Any) -> Any:
        value = sums(*replaced(i, lead, *divmod(i[lead], members)))
        return (value if bias is None else value + bias(i[lead]).astype(wide)).astype(dtype)

    return stage(f"{needs.name}.output", (*batch, outputs, *space), finished)


def pooled(needs: Needs, reducer: Any, x: Tensor, border: Any, window: Window) -> Tensor:
    """`reducer` over each window of `x`, whose padding holds `border`."""
    padded, lead = window.padded(x, border), x.ndim - window.rank
    shape, taps = (*x.shape[:lead], *window.positions(padded.shape, needs)), window.axes()
    return stage(needs.name, shape, lambda *i: reducer(padded(*i[:lead], *window.at(i, taps)), axis=taps), needs)


def max_pooled(needs: Needs, x: Tensor, window: Window) -> Tensor:
    lowest = dtypes.integer_range(x.dtype)[0] if dtypes.kind(x.dtype) in "biu" else -math.inf
    return pooled(needs, te.max, x, lowest, window)


def flat_position(place: Sequence[Any], shape: Sequence[Size]) -> Any:
    """In row-major order."""
    position: Any = 0
    for index, size in zip(place, shape, strict=True):
        position = position * size + index
    return position


def peak_positions(x: Tensor, peaks: Tensor, window: Window) -> Tensor:
    """Where each window's first maximum lies, as a flat position in the axes of `x` over which it slides."""
    space, taps, lead = x.shape[-window.rank :], window.axes(), x.ndim - window.rank

    def first(*i: Any) -> Any:
        place = [index - before for index, (before, _) in zip(window.at(i, taps), window.padding, strict=True)]
        inside = [test for index, size in zip(place, space, strict=True) for test in (index >= 0, index < size)]
        value = x(*i[:lead], *place)
        is_peak = (value == peaks(*i)) | (value != value)
        return te.min(flat_position(place, space).astype("int64"), axis=taps, where=te.all(*inside, is_peak))

    return stage("positions", peaks.shape, first)


def counts_within(window: Window, limits: Sequence[tuple[Size, Size]], shape: Shape, dtype: str) -> Tensor:
    """How many of each window's elements lie within these ranges of the padded axes."""
    taps = window.axes()

    def count(*i: Any) -> Any:
        tests = [(index >= low) & (index < high) for index, (low, high) in zip(window.at(i, taps), limits, strict=True)]
        return te.sum(te.all(*tests).astype(dtype), axis=taps)

    return stage("count", shape, count)


def as_pair(value: Any, what: str) -> Shape:
    sizes = shape_argument(value, what)
    if len(sizes) not in (1, 2):
        raise ShapeError(f"{what} must be an integer or a pair, but is {value}")
    return sizes[0], sizes[-1]


def _images(x: Any, needs: Needs) -> Tensor:
    images = as_tensor(x)
    needs.that(images.ndim in (3, 4), f"{images.name} must be (N, C, H, W) or (C, H, W), but is {show(images.shape)}")
    return images


def _convolution_window(sizes: Shape, stride: Any, padding: Any, dilation: Any, needs: Needs) -> Window:
    strides, dilations = as_pair(stride, "conv2d: stride"), as_pair(dilation, "conv2d: dilation")
    if isinstance(padding, str) and one_of(padding, ("valid", "same"), "conv2d: padding") == "same":
        needs.that((strides[0] == 1) & (strides[1] == 1), 'padding="same" needs a stride of 1')
        reaches = [simplified(step * (size - 1)) for step, size in zip(dilations, sizes, strict=True)]
        return Window(sizes, strides, dilations, [(reach // 2, reach - reach // 2) for reach in reaches])
    widths = as_pair(0 if isinstance(padding, str) else padding, "conv2d: padding")
    return Window(sizes, strides, dilations, [(width, width) for width in widths])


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
    window = _convolution_window(filters.shape[2:], stride, padding, dilation, needs)
    return convolution(needs, images, filters, None if bias is None else as_tensor(bias), window, parts)


def _pool_window(needs: Needs, sizes: Shape, stride: Any, padding: Any) -> Window:
    strides = sizes if stride is None else as_pair(stride, f"{needs.name}: stride")
    widths = as_pair(padding, f"{needs.name}: padding")
    for width, size in zip(widths, sizes, strict=True):
        needs.that(2 * width <= size, f"the padding {width} is more than half of the window size {size}")
    return Window(sizes, strides, (1, 1), [(width, width) for width in widths])


@public
def max_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Tensor:
    """The maximum of each window of (N, C, H, W) or (C, H, W). `stride` defaults to `kernel_size`.

    >>> ops.nn.max_pool2d(te.placeholder((1, 3, 32, 32)), 2).shape
    (1, 3, 16, 16)
    """
    needs = Needs("max_pool2d")
    images, sizes = _images(x, needs), as_pair(kernel_size, "max_pool2d: kernel_size")
    return max_pooled(needs, images, _pool_window(needs, sizes, stride, padding))


@public
def avg_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Tensor:
    """The mean of each window of (N, C, H, W) or (C, H, W), in which padding counts as zeros.

    >>> ops.nn.avg_pool2d(te.placeholder((1, 3, 32, 32)), 3, stride=1, padding=1).shape
    (1, 3, 32, 32)
    """
    needs = Needs("avg_pool2d")
    images, sizes = _images(x, needs), as_pair(kernel_size, "avg_pool2d: kernel_size")
    dtype = real_float(needs.name, images)
    sums = pooled(needs, te.sum, astype(images, working(dtype)), 0, _pool_window(needs, sizes, stride, padding))
    return mapped(needs.name, lambda total: (total / (sizes[0] * sizes[1])).astype(dtype), sums)
