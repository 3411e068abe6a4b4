"""Whether a formula is being traced, and which variables are loop indices rather than parameters."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from tecomp.ir import dtypes
from tecomp.ir import expr as ir
from tecomp.ir.traverse import free_variables

_in_formula = ContextVar("in_formula", default=False)
_loop_variables: weakref.WeakSet[ir.Var] = weakref.WeakSet()


def in_formula() -> bool:
    """Whether indexing a tensor reads an element."""
    return _in_formula.get()


def trace(formula: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    token = _in_formula.set(True)
    try:
        return formula(*arguments)
    finally:
        _in_formula.reset(token)


def loop_variable(name: str, dtype: str = dtypes.INDEX) -> ir.Var:
    var = ir.Var(name, dtype)
    _loop_variables.add(var)
    return var


def free_loop_variables(nodes: Iterable[ir.Expr]) -> list[ir.Var]:
    return [var for var in free_variables(nodes) if var in _loop_variables]
