"""Whether a formula is being traced, and which variables are loop indices rather than parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from tecomp.errors import DefinitionError
from tecomp.ir import dtypes
from tecomp.ir import expr as ir
from tecomp.ir.traverse import free_variables

# NumPy hides the error of an index's own `__index__` behind these.
_NUMPY_REFUSALS = ("only integers, slices", "arrays used as indices")

_in_formula = ContextVar("in_formula", default=False)


def in_formula() -> bool:
    """Whether indexing a tensor reads an element."""
    return _in_formula.get()


def trace(formula: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    token = _in_formula.set(True)
    try:
        return formula(*arguments)
    except IndexError as error:
        if not str(error).startswith(_NUMPY_REFUSALS):
            raise
        raise DefinitionError(
            "a NumPy array cannot take a symbolic index; index ops.asarray(array), or make it a te.placeholder"
        ) from error
    finally:
        _in_formula.reset(token)


def loop_variable(name: str, dtype: str = dtypes.INDEX) -> ir.Var:
    return ir.Var(name, dtype, role="index")


def free_loop_variables(nodes: Iterable[ir.Expr]) -> list[ir.Var]:
    return [var for var in free_variables(nodes) if var.role == "index"]
