"""Sorting, searching, and the statistics of order."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tecomp.frontends.python import ufuncs
from tecomp.frontends.python.arrays import method
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    axes_of,
    axis_of,
    call,
    differ,
    forbid,
    is_empty,
    on_samples,
    weak_or_array,
)
from tecomp.frontends.python.operands import (
    NoFormula,
    Written,
    fixed,
    tensor_of,
)
from tecomp.lang.tensor import Tensor
from tecomp.ops import shapes, slicing
from tecomp.ops.sorting import insertion_points, sorting_order

RULES = Table()


def real_array(a: Any) -> Any:
    """NumPy does not take bfloat16 for a float here, and so has other rules for its NaN."""
    if (x := as_array(a)).dtype.kind not in "biuf":
        raise NoFormula(f"has no formula for {x.dtype}")
    return x


@RULES.new(np.argsort, method("argsort"))
def _argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    np.argsort([0], kind=kind, order=order, stable=fixed(stable))  # NumPy judges the options; each sort here is stable
    x: Any = np.ravel(real_array(a)) if axis is None else np.atleast_1d(real_array(a))
    axis = axis_of(-1 if axis is None else axis, x.ndim)
    return shapes.swapaxes(sorting_order(shapes.swapaxes(x.tensor, axis, -1)), axis, -1)


@RULES.new(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    x: Any = np.ravel(real_array(a)) if axis is None else real_array(a)
    axis = axis_of(-1 if axis is None else axis, x.ndim)
    return slicing.take_along_axis(x.tensor, _argsort(x, axis, kind, order, stable=stable), axis)


@RULES.of(method("sort"))
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Written:
    values = _sort(a, operator.index(axis), kind, order, stable=stable)
    return ufuncs.stored(values, ufuncs.writable(a))._replace(returned=False)


@RULES.new(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    if not (columns := list(map(real_array, keys))) or not columns[0].ndim:
        raise NoFormula("has no formula for no keys, or for scalars")
    order = np.argsort(columns[0], axis)
    for column in columns[1:]:
        forbid(differ(column.shape, order.shape), ValueError, "all keys need to be the same shape")
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(column, order, axis), axis, "stable"), axis)
    return order


def _alike(*operands: Any) -> list[Any]:
    arrays = list(map(real_array, operands))
    return [x.astype(np.result_type(*[each.dtype for each in arrays])) for x in arrays]


@RULES.new(np.searchsorted, method("searchsorted"))
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Tensor:
    ordered, values = _alike(a, v)
    if ordered.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes an array of rank 1, and the side 'left' or 'right'")
    if sorter is not None:
        order = as_array(sorter)
        forbid(differ(order.shape, ordered.shape), ValueError, "sorter.size must equal a.size")
        forbid((order < 0) | (order >= ordered.size), ValueError, "Sorter index out of range.")
        ordered = np.take(ordered, order, mode="clip")
    return insertion_points(tensor_of(ordered), tensor_of(values), after_equals=side == "right")


@RULES.new(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges = real_array(bins)
    if edges.ndim != 1:
        raise ValueError("bins must have rank 1")
    falls, rises = np.any(edges[1:] < edges[:-1]), np.any(edges[1:] > edges[:-1])
    forbid(falls & rises, ValueError, "bins must be monotonically increasing or decreasing")
    found = as_array(_searchsorted(np.where(falls, edges[::-1], edges), x, "left" if right else "right"))
    return np.where(falls, edges.size - found, found)[()]


@RULES.new(np.isin)
def _isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    operands = list(map(real_array, (element, test_elements)))
    values, members = _alike(*operands)
    if values.dtype.kind == "f" and all(x.dtype.kind in "iu" for x in operands):
        raise NoFormula("has no formula for uint64 beside signed integers")
    ordered = np.sort(members, None)
    places = as_array(_searchsorted(ordered, values))
    found = (np.pad(ordered, (0, 1))[places] == values) & (places < ordered.size)
    return call(np.asarray, ~found if invert else found)


def _ordered_rows(a: Any, axis: Any, skips_nan: bool) -> tuple[Any, Any, tuple[int, ...]]:
    """The reduced axes as one last axis, sorted; the last position that counts in each row; and those axes."""
    x = real_array(a)
    axes = axes_of(axis, x.ndim)
    if is_empty(x) or x.dtype == bool:
        raise NoFormula("has no formula for bools, or for an empty array")
    moved, kept = np.moveaxis(x, axes, range(-len(axes), 0)), x.ndim - len(axes)
    rows = np.sort(moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:])))
    if skips_nan:
        return rows, np.sum(~np.isnan(rows), -1, keepdims=True) - 1, axes
    return rows, call(np.full, (1,) * rows.ndim, rows.shape[-1] - 1), axes


def _picked(rows: Any, *places: Any) -> list[Any]:
    """A row that data leaves empty has the place -1, where it finds a 0."""
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, 1)])
    return [np.take_along_axis(padded, place, -1) for place in places]


def _finished(value: Any, rows: Any, last: Any) -> Any:
    """NaN sorts last, and spoils its row if it counts. So does having no value."""
    return np.where((last < 0) | np.isnan(_picked(rows, last)[0]), math.nan, value)


def _median(skips_nan: bool) -> Rule:
    def rule(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        rows, last, axes = _ordered_rows(a, axis, skips_nan)
        low, high = _picked(rows, last // 2, (last + 1) // 2)
        middle = np.where(last % 2 == 0, low, np.stack([low, high]).mean(0))
        result = _finished(middle, rows, last)[..., 0]
        return np.expand_dims(result, axes)[()] if keepdims else result[()]

    return rule


def _quantile(function: Any, whole: int, skips_nan: bool) -> Rule:
    def rule(a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False) -> Any:
        if method != "linear":
            raise NoFormula(f"has no formula with method={method!r}")
        rows, last, axes = _ordered_rows(a, axis, skips_nan)
        shares = real_array(q) / whole
        dtype = on_samples(function, as_array(a), weak_or_array(q), axis=fixed(axis)).dtype
        widens = skips_nan and rows.dtype.kind == "f" and dtype != rows.dtype  # then NumPy's dtype depends on data
        if dtype.kind != "f" or shares.ndim > 1 or widens:
            raise NoFormula("has no formula for these quantiles")
        forbid(~((shares >= 0) & (shares <= 1)), ValueError, f"q must be in the range [0, {whole}]")
        if not skips_nan:
            forbid(rows.shape[-1] == 0, IndexError, "there are no values to take a quantile of")
        place = last * np.clip(np.ravel(shares), 0, 1)
        below = np.floor(place).astype(np.intp)
        low, high = _picked(rows, below, np.minimum(below + 1, last))
        part, gap = place - below, high - low
        values = _finished(np.where(part < 0.5, low + gap * part, high - gap * (1 - part)), rows, last)
        values = np.expand_dims(values, axes) if keepdims else values
        result = np.moveaxis(values, -1, 0).astype(dtype)
        return result if shares.ndim else result[0]

    return rule


for _prefix in ("", "nan"):
    RULES.new(getattr(np, f"{_prefix}median"))(_median(bool(_prefix)))
    for _name, _whole in (("quantile", 1), ("percentile", 100)):
        _function = getattr(np, _prefix + _name)
        RULES.new(_function)(_quantile(_function, _whole, bool(_prefix)))
