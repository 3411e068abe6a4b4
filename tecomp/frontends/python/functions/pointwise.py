"""Functions that work element by element, but are no ufuncs; and Python's operators."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers, ufuncs
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    call,
    differ,
    holds,
    itself,
    same_name,
    weak_or_array,
)
from tecomp.frontends.python.functions.selection import nonzero
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    Viewed,
    converted,
    operand_of,
    spread,
    tensor_of,
)
from tecomp.ir import dtypes
from tecomp.ops import elementwise, shapes

RULES = Table()


def _unchanged_if(kinds: str, rule: Rule) -> Rule:
    """For a function that may give the array itself when its dtype leaves nothing to do."""

    def checked(a: Any, *args: Any, **options: Any) -> Any:
        result = rule(a, *args, **options)
        if isinstance(a, Array) and not a.is_scalar and a.dtype.kind in kinds and result is a.tensor:
            return Viewed(a, itself, unsure=True)
        return result

    return checked


def _conjugate(x: Array) -> Any:
    return ufuncs.apply(np.conjugate, x) if x.dtype.kind == "c" else x


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    dtype = elementwise.where(*map(operand_of, (condition, *choices))).dtype
    if dtypes.is_integer(dtype):
        choices = tuple([numbers.fitted(x, *dtypes.integer_range(dtype)) for x in choices])
    return Fresh(elementwise.where(*map(operand_of, (condition, *choices))))


@RULES.new(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = list(map(as_array, condlist)), list(map(weak_or_array, [*choicelist, default]))
    if not conditions or len(conditions) != len(choices) - 1 or any(x.dtype != bool for x in conditions):
        raise NoFormula("has a formula only for as many choices as arrays of bools")
    dtype = call(np.result_type, *choices)
    *others, result = [as_array(choice).astype(dtype) for choice in choices]
    for condition, choice in zip(conditions[::-1], others[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


@RULES.new(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y, relative, absolute = map(weak_or_array, (a, b, rtol, atol))
    y = y * 1.0 if numbers.is_number(y) else y.astype(np.result_type(y.dtype, 1.0))
    is_close = (np.less_equal(abs(x - y), absolute + relative * abs(y)) & np.isfinite(y)) | np.equal(x, y)
    return is_close | (np.isnan(x) & np.isnan(y)) if equal_nan else is_close


@RULES.of(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan).all().item()


@RULES.of(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = as_array(a1), as_array(a2)
    if holds(differ(x.shape, y.shape)):
        return False
    return ((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y).all().item()


@RULES.new(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    array = as_array(x)
    if array.dtype.kind == "c":
        raise NoFormula("has no formula for complex numbers")
    if array.dtype.kind != "f":
        return array[()]
    result, limits = array, np.finfo(array.dtype)
    values = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    for found, value in zip((np.isnan(array), array == math.inf, array == -math.inf), values, strict=True):
        result = np.where(
            found, as_array(spread(converted(value, array.dtype.name), array.tensor.shape, "nan_to_num")), result
        )
    return result[()]


@RULES.new(np.angle)
def _angle(z: Any, deg: Any = False) -> Any:
    x = as_array(z)
    angle = np.arctan2(x.imag if x.dtype.kind == "c" else 0, x.real)
    return angle * (180 / math.pi) if deg else angle


def _is_infinity(value: float) -> Rule:
    def rule(x: Any) -> Any:
        if as_array(x).dtype.kind == "c":
            raise TypeError("This operation is not supported for complex values because it would be ambiguous.")
        return as_array(x) == value

    return rule


def outer(ufunc: np.ufunc, A: Any, B: Any, /, **options: Any) -> Any:
    """`ufunc.outer`. Python's numbers are not weak here."""
    x, y = tensor_of(A), tensor_of(B)
    return ufuncs.apply(ufunc, shapes.expand_dims(x, range(-y.ndim, 0)), y, **options)


RULES |= {
    **{function: functools.partial(ufuncs.by_operator, function) for function in ufuncs.OPERATORS | ufuncs.IN_PLACE},
    **dict.fromkeys((np.round, np.around, method("round")), _unchanged_if("iu", same_name("round"))),
    **dict.fromkeys((method("conj"), method("conjugate")), _conjugate),
    method("clip"): same_name("clip"),
    np.where: _where,
    np.isposinf: _is_infinity(math.inf),
    np.isneginf: _is_infinity(-math.inf),
    np.isreal: lambda x: as_array(x).imag == 0,
    np.iscomplex: lambda x: as_array(x).imag != 0,
}
