"""Functions that change a value's type, or ask for it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import Array, attribute, method
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.functions.rules import (
    Rule,
    as_array,
    itself,
    on_samples,
)
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    Viewed,
    converted,
    fixed,
    tensor_of,
)
from tecomp.ir import dtypes
from tecomp.ops import elementwise, shapes


def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: Any = False, ndmin: Any = 0
) -> Any:
    kept = isinstance(object, Array) and not object.is_scalar and not copy and (dtype is None or object.dtype == dtype)
    added = tuple(range(fixed(ndmin) - tensor_of(object).ndim)) if ndmin else ()
    select = functools.partial(shapes.expand_dims, axis=added) if added else itself
    if kept:
        sure = order in ("K", "A", None)
        return object if sure and not added else Viewed(object, select, unsure=not sure)
    if copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return Fresh(select(tensor_of(object) if dtype is None else converted(object, dtypes.canonical(dtype))))


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


def _astype(
    x: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {x.dtype!r} to {np.dtype(dtype)!r} according to the rule {casting!r}"
        )
    return elementwise.astype(x.tensor, dtype) if x.is_scalar else _array(x, dtype, copy=copy or None, order=order)


def _item(x: Array, *position: Any) -> Any:
    if not x.window.step.data:
        raise NoFormula("runs in Python")
    key = position[0] if len(position) == 1 else position
    element = (
        (x[key] if isinstance(key, tuple) else x.ravel()[key]).tensor if position else shapes.reshape(x.tensor, ())
    )
    if element.dtype == "uint64":
        current().check(element > numbers.GREATEST, OverflowError, "a Python integer from data needs more than 64 bits")
    return Number(element().astype(numbers.DTYPES[numbers.weak_kind(element())]).node, None)


def _to_python(function: Callable[..., Any]) -> Rule:
    """`float(x)` and its kin."""

    def rule(x: Array, *digits: Any) -> Any:
        if x.ndim and function in (math.floor, math.ceil, math.trunc, round):  # tensors took these before arrays did
            return function(x.tensor, *digits)
        if digits:
            return np.round(x, *digits)
        if x.ndim:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        return numbers.operate(function, _item(x))

    return rule


def _scalar_type(kind: type) -> Rule:
    return lambda x: converted(x, dtypes.canonical(kind))


RULES: dict[Any, Rule] = {
    **{function: _to_python(function) for function in (int, float, complex, round, math.floor, math.ceil, math.trunc)},
    **{kind: _scalar_type(kind) for kind in set(np.sctypeDict.values()) if np.dtype(kind).name in dtypes.ALL},
    **{
        f: functools.partial(on_samples, f)
        for f in (np.isscalar, np.result_type, np.iscomplexobj, np.isrealobj, np.iterable, np.can_cast)
    },
    attribute("device"): lambda x: "cpu",
    np.from_dlpack: lambda x, *, copy=None: _array(x, copy=True) if copy else Viewed(as_array(x), itself),
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1),
    np.asfortranarray: lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1),
    np.copy: lambda a, order="K": Fresh(tensor_of(a)),
    method("copy"): lambda x, order="C": x.tensor if x.is_scalar else Fresh(x.tensor),
    np.astype: lambda x, dtype, copy=True: _astype(x, dtype, copy=copy),
    method("astype"): _astype,
    method("item"): _item,
    np.shape: lambda a: as_array(a).shape,
    np.ndim: lambda a: as_array(a).ndim,
    np.size: lambda a, axis=None: as_array(a).size if axis is None else as_array(a).shape[fixed(axis)],
}
