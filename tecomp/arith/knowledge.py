"""What is known about integer variables at one place in a program, and a prover that uses it.

The prover shows `polynomial >= 0` by putting bounds in place of atoms, from the innermost variable outwards. It
is sound on unbounded integers, given that no divisor is zero, and it may fail to find a proof.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Self

from tecomp.arith.polynomial import Poly, rank
from tecomp.ir import dtypes
from tecomp.ir.expr import FALSE, TRUE, Call, Cast, Const, Expr, Select, Var

_STEPS = 120  # for one query: more finds rarer proofs, and slows every query that has none


class Knowledge:
    """Immutable, but for memos: each `with_…` and `assuming` gives a new one."""

    def __init__(self) -> None:
        self.ranges: dict[Var, tuple[Poly, Poly]] = {}  # inclusive, the outermost variable first
        self._levels: dict[Var, int] = {}
        self._lows: dict[Expr, tuple[Poly, ...]] = {}
        self._highs: dict[Expr, tuple[Poly, ...]] = {}
        self._assumed: tuple[Poly, ...] = ()  # each is >= 0
        self._forget()

    def _forget(self) -> None:
        self._proofs: dict[Poly, bool] = {}

    def _fork(self) -> Self:
        new = copy.copy(self)
        new._lows, new._highs = self._lows.copy(), self._highs.copy()
        new._forget()
        return new

    def normal(self, value: Expr) -> Poly:
        return Poly.of(value)

    def with_range(self, var: Var, low: Expr | Poly, high: Expr | Poly) -> Self:
        """`low <= var <= high`, for a variable inside all those ranged so far."""
        low, high = (self.normal(bound) if isinstance(bound, Expr) else bound for bound in (low, high))
        new = self._fork()
        new.ranges = {**self.ranges, var: (low, high)}
        new._levels = {**self._levels, var: max(self._levels.values(), default=0) + 1}
        new._lows[var], new._highs[var] = (low,), (high,)
        new._learn(high - low)
        return new

    def assuming(self, condition: Expr, truth: bool = True) -> Self:
        new = self._fork()
        for gap in self._consequences(condition, truth):
            new._learn(gap)
        return new

    def _consequences(self, condition: Expr, truth: bool) -> Iterator[Poly]:
        if isinstance(condition, Call) and condition.op == "not":
            yield from self._consequences(condition.args[0], not truth)
        elif (joined := junction(condition)) and joined[0] == truth:
            for part in joined[1]:
                yield from self._consequences(part, truth)
        elif comparison := self._comparison(condition, truth):
            op, gap = comparison
            if op == "ne":
                yield from (side - 1 for side in (gap, -gap) if self.nonnegative(side))
            else:
                yield from (gap, -gap) if op == "eq" else (gap,)

    def _comparison(self, condition: Expr, truth: bool) -> tuple[str, Poly] | None:
        """The condition, or its negation, as `gap >= 0` ("ge"), `gap == 0` ("eq") or `gap != 0` ("ne")."""
        match condition:
            case Call("lt" | "le" | "eq" | "ne" as op, (a, b)) if a.dtype == dtypes.INDEX:
                gap = self.normal(b) - self.normal(a)
                if op in ("eq", "ne"):
                    return "eq" if (op == "eq") == truth else "ne", gap
                gap = gap - 1 if op == "lt" else gap
                return "ge", gap if truth else -gap - 1
        return None

    def _learn(self, gap: Poly) -> None:
        if gap.constant is not None or gap in self._assumed:
            return
        self._assumed += (gap,)
        atom = self.innermost(gap.atoms())
        coefficient, rest = gap.factor_out(atom)
        scale, offset = coefficient.constant, rest.constant
        if scale is not None and (abs(scale) == 1 or offset is not None):
            bound = rest if offset is None else Poly.of(offset // abs(scale))
            if scale > 0:
                self._lows[atom] = (-bound, *self._lows.get(atom, ()))
            else:
                self._highs[atom] = (bound, *self._highs.get(atom, ()))
            if scale == 1 and isinstance(atom, Call) and atom.op == "min":
                for arg in atom.args:
                    self._learn(Poly.of(arg) + rest)
            elif scale == 1 and isinstance(atom, Call) and atom.op == "floordiv":
                numerator, divisor = map(Poly.of, atom.args)
                if (divisor.constant or 0) > 0:
                    self._learn(numerator + rest * divisor)
        elif offset is not None and offset < 0 and len(coefficient.terms) == 1:
            ((others, sign),) = coefficient.terms.items()
            factors = [Poly.atom(factor) for factor in (atom, *others)]
            if sign > 0 and all(self.nonnegative(factor) for factor in factors):
                for factor in factors:
                    self._learn(factor - 1)

    def innermost(self, atoms: Iterator[Expr] | list[Expr]) -> Expr:
        """The atom to eliminate first: none of the others' bounds can mention it."""

        def key(atom: Expr) -> Any:
            return max([self._levels.get(var, 0) for var in atom.free], default=0), rank(atom)

        return max(atoms, key=key)

    def prove(self, condition: Expr, truth: bool = True) -> bool:
        """Whether the condition surely has this truth value."""
        if isinstance(condition, Const):
            return bool(condition.value) == truth
        if isinstance(condition, Call) and condition.op == "not":
            return self.prove(condition.args[0], not truth)
        if joined := junction(condition):
            conjunction, (first, second) = joined
            if conjunction == truth:
                return self.prove(first, truth) and self.prove(second, truth)
            return self.prove(first, truth) or self.assuming(first, not truth).prove(second, truth)
        match self._comparison(condition, truth):
            case "ge", gap:
                return self.nonnegative(gap)
            case "eq", gap:
                return self.nonnegative(gap) and self.nonnegative(-gap)
            case "ne", gap:
                return self.nonnegative(gap - 1) or self.nonnegative(-gap - 1)
        return False

    def nonnegative(self, value: Poly) -> bool:
        return self._nonnegative(value, [_STEPS])

    def _nonnegative(self, value: Poly, steps: list[int]) -> bool:
        if (constant := value.constant) is not None:
            return constant >= 0
        known = self._proofs.get(value)
        if known is None:
            steps[0] -= 1
            if steps[0] < 0:
                return False
            known = self._evident(value) or self._eliminate(value, steps)
            if known or steps[0] >= 0:
                self._proofs[value] = known
        return known

    def _evident(self, value: Poly) -> bool:
        for gap in self._assumed:
            if (len(gap.terms) <= len(value.terms) + 1 and ((value - gap).constant or 0) > 0) or gap == value:
                return True
        return False

    def _eliminate(self, value: Poly, steps: list[int]) -> bool:
        def holds(poly: Poly) -> bool:
            return self._nonnegative(poly, steps)

        atom = self.innermost(value.atoms())
        coefficient, rest = value.factor_out(atom)
        if isinstance(atom, Select):
            condition, then, otherwise = atom.args
            return all(
                self.assuming(condition, truth)._nonnegative(coefficient * self.normal(arm) + rest, steps)
                for truth, arm in ((True, then), (False, otherwise))
            )
        rising = holds(coefficient)
        if not rising and not holds(-coefficient):
            ends = self._limits(atom, True, steps)[:1] + self._limits(atom, False, steps)[:1]
            linear = atom not in coefficient.atoms()
            return linear and len(ends) == 2 and all(holds(coefficient * end + rest) for end in ends)
        if any(holds(coefficient * limit + rest) for limit in self._limits(atom, rising, steps)):
            return True
        match atom:
            case Call("min" | "max" as op, args):
                cases = (holds(coefficient * arg + rest) for arg in args)
                return all(cases) if (op == "min") == rising else any(cases)
            case Call("abs", (arg,)):
                return holds(coefficient * arg + rest) and holds(rest - coefficient * arg)
            case Call("floordiv", (numerator, denominator)) if holds(divisor := Poly.of(denominator)):
                # divisor * atom lies in (numerator - divisor, numerator].
                multiple = Poly.of(numerator) - divisor + 1 if rising else Poly.of(numerator)
                times, remainder = coefficient.divide(divisor)
                if remainder.terms:
                    proved = holds(coefficient * multiple + rest * divisor + divisor - 1)
                else:
                    proved = holds(times * multiple + rest)
                # With a numerator that is not negative, the quotient lies between 0 and it.
                weaker = rest if rising else coefficient * numerator + rest
                return proved or (holds(Poly.of(numerator)) and holds(weaker))
        return False

    def _limits(self, atom: Expr, lower: bool, steps: list[int]) -> tuple[Poly, ...]:
        """Bounds of an atom on one side, any of which may serve."""
        found = (self._lows if lower else self._highs).get(atom, ())
        match atom:
            case Var(nonnegative=True) | Call("abs") if lower:
                return (*found, Poly.of(0))
            case Call("floormod", (numerator, divisor)) if self._nonnegative(Poly.of(divisor), steps):
                if lower:
                    return (*found, Poly.of(0))
                small = (Poly.of(numerator),) if self._nonnegative(Poly.of(numerator), steps) else ()
                return (*found, Poly.of(divisor) - 1, *small)
            case Cast(args=(arg,)) if dtypes.kind(arg.dtype) in "biu" and dtypes.itemsize(arg.dtype) < 8:
                return (*found, Poly.of(dtypes.integer_range(arg.dtype)[not lower]))
        return found


def junction(condition: Expr) -> tuple[bool, tuple[Expr, Expr]] | None:
    """(True, parts) for a conjunction and (False, parts) for a disjunction, lazy or eager."""
    match condition:
        case Call("and" | "or" as op, (a, b)) if condition.dtype == "bool":
            return op == "and", (a, b)
        case Select(args=(a, b, c)) if c is FALSE:
            return True, (a, b)
        case Select(args=(a, b, c)) if b is TRUE:
            return False, (a, c)
    return None
