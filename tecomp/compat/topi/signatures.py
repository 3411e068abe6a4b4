"""The operators whose arguments or defaults in TVM differ from NumPy's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from tecomp import ops
from tecomp.errors import ShapeError, public
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, shapes
from tecomp.ops.operands import as_axes, as_axis, as_integer, as_tensor, listed, one_of, replaced, stage
from tecomp.ops.sizes import Needs, product
from tecomp.ops.slicing import subscript


def _reduction(name: str) -> Any:
    def function(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        result: Tensor = getattr(ops, name)(data, axis, keepdims=keepdims)
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`ops.{name}`.\n\n>>> tecomp.topi.{name}(te.placeholder((2, 3)), 1, True).shape\n(2, 1)\n"
    return public(function)


def _position(name: str) -> Any:
    def function(data: Any, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
        x = as_tensor(data)
        axes = sorted(as_axes(axis, x.ndim, name))
        others = [k for k in range(x.ndim) if k not in axes]
        count = product([x.shape[k] for k in axes])
        rows = ops.reshape(ops.transpose(x, others + axes), [*[x.shape[k] for k in others], count])
        find = getattr(ops, name)
        result: Tensor = count - 1 - find(ops.flip(rows, -1), -1) if select_last_index else find(rows, -1)
        return ops.expand_dims(result, axes) if keepdims else result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"`ops.{name}`. Several axes count as one, in row-major order.\n\n"
        f">>> tecomp.topi.{name}(te.placeholder((2, 3, 4)), [0, 2]).shape\n(3,)\n"
    )
    return public(function)


def also_spelled(**ours: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Lets a function take some of its keywords under TVM's names too."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function)
        def renamed(*args: Any, **options: Any) -> Tensor:
            return function(*args, **{ours.get(name, name): value for name, value in options.items()})

        return renamed

    return decorate


sum, prod, min, max, any, all = map(_reduction, "sum prod min max any all".split())
argmin, argmax = map(_position, ["argmin", "argmax"])


@public
@also_spelled(data="a")
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
    """`ops.cumsum`. With `exclusive`, each sum leaves out its own element, so the first is 0.

    >>> tecomp.topi.cumsum(te.placeholder((2, 3)), 1, exclusive=True).shape
    (2, 3)
    """
    sums = ops.cumsum(a, axis, dtype or None)
    if not exclusive:
        return sums
    along, zero = as_axis(0 if axis is None else axis, sums.ndim, "cumsum"), te.const(0, sums.dtype)
    return stage(
        "cumsum", sums.shape, lambda *i: te.if_then_else(i[along] > 0, sums(*replaced(i, along, i[along] - 1)), zero)
    )


@public
@also_spelled(a="x")
def strided_slice(
    x: Any, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Tensor:
    """`ops.strided_slice`, on the first axes or on `axes`. In the mode "size", `end` holds lengths; -1 is the rest.

    >>> tecomp.topi.strided_slice(te.placeholder((3, 8)), [2], [5], axes=[1]).shape
    (3, 3)
    """
    x, starts, stops = as_tensor(x), listed(begin), listed(end)
    steps = [] if strides is None else listed(strides)
    by_size = one_of(slice_mode, ("end", "size"), "strided_slice: slice_mode") == "size"
    spans = [slice(*span) for span in itertools.zip_longest(starts, stops, [] if by_size else steps)]
    chosen = as_axes(range(len(spans)) if axes is None else axes, x.ndim, "strided_slice")
    if len(chosen) != len(spans):
        raise ShapeError(f"strided_slice: there are {len(spans)} slices for {len(chosen)} axes")
    by_axis = dict(zip(chosen, spans, strict=True))
    key = [by_axis.get(axis, slice(None)) for axis in range(x.ndim)]
    if by_size:
        x = subscript(x, tuple([slice(span.start, None) for span in key]))
        key = [slice(None if isinstance(span.stop, int) and span.stop < 0 else span.stop) for span in key]
    return subscript(x, tuple(key))


@public
def identity(x: Any) -> Tensor:
    """A copy of `x`.

    >>> tecomp.topi.identity(te.placeholder((2, 3))).shape
    (2, 3)
    """
    return shapes.copy(x)


@public
def reshape(a: Any, newshape: Any) -> Tensor:
    """`ops.reshape`.

    >>> tecomp.topi.reshape(te.placeholder((2, 3)), newshape=(3, 2)).shape
    (3, 2)
    """
    return ops.reshape(a, newshape)


@public
def expand_dims(a: Any, axis: int, num_newaxis: int = 1) -> Tensor:
    """Insert `num_newaxis` axes of size 1 at `axis`.

    >>> tecomp.topi.expand_dims(te.placeholder((2, 3)), -1, 2).shape
    (2, 3, 1, 1)
    """
    x = as_tensor(a)
    first = as_axis(axis, x.ndim + 1, "expand_dims")
    return ops.expand_dims(x, range(first, first + as_integer(num_newaxis, "expand_dims: num_newaxis")))


@public
def concatenate(a_tuple: Any, axis: int = 0) -> Tensor:
    """`ops.concatenate`.

    >>> tecomp.topi.concatenate((te.placeholder((2,)), te.placeholder((3,)))).shape
    (5,)
    """
    return ops.concatenate(a_tuple, axis)


@public
def flip(a: Any, axis: int = 0) -> Tensor:
    """Reverse along one axis, by default the first.

    >>> tecomp.topi.flip(te.placeholder((2, 3))).shape
    (2, 3)
    """
    return ops.flip(a, axis)


@public
def take(a: Any, indices: Any, axis: int | None = None, batch_dims: int = 0, mode: str = "clip") -> Tensor:
    """`ops.take`, except that by default an index out of range is clipped. In the mode "fast" it is an error.

    The first `batch_dims` axes of `indices` run together with those of `a`.

    >>> tecomp.topi.take(te.placeholder((5, 3)), te.placeholder((2,), "int32"), axis=0).shape
    (2, 3)
    """
    mode, shared = "raise" if mode == "fast" else mode, as_integer(batch_dims, "take: batch_dims")
    if not shared:
        return ops.take(a, indices, axis, mode=mode)
    x, ids, needs = as_tensor(a), as_tensor(indices), Needs("take")
    along, shared = as_axis(axis, x.ndim, "take"), shared + ids.ndim * (shared < 0)
    needs.that(0 <= shared <= along and shared <= ids.ndim, f"batch_dims is {batch_dims}, but the axis is {axis}")
    needs.equal_shapes(x.shape[:shared], ids.shape[:shared], "the batch axes must match")
    places, end = ops.take(ops.arange(x.shape[along]), ids, mode=mode), along + ids.ndim - shared
    shape = replaced(x.shape, along, *ids.shape[shared:])
    return stage("take", shape, lambda *i: x(*i[:along], places(*i[:shared], *i[along:end]), *i[end:]), needs)


@public
def full(shape: Any, dtype: Any, fill_value: Any) -> Tensor:
    """`fill_value` at every position.

    >>> tecomp.topi.full((2, 3), "int8", 7).dtype
    'int8'
    """
    return ops.full(shape, fill_value, dtype)


@public
def full_like(x: Any, fill_value: Any) -> Tensor:
    """`fill_value`, with the shape and dtype of `x`.

    >>> tecomp.topi.full_like(te.placeholder((2, 3)), 7).dtype
    'float32'
    """
    return creation.full_like(x, fill_value)


@public
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = "float32") -> Tensor:
    """`ops.arange`, by default in float32.

    >>> tecomp.topi.arange(4).dtype
    'float32'
    """
    return ops.arange(start, stop, step, dtype)


@public
def matmul(a: Any, b: Any, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    """`ops.matmul`.

    >>> tecomp.topi.matmul(te.placeholder((2, 3)), te.placeholder((4, 3)), transp_b=True).shape
    (2, 4)
    """
    return ops.matmul(a, b, transp_a, transp_b)
