"""Finds variables from the arrays' sizes, by solving again and again any size that is linear in one unknown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tecomp.arith.polynomial import Poly
from tecomp.contract.faults import either, every
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, Const, Expr, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.traverse import free_variables, replace, substitute_all


class SizeEquation(NamedTuple):
    """The size of `tensor` on `axis` is `actual`."""

    tensor: Tensor
    axis: int
    actual: Var

    @property
    def size(self) -> Expr:
        return self.tensor.shape[self.axis]


class Solution(NamedTuple):
    """`value` means something only if `found` holds, and even then every equation must still be checked."""

    value: Expr
    found: Expr
    source: SizeEquation


class _Option(NamedTuple):
    """The equation's size is `coefficient * var + rest`."""

    equation: SizeEquation
    var: Var
    coefficient: Expr
    rest: Expr


def _options(equation: SizeEquation) -> Iterator[_Option]:
    for var in free_variables([equation.size]):
        if dtypes.is_integer(var.dtype):
            wide = Var(var.name)
            size = replace(equation.size, {make.cast(var, dtypes.INDEX): wide})
            linear = None if var in size.free else Poly.of(size).linear_in(wide)
            if linear and linear[0].terms:
                yield _Option(equation, var, linear[0].to_expr(), linear[1].to_expr())


def solve(equations: Sequence[SizeEquation], given: Iterable[Var]) -> dict[Var, Solution]:
    """Values are in terms of the actual sizes and the `given` variables alone."""
    known = set(given)
    options = [option for equation in equations for option in _options(equation) if option.var not in known]
    # The plainest first: a coefficient that is not a constant may be 0 at the call.
    options.sort(key=lambda option: (bool(option.coefficient.free), option.equation.size.depth))
    solutions: dict[Var, Solution] = {}
    tried: dict[_Option, Expr] = {}
    # Whatever the sizes, each round finds at least one more variable, if any round ever will.
    for _ in {option.var for option in options}:
        attempts = dict(tried)
        for option in options:
            equation, var, coefficient, rest = option
            old = solutions.get(var) or Solution(Const(0, var.dtype), FALSE, equation)
            needed = [other for other in free_variables([coefficient, rest]) if other not in known]
            if old.found is TRUE or any(other not in solutions for other in needed):
                continue
            ready = every([solutions[other].found for other in needed])
            if tried.get(option) is ready:
                continue
            tried[option] = ready
            coefficient, rest = substitute_all([coefficient, rest], {other: solutions[other].value for other in needed})
            value = make.cast(make.floordiv(make.sub(equation.actual, rest), coefficient), var.dtype)
            found = every([ready, make.ne(coefficient, 0)])
            solutions[var] = Solution(
                value if found is TRUE else make.select(old.found, old.value, value),
                either([old.found, found]),
                equation if found is TRUE else old.source,
            )
        if attempts == tried:
            break
    return solutions
