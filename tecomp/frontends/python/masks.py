"""Masks that depend on data. What one selects has no size while tracing, so it stays in place beside its mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tecomp.errors import DefinitionError, ShapeError, public
from tecomp.frontends.python import ufuncs
from tecomp.frontends.python.capture import Traced, current, refusal
from tecomp.frontends.python.memory import restated
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import NoFormula, operand_of, spread
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import elementwise, reductions, shapes
from tecomp.ops.operands import stage
from tecomp.ops.sizes import Needs, same
from tecomp.ops.slicing import subscript


class Selection(np.lib.mixins.NDArrayOperatorsMixin, Traced):
    """The elements of `whole` where `mask` holds. The mask's axes come before the last `after` of `whole`."""

    def __init__(self, whole: Tensor, mask: Tensor, after: int) -> None:
        self.whole, self.mask, self.after = whole, mask, after

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes.to_numpy(self.whole.dtype)

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.ndim + 1

    def refusal(self) -> DefinitionError:
        return refusal(
            "what a boolean mask selects has a size that depends on data, so it can only be computed with element by "
            "element, and assigned under the same mask; for anything else use np.where"
        )

    def astype(self, dtype: Any) -> Selection:
        return Selection(elementwise.astype(self.whole, dtype), self.mask, self.after)

    def copy(self) -> Selection:
        return Selection(self.whole, self.mask, self.after)

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (None,), **options: Any) -> Any:
        (target,) = out
        if method != "__call__" or ufunc.signature or not isinstance(target, Selection | None):
            raise self.refusal()
        try:
            operands = list(map(self.aligned, inputs))
            whole = ufuncs.computed(ufunc, operands, None if target is None else target.dtype, **options)
        except NoFormula:
            raise self.refusal() from None
        if target is None:
            return Selection(whole, self.mask, self.after)
        target.whole = spread(elementwise.astype(whole, target.whole.dtype), self.aligned(target).shape, "out")
        return target

    def aligned(self, value: Any) -> Any:
        """An operand, with axes of size 1 in place of the mask's."""
        if isinstance(value, Selection):
            if value.mask is not self.mask or value.after != self.after:
                raise self.refusal()
            return value.whole
        operand = value if isinstance(value, Number) else operand_of(value)
        if not isinstance(operand, Tensor) or operand.ndim <= self.after:
            return operand
        axis = operand.ndim - self.after - 1
        if not same(operand.shape[axis], 1):
            raise self.refusal()
        return shapes.expand_dims(operand, range(axis, axis + self.mask.ndim - 1))

    @public
    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise self.refusal()

    __array__ = __array_function__ = __len__ = __getitem__ = __setitem__ = __iter__ = __format__ = __bool__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self._refuse()


def is_plain(items: Sequence[Any], masks: Sequence[int]) -> bool:
    """Whether a key has one mask, and no other array."""
    others = [item for at, item in enumerate(items) if at not in masks]
    return len(masks) == 1 and not any(isinstance(item, Tensor) and item.ndim for item in others)


def first_axis(items: Sequence[Any], at: int, rank: int) -> int:
    """The first axis that item `at` of a key indexes."""

    def axes(some: Sequence[Any]) -> int:
        used = [item for item in some if item is not None and item is not Ellipsis]
        return sum([item.ndim if isinstance(item, Tensor) and item.dtype == "bool" else 1 for item in used])

    if not items[at].ndim:
        raise NoFormula("has no formula for an index that is one bool")
    return rank - axes(items[at:]) if any(item is Ellipsis for item in items[:at]) else axes(items[:at])


def requiring(x: Tensor, needs: Needs) -> Tensor:
    return restated(x, x.shape, needs)


def select(x: Tensor, items: Sequence[Any], masks: Sequence[int]) -> Selection:
    if not is_plain(items, masks):
        raise NoFormula("has no formula for a mask that depends on data beside another mask or array of indices")
    (at,), mask = masks, items[masks[0]]
    first = first_axis(items, at, x.ndim)
    needs = Needs("index")
    needs.equal_shapes(x.shape[first : first + mask.ndim], mask.shape, "a mask must match the axes that it indexes")
    whole = requiring(subscript(x, (*items[:at], *[slice(None)] * mask.ndim, *items[at + 1 :])), needs)
    picks = [
        place for place, item in enumerate(items) if not (item is None or item is Ellipsis or isinstance(item, slice))
    ]
    before = first + sum([1 if item is None else -(place in picks) for place, item in enumerate(items[:at])])
    if picks[-1] - picks[0] >= len(picks):  # integers stand apart from it, so NumPy puts its axis first
        own = range(before, before + mask.ndim)
        whole, before = shapes.transpose(whole, [*own, *[axis for axis in range(whole.ndim) if axis not in own]]), 0
    return Selection(whole, mask, whole.ndim - before - mask.ndim)


def assign(x: Tensor, items: Sequence[Any], masks: Sequence[int], value: Any) -> tuple[Tensor, Tensor]:
    """The part of `x` that the key may reach, and its new value."""
    chosen = select(x, items, masks)
    old, mask = chosen.whole, chosen.mask
    if isinstance(value, Tensor) and value.ndim > chosen.after and not same(value.shape[-chosen.after - 1], 1):
        new = _dealt(value, chosen)
    else:
        new = elementwise.astype(chosen.aligned(value), old.dtype)
    condition = shapes.expand_dims(mask, range(-chosen.after, 0)) if chosen.after else mask
    return old, restated(elementwise.where(condition, spread(new, old.shape, "assignment"), old), old.shape)


def _dealt(values: Tensor, chosen: Selection) -> Tensor:
    """Each selected position takes the next of the values."""
    mask, axis = chosen.mask, values.ndim - chosen.after - 1
    count, length = reductions.sum(mask), values.shape[axis]
    failed = stage("mismatch", (), lambda: te.all(count() != length, length != 1))
    current().check(failed, ShapeError, "the number of values is not the number of elements that the mask selects")
    turn = shapes.reshape(reductions.cumsum(mask), mask.shape)

    def formula(*i: Any) -> Any:
        place = te.maximum(te.minimum(turn(*i[axis : axis + mask.ndim]), length) - 1, 0)
        element = values(*i[:axis], place, *i[axis + mask.ndim :])
        return te.if_then_else(length > 0, element, te.const(0, values.dtype))

    return stage("dealt", (*values.shape[:axis], *mask.shape, *values.shape[axis + 1 :]), formula)
