"""Histograms, covariances and weighted means."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.functions.creation import linspace
from tecomp.frontends.python.functions.rules import (
    Table,
    as_array,
    axes_of,
    call,
    differ,
    forbid,
    holds,
    is_empty,
)
from tecomp.frontends.python.operands import (
    NoFormula,
    size_of,
    tensor_of,
)
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.expr import as_expr
from tecomp.lang.tensor import Tensor
from tecomp.ops import control, creation
from tecomp.ops.operands import stage
from tecomp.ops.scatter import scatter
from tecomp.ops.shapes import ravel
from tecomp.ops.sizes import Needs, Size, simplified

RULES = Table()

_LEAST_PART, _VALUES_PER_BIN, _MOST_PARTS = 1 << 14, 16, 64


def _tallied(size: Size, places: Tensor, weights: Tensor | None) -> Tensor:
    """The sum of the weights, or the count, at each place. A place outside `range(size)` counts nowhere.

    Many values are tallied in parts, which threads share.
    """

    needs = Needs("weights")
    needs.equal_shapes(places.shape, (places if weights is None else weights).shape, "there must be one for each value")
    flat, terms = ravel(places), None if weights is None else ravel(weights)
    count = flat.shape[0]
    parts = te.clip(count // te.maximum(_VALUES_PER_BIN * size, _LEAST_PART), 1, _MOST_PARTS)
    length = (count + parts - 1) // parts

    def place(part: Any, k: Any) -> Any:
        found = flat(part * length + k)
        return part, te.if_then_else((found >= 0) & (found < size), found, size)

    def term(part: Any, k: Any) -> Any:
        return 1 if terms is None else terms(part * length + k)

    zeros = creation.zeros((parts, size + 1), "int64" if terms is None else terms.dtype)
    sums = scatter(zeros, (parts, length), place, term, "add", where=lambda part, k: part * length + k < count)
    each = te.reduce_axis((0, parts), "part")
    return stage("tally", (size,), lambda i: te.sum(sums(each, i), axis=each), needs)


def _range_of(x: Any) -> list[Any]:
    """That of no values is (0, 1)."""
    least, greatest = dtypes.integer_range(x.dtype.name) if x.dtype.kind in "iu" else (-math.inf, math.inf)
    ends, size = (x.min(initial=greatest), x.max(initial=least)), as_array(stage("size", (), lambda: size_of(x.size)))
    return [np.where(size > 0, end, default)[()] for default, end in enumerate(ends)]


def _even_edges(x: Any, count: Any, ends: Any) -> tuple[Any, Any, Any]:
    """The ends of the range, and the edges of `count` equal bins."""
    forbid(count < 1, ValueError, "`bins` must be positive, when an integer")
    if ends is None:
        low, high = _range_of(x)
    else:
        low, high = ends
        forbid(low > high, ValueError, "max must be larger than min in range parameter.")
    forbid(~(np.isfinite(low) & np.isfinite(high)), ValueError, "the range of a histogram is not finite")
    kind = call(np.result_type, low, high, x, 0.0)
    margin: Any = (low == high) * 0.5
    if not numbers.is_number(margin):
        margin = margin.astype(call(np.result_type, low, high, 0.0))
    low, high = low - margin, high + margin
    edges = linspace(low, high, count + 1, dtype=kind)
    forbid(edges[:-1] >= edges[1:], ValueError, "Too many bins for data range. Cannot create finite-sized bins.")
    return low, high, edges


def _even_places(x: Any, low: Any, high: Any, edges: Tensor) -> Tensor:
    """Arithmetic finds a value's bin. Within rounding error of an edge, the edges decide. Outside, it is -1."""
    values, inside = x.astype(edges.dtype).tensor, tensor_of((x >= low) & (x <= high))
    count, limits = as_expr(edges.shape[0] - 1), np.finfo(edges.dtype)
    first, last = edges(0).astype("float64"), edges(count).astype("float64")
    scale = stage("scale", (), lambda: count / (last - first))
    error = 8 * float(limits.eps) * te.maximum(abs(first), abs(last)) + count * float(limits.smallest_normal)
    margin = stage("margin", (), lambda: error * scale())

    def formula(*i: Any) -> Any:
        value = values(*i)
        position = (value.astype("float64") - first) * scale()
        guess = te.clip(position.astype("int64"), 0, count - 1)
        exact = guess - (value < edges(guess)).astype("int64") + (value >= edges(guess + 1)).astype("int64")
        is_clear = abs(position - guess - 0.5) < 0.5 - margin()
        return te.if_then_else(inside(*i), te.if_then_else(is_clear, guess, te.clip(exact, 0, count - 1)), -1)

    return stage("bin", values.shape, formula)


