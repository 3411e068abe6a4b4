"""Boolean masks that depend on data.

What one selects is an array whose size data decides. It also remembers where its elements lay, so that arithmetic, a
sum or an assignment under the same mask can work on them in place, and the selection itself is never made.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecomp.errors import ShapeError
from tecomp.frontends.python import ufuncs
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.memory import restated
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import NoFormula, Written, operand_of, spread
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import elementwise, reductions, selection, shapes
from tecomp.ops.operands import stage
from tecomp.ops.sizes import Needs, product, same
from tecomp.ops.slicing import subscript

_TOTALS = {np.sum: False, method("sum"): False, np.mean: True, method("mean"): True}  # whether each is a mean


class _Selection(NamedTuple):
    """The elements of `whole` where `mask` holds. The mask's axes come before the last `after` of `whole`."""

    whole: Tensor
    mask: Tensor
    after: int

    @property
    def condition(self) -> Tensor:
        return shapes.expand_dims(self.mask, range(-self.after, 0)) if self.after else self.mask

    def aligned(self, value: Any) -> Any:
        """An operand, with axes of size 1 in place of the mask's. None if it varies along the selected axis."""
        operand = value if isinstance(value, Number) else operand_of(value)
        if (other := _selection_of(operand)) is not None and other.mask is self.mask and other.after == self.after:
            return other.whole
        if not isinstance(operand, Tensor) or operand.ndim <= self.after:
            return operand
        axis = operand.ndim - self.after - 1
        if not same(operand.shape[axis], 1):
            return None
        return shapes.expand_dims(shapes.squeeze(operand, axis), range(axis, axis + self.mask.ndim))

    def gathered(self) -> Tensor:
        whole, places = self.whole, coordinates(self.mask)
        axis = whole.ndim - self.after - self.mask.ndim
        shape = (*whole.shape[:axis], *_positions(self.mask).shape, *whole.shape[axis + self.mask.ndim :])
        result = stage("selected", shape, lambda *i: whole(*i[:axis], *[x(i[axis]) for x in places], *i[axis + 1 :]))
        current().formulas["selection", result.node] = self
        return result


def _selection_of(value: Any) -> _Selection | None:
    return current().formulas.get(("selection", value.node)) if isinstance(value, Tensor) else None


def in_place_of(tensor: Tensor) -> Tensor:
    """`tensor`, or what it is selected from."""
    return (_selection_of(tensor) or [tensor])[0]


def _positions(mask: Tensor) -> Tensor:
    """One mask selects one number of elements, wherever it is used."""
    formulas: dict[Any, Tensor] = current().formulas
    if ("positions", mask.node) not in formulas:
        formulas["positions", mask.node] = selection.positions(mask)
    return formulas["positions", mask.node]


