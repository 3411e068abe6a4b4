"""The set of points at which a part of a formula is evaluated."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.autodiff.paths import Guards, as_guards
from tecomp.ir import make
from tecomp.ir.expr import TRUE, ZERO, Expr, Range, Reduce, Var
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import substitute_all


def box(axes: Sequence[Var], shape: Sequence[Expr]) -> tuple[Range, ...]:
    return tuple([Range(axis, ZERO, size) for axis, size in zip(axes, shape, strict=True)])


def bound_variables(span: Range) -> frozenset[Var]:
    return span.start.free | span.stop.free


def reads_data(span: Range) -> bool:
    return not (span.start.pure and span.stop.pure)


def inside(value: Expr, start: Expr, stop: Expr) -> Guards:
    return make.le(start, value), make.lt(value, stop)


def within(facts: Facts, ranges: Iterable[Range]) -> Facts:
    """What is known in the body of loops over `ranges`."""
    for var, start, stop in ranges:
        if start.pure and stop.pure:
            facts = facts.with_range(var, start, make.sub(stop, 1))
    return facts


class Domain(NamedTuple):
    """The points of nested `ranges` at which the `guards` hold. The ranges' bounds are safe without the guards."""

    ranges: tuple[Range, ...] = ()
    guards: Guards = ()

    @property
    def variables(self) -> list[Var]:
        return [span.var for span in self.ranges]

    def guarded(self, conditions: Iterable[Expr]) -> Domain:
        return Domain(self.ranges, as_guards([*self.guards, *conditions]))

    def nested(self, ranges: Iterable[Range]) -> Domain:
        """With further loops inside the guards."""
        reached, spans = make.all_of(self.guards), []
        for span in ranges:
            if reads_data(span):
                span = Range(span.var, make.select(reached, span.start, 0), make.select(reached, span.stop, 0))
            spans.append(span)
        return Domain((*self.ranges, *spans), self.guards)

    def substituted(self, values: Mapping[Var, Expr]) -> Domain:
        """The same loop variables, with `values` put in the bounds and guards."""
        ranges = [Range(span.var, *substitute_all(span[1:], values)) for span in self.ranges]
        return Domain(tuple(ranges), substitute_all(self.guards, values))

    def is_fixed(self, span: Range) -> bool:
        """Whether the range is known at the call."""
        return not reads_data(span) and bound_variables(span).isdisjoint(self.variables)

    def needed_by(self, roots: Iterable[Expr]) -> list[Var]:
        """The loop variables in `roots`, and those in their ranges' bounds; the outermost first."""
        needed = {var for root in roots for var in root.free}
        for span in reversed(self.ranges):
            if span.var in needed:
                needed |= bound_variables(span)
        return [var for var in self.variables if var in needed]

    def projected(self, kept: Collection[Var]) -> Domain:
        """The points of the `kept` variables that some point here has. Their bounds must need no others."""
        ranges = tuple([span for span in self.ranges if span.var in kept])
        dropped = Domain(tuple([span for span in self.ranges if span.var not in kept]))
        tests = [*self.guards, *[bound for span in dropped.ranges for bound in span[1:]]]
        if dropped.needed_by(tests) or any(map(reads_data, dropped.ranges)):
            found = Reduce(builtin_reducer("max", "bool"), [TRUE], dropped.ranges, make.all_of(self.guards))
            return Domain(ranges, (found,))
        return Domain(ranges).guarded([*[make.lt(start, stop) for _, start, stop in dropped.ranges], *self.guards])

    def boxed(self, wanted: Collection[Var], facts: Facts) -> Boxed:
        """Give each `wanted` variable a range from 0 to a size known at the call, where one can be found."""
        result, offsets, values = Domain(), {}, dict[Var, Expr]()
        for place, span in enumerate(self.ranges):
            var, (start, stop) = span.var, substitute_all(span[1:], values)
            cover = self._cover(place, facts) if var in wanted else None
            if cover is None:
                result = result.nested([Range(var, start, stop)])
                continue
            offsets[var], size = cover
            result = result.nested([Range(var, ZERO, facts.simplify(make.maximum(size, 0)))])
            values[var] = make.add(var, substitute_all([offsets[var]], values)[0])
            if not self.is_fixed(span):
                known = within(facts, result.ranges)
                result = result.guarded([test for test in inside(values[var], start, stop) if not known.prove(test)])
        return Boxed(result.guarded(substitute_all(self.guards, values)), values, offsets)

    def _cover(self, place: int, facts: Facts) -> tuple[Expr, Expr] | None:
        """An offset, and a size known at the call, that together cover a range."""
        _, start, stop = span = self.ranges[place]
        if self.is_fixed(span):
            return start, make.sub(stop, start)
        if reads_data(span):
            return None
        known, outer = within(facts, self.ranges[:place]), self.variables
        width = known.bound(make.sub(stop, start), outer, upper=True)
        low, high = known.bound(start, outer, upper=False), known.bound(stop, outer, upper=True)
        # A triangle keeps its coordinates, which leaves subscripts simple; a sliding window moves with its start.
        if low is not None and high is not None and (width is None or known.simplify(make.sub(high, low)) is width):
            return low, make.sub(high, low)
        return None if width is None else (start, width)


class Boxed(NamedTuple):
    """The same points as some domain, whose boxed variables now count from their offsets."""

    domain: Domain
    values: dict[Var, Expr]  # of the old variables, in the new
    offsets: dict[Var, Expr]  # in the old variables
