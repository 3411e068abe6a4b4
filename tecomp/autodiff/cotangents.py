"""The cotangents that a backward pass has gathered so far."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence

from tecomp.arith.facts import Facts
from tecomp.autodiff import zeros
from tecomp.autodiff.contributions import Contribution
from tecomp.autodiff.derivatives import total
from tecomp.autodiff.domains import Domain, box
from tecomp.autodiff.placement import place
from tecomp.autodiff.stages import Maker, Table, fresh_axes
from tecomp.ir import graph, make
from tecomp.ir.expr import ZERO, Expr, Read, Var
from tecomp.ir.traverse import substitute_all
from tecomp.ops.precision import working

_MOST_TERMS = 16  # in one stage, which can then inline them all; a longer sum is a tree of stages


class Cotangents:
    """The cotangent of a 16-bit float is float32, so that its parts add up accurately."""

    def __init__(self, active: set[graph.Tensor], facts: Facts) -> None:
        self.active, self.facts = active, facts  # the active tensors are those that vary with an input
        self.in_cell = False  # whether each stage's first axis is the step of a scan
        self._stepwise = False
        self._parts: dict[graph.Tensor, list[tuple[Contribution, zeros.Live]]] = {}
        self._live: dict[graph.Tensor, zeros.LiveAt] = {}
        self._tables: dict[tuple[Expr, Domain], Table | None] = {}

    def stepwise(self) -> Cotangents:
        """An empty set of cotangents, whose stages are fit for the cell of a scan."""
        other = copy.copy(self)
        other._stepwise, other._parts, other._live = True, {}, {}
        return other

    def maker(self, name: str, op: graph.Operation) -> Maker:
        return Maker(f"{name}.grad", op.location, self.facts)

    def table(self, formula: Expr, domain: Domain, maker: Maker) -> Table | None:
        """`Maker.table`, made once though a scan's cell is swept twice."""
        if (formula, domain) not in self._tables:
            self._tables[formula, domain] = maker.table(formula, domain, domain.variables[: self.in_cell])
        return self._tables[formula, domain]

    def add(self, tensor: graph.Tensor, part: Contribution, live: zeros.Live = zeros.unless_zero) -> None:
        if tensor in self.active:
            self._parts.setdefault(tensor, []).append((part, live))

    def add_whole(self, tensor: graph.Tensor, cotangent: graph.Tensor, live: zeros.Live = zeros.unless_zero) -> None:
        axes = fresh_axes(tensor.shape)
        value = make.cast(Read(cotangent, axes), working(tensor.dtype))
        self.add(tensor, Contribution(Domain(box(axes, tensor.shape)), axes, value), live)

    def take_parts(self, tensor: graph.Tensor) -> list[Contribution]:
        return [part for part, _ in self._parts.pop(tensor, [])]

    def take(self, tensor: graph.Tensor) -> graph.Tensor | None:
        """The sum of what was added for `tensor`; None if nothing was."""
        maker = self.maker(tensor.name, tensor.op)
        placed = functools.partial(place, shape=tensor.shape, maker=maker, stepwise=self._stepwise)
        parts = [(part, live, placed(part)) for part, live in self._parts.pop(tensor, [])]
        terms, self._live[tensor] = [term for _, _, term in parts], zeros.of_tensor(parts, placed)
        while len(terms) > 1:
            groups = [terms[at : at + _MOST_TERMS] for at in range(0, len(terms), _MOST_TERMS)]
            terms = [maker.compute(tensor.shape, functools.partial(sum_at, group)) for group in groups]
        return terms[0] if terms else None

    def live(self, tensor: graph.Tensor, indices: Sequence[Expr]) -> zeros.Live:
        """That of an element of the cotangent that `take` last gave for `tensor`."""
        return functools.partial(self._live[tensor], indices)


class CarriedCotangents(Cotangents):
    """Those inside a loop, where what a trip adds to a row or to an element must not cost a pass over the array."""

    def take(self, tensor: graph.Tensor) -> graph.Tensor | None:
        parts = self._parts.pop(tensor, [])
        small = [part for part, _ in parts if _is_small(part)]
        self._parts[tensor] = [each for each in parts if not _is_small(each[0])]
        result, maker = super().take(tensor), self.maker(tensor.name, tensor.op)
        for domain, indices, value in small:
            axes = {var: Var(var.name) for var in domain.variables}
            where, value, *at = substitute_all([make.all_of(domain.guards), value, *indices], axes)
            extents = [make.maximum(span.stop, 0) for span in domain.ranges]
            base = result or maker.filled(tensor.shape, 0, value.dtype)
            (result,) = graph.Scatter(
                maker.name, base, extents, [*axes.values()], at, value, where, maker.location
            ).outputs
            self._live[tensor] = lambda indices: None
        return result


def _is_small(part: Contribution) -> bool:
    ranges = part.domain.ranges
    return len(ranges) < len(part.indices) and all(span.start is ZERO and part.domain.is_fixed(span) for span in ranges)


def sum_at(tensors: list[graph.Tensor], *index: Expr) -> Expr:
    return total([Read(tensor, index) for tensor in tensors])
