"""Arrays that are joined or repeated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    axis_of,
    call,
    delivered,
    forbid,
    holds,
    weak_or_array,
)
from tecomp.frontends.python.operands import (
    NoFormula,
    converted,
    fixed,
    size_of,
)
from tecomp.frontends.python.trees import flatten
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import control, elementwise, joining, reductions, shapes, slicing
from tecomp.ops.operands import replaced, shape_argument, stage
from tecomp.ops.sizes import Needs, Size, same, simplified

RULES = Table()


def _arrays(items: Any) -> list[Any]:
    if not isinstance(items, list | tuple | Array | np.ndarray):
        raise TypeError("arrays to join must be passed as a sequence, such as a list or a tuple")
    return list(map(as_array, items))


def _joining(join: Callable[..., Tensor]) -> Rule:
    def rule(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        pieces = _arrays(arrays)
        if dtype is not None:
            pieces = [x.astype(dtype, casting=casting) for x in pieces]
        elif casting not in ("safe", "same_kind", "unsafe"):
            raise NoFormula(f"has no formula with casting={casting!r}")
        return delivered(join([x.tensor for x in pieces], fixed(axis)), out)

    return rule


_concatenate = _joining(joining.concatenate)


def _stacking(raised: Callable[[Any], Any], axis: int) -> Rule:
    def rule(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        pieces = list(map(raised, _arrays(tup)))
        return _concatenate(pieces, min(axis, pieces[0].ndim - 1) if pieces else 0, dtype=dtype, casting=casting)

    return rule


@RULES.of(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _concatenate([arr, values], axis)


@RULES.new(np.block)
def _block(arrays: Any) -> Any:
    leaves, _ = flatten(arrays)
    depths = _depths(arrays)
    if len(depths) != 1:
        raise NoFormula("has a formula only for lists of one depth")
    (depth,) = depths
    rank = max(depth, *[as_array(leaf).ndim for leaf in leaves])

    def joined(part: Any, level: int) -> Any:
        if level:
            return np.concatenate([joined(item, level - 1) for item in part], -level)
        return as_array(call(np.array, part, ndmin=rank))

    return joined(arrays, depth)


def _depths(part: Any) -> set[int]:
    if isinstance(part, tuple) or (isinstance(part, list) and not part):
        raise ValueError("np.block takes lists that are not empty, and no tuples")
    return {depth + 1 for item in part for depth in _depths(item)} if isinstance(part, list) else {0}


def _bracketed(join: Rule) -> Rule:
    """`np.r_[...]` or `np.c_[...]`, in which Python's numbers are weak, and a slice is a range."""

    def rule(key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, str) for item in items):
            raise NoFormula("has no formula with a string")
        pieces = [call(np.mgrid.__getitem__, x) if isinstance(x, slice) else weak_or_array(x) for x in items]
        dtype = call(np.result_type, *pieces)
        return join([converted(piece, dtype.name) for piece in pieces])

    return rule


def _origins(counts: Any, size: Size) -> Tensor:
    """Each position in `range(size)`, as often as `counts` says."""
    forbid(counts < 0, ValueError, "repeats may not contain negative values.")
    known, needs = counts.window.known, Needs("repeat")
    needs.equal(counts.tensor.shape[0], size, "there must be a count for each element")
    ends = reductions.cumsum(elementwise.maximum(counts.tensor, 0), dtype="int64")
    total = int(known.sum()) if known is not None else control.size_from(counts.clip(0).sum().tensor, "total", True)
    marks = te.scatter_add((total + 1,), ends.shape, lambda i: ends(i), lambda i: 1, "marks")
    passed = reductions.cumsum(marks)
    return stage("origins", (total,), lambda i: passed(i), needs)


@RULES.new(np.repeat, method("repeat"))
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x = as_array(a)
    values = shapes.ravel(x.tensor) if axis is None or not x.ndim else x.tensor
    axis = axis_of(0 if axis is None else axis, values.ndim)
    size, counts = values.shape[axis], as_array(repeats)
    if not np.can_cast(counts.dtype, np.intp) or counts.ndim > 1:
        raise NoFormula(f"has no formula for counts of {counts.dtype} and rank {counts.ndim}")
    if counts.ndim and (same(*size_of((counts.size, size))) or holds(counts.size != 1)):
        return slicing.take(values, _origins(counts, size), axis)
    if isinstance(repeats, list | tuple):
        (repeats,) = repeats
    (count,) = shape_argument(size_of(repeats), "repeat: a count")
    copies = shapes.broadcast_to(shapes.expand_dims(values, axis + 1), replaced(values.shape, axis, size, count))
    return shapes.reshape(copies, replaced(values.shape, axis, simplified(size * count)))


def _as_column(x: Any) -> Any:
    return np.atleast_2d(x).T if x.ndim < 2 else x


RULES |= {
    np.r_.__getitem__: _bracketed(_stacking(np.atleast_1d, 0)),
    np.c_.__getitem__: _bracketed(_stacking(_as_column, -1)),
    np.concatenate: _concatenate,
    np.stack: _joining(joining.stack),
    np.hstack: _stacking(np.atleast_1d, 1),
    np.vstack: _stacking(np.atleast_2d, 0),
    np.dstack: _stacking(np.atleast_3d, 2),
    np.column_stack: _stacking(_as_column, 1),
}
