"""The special functions that are no ufuncs, or that take an order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    on_samples,
    weak_or_array,
)
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    converted,
    fixed,
    tensor_of,
)
from tecomp.frontends.python.ufunc_formulas import is_special
from tecomp.ir.primitives import MAX_ORDER
from tecomp.lang.tensor import Tensor
from tecomp.ops import elementwise, reductions

RULES = Table()


def _ordered(name: str, function: Any, n: Any, x: Any) -> Tensor:
    order, values = weak_or_array(n), weak_or_array(x)
    dtype = on_samples(function, order, values).dtype
    if getattr(order, "ndim", 0) or dtype.kind != "f" or (order := fixed(order)) not in range(MAX_ORDER + 1):
        raise NoFormula(f"has a formula only for real numbers, and one whole order up to {MAX_ORDER}")
    result: Tensor = getattr(elementwise, name)(int(order), converted(values, dtype.name))
    return result


def _floats(x: Any) -> Tensor:
    if (values := as_array(x)).dtype.kind != "f":
        raise NoFormula(f"has no formula for {values.dtype}")
    return tensor_of(values)


def _logsumexp(function: Any, a: Any, axis: Any = None, *, keepdims: Any = False) -> Tensor:
    return reductions.logsumexp(_floats(np.atleast_1d(as_array(a))), fixed(axis), keepdims=fixed(keepdims))


def _log_softmax(function: Any, x: Any, axis: Any = None) -> Any:
    values = as_array(_floats(x))
    peak = values.max(axis, keepdims=True)
    shifted = values - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _softmax(function: Any, x: Any, axis: Any = None) -> Any:
    values = as_array(_floats(x))
    weights = np.exp(values - values.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


_FAMILIES = {"jv": "besselj", "yv": "bessely", "yn": "bessely", "iv": "besseli", "kv": "besselk", "kn": "besselk"}
_SCIPY: dict[str, Rule] = {
    **{name: functools.partial(_ordered, family) for name, family in _FAMILIES.items()},
    "polygamma": lambda function, n, x: Fresh(_ordered("polygamma", function, n, x)),
    "logsumexp": _logsumexp,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}


def scipy_rule(function: Any) -> Rule | None:
    rule = _SCIPY.get(function.__name__) if is_special(function) else None
    return rule and functools.partial(rule, function)


@RULES.of(np.i0)
def _i0(x: Any) -> Fresh:
    if as_array(x).dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return Fresh(elementwise.besseli(0, tensor_of(x)))
