"""A constant-time condition on sizes under which a use of index arithmetic is safe. `TRUE` is a proof.

For the usual linear subscripts it is also necessary, so that only a call that will be refused needs a search.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from tecomp.arith.conditions import conjuncts, divisors, is_index_operation, junction
from tecomp.arith.polynomial import Poly
from tecomp.contract.faults import Faults, either, every
from tecomp.contract.magnitudes import Magnitudes
from tecomp.contract.scopes import Scope
from tecomp.ir import make
from tecomp.ir.expr import FALSE, TRUE, ZERO, Expr, Range, Select, Var
from tecomp.ir.traverse import replace, walk

_MOST_SPLITS = 4  # nested case splits: each may double the size of the condition
_MOST_GUARDS = 3  # whose combinations are tried against one inequality
_MOST_READ = 16  # innermost guards among which those are looked for


class Safety(NamedTuple):
    """The use is safe if both conditions hold."""

    inside: Expr  # no divisor is zero and the index is within its limit, if integers are unbounded
    fits: Expr  # nothing that `inside` relies on overflows


class Sufficiency:
    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.comparisons: dict[Expr, Expr] = {}  # each, as it is evaluated, and without its tests for faults
        self._empties: dict[Scope, Expr] = {}
        self._guard_fits: dict[Scope, Expr] = {}

    def ways(self, scope: Scope, index: Expr, limit: Expr | None) -> list[Safety]:
        """Any one will do."""
        if not index.args and (limit is None or (index, ZERO, limit) in scope.frames):
            return [Safety(TRUE, TRUE)]
        magnitudes = Magnitudes(scope, self.faults)
        # A result that is within its limit has not overflowed.
        fits = magnitudes.fit(index.args if limit is not None and is_index_operation(index) else [index])
        guards = scope.guards
        guards_fit = self._guards_fit(scope)
        ways = []
        if guards_fit is not TRUE:
            ways.append(Safety(self._inside(scope.unguarded, index, limit, [], _MOST_SPLITS), fits))
        if not ways or ways[0].inside is not TRUE:
            ways.append(Safety(self._inside(scope, index, limit, guards, _MOST_SPLITS), every([fits, guards_fit])))
        return ways[::-1]

    def _guards_fit(self, scope: Scope) -> Expr:
        if scope.parent is None:
            return TRUE
        if scope not in self._guard_fits:
            own = TRUE if isinstance(scope.frame, Range) else Magnitudes(scope, self.faults).fit([scope.frame])
            self._guard_fits[scope] = every([self._guards_fit(scope.parent), own])
        return self._guard_fits[scope]

    def _inside(self, scope: Scope, index: Expr, limit: Expr | None, guards: list[Expr], splits: int) -> Expr:
        """`guards` are those of the scope that have not been split into cases."""
        whole = self._one_case(scope, index, limit)
        if whole is TRUE or not splits:
            return whole
        cases = _cases(scope, index, guards)
        return every([self._inside(*case[:2], limit, case[2], splits - 1) for case in cases]) if cases else whole

    def _one_case(self, scope: Scope, index: Expr, limit: Expr | None) -> Expr:
        facts = scope.facts
        needs = [self._nonzero(scope, facts.normal(divisor)) for divisor in divisors(index)]
        if limit is not None:
            value = facts.normal(index)
            needs += [self._nonnegative(scope, slack) for slack in (value, facts.normal(limit) - value - 1)]
        needed = every(needs)
        return needed if needed is TRUE else either([needed, self._empty(scope)])

    def _nonzero(self, scope: Scope, value: Poly) -> Expr:
        if scope.facts.nonzero(value):
            return TRUE
        if value.fits and (divisor := value.to_expr()).pure and divisor.free.isdisjoint(scope.variables):
            return self._compare("ne", divisor, ZERO)
        return either([self._nonnegative(scope, side - 1) for side in (value, -value)])

    def _nonnegative(self, scope: Scope, slack: Poly) -> Expr:
        facts = scope.facts
        if facts.nonnegative(slack):
            return TRUE
        indices = slack.free & scope.variables
        slacks = (known for guard in scope.guards[::-1][:_MOST_READ] for known in facts.slacks(guard))
        goals = [slack]
        for known in itertools.islice((known for known in slacks if indices & known.free), _MOST_GUARDS):
            goals += [less for goal in goals if (less := _cancelled(scope, goal, known)) is not None]
        return either([self._everywhere(scope, goal) for goal in goals])

    def _everywhere(self, scope: Scope, slack: Poly) -> Expr:
        """`slack >= 0` at all points, by its least value."""
        least = scope.facts.bound(slack, scope.variables, upper=False)
        if least is None:
            return FALSE
        poly = Poly.of(least)
        if poly.constant is not None or scope.known.nonnegative(poly):
            return TRUE if (poly.constant or 0) >= 0 else FALSE
        strict = poly.terms.get((), 0) < 0
        poly += int(strict)
        subtracted = Poly({monomial: -c for monomial, c in poly.terms.items() if c < 0})
        if not subtracted.fits:
            return FALSE
        return self._compare("lt" if strict else "le", subtracted.to_expr(), (poly + subtracted).to_expr())

    def _compare(self, op: str, *sides: Expr) -> Expr:
        """False wherever a side fails, so that it never holds by accident."""
        comparison = make.binary(op, *sides)
        guarded = every([comparison, make.negate(either(map(self.faults.any, sides)))])
        self.comparisons[guarded] = comparison
        return guarded

    def _empty(self, scope: Scope) -> Expr:
        """A condition under which the scope has no point."""
        frame, outer = scope.frame, scope.parent
        if outer is None:
            return FALSE
        if scope not in self._empties:
            facts = outer.facts
            if isinstance(frame, Range):
                own = [self._everywhere(outer, facts.normal(frame.start) - facts.normal(frame.stop))]
            elif frame.pure and frame.free.isdisjoint(outer.variables):
                own = [make.negate(frame)]
            elif facts.prove(frame, False):
                own = [TRUE]
            else:
                own = [self._everywhere(outer, -slack - 1) for slack in facts.slacks(frame)]
            self._empties[scope] = either([*own, self._empty(outer)])
        return self._empties[scope]


def _cancelled(scope: Scope, goal: Poly, known: Poly) -> Poly | None:
    """Something free of the innermost atom of `known` that, if not negative, shows that `goal` is not either."""
    facts, atom = scope.facts, scope.facts.innermost(known.atoms())
    wanted, offered = goal.factor_out(atom)[0], known.factor_out(atom)[0]
    if not wanted.terms:  # then what is known still holds where that index is at its best
        idle = isinstance(atom, Var) and atom in scope.variables - goal.free
        looser = facts.bound(known, atom.free, upper=True) if idle else None
        return _cancelled(scope, goal, Poly.of(looser)) if looser is not None and looser.free & goal.free else None
    times, left = wanted.divide(offered)
    if not left.terms and facts.nonnegative(times):
        return goal - known * times
    a, b = wanted.constant or 0, offered.constant or 0
    return (goal + 1) * abs(b) - 1 - known * abs(a) if a * b > 0 else None


def _cases(scope: Scope, index: Expr, guards: list[Expr]) -> list[tuple[Scope, Expr, list[Expr]]]:
    """A split on a select in the index or on a disjunction: each case's scope, index and guards left to split."""

    def case(inner: Scope, value: Expr, done: Expr | None = None) -> tuple[Scope, Expr, list[Expr]]:
        return inner, value, [*[guard for guard in guards if guard is not done], *inner.guards[len(scope.guards) :]]

    selects = [node for node in walk(index, enter=is_index_operation) if isinstance(node, Select)]
    selects = [node for node in selects if is_index_operation(node) and not node.free.isdisjoint(scope.variables)]
    if len(selects) > _MOST_SPLITS:
        return []
    if selects:
        condition, then, otherwise = (outermost := selects[-1]).args
        arms = ((True, then), (False, otherwise))
        return [case(scope.guarded(condition, truth), replace(index, {outermost: arm})) for truth, arm in arms]
    for guard in guards:
        ((part, truth),) = conjuncts(guard)
        if (joined := junction(part)) and not part.free.isdisjoint(scope.variables):
            first, second = joined[1]
            scopes = scope.guarded(first, truth), scope.guarded(first, not truth).guarded(second, truth)
            return [case(inner, index, guard) for inner in scopes]
    return []
