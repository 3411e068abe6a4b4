"""Ops that join, repeat, shift, pad or mask along axes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tecomp.errors import DefinitionError, ShapeError, public
from tecomp.ir import dtypes
from tecomp.ir.expr import Const
from tecomp.lang import te
from tecomp.lang.expr import as_expr
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import (
    as_axes,
    as_axis,
    as_tensor,
    is_array,
    is_scalar,
    listed,
    one_of,
    replaced,
    shape_argument,
    size_argument,
    stage,
    strong,
)
from tecomp.ops.precision import promoted
from tecomp.ops.shapes import broadcast_to, expand_dims, ravel, reshape
from tecomp.ops.sizes import Needs, Shape, Size, proved, same, show, simplified

# Pieces in one stage. More are joined in groups, and then the groups: each offset is a sum of all the sizes before it,
# and a vector along the axis looks at every piece.
_MOST_JOINED = 32


def _pieces(arrays: Any, name: str) -> list[Tensor]:
    if not isinstance(arrays, list | tuple | np.ndarray):
        raise DefinitionError(f"{name} takes a list or a tuple of tensors, but got {type(arrays).__name__}")
    pieces = [as_tensor(piece) for piece in arrays]
    if not pieces:
        raise ShapeError(f"{name} needs at least one tensor")
    return pieces


@public
def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have; with `axis=None`, flattened.

    >>> ops.concatenate([te.placeholder((2, 3)), te.placeholder((4, 3))]).shape
    (6, 3)
    """
    pieces = _pieces(arrays, "concatenate")
    if axis is None:
        return _join("concatenate", [ravel(piece) for piece in pieces], 0)
    return _join("concatenate", pieces, as_axis(axis, pieces[0].ndim, "concatenate"))


