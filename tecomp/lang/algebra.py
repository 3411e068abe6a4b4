"""Formulas as SymPy's. The way back is frontends/sympy."""

from __future__ import annotations

from typing import Any

from tecomp.arith.sympy_bridge import export, sympy
from tecomp.errors import public
from tecomp.lang.expr import value_of


@public
def to_sympy(expr: Any) -> Any:
    """A size or a scalar formula as SymPy, where nothing wraps or rounds. `to_sympy(n)` is the symbol of a variable.

    >>> n = te.var("n")
    >>> te.to_sympy((n + 1) * (n - 1)).expand()
    n**2 - 1
    """
    value = value_of(expr)
    return export(value.node) if value.literal is None else sympy().Integer(value.literal)
