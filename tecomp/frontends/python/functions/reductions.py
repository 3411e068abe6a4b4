"""Reductions and running totals, those of ufuncs and those that skip NaN too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.frontends.python import ufuncs
from tecomp.frontends.python.arrays import method
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    axes_of,
    axis_of,
    call,
    delivered,
    forbid,
    is_empty,
    on_samples,
    same_name,
)
from tecomp.frontends.python.functions.views import along
from tecomp.frontends.python.operands import (
    NoFormula,
    converted,
    fixed,
    tensor_of,
)
from tecomp.frontends.python.ufunc_formulas import formulas_of
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, elementwise, joining, reductions, shapes
from tecomp.ops.methods import FUNCTIONS
from tecomp.ops.operands import replaced, stage
from tecomp.ops.precision import inexact
from tecomp.ops.sizes import simplified

RULES = Table()

_UNSET: Any = object()
_NAMES: dict[Any, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_xor)


def _axis(x: Any, axis: Any) -> Any:
    """An array of rank 0 may be reduced along axis 0 or -1."""
    axis = fixed(axis)
    return None if not x.ndim and isinstance(axis, int | np.integer) and axis in (0, -1) else axis


def _masked(x: Any, where: Any, other: Any) -> Any:
    if where is True:
        return x
    if (mask := as_array(where)).dtype != bool:
        raise TypeError(f"where= takes bools, not {mask.dtype}")
    return np.where(np.broadcast_to(mask, x.shape), x, other)


def _combiner(ufunc: np.ufunc, dtype: str) -> Callable[[Any, Any], Any]:
    types = ufuncs.loop_dtypes(ufunc, [te.const(0, dtype)] * 2, None)
    if set(types) != {dtype} or not (found := formulas_of(ufunc, types)):
        raise NoFormula(f"has no formula for {dtype}")
    return lambda a, b: found[0](a, b).astype(dtype)


def reduce(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: Any = False,
    initial: Any = _UNSET, where: Any = True,
) -> Any:  # fmt: skip
    x, keepdims = as_array(array), bool(fixed(keepdims))
    axes = axes_of(_axis(x, axis), x.ndim)
    kind = on_samples(ufunc.reduce, x, axis=axes, dtype=dtype).dtype
    has_start, has_mask = initial is not _UNSET, where is not True
    if initial is None or (has_mask and not has_start and ufunc.identity is None):
        raise NoFormula("has no formula for a reduction with no first value")
    first = as_array(converted(initial, kind.name)) if has_start else None
    if first is not None and first.ndim:
        raise ValueError("setting an array element with a sequence.")
    if has_mask:
        x = _masked(x.astype(kind), where, first if ufunc.identity is None else np.array(ufunc.identity).astype(kind))
    result = _reduced(ufunc, x, axes, kind.name, first)
    return delivered(shapes.expand_dims(result, axes) if keepdims and axes else result, _only(out))


def _only(out: Any) -> Any:
    return out[0] if isinstance(out, tuple) and len(out) == 1 else out


def _reduced(ufunc: np.ufunc, x: Any, axes: tuple[int, ...], dtype: str, first: Any) -> Tensor:
    name, values = _NAMES.get(ufunc), elementwise.astype(x.tensor, dtype)
    if name in ("sum", "prod"):
        result = FUNCTIONS[name](x.tensor, axes, dtype)
    elif name in ("min", "max") and first is not None:
        result = reductions.reduced(name, getattr(te, name), values, axes)
    elif name:
        result = FUNCTIONS[name](values, axes)
    elif ufunc in _BITWISE:
        start = np.array(ufunc.identity).astype(dtype).item()
        reducer = te.comm_reducer(_combiner(ufunc, dtype), lambda kind: te.const(start, kind), ufunc.__name__)
        result = reductions.reduced(ufunc.__name__, reducer, values, axes)
    elif ufunc in (np.fmin, np.fmax):
        result = _extreme_of_numbers(ufunc, as_array(values), axes, first)
    elif ufunc is np.logaddexp:
        result = reductions.logsumexp(values, axes)
    elif len(axes) == 1 and first is None and not is_empty(x):
        forbid(x.shape[axes[0]] == 0, ValueError, f"zero-size array to reduction operation {ufunc.__name__}")
        result = along(as_array(_scanned(ufunc, values, axes[0])), axes[0], -1).tensor
    else:
        raise NoFormula("has a formula only along one axis that is not empty, and without initial= or where=")
    return tensor_of(result if first is None else ufunc(first, as_array(result)))


def _extreme_of_numbers(ufunc: np.ufunc, x: Any, axes: tuple[int, ...], first: Any) -> Any:
    plain, worst = (np.minimum, math.inf) if ufunc is np.fmin else (np.maximum, -math.inf)
    if x.dtype.kind == "c":
        raise NoFormula("has no formula for complex numbers")
    if not dtypes.is_float(x.dtype.name):
        return _reduced(plain, x, axes, x.dtype.name, first)
    start = None if first is None else as_array(converted(worst, x.dtype.name))
    best = _reduced(plain, np.where(np.isnan(x), worst, x), axes, x.dtype.name, start)
    return np.where(np.isnan(x).all(axes), math.nan, as_array(best)).astype(x.dtype)


def _scanned(ufunc: np.ufunc, x: Tensor, axis: int) -> Tensor:
    combine, size, others = _combiner(ufunc, x.dtype), x.shape[axis], replaced(x.shape, axis)
    state = te.placeholder((simplified(te.maximum(size, 1)), *others), x.dtype, name="so_far")  # it has a first step

    def term(step: Any, i: tuple[Any, ...]) -> Any:
        return te.if_then_else(step < size, x(*i[:axis], step, *i[axis:]), te.const(0, x.dtype))

    first = stage("first", (1, *others), lambda t, *i: term(t, i))
    later = stage("later", state.shape, lambda t, *i: combine(state(t - 1, *i), term(t, i)))
    steps = te.scan(first, later, state, name=ufunc.__name__)
    return stage(ufunc.__name__, x.shape, lambda *i: steps(i[axis], *replaced(i, axis)))


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x = as_array(array)
    kind = on_samples(ufunc.accumulate, x, axis=fixed(axis), dtype=dtype).dtype.name
    (axis,) = axes_of(axis, x.ndim)
    if ufunc is np.add:
        return delivered(reductions.cumsum(x.tensor, axis, kind), _only(out))
    return delivered(_scanned(ufunc, elementwise.astype(x.tensor, kind), axis), _only(out))


def _without_nan(x: Any, other: Any) -> Any:
    return np.where(np.isnan(x), other, x) if x.dtype.kind in "fc" else x


def _total(ufunc: np.ufunc, skips_nan: bool = False) -> Rule:
    def rule(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, initial: Any = _UNSET,
        where: Any = True,
    ) -> Any:  # fmt: skip
        x = _without_nan(as_array(a), ufunc.identity) if skips_nan else a
        return reduce(ufunc, x, axis, dtype, out, keepdims, initial, where)

    return rule


def _extreme(ufunc: np.ufunc) -> Rule:
    def rule(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = _UNSET, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return rule


def _truth(ufunc: np.ufunc) -> Rule:
    def rule(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
        return reduce(ufunc, a, axis, bool, out, keepdims, where=where)

    return rule


def _running(ufunc: np.ufunc, skips_nan: bool = False) -> Rule:
    def rule(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        x = _without_nan(as_array(a), ufunc.identity) if skips_nan else as_array(a)
        return accumulate(
            ufunc, np.ravel(x) if axis is None or not x.ndim else x, 0 if axis is None else axis, dtype, out
        )

    return rule


def _cumulative(ufunc: np.ufunc) -> Rule:
    def rule(x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False) -> Any:
        array = np.atleast_1d(as_array(x))
        if axis is None and array.ndim > 1:
            raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
        axis = axis_of(0 if axis is None else axis, array.ndim)
        result = accumulate(ufunc, array, axis, dtype)
        if include_initial:
            first = creation.full(replaced(result.shape, axis, 1), ufunc.identity, result.dtype)
            result = joining.concatenate([first, result], axis)
        return delivered(result, out)

    return rule


def _position(name: str, worst: float | None = None) -> Rule:
    """`worst` takes the place of NaN."""

    def rule(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = as_array(a)
        axis = _axis(x, axis)
        if worst is not None and x.dtype.kind in "fc":
            forbid(np.isnan(x).all(axis), ValueError, "All-NaN slice encountered")
            x = _without_nan(x, worst)
        return same_name(name)(x, axis, keepdims=keepdims, out=out)

    return rule


def _counted(x: Any, where: Any, skips_nan: bool) -> Any:
    """Which elements count. It is True if all do."""
    present = ~np.isnan(x) if skips_nan and x.dtype.kind in "fc" else True
    return present if where is True else _masked(call(np.broadcast_to, present, x.shape), where, False)


def _mean_of_some(x: Any, counted: Any, axis: Any, dtype: Any, keepdims: Any, ddof: Any = 0) -> Any:
    total = x.sum(axis, dtypes.working(dtype), keepdims=keepdims, where=counted)
    return (total / np.maximum(counted.sum(axis, keepdims=keepdims) - ddof, 0)).astype(total.dtype)


def _inexact(x: Any, dtype: Any) -> str:
    if dtype is not None and (np.dtype(dtype).kind, x.dtype.kind == "c") not in (("f", False), ("c", True)):
        raise NoFormula(f"has no formula with dtype={np.dtype(dtype)}")
    return inexact(x.dtype.name) if dtype is None else dtypes.canonical(dtype)


def _mean(skips_nan: bool) -> Rule:
    def rule(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        x = as_array(a)
        if (counted := _counted(x, where, skips_nan)) is True:
            return same_name("mean")(x, axis, dtype, keepdims=keepdims, out=out)
        kind = _inexact(x, dtype)
        return delivered(_mean_of_some(x, counted, axis, kind, keepdims).astype(kind), out)

    return rule


def _spread(name: str, skips_nan: bool) -> Rule:
    def rule(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False, *,
        where: Any = True, correction: Any = _UNSET,
    ) -> Any:  # fmt: skip
        if correction is not _UNSET:
            forbid(ddof != 0, ValueError, "ddof and correction can't be provided simultaneously.")
            ddof = correction
        x = as_array(a)
        if (counted := _counted(x, where, skips_nan)) is True:
            return same_name(name)(x, axis, dtype, ddof=ddof, keepdims=keepdims, out=out)
        kind = _inexact(x, dtype)
        deviation = np.where(counted, x - _mean_of_some(x, counted, axis, kind, keepdims=True), 0)
        result = _mean_of_some(deviation * deviation.conj(), counted, axis, kind, keepdims, ddof).real
        if skips_nan and x.dtype.kind in "fc":
            result = np.where(counted.sum(axis, keepdims=keepdims) > ddof, result, math.nan)[()]
        result = np.sqrt(result) if name == "std" else result
        return delivered(result.astype(dtypes.component(kind) if dtype is None else kind), out)

    return rule


@RULES.new(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = as_array(a)
    return delivered(x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims), out)


@RULES.new(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = as_array(a).astype(bool).sum(axis, keepdims=keepdims)
    is_python_int = (
        axis is None and not keepdims and not isinstance(np.count_nonzero(0), np.generic)
    )  # before NumPy 2.3
    return count.item() if is_python_int else count


@RULES.new(np.trace, method("trace"))
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return reduce(np.add, np.diagonal(as_array(a), offset, axis1, axis2), -1, dtype, out)


_WITH_METHODS = {
    "sum": _total(np.add), "prod": _total(np.multiply), "min": _extreme(np.minimum), "max": _extreme(np.maximum),
    "any": _truth(np.logical_or), "all": _truth(np.logical_and), "argmin": _position("argmin"),
    "argmax": _position("argmax"), "cumsum": _running(np.add), "cumprod": _running(np.multiply),
    "mean": _mean(False), "var": _spread("var", False), "std": _spread("std", False),
}  # fmt: skip
_OTHERS = {
    "amin": _extreme(np.minimum), "amax": _extreme(np.maximum),
    "nanmin": _extreme(np.fmin), "nanmax": _extreme(np.fmax),
    "nansum": _total(np.add, True), "nanprod": _total(np.multiply, True), "nanmean": _mean(True),
    "nanvar": _spread("var", True), "nanstd": _spread("std", True),
    "nanargmin": _position("argmin", math.inf), "nanargmax": _position("argmax", -math.inf),
    "nancumsum": _running(np.add, True), "nancumprod": _running(np.multiply, True),
    "cumulative_sum": _cumulative(np.add), "cumulative_prod": _cumulative(np.multiply),
}  # fmt: skip
for _name, _rule in (_WITH_METHODS | _OTHERS).items():
    RULES.new(getattr(np, _name), *[method(_name)] * (_name in _WITH_METHODS))(_rule)
RULES[np.linalg.trace] = lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype)
