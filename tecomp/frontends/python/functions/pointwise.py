"""Functions that work element by element, but are no ufuncs; and Python's operators."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers, ufuncs
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    itself,
    same_name,
)
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    Viewed,
    operand_of,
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
    if len(choices) != 2:
        raise NoFormula("gives a shape that depends on data when it has one argument")
    dtype = elementwise.where(*map(operand_of, (condition, *choices))).dtype
    if dtypes.is_integer(dtype):
        choices = tuple([numbers.fitted(x, *dtypes.integer_range(dtype)) for x in choices])
    return Fresh(elementwise.where(*map(operand_of, (condition, *choices))))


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
}
