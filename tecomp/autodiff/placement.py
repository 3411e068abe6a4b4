"""A contribution as a tensor: gathered at each position where its index map can be inverted, and else scattered."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from tecomp.arith.polynomial import Poly
from tecomp.autodiff.contributions import Contribution
from tecomp.autodiff.domains import Domain, box, inside, within
from tecomp.autodiff.inversion import Inverse, invert
from tecomp.autodiff.segments import with_fixed_ranges
from tecomp.autodiff.stages import Maker, fresh_axes, when
from tecomp.autodiff.sums import summed
from tecomp.ir import graph, make
from tecomp.ir.expr import ZERO, Const, Expr, Range, Read, Var
from tecomp.ir.printer import format_expr
from tecomp.ir.traverse import substitute, substitute_all

_MOST_PHASES = 9  # stages for one strided read: each wastes no work, but takes time to compile


def place(part: Contribution, shape: graph.Shape, maker: Maker, stepwise: bool = False) -> graph.Tensor:
    """The tensor of `shape` that holds the contribution, and zeros elsewhere.

    With `stepwise` it is fit for the cell of a scan: every stage that reads a cotangent is a compute of `shape`.
    The first index may then fall outside the shape, and such points are left out.
    """
    return _Placement(with_fixed_ranges(part, shape, maker), shape, maker, stepwise).tensor()


class _Placement:
    def __init__(self, part: Contribution, shape: graph.Shape, maker: Maker, stepwise: bool) -> None:
        needed = part.domain.needed_by(part.indices)
        domain, values, offsets = part.domain.boxed(needed, maker.facts)
        self.part, self.shape, self.maker, self.stepwise = part.moved(domain, values), shape, maker, stepwise
        self.sizes = {var: stop for var, _, stop in domain.ranges if var in offsets}  # of the indices' variables
        self.others = [span for span in domain.ranges if span.var not in offsets]
        self.is_boxed = len(offsets) == len(needed)
        self.axes = box(fresh_axes(shape), shape)
        self.position = [span.var for span in self.axes]

    def tensor(self) -> graph.Tensor:
        if self._is_aligned():
            inverse = Inverse(Domain(), dict(zip(self._variables(), self.position, strict=True)), [], {})
            return self._stage(self._gather(inverse, self.axes))
        inverse = self._invert(self.position, self.axes)
        if self.stepwise or not self.is_boxed:
            return self._stage(self._gather(inverse, self.axes))
        if inverse.unsolved:
            return self._scatter()
        if self.others and not inverse.domain.ranges:
            # No two points meet, so the sums are taken where they arise: no more of them, and with plain subscripts.
            term = substitute(self._sum_of_others(), inverse.values)
            body = summed(term, inverse.domain, self.axes, self.maker, keep_guards=False)
        elif inverse.periods and inverse.domain.ranges:
            body = self._by_phases(inverse.periods)
        else:
            body = self._gather(inverse, self.axes)
        return self._stage(body, list(self._bounds_checks()))

    def _is_aligned(self) -> bool:
        """Whether each index is a variable of its own that runs over the whole axis."""
        indices, simplify = self.part.indices, self.maker.facts.simplify
        return len(indices) == len(self.sizes) and all(
            isinstance(index, Var) and index not in indices[:axis] and self.sizes.get(index) is simplify(size)
            for axis, (index, size) in enumerate(zip(indices, self.shape, strict=True))
        )

    def _variables(self) -> list[Var]:
        """Those of the indices, in the order in which memory is laid out."""
        last = {var: axis for axis, index in enumerate(self.part.indices) for var in index.free}
        return sorted(self.sizes, key=lambda var: last.get(var, -1))

    def _ranges(self) -> tuple[Range, ...]:
        return tuple([Range(var, ZERO, self.sizes[var]) for var in self._variables()])

    def _invert(self, position: Sequence[Expr], axes: Sequence[Range]) -> Inverse:
        loops = [*self.part.domain.variables, *[span.var for span in axes]]
        return invert(self.part.indices, self.shape, position, self.sizes, loops, within(self.maker.facts, axes))

    def _gather(self, inverse: Inverse, axes: Sequence[Range], few_taps: bool = False) -> Expr:
        """The sum at each point of `axes`. With `few_taps`, the window's loops are too short to be the inner ones."""
        domain = self.part.domain
        fixed = [span for span in self.others if domain.is_fixed(span)]
        ragged = Domain(tuple([span for span in self.others if span not in fixed]), domain.guards)
        ranges, guards = ragged.substituted(inverse.values)
        free = (*inverse.domain.ranges, *fixed) if few_taps else (*fixed, *inverse.domain.ranges)
        points = Domain(free, inverse.domain.guards).nested(ranges)
        term = substitute(self.part.value, inverse.values)
        return summed(term, points.guarded([*guards, *inverse.unsolved]), axes, self.maker, self.stepwise)

    def _stage(self, body: Expr, requires: Sequence[graph.Requirement] = ()) -> graph.Tensor:
        if isinstance(body, Read) and list(body.args) == self.position and not requires:
            simplify = self.maker.facts.simplify
            if list(map(simplify, body.tensor.shape)) == list(map(simplify, self.shape)):
                return body.tensor
        return self.maker.over(self.axes, body, requires)

    def _sum_of_others(self) -> Expr:
        """The value, summed over the variables that the indices do not use, and zero where the guards fail."""
        ranges, points = self._ranges(), Domain(tuple(self.others), self.part.domain.guards)
        total = summed(self.part.value, points, ranges, self.maker, keep_guards=False)
        return total if isinstance(total, Read | Const) else Read(self.maker.over(ranges, total), self._variables())

    def _scatter(self) -> graph.Tensor:
        value = self._sum_of_others() if self.others else self.part.value
        reached = make.all_of(self.part.domain.projected(self.sizes).guards)
        axes = {var: Var(var.name) for var in self._variables()}
        where, value, *indices = substitute_all([reached, value, *self.part.indices], axes)
        domain, name, location = [self.sizes[var] for var in axes], self.maker.name, self.maker.location
        op = graph.Scatter(name, self.shape, domain, list(axes.values()), indices, value, where, location)
        return op.outputs[0]

    def _by_phases(self, periods: Mapping[Var, Expr]) -> Expr:
        """Compute the positions with one remainder by the stride together: they are reached by the same taps.

        A small constant stride gets a stage for each remainder, and any other an axis of remainders.
        """
        unrolled: dict[Var, int] = {}
        for var in reversed(self.position):
            count = make.constant(periods.get(var, ZERO)) or 0
            if 0 < count * math.prod(unrolled.values()) <= _MOST_PHASES:
                unrolled[var] = count
        choices = [
            self._phase(periods, dict(zip(unrolled, phases, strict=True)))
            for phases in itertools.product(*map(range, unrolled.values()))
        ]
        for var, count in reversed(unrolled.items()):
            choices = [_by_remainder(var, choices[at : at + count]) for at in range(0, len(choices), count)]
        return when([make.lt(0, period) for period in periods.values()], choices[0])

    def _phase(self, periods: Mapping[Var, Expr], phases: Mapping[Var, int]) -> Expr:
        axes: list[tuple[Range, Expr]] = []  # of the new stage, each with the index that reads it
        position: list[Expr] = []
        for span in self.axes:
            var, period = span.var, periods.get(span.var)
            if period is None:
                axes.append((span, var))
                position.append(var)
                continue
            step, phase = Var(var.name), Const(phases[var]) if var in phases else Var("phase")
            axes.append((Range(step, ZERO, self._steps(span.stop, period)), make.floordiv(var, period)))
            position.append(make.add(make.mul(step, period), phase))
            if isinstance(phase, Var):
                remainders = Range(phase, ZERO, self.maker.facts.simplify(make.maximum(period, 0)))
                # The long axis stays the last one, which is the one in vectors.
                axes.insert(len(axes) - (span is self.axes[-1]), (remainders, make.floormod(var, period)))
        ranges = [span for span, _ in axes]
        body = self._gather(self._invert(position, ranges), ranges, few_taps=bool(phases))
        return body if isinstance(body, Const) else Read(self.maker.over(ranges, body), [index for _, index in axes])

    def _steps(self, size: Expr, period: Expr) -> Expr:
        """How many periods cover `size`. It may be evaluated even if the period is not positive."""
        facts = self.maker.facts
        whole, rest = facts.normal(size).divide(Poly.of(period))
        steps = make.ceildiv(size, make.maximum(period, 1)) if rest.terms else whole.to_expr()
        return facts.simplify(make.maximum(steps, 0))

    def _bounds_checks(self) -> Iterator[graph.Requirement]:
        """A gather never notices a read outside the tensor. For an affine read with no guards, the corners tell."""
        domain = self.part.domain
        if domain.guards or not all(map(domain.is_fixed, domain.ranges)):
            return
        known = within(self.maker.facts, domain.ranges)
        for axis, (index, size) in enumerate(zip(self.part.indices, self.shape, strict=True)):
            slopes = [Poly.of(index).linear_in(var) for var in self.sizes]
            if not all(slope and slope[0].constant is not None for slope in slopes):
                continue
            ends = [end for end in known.bounds(index, self.sizes) if end is not None]
            tests = [test for end in ends for test in inside(end, ZERO, size) if not known.prove(test)]
            if tests:
                empty = [make.le(stop, start) for _, start, stop in domain.ranges]
                message = f"the formula reads at {format_expr(index)} on axis {axis}, whose size is {format_expr(size)}"
                yield graph.Requirement(make.any_of([*empty, make.all_of(tests)]), message, "bounds")


def _by_remainder(index: Expr, choices: Sequence[Expr]) -> Expr:
    result = choices[-1]
    for phase in reversed(range(len(choices) - 1)):
        result = make.select(make.eq(make.floormod(index, len(choices)), phase), choices[phase], result)
    return result
