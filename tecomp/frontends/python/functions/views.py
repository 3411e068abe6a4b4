"""Functions that give views: other shapes and orders of axes, parts, diagonals and windows."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import attribute, method
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    axes_of,
    axis_of,
    call,
    differ,
    forbid,
    holds,
    itself,
    view,
)
from tecomp.frontends.python.memory import restated
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    Viewed,
    fixed,
    size_of,
)
from tecomp.frontends.python.trees import map_leaves
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import elementwise, joining, shapes
from tecomp.ops.operands import listed, shape_argument, size_argument, stage
from tecomp.ops.sizes import Needs, Size, same, simplified

RULES = Table()


def _squeezed(a: Tensor, axis: Any = None) -> Tensor:
    """`ops.squeeze` keeps an axis whose size is a variable, which is right here only if that is not 1."""
    result, needs = shapes.squeeze(a, axis), Needs("squeeze")
    for size in result.shape if axis is None and not current().options.joins else ():
        needs.that(size != 1, f"{a.name} has an axis of size 1 in this call only; name the axes to remove")
    return restated(result, result.shape, needs)


def _in_order(order: Any) -> bool:
    """Whether it is Fortran's."""
    if order not in ("C", "F", None):
        raise NoFormula(f"has no formula with order={order!r}, which depends on the strides")
    return bool(order == "F")


def _reshaped(a: Any, shape: Any, order: Any = "C") -> Tensor:
    if not _in_order(order):
        return shapes.reshape(a, shape)
    return shapes.transpose(
        shapes.reshape(shapes.transpose(a), shape[::-1] if isinstance(shape, tuple | list) else shape)
    )