def coordinates(mask: Tensor) -> list[Tensor]:
    """`np.nonzero(mask)`."""
    flat = _positions(mask)

    def along(axis: int) -> Tensor:
        stride, size = te.maximum(product(mask.shape[axis + 1 :]), 1), te.maximum(mask.shape[axis], 1)
        return stage("positions", flat.shape, lambda k: flat(k) // stride % size if axis else flat(k) // stride)

    return [flat] if mask.ndim == 1 else list(map(along, range(mask.ndim)))


def in_place(function: Any, args: Sequence[Any]) -> Tensor | Written | None:
    """The result of an operator, a ufunc, a sum or a mean, if it can be had without making the selection."""
    chosen = next(filter(None, [_selection_of(x.tensor) for x in args if isinstance(x, Array)]), None)
    if chosen is None:
        return None
    if function in _TOTALS and len(args) == 1 and chosen.whole.dtype in ("float32", "float64", "int64"):
        zero = np.zeros((), chosen.whole.dtype)[()]
        total = reductions.sum(elementwise.where(chosen.condition, chosen.whole, zero))
        count = reductions.sum(shapes.broadcast_to(chosen.condition, chosen.whole.shape))
        return total / count.astype(total.dtype) if _TOTALS[function] else total
    ufunc = function if isinstance(function, np.ufunc) else (ufuncs.OPERATORS | ufuncs.IN_PLACE).get(function)
    if ufunc is None or ufunc.signature or (ufunc.nin, ufunc.nout) != (len(args), 1):
        return None
    operands: list[Any] = [None if isinstance(x, str | None) else chosen.aligned(x) for x in args]
    if any(x is None for x in operands) or any(isinstance(x, Tensor) and x.dtype == "bool" for x in operands[:1]):
        return None
    if function not in ufuncs.IN_PLACE:
        return chosen._replace(whole=ufuncs.computed(ufunc, operands, None)).gathered()
    if _selection_of(args[0].tensor) is None:
        return None
    whole = elementwise.astype(ufuncs.computed(ufunc, operands, args[0].dtype), args[0].dtype)
    new = chosen._replace(whole=spread(whole, operands[0].shape, "out")).gathered()
    return Written(args[0], lambda old: (old, new), returned=True)


def is_plain(items: Sequence[Any], masks: Sequence[int]) -> bool:
    """Whether a key has one mask, and no other array."""
    others = [item for at, item in enumerate(items) if at not in masks]
    return len(masks) == 1 and not any(isinstance(item, Tensor) and item.ndim for item in others)


def first_axis(items: Sequence[Any], at: int, rank: int) -> int:
    """The first axis that item `at` of a key indexes."""

    def axes(some: Sequence[Any]) -> int:
        used = [item for item in some if item is not None and item is not Ellipsis]
        return sum([item.ndim if isinstance(item, Tensor) and item.dtype == "bool" else 1 for item in used])

    return rank - axes(items[at:]) if any(item is Ellipsis for item in items[:at]) else axes(items[:at])


def fitting(x: Tensor, items: Sequence[Any], at: int) -> Needs:
    """That the mask at `at` has the shape of the axes that it indexes."""
    needs, first, mask = Needs("index"), first_axis(items, at, x.ndim), items[at]
    if not mask.ndim and not is_plain(items, [at]):
        raise NoFormula("has no formula for an index that is one bool, beside an array of indices")
    needs.equal_shapes(x.shape[first : first + mask.ndim], mask.shape, "a mask must match the axes that it indexes")
    return needs


def _selection(x: Tensor, items: Sequence[Any], at: int) -> _Selection:
    mask, needs = items[at], fitting(x, items, at)
    whole = subscript(x, (*items[:at], *[slice(None)] * mask.ndim, *items[at + 1 :]))
    whole = restated(whole, whole.shape, needs)
    picks = [place for place, item in enumerate(items) if not isinstance(item, slice | None) and item is not Ellipsis]
    before = first_axis(items, at, x.ndim)
    before += sum([1 if item is None else -(place in picks) for place, item in enumerate(items[:at])])
    if picks[-1] - picks[0] >= len(picks):  # integers stand apart from it, so NumPy puts its axis first
        own = range(before, before + mask.ndim)
        whole, before = shapes.transpose(whole, [*own, *[axis for axis in range(whole.ndim) if axis not in own]]), 0
    return _Selection(whole, mask, whole.ndim - before - mask.ndim)


def select(x: Tensor, items: Sequence[Any], at: int) -> Tensor:
    """For a plain key, whose mask is at `at`."""
    return _selection(x, items, at).gathered()


def assign(x: Tensor, items: Sequence[Any], at: int, value: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """The part of `x` that a plain key may reach, and its new value."""
    chosen = _selection(x, items, at)
    old, new = chosen.whole, chosen.aligned(value)
    new = elementwise.astype(_dealt(value, chosen) if new is None else new, dtypes.canonical(dtype))
    return old, restated(elementwise.where(chosen.condition, spread(new, old.shape, "assignment"), old), old.shape)


def _dealt(values: Tensor, chosen: _Selection) -> Tensor:
    """Each selected position takes the next of the values."""
    mask, axis = chosen.mask, values.ndim - chosen.after - 1
    count, length = reductions.sum(mask), values.shape[axis]
    failed = te.all(count() != length, length != 1)
    current().check(failed, ShapeError, "the number of values is not the number of elements that the mask selects")
    turn = shapes.reshape(reductions.cumsum(mask), mask.shape)

    def formula(*i: Any) -> Any:
        place = te.maximum(te.minimum(turn(*i[axis : axis + mask.ndim]), length) - 1, 0)
        element = values(*i[:axis], place, *i[axis + mask.ndim :])
        return te.if_then_else(length > 0, element, te.const(0, values.dtype))

    return stage("dealt", (*values.shape[:axis], *mask.shape, *values.shape[axis + 1 :]), formula)
