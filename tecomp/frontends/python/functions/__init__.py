"""The functions and array methods that have a formula: one table, gathered from a file for each topic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from tecomp.frontends.python import indexing, ufuncs
from tecomp.frontends.python.arrays import method
from tecomp.frontends.python.functions import (
    assignment,
    calculus,
    conversions,
    creation,
    joining,
    linalg,
    pointwise,
    products,
    python_math,
    reductions,
    selection,
    sorting,
    special,
    statistics,
    views,
)
from tecomp.frontends.python.functions.rules import FIXED_PARAMETERS, Rule, bind, same_name
from tecomp.ops.methods import FUNCTIONS

__all__ = ["FIXED_PARAMETERS", "RULES", "bind", "rule_for", "ufunc_of"]

_TOPICS = (
    assignment, calculus, conversions, creation, joining, linalg, pointwise, products, python_math,
    reductions, selection, sorting, special, statistics, views,
)  # fmt: skip

RULES: dict[Any, Rule] = {
    **{getattr(np, name): same_name(name) for name in FUNCTIONS},
    method("take"): same_name("take"),
    operator.getitem: indexing.get,
    **{function: rule for topic in _TOPICS for function, rule in topic.RULES.items()},
}


def _on_the_cpu(rule: Rule) -> Rule:
    def checked(*args: Any, device: Any = None, **options: Any) -> Any:
        if device not in (None, "cpu"):
            raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')
        bind(rule, args, options)
        return rule(*args, **options)

    return checked


_TAKE_DEVICE = "arange asarray astype empty empty_like eye full full_like linspace ones ones_like zeros zeros_like"
RULES |= {function: _on_the_cpu(RULES[function]) for function in operator.attrgetter(*_TAKE_DEVICE.split())(np)}
_UFUNC_METHODS: dict[str, Rule] = {
    "at": indexing.at,
    "outer": pointwise.outer,
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
}


def ufunc_of(function: Any) -> np.ufunc | None:
    """The ufunc that it is, or that it calls as an operator."""
    if isinstance(function, np.ufunc):
        return function
    return ufuncs.OPERATORS.get(function) if isinstance(function, Hashable) else None


def rule_for(function: Any) -> Rule | None:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        rule = _UFUNC_METHODS.get(function.__name__)
        return rule and functools.partial(rule, owner)
    rule = (RULES.get(function) if isinstance(function, Hashable) else None) or special.scipy_rule(function)
    return functools.partial(ufuncs.apply, function) if rule is None and isinstance(function, np.ufunc) else rule
