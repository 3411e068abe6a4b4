"""The operators whose arguments or defaults in TVM differ from NumPy's."""

from __future__ import annotations

from typing import Any

from tecomp import ops
from tecomp.errors import public
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, shapes
from tecomp.ops.operands import as_axis, as_integer, as_tensor


def _reduction(name: str) -> Any:
    def function(data: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        result: Tensor = getattr(ops, name)(data, axis, keepdims=keepdims)
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`ops.{name}`.\n\n>>> tecomp.topi.{name}(te.placeholder((2, 3)), 1, True).shape\n(2, 1)\n"
    return public(function)


sum, prod, min, max, argmin, argmax, any, all = map(_reduction, "sum prod min max argmin argmax any all".split())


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
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "clip") -> Tensor:
    """`ops.take`, except that by default an index out of range is clipped.

    >>> tecomp.topi.take(te.placeholder((5, 3)), te.placeholder((2,), "int32"), axis=0).shape
    (2, 3)
    """
    return ops.take(a, indices, axis, mode=mode)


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
