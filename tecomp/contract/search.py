"""The exact answer to whether a use that no data decides is safe: a search of its scope for a bad point.

Python bisects the scope and drops the boxes that intervals show to be safe. Compiled code simply loops.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tecomp.arith.evaluate import evaluate, evaluate_arrays
from tecomp.arith.intervals import Interval, interval
from tecomp.arith.polynomial import Poly
from tecomp.contract.faults import Faults, either, every
from tecomp.contract.messages import Fault, Refusal, Site, Values
from tecomp.contract.scopes import parts
from tecomp.contract.uses import Use
from tecomp.ir import make
from tecomp.ir.expr import FALSE, Call, Cast, Const, Expr, Range, Var
from tecomp.ir.loops import Block, Fail, For, If
from tecomp.ir.traverse import free_variables

_POINTS_AT_ONCE = 1 << 14  # NumPy tries this many points in about the time of a few interval evaluations
_VAGUE = 1 << 32  # a range whose ends are this uncertain is not worth splitting before the indices that set them

Box = dict[Var, Interval]


def within(index: Expr, limit: Expr) -> Expr:
    return every([make.le(0, index), make.lt(index, limit)])


class Search:
    """A guard that overflows is a fault here, since the kernel is compiled on the assumption that none does."""

    def __init__(self, use: Use, faults: Faults) -> None:
        self.use, self.faults = use, faults
        self.frames = use.scope.frames_for(use.expressions)
        self.ranges = [frame for frame in self.frames if isinstance(frame, Range)]
        self.context = (*use.expressions, *[part for frame in self.frames for part in parts(frame)])
        self._accepted = ""  # the values of the last call that passed, which the next one is likely to share

    @property
    def is_constant(self) -> bool:
        return all(part.free <= self.use.scope.variables for part in self.context)

    def _tests(self) -> dict[Fault, Expr]:
        """What fails at a point of the scope, in order."""
        index, limit = self.use.value, self.use.limit
        return {
            "zero divisor": self.faults.zero_divisor(index),
            "overflow": self.faults.overflow(index),
            "outside": FALSE if limit is None else make.negate(within(index, limit)),
        }

    def _site(self, fault: Fault) -> Site:
        return Site(self.use.subject, fault, self.context)

    def statements(self) -> Block:
        body = _failing([(test, self._site(fault)) for fault, test in self._tests().items()])
        for frame in reversed(self.frames):
            if isinstance(frame, Range):
                body = (For(frame.var, make.sub(frame.stop, frame.start), body, start=frame.start),)
            else:
                body = (*_failing([(self.faults.overflow(frame), self._site("overflow"))]), If(frame, body))
        return body

    @property
    def is_worth_compiling(self) -> bool:
        """Whether its points can be counted first, and it may accept a call that the sufficient condition does not.

        For a linear subscript with no guard that condition is exact.
        """
        variables, guards = self.use.scope.variables, [frame for frame in self.frames if not isinstance(frame, Range)]
        is_plain = not any(x.free & variables for x in (*guards, *Poly.of(self.use.value).atoms()) if x.args)
        return not is_plain and not any(bound.free & variables for span in self.ranges for bound in span[1:])

    def within(self, most_points: float) -> Block:
        """Its `statements`, wherever they visit no more points than these."""
        points: Expr = Const(1, "float64")
        for _, start, stop in self.ranges:
            steps = Call("sub", Cast(stop, "float64"), Cast(start, "float64"))
            points = Call("mul", points, Call("max", Call("abs", steps), Const(1, "float64")))
        return (If(Call("le", points, Const(most_points, "float64")), self.statements(), (Fail(Refusal.UNDECIDED),)),)

    def _bad(self) -> dict[Fault, Expr]:
        """`_tests` for any point, inside the scope or not."""
        bad = self._tests()
        for frame in reversed(self.frames):
            if isinstance(frame, Range):
                inside = every([make.le(frame.start, frame.var), make.lt(frame.var, frame.stop)])
                bad = {fault: every([inside, test]) for fault, test in bad.items()}
            else:
                bad = {fault: every([frame, test]) for fault, test in bad.items()}
                bad["overflow"] = either([self.faults.overflow(frame), bad["overflow"]])
        return bad

    def error(self, values: Values) -> Exception | None:
        key = repr([values.get(var) for var in free_variables(self.context)])
        if key == self._accepted:
            return None
        tests = self._bad()
        for box in self._doubtful_boxes(either(tests.values()), values):
            axes = [np.arange(box[span.var][1] - box[span.var][0] + 1) + box[span.var][0] for span in self.ranges]
            grids = dict(zip([span.var for span in self.ranges], np.meshgrid(*axes, indexing="ij"), strict=True))
            points = {**values, **grids}
            for fault, test in tests.items():
                bad = evaluate_arrays(test, points)
                if bad.any():
                    # The index that lies farthest out says the most about the size that was needed.
                    reach = abs(evaluate_arrays(self.use.value, points).astype("float64"))
                    distance, *coordinates = np.broadcast_arrays(np.where(bad, reach, -1), *grids.values())
                    point = {var: int(at.flat[distance.argmax()]) for var, at in zip(grids, coordinates, strict=True)}
                    return self._site(fault).error(evaluate(self.use.value, {**values, **point}), values, point)
        self._accepted = key
        return None

    def _doubtful_boxes(self, bad: Expr, values: Values) -> Iterator[Box]:
        """Small boxes, the highest indices first, that hold every point at which `bad` is true."""
        fixed = {var: (value, value) for var, value in values.items()}
        stack: list[Box] = [fixed]
        while stack:
            box, vague = stack.pop(), False
            widths: dict[Var, int] = {}
            for var, start, stop in self.ranges:
                starts, stops = interval(start, box), interval(stop, box)
                low, high = box.get(var, (starts[0], stops[1] - 1))
                low, high = max(low, starts[0]), min(high, stops[1] - 1)
                box[var] = (low, high) if low <= high else (low, low)
                vague |= starts[1] - starts[0] + stops[1] - stops[0] > _VAGUE and max(widths.values(), default=1) > 1
                widths[var] = 1 if vague else box[var][1] - low + 1
            if not interval(bad, box)[1]:
                continue
            if not vague and math.prod(widths.values()) <= _POINTS_AT_ONCE:
                yield box
            else:
                var = max(widths, key=widths.__getitem__)
                low, high = box[var]
                middle = (low + high) // 2
                stack += [{**box, var: (low, middle)}, {**box, var: (middle + 1, high)}]


class Searched(NamedTuple):
    """The site of a compiled search. Python searches again, for the message."""

    search: Search
    refusal: Refusal = Refusal.BOUNDS

    def error(self, detail: int, values: Values) -> Exception:
        error = self.search.error(values)
        assert error is not None
        return error


def _failing(tests: list[tuple[Expr, Site]]) -> Block:
    return tuple([If(test, (Fail(site.refusal),)) for test, site in tests if test is not FALSE])
