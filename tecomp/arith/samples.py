"""A few concrete points at which everything known holds. One counterexample saves a long search for a proof."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from tecomp.arith.conditions import index_divisors
from tecomp.arith.polynomial import Poly
from tecomp.ir.expr import Call, Const, Expr, Select, Var
from tecomp.ir.make import INTEGER_OPS

# At each point, a variable that nothing constrains is below one of these.
_SCALES = (2, 3, 4, 9, 20, 20, 70, 70, 300, 300, 1100, 1100, 5000, 70_000, 1 << 24, 1 << 44)
_FUNCTIONS = ("min", "max", "abs", "floordiv", "floormod")
_LOGIC: dict[str, Callable[..., int]] = {"not": operator.not_, "and": operator.and_, "or": operator.or_}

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
        """The values of an atom, or of a condition in one."""
        if atom not in self._atoms:
            self._atoms[atom] = self._evaluated(atom)
        return self._atoms[atom]

    def _evaluated(self, node: Expr) -> Column | None:
        if isinstance(node, Var):
            return None if node.dtype == "bool" else list(map(operator.mod, _scrambled(len(self._atoms)), _SCALES))
        if isinstance(node, Const):
            return [node.value] * len(_SCALES)
        function = _function(node)
        operands = [self._atom(x) if x.dtype == "bool" else self._column(Poly.of(x)) for x in node.args if function]
        columns = [column for column in operands if column]
        if function is None or len(columns) < len(operands):
            return None
        if isinstance(node, Call) and node.op.startswith("floor") and 0 in columns[1]:
            # Proofs assume that no divisor is zero.
            self._valid = [valid and x != 0 for valid, x in zip(self._valid, columns[1], strict=True)]
        return list(map(function, *columns))


def _function(node: Expr) -> Callable[..., int] | None:
    match node:
        case Select():
            return lambda condition, then, otherwise: then if condition else otherwise
        case Call(op) if node.args[0].dtype == "bool":
            return _LOGIC.get(op)
        case Call(op) if op in _FUNCTIONS or index_divisors(node) is not None:
            return INTEGER_OPS[op]
    return None
