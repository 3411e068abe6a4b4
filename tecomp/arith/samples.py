"""A few concrete points at which everything known holds. One counterexample saves a long search for a proof."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from tecomp.arith.polynomial import Poly
from tecomp.ir.expr import Call, Expr, Var
from tecomp.ir.make import INTEGER_OPS

# At each point, a variable that nothing constrains is below one of these.
_SCALES = (2, 3, 4, 9, 20, 20, 70, 70, 300, 300, 1100, 1100, 5000, 5000, 70_000, 70_000)
_FUNCTIONS = ("min", "max", "floordiv", "floormod")

Column = Sequence[int]  # a value at each point


@functools.lru_cache(maxsize=256)
def _scrambled(count: int) -> Column:
    return [((count + 1) * 0x9E3779B1 + point * 0x85EBCA6B) ** 2 >> 24 for point in range(len(_SCALES))]


class Samples:
    def __init__(self) -> None:
        self._valid = [True] * len(_SCALES)
        self._atoms: dict[Expr, Column | None] = {}  # None: it cannot be evaluated

    def copy(self) -> Samples:
        new = Samples()
        new._valid, new._atoms = self._valid, self._atoms.copy()
        return new

    def refute(self, value: Poly) -> bool:
        """Whether it is negative at some point."""
        column = self._column(value) if True in self._valid else None
        return column is not None and min(itertools.compress(column, self._valid), default=0) < 0

    def restrict(self, slack: Poly, nonzero: bool = False) -> None:
        """Keep the points at which `slack` is not negative, or not zero."""
        column = self._column(slack) if True in self._valid else None
        holds = [x != 0 if nonzero else x >= 0 for x in column] if column else [False] * len(_SCALES)
        self._valid = list(map(operator.and_, self._valid, holds))

    def choose(self, var: Var, low: Poly, high: Poly) -> None:
        """Give a variable values in its range, most of them at its ends."""
        lows, highs = self._column(low), self._column(high)
        if var in self._atoms or lows is None or highs is None:
            self._valid = [False] * len(_SCALES)
            return
        picks = _scrambled(len(self._atoms))
        self._atoms[var] = [
            (a, b, a + pick // 3 % (abs(b - a) + 1))[pick % 3] for a, b, pick in zip(lows, highs, picks, strict=True)
        ]

    def _column(self, value: Poly) -> Column | None:
        total: Column = [value.terms.get((), 0)] * len(_SCALES)
        for monomial, coefficient in value.terms.items():
            term: Column | None = None
            for atom in monomial:
                column = self._atom(atom)
                if column is None:
                    return None
                term = column if term is None else list(map(operator.mul, term, column))
            if term is not None:
                scaled = term if coefficient == 1 else map(operator.mul, term, itertools.repeat(coefficient))
                total = list(map(operator.add, total, scaled))
        return total

    def _atom(self, atom: Expr) -> Column | None:
        if atom not in self._atoms:
            column = None
            if isinstance(atom, Var):
                column = list(map(operator.mod, _scrambled(len(self._atoms)), _SCALES))
            elif isinstance(atom, Call) and atom.op in _FUNCTIONS:
                a, b = [self._column(Poly.of(arg)) for arg in atom.args]
                if a and b:
                    column = list(map(INTEGER_OPS[atom.op], a, b))
                    if atom.op.startswith("floor") and 0 in b:  # proofs assume that no divisor is zero
                        self._valid = [valid and x != 0 for valid, x in zip(self._valid, b, strict=True)]
            self._atoms[atom] = column
        return self._atoms[atom]
