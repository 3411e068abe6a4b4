"""Ways to make the stages of a gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.autodiff.domains import Domain, within
from tecomp.autodiff.paths import is_safe
from tecomp.errors import Location
from tecomp.ir import graph, make
from tecomp.ir.expr import ZERO, Const, Expr, Range, Read, Var
from tecomp.ir.traverse import substitute


def fresh_axes(shape: Sequence[Expr]) -> tuple[Var, ...]:
    return tuple([Var(f"i{place}") for place in range(len(shape))])


def when(guards: Iterable[Expr], value: Expr, otherwise: float = 0) -> Expr:
    return make.select(make.all_of(guards), value, Const(otherwise, value.dtype))


class Table(NamedTuple):
    """A stage that holds the values of a formula."""

    read: Read  # equal to the formula at the points of its domain
    domain: Domain  # those points, in the stage's own coordinates: one range for each axis
    formula: Expr  # in those coordinates


@dataclass(frozen=True)
class Maker:
    """Makes stages under one name and one line of the user's code, knowing `facts` about the sizes."""

    name: str
    location: Location | None
    facts: Facts
    step: Var | None = None  # in the cell of a scan, whose every stage has this for its first axis

    def over(self, ranges: Sequence[Range], body: Expr, requires: Sequence[graph.Requirement] = ()) -> graph.Tensor:
        """`body` at each point of `ranges`, which start at 0."""
        axes = {span.var: Var(span.var.name) for span in ranges}
        shape, bodies = [span.stop for span in ranges], [substitute(body, axes)]
        return graph.Compute(self.name, shape, list(axes.values()), bodies, self.location, requires).outputs[0]

    def compute(
        self, shape: Sequence[Expr], formula: Callable[..., Expr], requires: Sequence[graph.Requirement] = ()
    ) -> graph.Tensor:
        axes = fresh_axes(shape)
        return graph.Compute(self.name, shape, axes, [formula(*axes)], self.location, requires).outputs[0]

    def filled(self, shape: Sequence[Expr], value: float, dtype: str) -> graph.Tensor:
        return self.compute(shape, lambda *_: Const(value, dtype))

    def state(self, shape: Sequence[Expr], dtype: str) -> graph.Tensor:
        return graph.Placeholder(self.name, shape, dtype, self.location).outputs[0]

    def scan(self, updates: Sequence[graph.Tensor], states: Sequence[graph.Tensor]) -> tuple[graph.Tensor, ...]:
        """A recurrence whose updates give every step, the first one too: so it may have no steps at all."""
        inits = [self.filled((ZERO, *state.shape[1:]), 0, state.dtype) for state in states]
        return graph.Scan(self.name, inits, updates, states, self.location).outputs

    def running(self, shape: Sequence[Expr], first: Const, step: Callable[..., Expr]) -> graph.Tensor:
        """`first` at step 0, and `step(previous value, previous step, *other indices)` after it."""
        state = self.state(shape, first.dtype)

        def update(now: Var, *rest: Var) -> Expr:
            before = (make.sub(now, 1), *rest)
            return make.select(make.lt(0, now), step(Read(state, before), *before), first)

        return self.scan([self.compute(shape, update)], [state])[0]

    def table(self, formula: Expr, domain: Domain, keep: Sequence[Var] = (), fill: float = 0) -> Table | None:
        """A stage with an axis for each loop variable of `formula` and `keep`; None if data decides their ranges.

        Outside the domain it holds `fill`, or else the formula's value where that is provably safe: with no
        condition around it, a reduction is scheduled better.
        """
        keep = [*keep, *filter(None, [self.step])]
        for tests in ((), domain.guards):
            kept = domain.needed_by([formula, *keep, *tests])
            needed = Domain(domain.ranges, domain.guards if tests else ()).projected(kept)
            inner, values, offsets = needed.boxed(kept, self.facts)
            if len(offsets) < len(kept):
                return None
            body, stray = substitute(formula, values), len(tests) < len(domain.guards)
            safe = (bool(inner.guards) or stray) and is_safe(body, within(self.facts, inner.ranges))
            if safe or not stray:
                break
        inner = Domain(inner.ranges) if safe else inner
        stage = self.over(inner.ranges, when(inner.guards, body, fill))
        return Table(Read(stage, [make.sub(var, offsets[var]) for var in kept]), inner, body)

    def stored(self, formula: Expr, domain: Domain) -> Expr:
        """`formula`, computed once for each point of its own variables where that can be done."""
        table = self.table(formula, domain)
        return formula if table is None else table.read
