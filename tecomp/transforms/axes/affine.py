"""The conditions under which no trip of a loop fails, wraps a subscript around, or has a slice cut short."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.arith.conditions import conjuncts, index_divisors, is_index_operation
from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.control import Loop
from tecomp.ir.expr import ZERO, Call, Expr, Range, Read, Reduce, Select
from tecomp.ir.traverse import rewrite, rewrite_all, substitute

_MOST_TRIPS = 2**40  # with more, the last index might overflow the conditions


class Irregular(Exception):
    """The loop must stay a loop. Its text tells the user why."""


class Regularity:
    """Gathers `conditions`, which are free of the index. `facts` hold around the loop."""

    def __init__(self, loop: Loop, facts: Facts) -> None:
        self._index, self._known, self._outside = loop.index, {*loop.captured, loop.index}, facts
        self.trips = facts.simplify(loop.trips)
        self._ends = loop.start, facts.simplify(make.add(loop.start, make.mul(make.sub(self.trips, 1), loop.step)))
        self.conditions: dict[Expr, None] = {}
        self.require(make.lt(0, self.trips))
        self.require(make.lt(self.trips, _MOST_TRIPS))

    def require(self, condition: Expr) -> None:
        """At every trip."""
        tests = self._at_both_ends(self.plain(condition))
        if tests is None:
            raise Irregular("some trip may fail a check, or have a slice that is cut short")
        self.conditions.update(dict.fromkeys(tests))

    def plain(self, root: Expr) -> Expr:
        """A size, a subscript or a condition, with each clamp and each wrap taken not to happen."""
        return rewrite(root, self._usual_case, enter=lambda node: node.pure or is_index_operation(node))

    def size(self, size: Expr) -> Expr:
        size = self._outside.simplify(self.plain(size))
        if self._index in size.free:
            raise Irregular("the size of an array changes from trip to trip")
        return size

    def formulas(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        def rule(old: Expr, new: Expr) -> Expr:
            if isinstance(new, Reduce):
                ranges = [Range(var, self.subscript(start), self.subscript(stop)) for var, start, stop in new.ranges]
                return Reduce(new.reducer, new.sources, ranges, new.where, new.init, new.index)
            return new.with_args(list(map(self.subscript, new.args))) if isinstance(new, Read) else new

        return rewrite_all(roots, rule, enter=lambda node: not node.pure)

    def subscript(self, index: Expr) -> Expr:
        return self._outside.simplify(self.plain(index)) if index.pure else index

    def _usual_case(self, node: Expr) -> Expr:
        if not is_index_operation(node) or not node.pure or not self._known.issuperset(node.free):
            return node
        match node:
            case Select(args=(Call("lt", (value, bound)), _, unwrapped)) if bound is ZERO and unwrapped is value:
                return value if self._assume(make.le(0, value)) else node
            case Call("min" | "max" as op, args) if self._index in node.free:
                fixed, moving = sorted(map(self._outside.simplify, args), key=lambda arg: self._index in arg.free)
                if self._index not in moving.free:
                    return node.with_args([fixed, moving])
                inside = make.le(moving, fixed) if op == "min" else make.le(fixed, moving)
                return moving if self._index not in fixed.free and self._assume(inside) else node
        return node

    def _assume(self, condition: Expr) -> bool:
        tests = self._at_both_ends(condition)
        self.conditions.update(dict.fromkeys(tests or ()))
        return tests is not None

    def _at_both_ends(self, condition: Expr) -> list[Expr] | None:
        """A linear comparison that holds at the first trip and the last holds at all. None for any other, or if not."""
        tests = []
        for part, truth in conjuncts(condition):
            test = part if truth else make.negate(part)
            if self._index in part.free and not self._is_convex(part, truth):
                return None
            tests += [substitute(test, {self._index: end}) for end in self._ends]
        tests = [_tidied(test, self._outside) for test in dict.fromkeys(tests)]
        if any(self._outside.prove(test, False) for test in tests):
            return None
        return [test for test in tests if not self._outside.prove(test)]

    def _is_convex(self, part: Expr, truth: bool) -> bool:
        if not isinstance(part, Call) or index_divisors(part) != () or part.op == ("ne" if truth else "eq"):
            return False
        return (Poly.of(part.args[0]) - part.args[1]).linear_in(self._index) is not None


def _tidied(test: Expr, facts: Facts) -> Expr:
    return test.with_args(list(map(facts.simplify, test.args))) if index_divisors(test) == () else test