def _reshape(a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    array, sizes = as_array(a), map_leaves(_asked_size, size_of(shape))
    if copy is False:
        raise NoFormula("has no formula with copy=False")
    select = functools.partial(_reshaped, shape=sizes, order=order)
    if array.is_scalar:
        return select(array.tensor)
    return Fresh(select(array.tensor)) if copy else Viewed(array, select, unsure=True)


def _asked_size(size: Any) -> Any:
    """A formula that may be -1 is told apart by a guard."""
    if isinstance(size, int | np.integer) or not size.node.args or not any(x.role == "number" for x in size.node.free):
        return size
    number = numbers.from_formula(size.node)
    return size if number.step is None else numbers.formula(numbers.fitted(number, 0, numbers.GREATEST))


def _raveled(x: Tensor, order: Any) -> Tensor:
    return shapes.ravel(shapes.transpose(x) if x.ndim > 1 and _in_order(order) else x)


def _ravel(a: Any, order: Any = "C") -> Any:
    array, select = as_array(a), functools.partial(_raveled, order=order)
    return select(array.tensor) if array.is_scalar else Viewed(array, select, unsure=True)


def _gathering(rule: Rule, default: Any) -> Rule:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return lambda x, *items, **options: rule(x, items[0] if len(items) == 1 else items or default, **options)


def _part(name: str) -> Rule:
    def rule(val: Any) -> Any:
        if isinstance(val, Number):
            return getattr(val, name)
        array, select = as_array(val), getattr(elementwise, name)
        if array.is_scalar:
            return select(array.tensor)
        if array.dtype.kind == "c":
            return Viewed(array, select)
        return array if name == "real" else Viewed(array, select, readonly=True)

    return rule


def _transpose(a: Any, axes: Any = None) -> Any:
    return view(shapes.transpose)(a, axes)


@RULES.of(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    x = as_array(a)
    sources, places = axes_of(listed(source), x.ndim), axes_of(listed(destination), x.ndim)
    moved = dict(zip(places, sources, strict=True))
    others = iter([axis for axis in range(x.ndim) if axis not in sources])
    return _transpose(x, [moved[place] if place in moved else next(others) for place in range(x.ndim)])


@RULES.of(np.matrix_transpose, np.linalg.matrix_transpose, attribute("mT"))
def _matrix_transpose(x: Any) -> Any:
    return np.swapaxes(_of_rank(x, 2), -1, -2)


def _of_rank(a: Any, least: int) -> Any:
    if (x := as_array(a)).ndim < least:
        raise ValueError(f"the array has rank {x.ndim}, but must have {least} or more")
    return x


@RULES.of(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    x = as_array(m)
    first, second = axes_of(axes, x.ndim)
    turns = fixed(k % 4)
    x = np.flip(x, [(), (second,), (first, second), (first,)][turns])
    return np.swapaxes(x, first, second) if turns % 2 else x


def _at_least(rank: int) -> Rule:
    def raised(a: Any) -> Any:
        x = as_array(a)
        if x.ndim >= rank:
            return x
        before = rank - x.ndim - (rank == 3 and x.ndim > 0)
        return np.expand_dims(x, (*range(before), *range(before + x.ndim, rank)))

    return lambda *arys: raised(arys[0]) if len(arys) == 1 else tuple(map(raised, arys))


def along(x: Any, axis: int, key: Any) -> Any:
    """`x`, subscripted on one axis."""
    return x[(*[slice(None)] * axis, key)]


@RULES.of(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    x, cuts = _of_rank(ary, 1), indices_or_sections
    axis = axis_of(axis, x.ndim)
    if _is_count(cuts):
        count = int(fixed(cuts))
        if count <= 0:
            raise ValueError("the number of sections must be larger than 0")
        each, extra = x.shape[axis] // count, x.shape[axis] % count
        cuts = [k * each + _lesser(k, extra) for k in range(1, count)]
    return [along(x, axis, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None])]


def _is_count(value: Any) -> bool:
    return not isinstance(value, list | tuple | range) and not getattr(value, "ndim", 0)


def _lesser(a: int, b: Any) -> Any:
    return numbers.operate(min, a, b) if isinstance(b, Number) else min(a, b)


@RULES.of(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    x = _of_rank(ary, 1)
    if not _is_count(indices_or_sections) or (count := fixed(indices_or_sections)) <= 0:
        return _array_split(x, indices_or_sections, axis)
    size = x.shape[axis := axis_of(axis, x.ndim)]
    forbid(size % count != 0, ValueError, "array split does not result in an equal division")
    each = size // int(count)
    return [along(x, axis, slice(k * each, (k + 1) * each)) for k in range(int(count))]


def _splitting(axis: int, least: int) -> Rule:
    def rule(ary: Any, indices_or_sections: Any) -> Any:
        x = _of_rank(ary, least)
        return _split(x, indices_or_sections, min(axis, x.ndim - 1))

    return rule


@RULES.of(np.unstack)
def _unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(_of_rank(x, 1), fixed(axis), 0))


@RULES.of(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    result: list[Any] = []
    for shape in map(listed, args):
        result = [1] * (len(shape) - len(result)) + result
        for axis in range(-len(shape), 0):
            if same(*size_of((result[axis], shape[axis]))) or same(size_of(shape[axis]), 1):
                continue
            if holds(result[axis] == 1):
                result[axis] = shape[axis]
            elif holds(shape[axis] != 1):
                forbid(result[axis] != shape[axis], ValueError, "objects cannot be broadcast to a single shape")
    return tuple(result)


@RULES.of(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = list(map(as_array, args))
    shape = broadcast_shapes(*[x.shape for x in arrays])
    return tuple([np.broadcast_to(x, shape) if holds(differ(x.shape, shape)) else call(np.asarray, x) for x in arrays])


def diagonal_of(x: Tensor, offset: Size = 0, first: int = 0, second: int = 1) -> Tensor:
    row, column = simplified(te.maximum(-offset, 0)), simplified(te.maximum(offset, 0))
    sizes = x.shape[first], x.shape[second]
    length = simplified(te.maximum(te.minimum(sizes[0] - row, sizes[1] - column), 0), *sizes)
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]

    def formula(*i: Any) -> Any:
        index = {**dict(zip(others, i, strict=False)), first: i[-1] + row, second: i[-1] + column}
        return x(*[index[axis] for axis in range(x.ndim)])

    return stage("diagonal", [*[x.shape[axis] for axis in others], length], formula)


@RULES.of(np.diagonal, method("diagonal"))
def _diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Viewed:
    x = _of_rank(a, 2)
    first, second = axes_of((axis1, axis2), x.ndim)
    shift = size_argument(size_of(offset), "a diagonal's offset")
    return Viewed(x, lambda base: diagonal_of(base, shift, first, second), readonly=True)


@RULES.of(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Viewed:
    array, widths = as_array(x), shape_argument(size_of(window_shape), "a window's size")
    axes = range(array.ndim) if axis is None else [axis_of(each, array.ndim) for each in listed(axis)]
    windows = list(zip(axes, widths, strict=True))

    def select(base: Tensor) -> Tensor:
        needs, shape = Needs("sliding_window_view"), list(base.shape)
        for axis, width in windows:
            needs.that((width >= 0) & (width <= shape[axis]), f"a window of {width} does not fit axis {axis}")
            shape[axis] = simplified(shape[axis] - width + 1)

        def formula(*i: Any) -> Any:
            index = list(i[: base.ndim])
            for axis, step in zip(axes, i[base.ndim :], strict=True):
                index[axis] += step
            return base(*index)

        return stage("windows", [*shape, *widths], formula, needs)

    return Viewed(array, select, readonly=True)


RULES |= {
    np.transpose: _transpose,
    attribute("T"): _transpose,
    method("transpose"): _gathering(_transpose, None),
    **dict.fromkeys((np.squeeze, method("squeeze")), view(_squeezed)),
    **dict.fromkeys((np.swapaxes, method("swapaxes")), view(shapes.swapaxes)),
    np.expand_dims: view(shapes.expand_dims),
    np.flip: view(joining.flip),
    np.flipud: lambda m: np.flip(_of_rank(m, 1), 0),
    np.fliplr: lambda m: np.flip(_of_rank(m, 2), 1),
    np.broadcast_to: lambda array, shape: view(shapes.broadcast_to, readonly=True)(array, shape),
    np.reshape: _reshape,
    method("reshape"): _gathering(_reshape, ()),
    np.ravel: _ravel,
    method("ravel"): _ravel,
    method("flatten"): lambda x, order="C": _raveled(x.tensor, order),
    **{key: _part(name) for name in ("real", "imag") for key in (getattr(np, name), attribute(name))},
    method("view"): lambda x: Viewed(x, itself),
    **{getattr(np, f"atleast_{rank}d"): _at_least(rank) for rank in (1, 2, 3)},
    np.vsplit: _splitting(0, 2),
    np.hsplit: _splitting(1, 1),
    np.dsplit: _splitting(2, 3),
    np.linalg.diagonal: lambda x, *, offset=0: _diagonal(x, offset, -2, -1),
}
