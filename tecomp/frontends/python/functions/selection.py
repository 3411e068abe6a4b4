"""Functions whose results have a size that data decides."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tecomp.frontends.python import masks
from tecomp.frontends.python.arrays import method
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    forbid,
)
from tecomp.frontends.python.functions.sorting import real_array
from tecomp.frontends.python.operands import (
    NoFormula,
    tensor_of,
)
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, elementwise, joining, reductions, shapes
from tecomp.ops.operands import listed, stage
from tecomp.ops.scatter import scatter

RULES = Table()


@RULES.new(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return as_array(nonzero(shapes.ravel(tensor_of(a)))[0])


@RULES.of(np.nonzero, method("nonzero"))
def nonzero(a: Any) -> tuple[Tensor, ...]:
    if not (x := tensor_of(a)).ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(masks.coordinates(elementwise.astype(x, "bool")))


@RULES.of(np.argwhere)
def _argwhere(a: Any) -> Tensor:
    x = tensor_of(a)
    return joining.stack(nonzero(x), 1) if x.ndim else creation.zeros((*_flatnonzero(x).tensor.shape, 0), "int64")


@RULES.new(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    flat, sizes = as_array(indices), listed(shape)
    if flat.dtype.kind not in "iu" or not sizes:
        raise NoFormula("has a formula only for integers, and a shape that has axes")
    forbid((flat < 0) | (flat >= math.prod(sizes)), ValueError, "an index is out of bounds for the shape")
    rest, inner = flat.astype(np.intp), []
    for size in sizes[:0:-1]:
        rest, place = divmod(rest, size)
        inner.append(place)
    return rest[()], *inner[::-1]


@RULES.new(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if as_array(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(as_array(a), _flatnonzero(condition), axis)


@RULES.new(np.unique)
def _unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False, axis: Any = None, *,
    equal_nan: Any = True,
) -> Any:  # fmt: skip
    x = real_array(ar)
    if axis is not None:
        raise NoFormula("has no formula with axis=")
    order = np.argsort(x, None, "stable")
    ordered = np.take(x, order)
    values = tensor_of(ordered)

    def differs(i: Any) -> Any:
        new = values(i) != values(i - 1)
        return te.if_then_else(i > 0, new & ~te.isnan(values(i - 1)) if equal_nan else new, True)

    is_first = stage("is_first", values.shape, differs)
    starts = _flatnonzero(is_first)
    results = [np.take(ordered, starts)]
    if return_index:
        results.append(np.take(order, starts))
    if return_inverse:
        group, places = reductions.cumsum(is_first), tensor_of(order)
        empty = creation.zeros(values.shape, "int64")
        inverse = scatter(empty, values.shape, lambda i: [places(i)], lambda i: group(i) - 1, distinct=True)
        results.append(as_array(inverse).reshape(x.shape))
    if return_counts:
        at = starts.tensor
        (count,), (total,) = at.shape, values.shape
        results.append(stage("counts", at.shape, lambda i: te.if_then_else(i + 1 < count, at(i + 1), total) - at(i)))
    return tuple(results) if len(results) > 1 else results[0]


def _named(function: Any, *extras: bool) -> Rule:
    return lambda x: type(function([0]))(*_unique(x, *extras, equal_nan=False))


RULES.new(np.extract)(lambda condition, arr: np.take(as_array(arr), _flatnonzero(condition)))
RULES.new(np.unique_values)(lambda x: _unique(x, equal_nan=False))
RULES.new(np.unique_counts)(_named(np.unique_counts, False, False, True))
RULES.new(np.unique_inverse)(_named(np.unique_inverse, False, True))
RULES.new(np.unique_all)(_named(np.unique_all, True, True, True))
