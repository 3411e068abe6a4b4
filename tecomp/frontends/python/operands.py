"""What NumPy's functions take, as tensors and scalar formulas; and what their rules give back."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.memory import Select
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.steps import Step
from tecomp.frontends.python.trees import flatten, map_leaves
from tecomp.frontends.python.writes import Change
from tecomp.ir import dtypes
from tecomp.lang.expr import Expr, Symbolic
from tecomp.lang.tensor import Tensor
from tecomp.ops import control, elementwise, joining, shapes
from tecomp.ops.operands import as_tensor, stage
from tecomp.ops.precision import promoted
from tecomp.ops.sizes import Needs, show


class NoFormula(Exception):
    """The call is one that NumPy may take, but that has no formula. The message says what is missing."""


class Fresh(NamedTuple):
    """A new array, even if its rank is 0. A rule that gives a bare tensor of rank 0 means a NumPy scalar."""

    tensor: Tensor


class Viewed(NamedTuple):
    """A view of `base`. With `unsure`, NumPy may copy instead, depending on the strides."""

    base: Array
    select: Select
    unsure: bool = False
    readonly: bool = False


class Written(NamedTuple):
    """A write to `target`. The call's result is `target` if `returned`, and else None."""

    target: Array
    change: Change
    combine: str = "set"
    returned: bool = False


def tensor_of(value: Any) -> Tensor:
    """`np.asarray(value)`."""
    if isinstance(value, Array):
        return value.tensor
    if isinstance(value, list | tuple | range):
        if not any(isinstance(leaf, Symbolic) for leaf in flatten(value)[0]):
            return tensor_of(np.array(value))
        pieces = [tensor_of(item) for item in value]
        return joining.stack([elementwise.astype(piece, promoted(*pieces)) for piece in pieces])
    if isinstance(value, Symbolic):
        return as_tensor(numbers.formula(value))
    array = np.array(value)
    if array.dtype.name not in dtypes.ALL:
        raise NoFormula(f"has no formula for values of type {type(value).__name__} and dtype {array.dtype}")
    return as_tensor(array if array.ndim else array[()])


def operand_of(value: Any) -> Any:
    """A tensor, or a scalar that stays weak if it is one of Python's numbers."""
    if isinstance(value, Expr) or type(value) in (bool, int, float, complex):
        return numbers.formula(value)
    return value if isinstance(value, np.generic) and value.dtype.name in dtypes.ALL else tensor_of(value)


def converted(value: Any, dtype: str) -> Tensor:
    """`value` as assignment stores it in an array of `dtype`."""
    if isinstance(value, list | tuple) and any(isinstance(leaf, Symbolic) for leaf in flatten(value)[0]):
        return joining.stack([converted(item, dtype) for item in value])
    if not isinstance(value, Symbolic):
        return tensor_of(np.array(value, dtypes.to_numpy(dtype)))
    if isinstance(value, Number):
        if value.kind is complex and dtypes.kind(dtype) not in "cb":
            raise TypeError(f"a complex number cannot be stored as {dtype}")
        if dtypes.is_integer(dtype):
            whole = numbers.operate(int, value) if value.kind is float else value
            if not isinstance(value := numbers.fitted(whole, *dtypes.integer_range(dtype)), Number):
                return converted(value, dtype)
    return elementwise.astype(tensor_of(value), dtype)


def spread(value: Tensor, shape: Any, what: str) -> Tensor:
    """`value`, broadcast for assignment to `shape`: leading axes of size 1 may be dropped."""
    if (extra := value.ndim - len(shape)) > 0:
        needs, source = Needs(what), value
        for size in value.shape[:extra]:
            needs.that(size == 1, f"{show(value.shape)} has too many axes")
        value = stage(what, value.shape[extra:], lambda *i: source(*[0] * extra, *i), needs)
    return shapes.broadcast_to(value, shape)


def size_of(value: Any) -> Any:
    """Integers and formulas of sizes, in place of traced values, in any container."""
    if isinstance(value, Array) and value.ndim:
        value = list(value) if value.window.step.data else value.tolist()
    return map_leaves(_size, value)


def _size(value: Any) -> Any:
    if isinstance(value, Array) and not value.window.step.data:
        value = numbers.from_step(Step(operator.index, value.window.step), "size")
        value = numbers.fitted(value, numbers.LEAST + 1, numbers.GREATEST)
    if not isinstance(value, Array | Number) or (isinstance(value, Number) and control.is_size_formula(value.node)):
        return numbers.formula(value)
    if dtypes.kind(str(value.dtype)) not in "iu":
        raise TypeError(f"a size or a slice's bound must be an integer, but is {value.dtype}")
    formulas, key = current().formulas, ("size", value.node)
    if key not in formulas:
        formulas[key] = control.size_from(value.tensor if isinstance(value, Array) else value.formula)
    return formulas[key]


def fixed(value: Any, use: str = "an axis or an option") -> Any:
    """Plain values in place of traced ones, in any container, behind guards."""

    def leaf(x: Any) -> Any:
        if isinstance(x, Number) and x.step is None and current().options.joins:
            return x.formula  # the operator says what it needs
        return x.fixed(use, operator.methodcaller("tolist")) if isinstance(x, Array) else numbers.fixed(x, use)

    return map_leaves(leaf, value)
