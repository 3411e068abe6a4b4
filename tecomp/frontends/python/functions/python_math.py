"""The functions of Python's `math`, on numbers that come from an array's data."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    call,
    forbid,
)
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import (
    NoFormula,
)
from tecomp.frontends.python.trees import flatten
from tecomp.frontends.python.ufunc_formulas import formulas_of
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.expr import Symbolic, as_expr
from tecomp.ops import bits

RULES = Table()

_FROM_TE = "exp expm1 log1p log2 log10 sqrt cbrt sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
_FROM_TE += " erf erfc gamma fmod isnan isinf isfinite"
_FROM_NUMPY = "fabs exp2 copysign nextafter degrees radians modf frexp"
_OVERFLOWING = "exp expm1 exp2 sinh cosh gamma lgamma pow ldexp".split()


def _float(value: Any) -> Any:
    """As a formula."""
    number = call(float, value) if isinstance(value, Array) else value
    if not numbers.is_number(number) and not isinstance(number, np.integer | np.floating | np.bool_):
        raise NoFormula(f"has no formula for a {type(number).__name__}")
    if call(np.iscomplexobj, number):
        raise TypeError("must be real number, not complex")
    return as_expr(numbers.formula(number)).astype("float64")


def _checked(name: str, values: Sequence[Any], result: Any) -> Number:
    """Python raises where NumPy would warn."""
    if dtypes.is_float(result.dtype) and name != "hypot":
        invalid = te.all(te.isnan(result), *[~te.isnan(x) for x in values])
        infinite = te.all(te.isinf(result), *map(te.isfinite, values))
        at_pole = values[0] <= 0 if name in ("gamma", "lgamma") else values[0] == 0 if name == "pow" else None
        if name not in _OVERFLOWING or at_pole is not None:
            invalid = invalid | (infinite if at_pole is None else infinite & at_pole)
        forbid(invalid, ValueError, f"math.{name}: math domain error")
        if name in _OVERFLOWING:
            forbid(infinite, OverflowError, f"math.{name}: math range error")
    return Number(result.astype(numbers.DTYPES[numbers.weak_kind(result)]).node, None)


def _on_data(rule: Rule) -> Rule:
    """Python itself computes with the numbers that it knows."""

    def checked(*args: Any, **options: Any) -> Any:
        leaves = [x for x in flatten((args, options))[0] if isinstance(x, Symbolic)]
        if all(x.on_host if isinstance(x, Array) else getattr(x, "step", None) for x in leaves):
            raise NoFormula("runs in Python")
        return rule(*args, **options)

    return checked


def _by_formulas(name: str, *formulas: Callable[..., Any]) -> Rule:
    def rule(*args: Any) -> Any:
        values = list(map(_float, args))
        results = [_checked(name, values, formula(*values)) for formula in formulas]
        return tuple(results) if len(results) > 1 else results[0]

    return rule


def _log(x: Any, *base: Any) -> Any:
    logarithms = list(map(_by_formulas("log", te.log), (x, *base)))
    return operator.truediv(*logarithms) if base else logarithms[0]


def _ldexp(x: Any, i: Any) -> Number:
    if numbers.weak_kind(i) not in (int, bool) if numbers.is_number(i) else True:
        raise TypeError("Expected an int as second argument to ldexp.")
    return _checked("ldexp", [_float(x)], bits.ldexp(_float(x), as_expr(numbers.formula(i))))


def _length(*values: Any) -> Any:
    return functools.reduce(formulas_of(np.hypot, ["float64"])[0], values[1:], abs(values[0]))


def _dist(p: Any, q: Any) -> Number:
    return _checked("hypot", [], _length(*[_float(a) - _float(b) for a, b in zip(p, q, strict=True)]))


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Number:
    forbid((rel_tol < 0) | (abs_tol < 0), ValueError, "tolerances must be non-negative")
    x, y, relative, absolute = map(_float, (a, b, rel_tol, abs_tol))
    is_near = abs(x - y) <= te.maximum(relative * te.maximum(abs(x), abs(y)), absolute)
    return Number(((x == y) | (is_near & te.isfinite(x) & te.isfinite(y))).node, None)


_FORMULAS: dict[str, Sequence[Callable[..., Any]]] = {
    **{name: [getattr(te, name)] for name in _FROM_TE.split()},
    **{name: formulas_of(getattr(np, name), ["float64"]) for name in _FROM_NUMPY.split()},
    "lgamma": [te.loggamma],
    "pow": [te.power],
    "hypot": [_length],
}
_RULES: dict[str, Rule] = {
    **{name: _by_formulas(name, *formulas) for name, formulas in _FORMULAS.items()},
    "log": _log,
    "ldexp": _ldexp,
    "dist": _dist,
    "prod": lambda iterable, *, start=1: functools.reduce(operator.mul, iterable, start),
    "isclose": _isclose,
}
RULES |= {getattr(math, name): _on_data(rule) for name, rule in _RULES.items()}
