"""Differences, integrals, interpolation, convolution and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.functions.rules import (
    Table,
    as_array,
    axes_of,
    axis_of,
    differ,
    forbid,
    holds,
    weak_or_array,
)
from tecomp.frontends.python.functions.views import along
from tecomp.frontends.python.operands import (
    NoFormula,
    converted,
    fixed,
    tensor_of,
)
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced, stage
from tecomp.ops.precision import promoted, working
from tecomp.ops.sizes import Needs, simplified
from tecomp.ops.sorting import insertion_points

RULES = Table()

_MOST_TERMS = 64  # of a polynomial, each of which is compiled


def _differences(x: Any, axis: int) -> Any:
    later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
    return later != earlier if x.dtype == bool else later - earlier


@RULES.of(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if (order := fixed(n)) == 0:
        return a
    x = as_array(a)
    if order < 0 or not x.ndim:
        raise ValueError("diff takes an order that is not negative, and an array of rank 1 or more")
    axis = axis_of(axis, x.ndim)
    pieces = [as_array(piece) for piece in (prepend, x, append) if piece is not None]
    if len(pieces) > 1:
        x = np.concatenate([y if y.ndim else np.broadcast_to(y, replaced(x.shape, axis, 1)) for y in pieces], axis)
    for _ in range(order):
        x = _differences(x, axis)
    return x


def _slopes(y: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis: those of the parabola through each point and its neighbours, in divided differences."""
    is_even = not getattr(spacing, "ndim", 0)
    if not is_even:
        forbid(differ(spacing.shape, y.shape[-1:]), ValueError, "distances must be scalars, or match their axis")
    gaps = spacing if is_even else np.diff(spacing.astype(float) if spacing.dtype.kind in "iu" else spacing)
    chords = np.diff(y) / gaps
    before, after = (gaps, gaps) if is_even else (gaps[:-1], gaps[1:])
    bends = np.diff(chords) / (before + after)
    inner = (y[..., 2:] - y[..., :-2]) / (2.0 * gaps) if is_even else chords[..., :-1] + bends * before
    first, last = chords[..., 0], chords[..., -1]
    if edge_order == 2:
        first = first - bends[..., 0] * (gaps if is_even else gaps[0])
        last = last + bends[..., -1] * (gaps if is_even else gaps[-1])
    return np.concatenate([first[..., None], inner, last[..., None]], -1).astype(y.dtype)


@RULES.new(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    y, edge_order = as_array(f), fixed(edge_order)
    axes, spacings = axes_of(axis, y.ndim), list(map(weak_or_array, varargs or [1.0]))
    if len(spacings) == 1 and not getattr(spacings[0], "ndim", 0):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2) or y.dtype.kind not in "iufc":
        raise NoFormula("has no formula for these arguments")
    y, results = y.astype(float) if y.dtype.kind in "iu" else y, []
    for each, spacing in zip(axes, spacings, strict=True):
        forbid(y.shape[each] <= edge_order, ValueError, "at least (edge_order + 1) elements are required")
        results.append(np.moveaxis(_slopes(np.moveaxis(y, each, -1), spacing, edge_order), -1, each))
    return results[0] if len(results) == 1 else tuple(results)


@RULES.new(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = np.moveaxis(as_array(y), axis, -1)
    if x is not None:
        points = as_array(x)
        dx = np.diff(points if points.ndim == 1 else np.moveaxis(points, axis, -1))
    elif not numbers.is_number(dx) and (dx := as_array(dx)).ndim:
        raise NoFormula("has a formula only for a dx that is a scalar")
    return (dx * (heights[..., 1:] + heights[..., :-1]) / 2.0).sum(-1)


@RULES.new(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    at, knots, heights = [as_array(each).astype(float, casting="safe").tensor for each in (x, xp, _real(fp))]
    needs = Needs("interp")
    needs.that(knots.ndim == 1, "xp must have rank 1")
    needs.equal_shapes(knots.shape, heights.shape, "xp and fp must have one length")
    last = knots.shape[0] - 1
    needs.that(last >= 0, "xp is empty")
    ends = [heights[k] if end is None else converted(end, "float64") for k, end in ((0, left), (-1, right))]
    places = insertion_points(knots, at, after_equals=True)

    def formula(*i: Any) -> Any:
        point, j = at(*i), te.clip(places(*i) - 1, 0, last)
        x0, x1, y0, y1 = [table(k) for table in (knots, heights) for k in (j, te.minimum(j + 1, last))]
        slope = (y1 - y0) / te.if_then_else(j == last, 1, x1 - x0)
        forward, backward = y0 + slope * (point - x0), y1 + slope * (point - x1)
        beside_infinity = te.if_then_else((point == x0) | (y0 == y1), y0, backward)
        value = te.if_then_else(te.isnan(forward) & ~(te.isnan(point) & (last > 0)), beside_infinity, forward)
        return te.if_then_else(point < knots(0), ends[0](), te.if_then_else(point > knots(last), ends[1](), value))

    return stage("interp", at.shape, formula, needs)


def _real(values: Any) -> Any:
    if (x := as_array(values)).dtype.kind == "c":
        raise NoFormula("has no formula for complex numbers")
    return x


def _convolved(a: Any, v: Any, mode: Any, correlates: bool) -> Tensor:
    x, y = as_array(a), as_array(v)
    if not correlates:
        x, y = np.atleast_1d(x, y)
    if x.ndim != 1 or y.ndim != 1 or mode not in ("full", "same", "valid"):
        raise NoFormula("has no formula for these arguments")
    y, swaps = y[::-1].conj() if correlates else y, holds(y.size > x.size)
    long, short = map(tensor_of, (y, x) if swaps else (x, y))
    (size,), (width,), dtype, needs = long.shape, short.shape, promoted(long, short), Needs("convolve")
    needs.that((width > 0) & (width <= size), "an operand is empty")
    middle = width // 2 if correlates and swaps else (width - 1) // 2
    skipped, length = {"full": (0, size + width - 1), "same": (middle, size), "valid": (width - 1, size - width + 1)}[
        mode
    ]
    k = te.reduce_axis((0, width), "k")

    def formula(i: Any) -> Any:
        j = i + skipped - k
        term = long(j).astype(working(dtype)) * short(k).astype(working(dtype))
        inside = None if mode == "valid" else te.all(j >= 0, j < size)
        return (te.max if dtype == "bool" else te.sum)(term, axis=k, where=inside).astype(dtype)

    return stage("convolve", (simplified(length),), formula, needs)


@RULES.new(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    """The degree is fixed, so that Horner's rule is one formula."""
    coefficients, at = as_array(p), as_array(x)
    if not coefficients.ndim or holds(coefficients.shape[0] > _MOST_TERMS):
        raise NoFormula(f"has a formula only for up to {_MOST_TERMS} coefficients")
    value = np.zeros_like(at)
    for place in range(fixed(coefficients.shape[0])):
        value = value * at + coefficients[place]
    return value


RULES[np.convolve] = lambda a, v, mode="full": _convolved(a, v, mode, correlates=False)
RULES[np.correlate] = lambda a, v, mode="valid": _convolved(a, v, mode, correlates=True)