def _binned(x: Any, bins: Any, ends: Any) -> tuple[Tensor, Any]:
    """The bin of each value, and the edges."""
    if isinstance(bins, str) or x.dtype.kind not in "iuf" or x.dtype == np.float16:
        raise NoFormula(f"has no formula for these bins, or for values of {x.dtype}")
    if (edges := as_array(bins)).ndim:
        if edges.ndim > 1 or edges.dtype.kind == "c" or is_empty(edges):
            raise NoFormula("has no formula for these edges")
        forbid(edges[:-1] > edges[1:], ValueError, "`bins` must increase monotonically, when an array")
        return tensor_of(np.where(x == edges[-1], edges.size - 1, np.searchsorted(edges, x, "right")) - 1), edges
    if as_array(bins).dtype.kind not in "iu":
        raise TypeError("`bins` must be an integer, a string, or an array")
    low, high, edges = _even_edges(x, bins, ends)
    return _even_places(x, low, high, edges.tensor), edges


@RULES.of(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    places, edges = _binned(as_array(a), bins, range)
    size = simplified(edges.tensor.shape[0] - 1)
    if weights is None:
        counts = as_array(_tallied(size, places, None))
    elif (w := as_array(weights)).dtype.kind == "b":
        raise NoFormula("has no formula for weights that are bools")
    else:
        counts = as_array(_tallied(size, places, w.astype(dtypes.widest(w.dtype.name)).tensor)).astype(w.dtype)
    counts = counts / np.diff(edges).astype(float) / counts.sum() if density else counts
    return counts.tensor, edges if edges is bins else edges.tensor


@RULES.of(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tensor:
    if (values := as_array(x)).ndim != 1 or not np.can_cast(values.dtype, np.intp) or is_empty(values):
        raise NoFormula("has a formula only for a vector of integers that is not empty")
    places = values.astype(np.intp)
    forbid((places.min(initial=0) < 0) | (minlength < 0), ValueError, "bincount takes no negative numbers")
    size = control.size_from(tensor_of(np.maximum(places.max(initial=-1) + 1, minlength)), "bins", nonnegative=True)
    terms = None if weights is None else as_array(weights).astype(float, casting="safe").tensor
    return _tallied(size, places.tensor, terms)


@RULES.new(np.cov)
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    parts = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in parts):
        raise ValueError("an array has more than 2 dimensions")
    kind = np.result_type(*[x.dtype for x in parts], np.float64) if dtype is None else np.dtype(dtype)
    if kind.kind not in "fc" or (not rowvar and any(x.ndim == 2 and holds(x.shape[0] == 1) for x in parts[1:])):
        raise NoFormula("has no formula for integer results, or for a single row of y")
    rows = [np.atleast_2d(x if rowvar else x.T).astype(kind) for x in parts]
    data = np.concatenate(rows) if len(rows) > 1 else rows[0]
    if holds(data.shape[0] == 0):
        raise NoFormula("has no formula for no variables")
    lost = int(not bias) if ddof is None else operator.index(ddof)
    centred = data - data.mean(axis=1, keepdims=True)
    return np.squeeze(centred @ centred.T.conj() / te.maximum(size_of(data.shape[1]) - lost, 0))


@RULES.new(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviation = np.sqrt(np.diag(c).real)
    c = c / deviation[:, None] / deviation
    return np.clip(c, -1, 1) if c.dtype.kind == "f" else np.clip(c.real, -1, 1) + 1j * np.clip(c.imag, -1, 1)


@RULES.new(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    x = as_array(a)
    axes = axes_of(axis, x.ndim)
    if weights is None:
        if is_empty(x):
            raise NoFormula("has no formula for an empty array")
        mean = x.mean(axes, keepdims=keepdims)
        total = call(mean.dtype.type, math.prod([x.shape[each] for each in axes]))
    else:
        w = as_array(weights)
        kind = np.result_type(x.dtype, w.dtype, *[np.float64] * (x.dtype.kind in "biu"))
        if w.ndim != x.ndim and axis is not None:
            forbid(differ(w.shape, [x.shape[each] for each in axes]), ValueError, "the weights do not match the axes")
            w = np.expand_dims(w.transpose(np.argsort(axes)), [each for each in range(x.ndim) if each not in axes])
        elif holds(differ(w.shape, x.shape)):
            raise NoFormula("has no formula for weights of another shape")
        total = w.sum(axes, kind, keepdims=keepdims)
        forbid(total == 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.multiply(x, w, dtype=kind).sum(axes, keepdims=keepdims) / total
    return (mean, np.broadcast_to(total, mean.shape)[()]) if returned else mean
