"""Operators that read between the elements of an image."""

from __future__ import annotations

import functools
import itertools
import math
import operator as python
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tecomp import ops
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.table import operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced, stage
from tecomp.ops.precision import inexact
from tecomp.ops.sizes import Needs, Size, same

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]  # fmt: skip

_NEAREST: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: te.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: te.floor(x + 0.5),
    "floor": te.floor,
    "ceil": te.ceil,
}


def _linear(distance: Any) -> Any:
    return te.maximum(1 - te.abs(distance), 0)


def _cubic(distance: Any, a: float = -0.75) -> Any:
    d = te.abs(distance)
    far = te.if_then_else(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0)
    return te.if_then_else(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def _clamped(index: Any, size: Size) -> Any:
    return te.maximum(te.minimum(index, size - 1), 0)


def _real(size: Any) -> Any:
    return te.const(size, "float64")


class _Axis(NamedTuple):
    """An axis of `old` elements that gets `new`. Its scale is `above / below`, kept apart so that ties stay exact."""

    old: Size
    new: Size
    above: Any
    below: Any
    region: tuple[Any, Any] = (0.0, 1.0)

    def source(self, index: Any, mode: Coordinates) -> Any:
        """Where element `index` of the result lies in the input."""
        x, last, steps = _real(index), _real(self.old) - 1, _real(self.new) - 1
        centre = (x + 0.5) * self.below / self.above
        match mode:
            case "half_pixel":
                return centre - 0.5
            case "half_pixel_symmetric":
                return (_real(self.old) - _real(self.new) * self.below / self.above) / 2 + centre - 0.5
            case "pytorch_half_pixel":
                return te.if_then_else(steps > 0, centre - 0.5, 0)
            case "tf_half_pixel_for_nn":
                return centre
            case "asymmetric":
                return x * self.below / self.above
            case "align_corners":
                return te.if_then_else(steps > 0, x * last / steps, 0)
            case "tf_crop_and_resize":
                start, end = self.region
                return start * last + te.if_then_else(
                    steps > 0, x * (end - start) * last / steps, (end - start) * last / 2
                )


def _scaled_axis(old: Size, scale: float) -> _Axis:
    """The length is rounded as ONNX Runtime rounds it, from a product in float32."""
    length = old * int(scale) if scale.is_integer() else te.floor(te.const(old, "float32") * scale).astype("int64")
    return _Axis(old, length, _real(scale), 1.0)


def _sized_axes(node: Node, old: Sequence[Size], new: Sequence[Size], policy: str) -> list[_Axis]:
    if policy == "stretch":
        return [_Axis(a, b, _real(b), _real(a)) for a, b in zip(old, new, strict=True)]
    pairs = [(node.integer(b), max(node.integer(a), 1)) for a, b in zip(old, new, strict=True)]
    above, below = (min if policy == "not_larger" else max)(pairs, key=lambda pair: pair[0] / pair[1])
    return [_Axis(size, (2 * size * above + below) // (2 * below), _real(above), _real(below)) for size in old]


def _interpolated(
    x: Tensor, along: int, axis: _Axis, places: Tensor, weight: Callable[[Any], Any], reach: Size, inside_only: bool
) -> Tensor:
    """The weighted mean of the `2 * reach` elements around each place. Past the ends, the edge repeats."""
    tap, shape = te.reduce_axis((0, 2 * reach), name="tap"), (axis.new, 2 * reach)
    starts = stage("starts", (axis.new,), lambda j: te.floor(places(j)).astype("int64") - reach + 1)

    def unscaled(j: Any, k: Any) -> Any:
        index = starts(j) + k
        value = weight(_real(index) - places(j))
        return te.if_then_else((index >= 0) & (index < axis.old), value, 0) if inside_only else value

    raw = stage("weights", shape, unscaled)
    weights = ops.astype(raw / ops.sum(raw, 1, keepdims=True), x.dtype)

    def formula(*i: Any) -> Any:
        index = _clamped(starts(i[along]) + tap, axis.old)
        return te.sum(x(*replaced(i, along, index)) * weights(i[along], tap), axis=tap)

    return stage("Resize", replaced(x.shape, along, axis.new), formula)


@operator("Resize")
def resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    """One axis after another. An empty `scales` or `sizes` counts as left out."""
    chosen, crops = node.axes(axes, x.ndim), coordinate_transformation_mode == "tf_crop_and_resize"
    old, factors = [x.shape[along] for along in chosen], [] if scales is None else node.numbers(scales)
    lengths = [] if sizes is None else node.sizes(sizes)
    node.check(sorted([len(factors), len(lengths)]) == [0, len(old)], "give a scale or else a size for each axis")
    node.check(all(0 < factor < math.inf for factor in factors), f"the scales {factors} must be positive")
    plans = [*map(_scaled_axis, old, factors)] or _sized_axes(node, old, lengths, keep_aspect_ratio_policy)
    if crops:
        bounds = [] if roi is None else node.numbers(roi)
        node.check(len(bounds) == 2 * len(old), "roi must have a start and an end for each axis")
        plans = [plan._replace(region=(bounds[k], bounds[k + len(old)])) for k, plan in enumerate(plans)]
    y = x if mode == "nearest" else ops.astype(x, dtypes.working(inexact(x.dtype)))
    outside = []
    for place, (along, plan) in enumerate(zip(chosen, plans, strict=True)):
        unscaled = (
            factors[place] == 1 if factors else keep_aspect_ratio_policy == "stretch" and same(plan.old, plan.new)
        )
        if unscaled and plan.region == (0, 1) and coordinate_transformation_mode != "tf_half_pixel_for_nn":
            continue
        axis = plan._replace(new=node.size(ops.full((), plan.new, "int64")))
        places = stage("places", (axis.new,), functools.partial(axis.source, mode=coordinate_transformation_mode))
        outside.append(ops.expand_dims((places < 0) | (places > axis.old - 1), range(1, x.ndim - along)))
        if mode == "nearest":
            y = ops.take(y, ops.astype(node.map(_NEAREST[nearest_mode], places), "int64"), along, mode="clip")
            continue
        # Against aliasing, the filter is stretched by as much as the axis shrinks.
        shrink = te.minimum(axis.above / axis.below, 1) if antialias else _real(1)
        curve, radius = (_linear, 1) if mode == "linear" else (functools.partial(_cubic, a=cubic_coeff_a), 2)
        reach = node.size(ops.full((), te.if_then_else(shrink > 0, te.ceil(radius / shrink), 1)))
        weight = functools.partial(lambda curve, shrink, distance: curve(distance * shrink), curve, shrink)
        y = _interpolated(y, along, axis, places, weight, reach, bool(exclude_outside))
    if crops and outside:
        y = ops.where(functools.reduce(python.or_, outside), te.const(extrapolation_value).astype(y.dtype), y)
    return ops.round(y) if dtypes.is_integer(x.dtype) else y


def _reflected(index: Any, size: Size, about_centres: bool) -> Any:
    period = te.maximum(2 * size - 2 * about_centres, 1)
    turn = index % period
    return te.minimum(turn, period - turn - (not about_centres))


@operator("GridSample")
def grid_sample(
    node: Node,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    space, needs, dtype = x.shape[2:], Needs(node.name), dtypes.working(grid.dtype)
    needs.equal_shapes(grid.shape, (x.shape[0], *grid.shape[1:-1], len(space)), "the grid does not match the images")
    needs.that(grid.ndim == x.ndim, "the grid and the images differ in rank")

    def taps(position: Any, size: Size) -> list[tuple[Any, Any]]:
        """The index and the weight of each neighbour along one axis."""
        place = (position + 1) / 2 * (size - 1) if align_corners else ((position + 1) * size - 1) / 2
        if mode == "nearest":
            return [(te.round(place).astype("int64"), 1)]
        curve, offsets = (_linear, (0, 1)) if mode.endswith("linear") else (_cubic, (-1, 0, 1, 2))
        whole = te.floor(place)
        return [(te.clip(whole, -(2**40), 2**40).astype("int64") + k, curve(place - whole - k)) for k in offsets]

    def pixel(image: Sequence[Any], indices: Sequence[Any]) -> Any:
        if padding_mode == "reflection":
            indices = [_reflected(index, size, bool(align_corners)) for index, size in zip(indices, space, strict=True)]
        value = x(*image, *map(_clamped, indices, space))
        inside = [(index >= 0) & (index < size) for index, size in zip(indices, space, strict=True)]
        return te.if_then_else(te.all(*inside), value, te.const(0, x.dtype)) if padding_mode == "zeros" else value

    def formula(*i: Any) -> Any:
        # The grid's last axis gives the coordinates from the innermost axis outwards.
        near = [taps(grid(i[0], *i[2:], len(space) - 1 - k).astype(dtype), size) for k, size in enumerate(space)]
        corners = [tuple(zip(*corner, strict=True)) for corner in itertools.product(*near)]
        if mode == "nearest":
            return pixel(i[:2], corners[0][0])
        return sum(pixel(i[:2], indices) * math.prod(weights) for indices, weights in corners)

    return stage(node.name, (*x.shape[:2], *grid.shape[1:-1]), formula, needs)
