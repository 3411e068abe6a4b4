"""Functions that change an array in place."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tecomp.frontends.python import indexing, numbers, ufuncs
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.functions.rules import (
    Rule,
    as_array,
    axis_of,
    call,
    holds,
)
from tecomp.frontends.python.functions.views import diagonal_of
from tecomp.frontends.python.operands import (
    NoFormula,
    Written,
    converted,
    spread,
    tensor_of,
)
from tecomp.ir import dtypes
from tecomp.lang.tensor import Tensor
from tecomp.ops import shapes
from tecomp.ops.operands import replaced, stage


def _copy_to(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Written:
    target, weak = ufuncs.writable(dst), numbers.is_number(src)
    source = np.result_type(numbers.weak_kind(src)(), target.dtype) if weak else dtypes.to_numpy(tensor_of(src).dtype)
    if not np.can_cast(source, target.dtype, casting):
        raise TypeError(f"Cannot cast array data from {source!r} to {target.dtype!r} according to the rule {casting!r}")
    return ufuncs.stored(converted(src, target.dtype.name), target, where)._replace(returned=False)


def _fill(x: Array, value: Any) -> Written:
    new = converted(value, ufuncs.writable(x).dtype.name)
    if new.ndim:
        raise ValueError("setting an array element with a sequence.")
    return Written(x, lambda old: (old, spread(new, old.shape, "fill")))


def _fill_diagonal(a: Any, val: Any) -> Written:
    """The values are repeated as often as needed."""
    target = ufuncs.writable(a)
    values = shapes.ravel(converted(val, target.dtype.name))
    if target.ndim != 2 or holds(as_array(values).size == 0):
        raise NoFormula("has a formula only for a matrix, and at least one value")

    def change(old: Tensor) -> tuple[Tensor, Tensor]:
        diagonal = diagonal_of(old)
        return diagonal, stage("diagonal", diagonal.shape, lambda i: values(i % values.shape[0]))

    return Written(target, change)


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target, places = ufuncs.writable(arr), as_array(indices)
    if axis is None or places.ndim != target.ndim or places.dtype.kind not in "iu":
        raise NoFormula("has a formula only for an axis, and integers of the array's rank")
    lines = call(np.indices, target.shape, sparse=True)
    target[replaced(lines, axis_of(axis, target.ndim), places)] = values


RULES: dict[Any, Rule] = {
    np.fill_diagonal: _fill_diagonal,
    np.put_along_axis: _put_along_axis,
    operator.setitem: indexing.assign,
    np.copyto: _copy_to,
    method("fill"): _fill,
}
