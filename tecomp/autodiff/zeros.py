"""Tells a cotangent that is zero for good, as in an untaken branch, from one that is zero only at this point.

The two differ at a pole. `where(x > 0, sqrt(x), 0)` has the gradient 0 at 0. In `sqrt(x) ** 2` the square passes on a
zero too, but that one times an infinite derivative is unknown. So each cotangent comes with its `Live`, the condition
under which it counts. That is worked out only when a pole asks for it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from tecomp.autodiff.contributions import Contribution
from tecomp.autodiff.paths import Guards
from tecomp.ir import graph, make
from tecomp.ir.expr import ONE, TRUE, ZERO, Call, Const, Expr, Read, Select
from tecomp.ir.primitives import ORDERED

# Gives the condition, or None for "wherever the cotangent is not zero".
Live: TypeAlias = Callable[[], Expr | None]
# The same for a tensor's cotangent, at some subscripts.
LiveAt: TypeAlias = Callable[[Sequence[Expr]], Expr | None]

# The operand by which each function has an infinite derivative at some finite point.
_POLES = {
    **dict.fromkeys(
        "sqrt rsqrt cbrt log log1p log2 log10 asin acos acosh atanh erfinv power gamma loggamma".split(), 0
    ),
    **{op: 0 for op, (family, _) in ORDERED.items() if family not in ("besselj", "besseli")},
    "div": 1,
}
# Their derivatives are constant wherever they are zero.
_PIECEWISE_LINEAR = frozenset("min max abs floormod truncmod".split())


def unless_zero() -> None:
    """The `Live` of a cotangent whose every zero is for good."""


def always() -> Expr:
    return TRUE


def _nonzero(value: Expr) -> Expr:
    return make.ne(value, Const(0, value.dtype))


def varies(node: Call, place: int, active: Collection[Expr]) -> bool:
    """Whether the derivative of `node` by one operand may be zero at a point, and not around it."""
    if node.op == "mul" or (node.op == "div" and place == 0):
        return node.args[1 - place] in active
    return node.op not in _PIECEWISE_LINEAR


def past_factor(live: Live, cotangent: Expr, factor: Expr, varying: bool) -> Live:
    """That of `cotangent * factor`."""
    if isinstance(factor, Const):
        return live if factor.value else unless_zero

    @functools.cache
    def condition() -> Expr | None:
        before = live()
        if varying:
            return _nonzero(cotangent) if before is None else before
        return None if before is None else make.all_of([before, _nonzero(factor)])

    return condition


def of_sum(terms: Sequence[tuple[Guards, Expr, Live]]) -> Live:
    """That of a sum of cotangents, each under its guards."""

    @functools.cache
    def condition() -> Expr | None:
        if all(live() is None for _, _, live in terms):
            return None
        return make.any_of([make.all_of([*guards, live() or _nonzero(term)]) for guards, term, live in terms])

    return condition


def at_pole(node: Call, place: int, cotangent: Expr, derivative: Expr, live: Live) -> Expr:
    """`cotangent`, but NaN where it is a zero that counts and meets a `derivative` that is not finite."""
    smooth = node.op == "power" and isinstance(node.args[1], Const) and not 0 != node.args[1].value < 1
    if _POLES.get(node.op) != place or smooth or (counts := live()) is None:
        return cotangent
    lost = Call("and", make.eq(cotangent, Const(0, cotangent.dtype)), Call("not", Call("isfinite", derivative)))
    return Select(make.all_of([lost, counts]), Const(math.nan, cotangent.dtype), cotangent)


def of_tensor(
    parts: Sequence[tuple[Contribution, Live, graph.Tensor]], place: Callable[[Contribution], graph.Tensor]
) -> LiveAt:
    """That of a tensor's cotangent, from each contribution and the tensor that `place` made of it."""

    @functools.cache
    def marks() -> list[Expr | graph.Tensor | None]:
        return [_mark(part, live(), term.shape, place) for part, live, term in parts]

    def condition(indices: Sequence[Expr]) -> Expr | None:
        if not any(marks()):
            return None
        found = [mark or term for mark, (_, _, term) in zip(marks(), parts, strict=True)]
        if TRUE in found:
            return TRUE
        return make.any_of([mark if isinstance(mark, Expr) else _nonzero(Read(mark, indices)) for mark in found])

    return condition


def _mark(
    part: Contribution, live: Expr | None, shape: graph.Shape, place: Callable[[Contribution], graph.Tensor]
) -> Expr | graph.Tensor | None:
    """A condition on sizes alone, or a tensor that is not zero where `part` counts.

    None if that would take a sum over data, which could cost as much as the gradient itself.
    """
    if live is None:
        return None
    domain = part.domain
    tests, kept = [*domain.guards, live], domain.needed_by(part.indices)
    others = [span for span in domain.ranges if span.var not in kept]
    if not all(map(domain.is_fixed, others)) or not set(domain.needed_by(tests)) <= set(kept):
        return None
    domain = domain.guarded([live]).projected(kept)
    spans = [
        (index, ZERO, size) for index, size in zip(part.indices, shape, strict=True) if (index, size) != (ZERO, ONE)
    ]
    covers = len(spans) == len(domain.ranges) and set(spans) == set(domain.ranges)
    if covers and all(guard.pure and guard.free.isdisjoint(kept) for guard in domain.guards):
        return make.all_of(domain.guards)
    return place(Contribution(domain, part.indices, Const(1, "float32")))
