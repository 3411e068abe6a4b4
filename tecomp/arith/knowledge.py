"""What is known about integer variables at one place in a program, and a prover that uses it.

The prover shows `polynomial >= 0` by putting bounds in place of atoms, from the innermost variable outwards. It
is sound on unbounded integers, given that no divisor is zero, and it may fail to find a proof. A condition may
divide by zero, so a comparison counts only once its divisors are proved not to be.

The slack of `a <= b` is `b - a`: a polynomial that is not negative exactly where the comparison holds.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

from tecomp.arith.conditions import conjuncts, index_divisors, junction
from tecomp.arith.polynomial import Poly, rank
from tecomp.arith.samples import Samples
from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Cast, Const, Expr, Select, Var

_STEPS = 120  # for one query: more finds rarer proofs, and slows every query that has none
_LEVELS_A_STEP = 4  # of a condition that a query assumes, since it is simplified afresh


class Knowledge:
    """Immutable, but for memos: each `with_…` and `assuming` gives a new one."""

    def __init__(self) -> None:
        self.ranges: dict[Var, tuple[Poly, Poly]] = {}  # inclusive, the outermost variable first
        self._levels: dict[Var, int] = {}
        self._lows: dict[Expr, tuple[Poly, ...]] = {}
        self._highs: dict[Expr, tuple[Poly, ...]] = {}
        self._floors: dict[Poly, int] = {}  # the least value of polynomials that have no constant term
        self._nonzero: frozenset[Poly] = frozenset()
        self._steps: list[int] | None = None  # those left to the query that this is a case of, if any
        self._samples = Samples()
        self._forget()

    def _forget(self) -> None:
        self._proofs: dict[Poly, bool] = {}

    def _fork(self) -> Self:
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        new._lows, new._highs, new._floors = self._lows.copy(), self._highs.copy(), self._floors.copy()
        new._samples = self._samples.copy()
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
        new._samples.choose(var, low, high)
        new._learn(high - low)
        return new

    def sampling(self, var: Var, value: Expr) -> Self:
        """No proof will use that a new variable has this value, but counterexamples will, and so be found sooner."""
        new = self._fork()
        new._samples.choose(var, Poly.of(value), Poly.of(value))
        return new

    def assuming(self, condition: Expr, truth: bool = True) -> Self:
        new = self._fork()
        for part, value in conjuncts(condition, truth):
            if (comparison := new._comparison(part, value)) and comparison[1].constant is None:
                for slack in new._slacks(*comparison):
                    new._learn(slack)
                if comparison[0] == "ne":
                    new._nonzero |= {comparison[1], -comparison[1]}
                    new._samples.restrict(comparison[1], nonzero=True)
                new._forget()
        return new

    def slacks(self, condition: Expr) -> list[Poly]:
        """Polynomials that are not negative wherever the condition holds."""
        comparisons = [self._comparison(part, truth) for part, truth in conjuncts(condition)]
        return [slack for comparison in comparisons if comparison for slack in self._slacks(*comparison)]

    def _slacks(self, op: str, slack: Poly) -> list[Poly]:
        if op == "ne":
            return [side - 1 for side in (slack, -slack) if self.nonnegative(side)]
        return [slack, -slack] if op == "eq" else [slack]

    def _comparison(self, condition: Expr, truth: bool) -> tuple[str, Poly] | None:
        """The condition, or its negation, as `slack >= 0` ("ge"), `slack == 0` ("eq") or `slack != 0` ("ne")."""
        divisors = index_divisors(condition)
        if divisors is None or not all(self.nonzero(self.normal(divisor)) for divisor in divisors):
            return None
        assert isinstance(condition, Call)
        slack = self.normal(condition.args[1]) - self.normal(condition.args[0])
        if condition.op in ("eq", "ne"):
            return "eq" if (condition.op == "eq") == truth else "ne", slack
        slack = slack - 1 if condition.op == "lt" else slack
        return "ge", slack if truth else -slack - 1

    def _learn(self, slack: Poly) -> None:
        if slack.constant is not None or self._evident(slack):
            return
        if slack in self._nonzero:
            slack -= 1
        self._samples.restrict(slack)
        self._floors[slack.varying] = -slack.terms.get((), 0)
        atom = self.innermost(slack.atoms())
        coefficient, rest = slack.factor_out(atom)
        scale, offset = coefficient.constant, rest.constant
        if scale is not None and (abs(scale) == 1 or offset is not None):
            bound = rest if offset is None else Poly.of(offset // abs(scale))
            limits, limit = (self._lows, -bound) if scale > 0 else (self._highs, bound)
            limits[atom] = _tightened(limits.get(atom, ()), limit, lower=scale > 0)
            if abs(scale) == 1 and isinstance(atom, Call):
                self._learn_operands(atom, scale, rest)
        elif offset is not None and offset < 0 and len(coefficient.terms) == 1:
            ((others, sign),) = coefficient.terms.items()
            factors = [Poly.atom(factor) for factor in (atom, *others)]
            if sign > 0 and all(self.nonnegative(factor) for factor in factors):
                for factor in factors:
                    self._learn(factor - 1)

    def _learn_operands(self, atom: Call, sign: int, rest: Poly) -> None:
        """What follows from `sign * atom + rest >= 0`."""
        a, b = Poly.of(atom.args[0]), Poly.of(atom.args[-1])
        if atom.op in ("min", "max"):
            every = (atom.op == "min") == (sign > 0)
            for one, other in ((a, b), (b, a)):
                # If one operand at least meets the bound, and a constant one does not, then the other does.
                if every or ((other * sign + rest).constant or 0) < 0:
                    self._learn(one * sign + rest)
        elif atom.op == "floordiv" and (b.constant or 0) > 0:
            self._learn(a + rest * b if sign > 0 else rest * b + b - 1 - a)

    def innermost(self, atoms: Iterator[Expr] | list[Expr]) -> Expr:
        """The atom to eliminate first: none of the others' bounds can mention it."""

        def key(atom: Expr) -> Any:
            return max([self._levels.get(var, 0) for var in atom.free], default=0), rank(atom)

        return max(atoms, key=key)

    def prove(self, condition: Expr, truth: bool = True) -> bool:
        """Whether the condition surely has this truth value."""
        return self._prove(condition, truth, [_STEPS])

    def _prove(self, condition: Expr, truth: bool, splits: list[int]) -> bool:
        return all(self._prove_part(part, value, splits) for part, value in conjuncts(condition, truth))

    def _prove_part(self, condition: Expr, truth: bool, splits: list[int]) -> bool:
        if isinstance(condition, Const):
            return bool(condition.value) == truth
        if joined := junction(condition):
            first, second = joined[1]
            splits[0] -= 1
            return splits[0] >= 0 and (
                self._prove(first, truth, splits) or self.assuming(first, not truth)._prove(second, truth, splits)
            )
        match self._comparison(condition, truth):
            case "ge", slack:
                return self.nonnegative(slack)
            case "eq", slack:
                return self.nonnegative(slack) and self.nonnegative(-slack)
            case "ne", slack:
                return self.nonzero(slack)
        return False

    def nonzero(self, value: Poly) -> bool:
        if value in self._nonzero or self.nonnegative(value - 1) or self.nonnegative(-value - 1):
            return True
        factors = next(iter(value.terms)) if len(value.terms) == 1 else ()
        return bool(factors) and value != Poly.atom(factors[0]) and all(self.nonzero(Poly.atom(f)) for f in factors)

    def nonnegative(self, value: Poly) -> bool:
        return self._nonnegative(value, self._steps or [_STEPS])

    def _nonnegative(self, value: Poly, steps: list[int]) -> bool:
        if (constant := value.constant) is not None:
            return constant >= 0
        known = self._proofs.get(value)
        if known is None:
            steps[0] -= 1
            if steps[0] < 0:
                return False
            known = self._evident(value) or self._sums_sizes(value)
            known = known or (not self._samples.refute(value) and self._eliminate(value, steps))
            if known or steps[0] >= 0:
                self._proofs[value] = known
        return known

    def _evident(self, value: Poly) -> bool:
        floor = self._floors.get(value.varying)
        return floor is not None and floor + value.terms.get((), 0) >= 0

    def _sums_sizes(self, value: Poly) -> bool:
        """Whether it only adds and multiplies what is not negative. Elimination would take a step for each atom."""
        return min(value.terms.values()) > 0 and all(
            (isinstance(atom, Var) and atom.nonnegative) or any(map(_is_natural, self._lows.get(atom, ())))
            for atom in value.atoms()
        )

    def _eliminate(self, value: Poly, steps: list[int]) -> bool:
        def holds(poly: Poly) -> bool:
            return self._nonnegative(poly, steps)

        atom = self.innermost(value.atoms())
        coefficient, rest = value.factor_out(atom)
        if isinstance(atom, Select):
            condition, then, otherwise = atom.args
            steps[0] -= condition.depth // _LEVELS_A_STEP
            if steps[0] < 0:
                return False
            shared = self._fork()
            shared._steps = steps
            arms = ((shared.assuming(condition, truth), arm) for truth, arm in ((True, then), (False, otherwise)))
            return all(known.nonnegative(coefficient * Poly.of(arm) + rest) for known, arm in arms)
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
                # divisor * atom is the numerator less a remainder, which may be known to be 0.
                exact = Poly.of(0) in self._highs.get(Call("floormod", numerator, denominator), ())
                multiple = Poly.of(numerator) - divisor + 1 if rising and not exact else Poly.of(numerator)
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


def _is_natural(value: Poly) -> bool:
    return value.constant is not None and value.constant >= 0


def _tightened(limits: tuple[Poly, ...], new: Poly, lower: bool) -> tuple[Poly, ...]:
    """Of two limits that differ by a constant, only the tighter is kept."""
    for old in limits:
        if (step := (new - old).constant) is not None:
            return (new, *[limit for limit in limits if limit is not old]) if (step > 0) == lower else limits
    return (new, *limits)
