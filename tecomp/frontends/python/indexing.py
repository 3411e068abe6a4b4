"""Subscripts of traced arrays: reading, assigning, and `ufunc.at`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tecomp.frontends.python import masks, ufuncs
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.inputs import new_input
from tecomp.frontends.python.memory import restated
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import Fresh, NoFormula, Viewed, Written, converted, size_of, spread, tensor_of
from tecomp.frontends.python.steps import Step
from tecomp.frontends.python.trees import flatten
from tecomp.ir import dtypes
from tecomp.lang.expr import Symbolic
from tecomp.lang.tensor import Tensor
from tecomp.ops import elementwise
from tecomp.ops.slicing import subscript

_COMBINERS: dict[Any, str] = {
    np.add: "add", np.subtract: "add", np.multiply: "mul", np.minimum: "min", np.maximum: "max",
    np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor",
    np.logical_and: "and", np.logical_or: "or", np.logical_xor: "xor",
}  # fmt: skip
_ON_BOOLS = {"add": "or", "mul": "and"}


class _Key:
    """`items` are as `subscript` takes them, but for masks."""

    def __init__(self, key: Any) -> None:
        self._given = key if type(key) is tuple else (key,)
        self.items = list(map(_item, self._given))
        self.masks = [at for at, item in enumerate(self.items) if isinstance(item, Tensor) and item.dtype == "bool"]
        self.copies = any(
            isinstance(x, list | tuple | range | np.ndarray) or (isinstance(x, Array) and not x.is_scalar)
            for x in self._given
        )
        self.has_ellipsis = any(item is Ellipsis for item in self.items)

    @property
    def is_plain(self) -> bool:
        return masks.is_plain(self.items, self.masks)

    def _mask_step(self, at: int) -> Step | None:
        """None if only the kernel can find the positions that the mask selects."""
        given = self._given[at]
        step = given.window.step if isinstance(given, Array) else Step(np.array, given)
        has_symbols = not isinstance(given, Array) and any(isinstance(leaf, Symbolic) for leaf in flatten(given)[0])
        return None if step.data or step.drawn or has_symbols or not self.items[at].ndim else step

    @property
    def selects_by_data(self) -> bool:
        return self.is_plain and self._mask_step(self.masks[0]) is None

    def positions(self, x: Tensor) -> tuple[Any, ...]:
        """The items with each mask as the positions that it selects."""
        items = list(self.items)
        for at in reversed(self.masks):
            given, mask, step = self._given[at], self.items[at], self._mask_step(at)
            needs = masks.fitting(x, self.items, at)
            if not mask.ndim:
                raise NoFormula("has no formula for an index that is one bool")
            if step is None:
                columns = masks.coordinates(mask)
            elif isinstance(given, Array) and given.window.known is None:
                found = new_input(Step(np.argwhere, step), "positions", symbolic=True, data=False).tensor
                columns = [found[:, axis] for axis in range(mask.ndim)]
            else:
                columns = list(map(tensor_of, np.nonzero(step.value)))
            items[at : at + 1] = [restated(column, column.shape, needs) for column in columns]
        return tuple(items)


def _item(item: Any) -> Any:
    if isinstance(item, Array):
        return size_of(item) if item.on_host and item.dtype.kind in "iu" else item.tensor
    if isinstance(item, Number):
        return item.formula if item.node.pure and item.kind is not bool else tensor_of(item)
    if isinstance(item, slice):
        return size_of(item)
    if isinstance(item, list | tuple | range) and not len(item):
        return tensor_of(np.zeros(0, np.intp))
    return tensor_of(item) if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_) else item


def get(array: Array, key: Any) -> Any:
    parsed = _Key(key)
    if parsed.selects_by_data:
        return masks.select(array.tensor, parsed.items, parsed.masks[0])
    items = parsed.positions(array.tensor)
    select = functools.partial(subscript, key=items)
    if parsed.copies or array.is_scalar or (len(items) == array.ndim and all(map(_is_position, items))):
        result = select(array.tensor)
        return Fresh(result) if parsed.has_ellipsis else result
    return Viewed(array, select)


def _is_position(item: Any) -> bool:
    return not (item is None or item is Ellipsis or isinstance(item, slice))


def assign(array: Any, key: Any, value: Any) -> Written | None:
    target, parsed = ufuncs.writable(array), _Key(key)
    if isinstance(value, Array) and value.taken_by and value.taken_by[0] is array and value.taken_by[1] is key:
        return None  # the end of `a[s] += v`, whose write has gone through the view
    dtype = target.dtype.name
    if parsed.selects_by_data or (parsed.is_plain and not tensor_of(value).ndim):
        given = value.tensor if isinstance(value, Array) else converted(value, dtype)
        return Written(target, lambda old: masks.assign(old, parsed.items, parsed.masks[0], given, dtype))
    new, items = converted(value, dtype), parsed.positions(target.tensor)

    def change(old: Tensor) -> tuple[Tensor, Tensor]:
        elements = subscript(old, items)
        return elements, spread(new, elements.shape, "assignment")

    return Written(target, change)


def at(ufunc: np.ufunc, array: Any, key: Any, *operand: Any) -> Written:
    """`ufunc.at`, in which an element that is named twice is changed twice."""
    target = ufuncs.writable(array)
    items = _Key(key).positions(target.tensor)
    if ufunc not in _COMBINERS or len(operand) != 1:
        raise NoFormula("has no formula")
    value, dtype, combine = tensor_of(operand[0]), target.dtype.name, _COMBINERS[ufunc]
    if type(operand[0]) is int and dtypes.is_integer(dtype) and np.array(operand[0]).astype(dtype) == operand[0]:
        value = converted(operand[0], dtype)
    loop = ufuncs.loop_dtypes(ufunc, [target.tensor, value], None)[-1]
    kinds = {dtypes.kind(loop), dtypes.kind(dtype)}
    if loop != dtype and not (kinds in ({"f"}, {"c"}) or (kinds <= {"i", "u"} and combine not in ("min", "max"))):
        raise NoFormula(f"has no formula for {value.dtype} values in an array of {dtype}")
    value = elementwise.astype(value, dtype)
    value = elementwise.negative(value) if ufunc is np.subtract else value

    def change(old: Tensor) -> tuple[Tensor, Tensor]:
        elements = subscript(old, items)
        return elements, spread(value, elements.shape, f"{ufunc.__name__}.at")

    return Written(target, change, _ON_BOOLS.get(combine, combine) if dtype == "bool" else combine)