@public
def stack(arrays: Any, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis.

    >>> ops.stack([te.placeholder((2, 3)), te.placeholder((2, 3))], axis=-1).shape
    (2, 3, 2)
    """
    pieces = _pieces(arrays, "stack")
    if len({piece.ndim for piece in pieces}) > 1:
        raise ShapeError(f"stack: the shapes {', '.join(show(piece.shape) for piece in pieces)} differ in rank")
    along = as_axis(axis, pieces[0].ndim + 1, "stack")
    return _join("stack", [expand_dims(piece, along) for piece in pieces], along)


def _join(name: str, pieces: list[Tensor], along: int) -> Tensor:
    needs, shape = Needs(name), list(pieces[0].shape)
    for number, piece in enumerate(pieces):
        needs.that(piece.ndim == len(shape), f"tensor {number} has rank {piece.ndim}, but the first has {len(shape)}")
        for axis, size in enumerate(piece.shape):
            if axis != along:
                shape[axis] = needs.equal(shape[axis], size, f"tensor {number} does not match the first on axis {axis}")
    dtype = promoted(*pieces)
    pieces = [piece for piece in pieces if not same(piece.shape[along], 0)] or pieces[:1]
    while len(pieces) > _MOST_JOINED:
        groups = [pieces[at : at + _MOST_JOINED] for at in range(0, len(pieces), _MOST_JOINED)]
        pieces = [_side_by_side(name, group, shape, along, dtype) for group in groups]
    return _side_by_side(name, pieces, shape, along, dtype, needs)


def _side_by_side(
    name: str, pieces: list[Tensor], shape: list[Size], along: int, dtype: str, needs: Needs | None = None
) -> Tensor:
    offsets: list[Size] = [0, *itertools.accumulate([x.shape[along] for x in pieces], lambda a, b: simplified(a + b))]

    def choose(i: tuple[Any, ...], low: int, high: int) -> Any:
        if high - low == 1:
            return pieces[low](*replaced(i, along, i[along] - offsets[low])).astype(dtype)
        middle = (low + high) // 2
        return te.if_then_else(i[along] < offsets[middle], choose(i, low, middle), choose(i, middle, high))

    return stage(name, replaced(shape, along, offsets[-1]), lambda *i: choose(i, 0, len(pieces)), needs)


@public
def flip(m: Any, axis: Any = None) -> Tensor:
    """Reverse along some axes, or along all.

    >>> ops.flip(te.placeholder((2, 3)), axis=1).shape
    (2, 3)
    """
    x = as_tensor(m)
    axes = as_axes(axis, x.ndim, "flip")
    return stage("flip", x.shape, lambda *i: x(*[x.shape[k] - 1 - i[k] if k in axes else i[k] for k in range(x.ndim)]))


@public
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    """Shift along some axes, or along the flattened tensor; what leaves at one end enters at the other.

    >>> ops.roll(te.placeholder((2, 3)), te.var("shift"), axis=1).shape
    (2, 3)
    """
    x = as_tensor(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts, axes = shape_argument(shift, "roll: a shift"), [as_axis(k, x.ndim, "roll") for k in listed(axis)]
    count = len(axes) if len(shifts) == 1 else len(shifts)
    if len(axes) not in (1, count):
        raise ShapeError(f"roll: there are {len(shifts)} shifts for {len(axes)} axes")
    for place in range(count):
        x = _roll_axis(x, shifts[place % len(shifts)], axes[place % len(axes)])
    return x


def _roll_axis(x: Tensor, shift: Size, axis: int) -> Tensor:
    size = x.shape[axis]
    turn = simplified(shift % te.maximum(size, 1), size)

    def formula(*i: Any) -> Any:
        index = i[axis] - turn
        return te.if_then_else(index < 0, x(*replaced(i, axis, index + size)), x(*replaced(i, axis, index)))

    return stage("roll", x.shape, formula)


@public
def tile(A: Any, reps: Any) -> Tensor:
    """Repeat the whole tensor `reps[k]` times along each axis.

    >>> ops.tile(te.placeholder((2, 3)), (2, 1, 4)).shape
    (2, 2, 12)
    """
    x, needs = as_tensor(A), Needs("tile")
    counts = shape_argument(reps, "tile: a count")
    rank = max(x.ndim, len(counts))
    sizes, counts = (1,) * (rank - x.ndim) + x.shape, (1,) * (rank - len(counts)) + counts
    for count in counts:
        needs.that(count >= 0, f"the count {count} is negative")

    def index(i: Any, size: Size, count: Size) -> Any:
        return i if same(count, 1) or same(size, 0) else 0 if same(size, 1) else i % size

    shape = [simplified(size * count) for size, count in zip(sizes, counts, strict=True)]
    return stage("tile", shape, lambda *i: x(*[index(i[k], sizes[k], counts[k]) for k in range(-x.ndim, 0)]), needs)


def _pairs(value: Any, rank: int, what: str) -> list[list[Any]]:
    """A (before, after) for each axis, from any of NumPy's short forms."""
    rows = listed(value)
    if not any(isinstance(row, list | tuple) or is_array(row) for row in rows):
        rows = [rows]
    rows = [listed(row) for row in rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"pad: {what} must be one value, one pair, or a pair for each of the {rank} axes")
    return [[row[0], row[-1]] for row in (rows if len(rows) == rank else rows * rank)]


@public
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Tensor:
    """Add a border: "constant" (zeros, or `constant_values`), "edge", "reflect" or "wrap".

    >>> ops.pad(te.placeholder((2, 3)), ((0, 0), (1, 2)), mode="edge").shape
    (2, 6)
    """
    x, needs = as_tensor(array), Needs("pad")
    one_of(mode, ("constant", "edge", "reflect", "wrap"), "pad: mode")
    widths = [shape_argument(pair, "pad: a width") for pair in _pairs(pad_width, x.ndim, "pad_width")]
    needs.that(mode == "constant" or constant_values is None, f"mode {mode!r} takes no constant_values")
    values = _pairs(0 if constant_values is None else constant_values, x.ndim, "constant_values")
    for value in itertools.chain(*values):
        _require_fit(value, x.dtype, needs)
    padded = [axis for axis, pair in enumerate(widths) if not all(same(width, 0) for width in pair)]
    for axis in padded:
        before, after = widths[axis]
        needs.that((before >= 0) & (after >= 0), f"a width on axis {axis} is negative")
        if mode != "constant":
            needs.that(
                (x.shape[axis] > 0) | (before + after == 0), f"mode {mode!r} cannot extend the empty axis {axis}"
            )

    def formula(*i: Any) -> Any:
        j = [i[axis] - widths[axis][0] for axis in range(x.ndim)]
        sides = [(i[axis] >= widths[axis][0], i[axis] < x.shape[axis] + widths[axis][0]) for axis in range(x.ndim)]
        tests = [(sides[k][end], values[k][end]) for k in padded for end in (0, 1) if not same(widths[k][end], 0)]
        if not tests:
            return x(*j)
        if mode == "constant":
            border = _border_value(tests[0][1], x.dtype)
            for inside, value in tests[1:]:  # a corner belongs to the later axis
                other = _border_value(value, x.dtype)
                border = border if other.node is border.node else te.if_then_else(inside, border, other)
        else:
            border = x(*[_folded(j[k], x.shape[k], widths[k], mode) if k in padded else j[k] for k in range(x.ndim)])
        return te.if_then_else(te.all(*[inside for inside, _ in tests]), x(*j), border)

    shape = [simplified(size + before + after) for size, (before, after) in zip(x.shape, widths, strict=True)]
    return stage("pad", shape, formula, needs)


def _require_fit(value: Any, dtype: str, needs: Needs) -> None:
    """As in NumPy, only an integer may wrap, and only into an unsigned dtype."""
    if not is_scalar(value) or not dtypes.is_integer(dtype):
        return
    number, (low, high), message = as_expr(value), dtypes.integer_range(dtype), f"{value} does not fit {dtype}"
    exact = dtypes.kind(number.dtype) in "biu"
    if exact and dtypes.kind(dtype) == "u":
        return
    if isinstance(number.node, Const):
        real = (value if isinstance(value, int) else number.node.value).real
        if not low - 1 < real < high + 1:
            raise DefinitionError(f"pad: the constant {message}")
    elif number.node.pure:
        whole = number if exact else te.trunc(number.real.astype("float64"))
        needs.that((whole >= low) & (whole <= high if exact else whole < high + 1.0), f"the constant {message}")


def _border_value(value: Any, dtype: str) -> Any:
    if is_scalar(value):
        return strong(value).astype(dtype)
    x = as_tensor(value)
    if x.ndim:
        raise ShapeError(f"pad: a constant must be a scalar, but has shape {show(x.shape)}")
    return x().astype(dtype)


def _folded(index: Any, size: Size, widths: Shape, mode: str) -> Any:
    """The position inside an axis that stands for `index`. A border narrower than the axis needs no division."""
    narrow = all(proved(width < size) for width in widths)
    if mode == "wrap":
        if narrow:
            return te.if_then_else(index < 0, index + size, te.if_then_else(index < size, index, index - size))
        return index % simplified(te.maximum(size, 1), size)
    if mode == "reflect":
        period = simplified(te.maximum(2 * size - 2, 1), size)
        turn = te.maximum(index, -index) if narrow else index % period
        index = te.minimum(turn, period - turn)
    return te.minimum(te.maximum(index, 0), size - 1)


def _triangle(name: str, m: Any, k: Any) -> Tensor:
    x, offset = as_tensor(m), size_argument(k, f"{name}: k")
    if not x.ndim:
        raise ShapeError(f"{name}: {x.name} has rank 0")
    if x.ndim == 1:
        x = broadcast_to(x, x.shape * 2)

    def formula(*i: Any) -> Any:
        diagonal = i[-1] - i[-2]
        return te.if_then_else(
            diagonal <= offset if name == "tril" else diagonal >= offset, x(*i), te.const(0, x.dtype)
        )

    return stage(name, x.shape, formula)


@public
def tril(m: Any, k: Any = 0) -> Tensor:
    """Zeros above diagonal `k` of the last two axes.

    >>> ops.tril(te.placeholder((3, 3)), -1).shape
    (3, 3)
    """
    return _triangle("tril", m, k)


@public
def triu(m: Any, k: Any = 0) -> Tensor:
    """Zeros below diagonal `k` of the last two axes.

    >>> ops.triu(te.placeholder((3, 3)), 1).shape
    (3, 3)
    """
    return _triangle("triu", m, k)
