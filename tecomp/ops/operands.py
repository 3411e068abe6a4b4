"""What ops take as arguments: tensors, arrays, scalars, axes, sizes and shapes."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecomp.errors import ArgumentError, DefinitionError, ShapeError, user_location
from tecomp.ir import dtypes, graph
from tecomp.ir.expr import Const
from tecomp.lang import te
from tecomp.lang.expr import Expr, as_expr, index_node, is_indexed
from tecomp.lang.expr import wrap as wrap_expr
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.dlpack import from_dlpack
from tecomp.ops.sizes import Needs, Shape, Size, as_size, show, stretches

# By the array's id, which stays its own while the placeholder holds it.
_hidden: weakref.WeakValueDictionary[int, graph.Tensor] = weakref.WeakValueDictionary()


def is_scalar(value: Any) -> bool:
    return isinstance(value, Expr | int | float | complex) or (
        isinstance(value, np.generic) and value.dtype.name in dtypes.ALL
    )


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "__dlpack__")


def is_operand(value: Any) -> bool:
    return isinstance(value, Tensor | list | tuple) or is_scalar(value) or is_array(value)


def as_tensor(value: Any) -> Tensor:
    """A scalar gives rank 0, in the dtype that `np.asarray` would choose; an array gives a hidden input."""
    if isinstance(value, Tensor):
        return wrap(value.node)  # under `jit`, an array is a tensor that may change later
    if is_indexed(value):
        raise DefinitionError(f"ops takes whole tensors, but `{value}` depends on an index; in a formula, use te")
    if is_scalar(value):
        return stage("scalar", (), lambda: strong(value))
    if isinstance(value, list | tuple):
        return _hidden_input(_literal_array(value))
    if is_array(value):
        return _hidden_input(view_array(value))
    raise DefinitionError(f"expected a tensor, an array or a number, but got {type(value).__name__}")


def view_array(value: Any) -> np.ndarray[Any, Any]:
    """An array of any library as NumPy's, with no copy."""
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise ArgumentError("a masked array would lose its mask; pass array.filled(value)")
        return value
    try:
        return from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"this {type(value).__name__} cannot be read in place: {error}") from None


def _literal_array(items: Sequence[Any]) -> np.ndarray[Any, Any]:
    try:
        return np.array(items)
    except ValueError as error:
        raise ShapeError(f"a nested list is not an array: {error}") from None


def _hidden_input(array: np.ndarray[Any, Any]) -> Tensor:
    shape, dtype = tuple(map(Const, array.shape)), dtypes.canonical(array.dtype)
    node = _hidden.get(id(array))
    if node is None or (node.shape, node.dtype) != (shape, dtype):
        node = _hidden[id(array)] = graph.Placeholder("array", shape, dtype, user_location(), array).outputs[0]
    return wrap(node)


def strong(value: Any) -> Expr:
    """A scalar that keeps its dtype: a weak one becomes int64, float64 or complex128."""
    scalar = as_expr(value)
    return scalar.astype(scalar.node.dtype) if scalar.weak else scalar


def stage(
    name: str, shape: Sequence[Size], formula: Callable[..., Any], needs: Needs | None = None, tag: str = ""
) -> Tensor:
    result: Tensor = te.compute(tuple(shape), formula, name, tag, requires=needs.requirements if needs else ())
    return result


def element(x: Tensor, indices: Sequence[Any], shape: Sequence[Size]) -> Expr:
    """The element at `indices` of `x` broadcast to `shape`."""
    return x(*broadcast_indices(x.shape, indices, shape))


def broadcast_indices(sizes: Sequence[Size], indices: Sequence[Any], shape: Sequence[Size]) -> list[Any]:
    return [0 if stretches(sizes[axis], shape[axis]) else indices[axis] for axis in range(-len(sizes), 0)]


def replaced(items: Sequence[Any], axis: int, *others: Any) -> tuple[Any, ...]:
    """`items` with `others` in place of the one at `axis`, which is not negative."""
    return (*items[:axis], *others, *items[axis + 1 :])


def listed(value: Any) -> list[Any]:
    """The items of a sequence, or else the value alone."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, tuple | list | range) else [value]


def fixed(value: Any, what: str) -> Any:
    """An argument that decides the graph's form, so it cannot wait for the call."""
    if isinstance(value, Expr | Tensor):
        raise DefinitionError(
            f"{what} must be known while the function is defined, but is a run-time value; "
            "under jit, name the parameter in static="
        )
    return value


def as_integer(value: Any, what: str) -> int:
    try:
        return operator.index(fixed(value, what))
    except TypeError:
        raise DefinitionError(f"{what} must be an integer, but is {value!r}") from None


def as_flag(value: Any, what: str) -> bool:
    return bool(fixed(value, what))


def as_axis(axis: Any, rank: int, name: str) -> int:
    number = as_integer(axis, f"{name}: an axis")
    if not -rank <= number < rank:
        raise ShapeError(f"{name}: axis {number} is out of range for rank {rank}")
    return number % rank


def as_axes(axes: Any, rank: int, name: str) -> tuple[int, ...]:
    """Distinct axes, from one, several, or None for all."""
    found = tuple(range(rank) if axes is None else [as_axis(axis, rank, name) for axis in listed(axes)])
    if len(set(found)) < len(found):
        raise ShapeError(f"{name}: {axes} names an axis twice")
    return found


def size_argument(value: Any, what: str) -> Size:
    """An integer or an integer formula of sizes and scalar parameters."""
    if isinstance(value, Tensor) or (isinstance(value, Expr) and not value.node.pure):
        raise DefinitionError(f"{what} cannot depend on a tensor's elements; pass it as a Python number")
    if isinstance(value, Expr) and not dtypes.is_integer(value.dtype):
        raise DefinitionError(f"{what} must be an integer, but {value} is {value.dtype}")
    return as_size(index_node(value)) if isinstance(value, Expr) else as_integer(value, what)


def scalar_argument(value: Any, what: str) -> Any:
    """A real number, a scalar formula or a tensor of rank 0, as a weak value: it leaves the result's dtype alone."""
    scalar = as_expr(value) if is_scalar(value) else None
    if scalar is None:
        x = as_tensor(value)
        if x.ndim:
            raise ShapeError(f"{what} must be a scalar, but has shape {show(x.shape)}")
        scalar = x()
    if dtypes.is_complex(scalar.dtype):
        raise DefinitionError(f"{what} must be real, but is {scalar.dtype}")
    return value if type(value) in (int, float) else wrap_expr(scalar.astype("float64").node, weak=True)


def shape_argument(shape: Any, what: str) -> Shape:
    return tuple([size_argument(size, what) for size in listed(shape)])


def one_of(value: Any, choices: Sequence[str], what: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise DefinitionError(f"{what} must be one of {', '.join(map(repr, choices))}, but is {value!r}")
    return value
