"""NumPy's indexing, with sizes, bounds and steps that may all be known only at the call."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tecomp.errors import DefinitionError, ShapeError, public
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.expr import Expr
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import (
    as_axis,
    as_tensor,
    broadcast_indices,
    element,
    is_array,
    listed,
    one_of,
    replaced,
    size_argument,
    stage,
)
from tecomp.ops.shapes import ravel
from tecomp.ops.sizes import Needs, Size, proved, same, simplified

_FAR = 2**61  # past the end of any array, yet sums of two do not overflow


class Span(NamedTuple):
    """`length` positions, `step` apart. `start` means something only if `length` is not 0."""

    start: Size
    step: Size
    length: Size


def count_steps(start: Size, stop: Size, step: Size) -> Any:
    """`len(range(start, stop, step))`."""
    if isinstance(step, Expr):
        return te.maximum(-((start - stop) // step), 0)
    distance = te.maximum(stop - start if step > 0 else start - stop, 0)
    return (distance + (abs(step) - 1)) // abs(step)


def _bound(value: Any) -> Size | None:
    if value is None:
        return None
    bound = size_argument(value, "a slice's bound or step")
    return min(max(bound, -_FAR), _FAR) if isinstance(bound, int) else bound


def _ends(start: Size | None, stop: Size | None, size: Size, forward: bool) -> tuple[Size, Size]:
    """A literal is clamped only on the side where that changes a slice that is not empty."""
    low, high = (0, size) if forward else (-1, size - 1)

    def position(bound: Size | None, is_lower: bool) -> Any:
        if bound is None:
            return low if is_lower else high
        if isinstance(bound, int):
            if is_lower:
                return te.maximum(bound + size, low) if bound < 0 else bound
            return bound + size if bound < 0 else te.minimum(bound, high)
        if proved(bound >= 0):
            return te.minimum(bound, high)
        if proved(bound < 0):
            return te.maximum(bound + size, low)
        return te.minimum(te.maximum(te.if_then_else(bound < 0, bound + size, bound), low), high)

    return position(start, forward), position(stop, not forward)


def _span(key: slice, size: Size, needs: Needs) -> Span:
    start, stop, step = _bound(key.start), _bound(key.stop), _bound(1 if key.step is None else key.step)
    assert step is not None
    if start is None and stop is None and same(step, 1):
        return Span(0, 1, size)
    needs.that(step != 0, "a slice's step is 0")
    if isinstance(step, int):
        first, last = _ends(start, stop, size, step > 0)
    else:
        both = zip(_ends(start, stop, size, True), _ends(start, stop, size, False), strict=True)
        first, last = [te.if_then_else(step > 0, forward, backward) for forward, backward in both]
    return Span(simplified(first, size), step, simplified(count_steps(first, last, step), size))


def _position(index: Size, x: Tensor, axis: int, needs: Needs) -> Any:
    size = x.shape[axis]
    message = f"index {index} is out of bounds for axis {axis} of {x.name}, whose size is {size}"
    if isinstance(index, int):
        needs.that(size > min(max(index, -index - 1), _FAR), message, "bounds")
        return simplified(size + index) if index < 0 else index
    needs.that(te.all(index >= -size, index < size), message, "bounds")
    return te.if_then_else(index < 0, index + size, index)


def _index_tensor(value: Any, name: str) -> Tensor:
    ids = as_tensor(np.zeros(0, "int64") if isinstance(value, list | tuple) and not value else value)
    if ids.dtype == "bool":
        raise DefinitionError(f"{name}: a boolean mask gives a shape that depends on data; use ops.where")
    if not dtypes.is_integer(ids.dtype):
        raise DefinitionError(f"{name}: indices must be integers, but {ids.name} is {ids.dtype}")
    return ids


def from_end(index: Expr, size: Size) -> Expr:
    """An index out of range stays as it is, so that the error shows it."""
    wide = index.astype("int64")
    return wide if dtypes.kind(index.dtype) == "u" else te.if_then_else((wide < 0) & (wide >= -size), wide + size, wide)


def _key_item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, Tensor | list | tuple | bool | np.bool_) or is_array(item):
        return _index_tensor(item, "index")
    return size_argument(item, "an index")


def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[key]`: integers, slices, None, an ellipsis, and tensors or arrays of integers."""
    items = [_key_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = sum(item is Ellipsis for item in items)
    if ellipses > 1:
        raise DefinitionError("an index can hold only one ellipsis")
    if used > x.ndim:
        raise ShapeError(f"{x.name} has rank {x.ndim}, but is given {used} indices")
    needs = Needs("index")
    gathered = needs.broadcast(*[item.shape for item in items if isinstance(item, Tensor)])
    # As in NumPy, the axes of index tensors replace them if they, with any integers, stand together; else they lead.
    picks = [place for place, item in enumerate(items) if isinstance(item, Tensor | Expr | int)]
    together = bool(picks) and picks[-1] - picks[0] == len(picks) - 1
    shape: list[Size] = []
    sources: list[tuple[Any, int]] = []  # for each axis of x: its span, position or index tensor, and a result axis
    gathered_at = 0
    if not together:
        shape += gathered
    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        if together and place == picks[0]:
            gathered_at = len(shape)
            shape += gathered
        if item is None:
            shape.append(1)
        elif item is Ellipsis or isinstance(item, slice):
            for part in [slice(None)] * (x.ndim - used) if item is Ellipsis else [item]:
                span = _span(part, x.shape[len(sources)], needs)
                sources.append((span, len(shape)))
                shape.append(span.length)
        else:
            sources.append((item if isinstance(item, Tensor) else _position(item, x, len(sources), needs), gathered_at))

    def index(source: Any, size: Size, i: tuple[Any, ...]) -> Any:
        if isinstance(source, Span):
            return source.start + i[0] * source.step
        if isinstance(source, Tensor):
            return from_end(element(source, i[: len(gathered)], gathered), size)
        return source

    def formula(*i: Any) -> Any:
        return x(*[index(source, size, i[at:]) for (source, at), size in zip(sources, x.shape, strict=True)])

    return stage("index", shape, formula, needs)


@public
def strided_slice(x: Any, begin: Any, end: Any, strides: Any = None) -> Tensor:
    """`x[begin[0]:end[0]:strides[0], begin[1]:end[1]:strides[1], ...]`. What is left out takes Python's default.

    >>> ops.strided_slice(te.placeholder((3, 4)), [0, 3], [3, 0], [2, -1]).shape
    (2, 3)
    """
    columns = [listed(begin), listed(end), [] if strides is None else listed(strides)]
    rank = max(map(len, columns))
    return subscript(as_tensor(x), tuple(map(slice, *[column + [None] * (rank - len(column)) for column in columns])))


@public
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The elements at `indices` along `axis`, or of the flattened `a`. `mode` may also be "wrap" or "clip".

    >>> ops.take(te.placeholder((10, 4)), te.placeholder((2, 3), "int32"), axis=0).shape
    (2, 3, 4)
    """
    x = ravel(a) if axis is None else as_tensor(a)
    along, ids = as_axis(0 if axis is None else axis, x.ndim, "take"), _index_tensor(indices, "take")
    size, end = x.shape[along], along + ids.ndim
    one_of(mode, ("raise", "wrap", "clip"), "take: mode")

    def formula(*i: Any) -> Any:
        index = ids(*i[along:end])
        if mode == "raise":
            index = from_end(index, size)
        elif mode == "wrap":
            index = index.astype("int64") % te.maximum(size, 1)
        else:
            index = te.maximum(te.minimum(index.astype("int64"), size - 1), 0)
        return x(*i[:along], index, *i[end:])

    return stage("take", replaced(x.shape, along, *ids.shape), formula)


@public
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    """For each position of `indices`, the element of `arr` that it names along `axis`; other axes broadcast.

    >>> ops.take_along_axis(te.placeholder((5, 9)), te.placeholder((5, 1), "int64"), axis=1).shape
    (5, 1)
    """
    x, needs = ravel(arr) if axis is None else as_tensor(arr), Needs("take_along_axis")
    along, ids = as_axis(0 if axis is None else axis, x.ndim, needs.name), _index_tensor(indices, needs.name)
    needs.that(ids.ndim == x.ndim, f"{x.name} has rank {x.ndim}, but the indices have rank {ids.ndim}")
    sizes = replaced(x.shape, along, ids.shape[along])
    shape = needs.broadcast(sizes, ids.shape)

    def formula(*i: Any) -> Any:
        index = from_end(element(ids, i, shape), x.shape[along])
        return x(*replaced(broadcast_indices(sizes, i, shape), along, index))

    return stage(needs.name, shape, formula, needs)
