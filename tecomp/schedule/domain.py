"""A stage's iteration space: root axes, the relations that split and fuse them, and the loops that result."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.expr import ONE, ZERO, Call, Const, Expr, Var
from tecomp.ir.traverse import substitute


class Split(NamedTuple):
    """`parent = outer * factor + inner`."""

    parent: Var
    outer: Var
    inner: Var
    factor: int


class Parts(NamedTuple):
    """A split whose outer axis has `count` steps."""

    parent: Var
    outer: Var
    inner: Var
    parts: int


class Blocks(NamedTuple):
    """A split into even blocks of at most `most` steps, each a `multiple`.

    If `among` is given, blocks shrink, down to `least`, until they and those axes make tasks that the threads can
    share evenly.
    """

    parent: Var
    outer: Var
    inner: Var
    most: int
    multiple: int
    least: int = 0
    among: tuple[Var, ...] | None = None


class Fuse(NamedTuple):
    """`fused = outer * extent(inner) + inner`."""

    outer: Var
    inner: Var
    fused: Var


Relation = Split | Parts | Blocks | Fuse


class Root(NamedTuple):
    """An axis of the formula, over [start, start + extent). Both may use the roots before it."""

    var: Var
    start: Expr
    extent: Expr
    capacity: Expr | None  # a bound on `extent` in parameters alone


class LeafLoop(NamedTuple):
    """One leaf axis in its place: `conditions` guard its body wherever a shorter extent could not."""

    leaf: Var
    extent: Expr
    conditions: tuple[Expr, ...]


def _least(offset: Poly, pending: Collection[Var]) -> Poly:
    """No term is negative, so leaving out those of the `pending` loops gives the least that the offset can be."""
    return Poly({k: c for k, c in offset.terms.items() if all(a.free.isdisjoint(pending) for a in k)})


class LoopDomain:
    """Turns relations into extents and values. `name` may put a variable in place of a long extent."""

    def __init__(
        self, roots: Sequence[Root], facts: Facts, name: Callable[[Var, Expr], Expr] = lambda axis, extent: extent
    ) -> None:
        self.roots, self._simplify, self._name = roots, facts.simplify, name
        self.extent = {root.var: root.extent for root in roots}
        self.capacity = {root.var: root.capacity for root in roots}
        self._relations: list[Relation] = []
        self.splits: dict[Var, Split | Parts | Blocks] = {}  # by the axis that is split
        self._factors: dict[Var, Expr] = {}

    def apply(self, relation: Relation) -> None:
        self._relations.append(relation)
        if isinstance(relation, Fuse):
            outer, inner, fused = relation
            self.extent[fused] = self._simplify(make.mul(self.extent[outer], self.extent[inner]))
            a, b = self.capacity[outer], self.capacity[inner]
            self.capacity[fused] = None if a is None or b is None else self._simplify(make.mul(a, b))
            return
        parent, outer, inner = relation[:3]
        self.splits[parent] = relation
        extent, capacity = self.extent[parent], self.capacity[parent]
        factor, most, least = self._factor(relation, extent, capacity)
        self._factors[parent] = self.extent[inner] = factor
        self.capacity[inner] = most
        if isinstance(factor, Const) and isinstance(capacity, Const) and capacity.value <= factor.value:
            self.extent[outer] = self.capacity[outer] = ONE
        elif isinstance(relation, Parts):
            self.extent[outer] = self.capacity[outer] = Const(relation.parts)
        else:
            count = self._count(extent, factor)
            if isinstance(relation, Blocks) and count.args:  # an empty axis has one empty block, and so no special case
                count = self._name(outer, make.maximum(count, 1))
            self.extent[outer] = count
            self.capacity[outer] = None if capacity is None else self._count(capacity, Const(least))

    def _factor(
        self, relation: Split | Parts | Blocks, extent: Expr, capacity: Expr | None
    ) -> tuple[Expr, Expr | None, int]:
        """The inner extent, a bound on it, and a constant that it reaches whenever there are several blocks."""
        known = None if capacity is None else make.constant(capacity)
        if isinstance(relation, Split):
            factor = relation.factor if known is None else max(1, min(relation.factor, known))
            return Const(factor), Const(factor), factor
        if isinstance(relation, Parts):
            parts = Const(relation.parts)
            most = None if capacity is None else self._simplify(make.maximum(self._count(capacity, parts), 1))
            return self._simplify(make.maximum(self._count(extent, parts), 1)), most, 1
        multiple = relation.multiple
        units = relation.most // multiple if known is None else min(relation.most, known + multiple - 1) // multiple
        units, least = max(units, 1), max(relation.least // multiple, 1)
        if known is not None and known <= units * multiple and relation.among is None:
            return Const(units * multiple), Const(units * multiple), multiple
        whole = self._count(extent, Const(multiple))
        others = make.product([self.extent[axis] for axis in relation.among or ()])
        size: Expr = Call("block_size", whole, Const(units), Const(least), ZERO if relation.among is None else others)
        if isinstance(whole, Const) and relation.among is None:
            size = make.ceildiv(whole, make.maximum(make.ceildiv(whole, units), 1))
        size = make.maximum(make.minimum(size, units), 1)
        named = ONE if units == 1 else size if isinstance(size, Const) else self._name(relation.inner, size)
        return make.mul(named, multiple), Const(units * multiple), multiple

    def _count(self, extent: Expr, factor: Expr) -> Expr:
        """How many steps of `factor` cover `extent`."""
        return self._simplify(make.ceildiv(extent, factor))

    def tiles(self, axis: Var, leaves: Collection[Var]) -> Iterator[tuple[Var, int]]:
        """The inner parts of an axis that start at multiples of their widths and hold only `leaves`, widest first."""
        factors = []
        while (split := self.splits.get(axis)) and not isinstance(split, Parts):
            factors.append(Poly.of(self._factors[axis]))
            axis, width = split.inner, factors[-1].constant
            aligned = width and all(c % width == 0 for factor in factors for c in factor.terms.values())
            if width and width > 1 and aligned and self._consists_of(axis, leaves):
                yield axis, width

    def _consists_of(self, axis: Var, leaves: Collection[Var]) -> bool:
        split = self.splits.get(axis)
        return all(self._consists_of(part, leaves) for part in split[1:3]) if split else axis in leaves

    def finish(
        self, loop_vars: dict[Var, Var], outermost: Var | None = None, whole: Mapping[Var, Var] | None = None
    ) -> None:
        """Work out `values`, each root in terms of the leaves' `loop_vars`, once every relation is applied.

        If the `outermost` leaf fuses loops over blocks, each gets a variable, defined by `parts` at the top of its
        body: their divisions cannot cancel, and would be repeated in every subscript.

        `whole` maps axes to one of their `tiles`, of which each is known to hold a whole number, and at least one.
        """
        self.loop_vars, whole = loop_vars, whole or {}
        offsets: dict[Var, Expr] = dict(loop_vars)
        guarded = []
        self.parts: dict[Var, Expr] = {}
        named = self._block_loops(outermost) if outermost else []
        for relation in reversed(self._relations):
            if isinstance(relation, Fuse):
                outer, inner, fused = relation
                if self.extent[outer] is ONE:
                    offsets[outer], offsets[inner] = ZERO, offsets[fused]
                else:
                    offsets[outer] = make.floordiv(offsets[fused], self.extent[inner])
                    single = self.extent[inner] is ONE
                    offsets[inner] = ZERO if single else make.floormod(offsets[fused], self.extent[inner])
                for axis in (outer, inner):
                    if axis in named and offsets[axis].args:
                        self.parts[var := Var(axis.name, nonnegative=True)] = offsets[axis]
                        offsets[axis] = var
                continue
            parent, outer, inner = relation[:3]
            factor = self._factors[parent]
            offsets[parent] = make.add(make.mul(offsets[outer], factor), offsets[inner])
            tile = whole.get(parent)
            if tile is not inner and Poly.of(self.extent[outer]) * factor != Poly.of(self.extent[parent]):
                # A whole tile lies inside the axis if its first element does.
                offset = make.sub(offsets[parent], offsets[tile]) if tile else offsets[parent]
                guarded.append((offset, self.extent[parent], None if isinstance(relation, Parts) else outer))
        self._offsets = offsets
        self.values: dict[Var, Expr] = {}
        for root in self.roots:
            self.values[root.var] = self.at(make.add(root.start, offsets[root.var]))
        self._guards = [(Poly.of(self.at(offset)), self.at(limit), outer) for offset, limit, outer in guarded]

    def _block_loops(self, leaf: Var) -> list[Var]:
        """The axes fused into `leaf`, if one counts blocks and every one has an exact extent, and so needs no guard."""
        parts = [leaf]
        for relation in reversed(self._relations):
            if isinstance(relation, Fuse) and relation.fused in parts:
                parts.remove(relation.fused)
                parts += (relation.outer, relation.inner)
        splits = [relation for relation in self._relations if not isinstance(relation, Fuse)]
        blocks = any(isinstance(split, Blocks) and split.outer in parts for split in splits)
        whole = {*[root.var for root in self.roots], *[x.outer for x in splits if not isinstance(x, Parts)]}
        nested = {split.inner for split in splits} | {split.outer for split in splits}
        exact = all(split.parent not in nested for split in splits if split.outer in parts)
        return parts if blocks and exact and whole.issuperset(parts) else []

    def at(self, value: Expr) -> Expr:
        """An expression of root axes, in loop variables."""
        return substitute(value, self.values)

    def spans(self, fixed: Collection[Var]) -> dict[Var, tuple[Expr, Expr]]:
        """The first and the last value of each root, while the loop variables `fixed` stand still."""
        spans: dict[Var, tuple[Expr, Expr] | None] = {}  # None: the whole axis

        def ends(axis: Var) -> tuple[Expr, Expr]:
            return spans[axis] or (ZERO, make.sub(self.extent[axis], 1))

        def is_point(*axes: Var) -> bool:
            return all(spans[axis] == (self._offsets[axis],) * 2 for axis in axes)

        for leaf, var in self.loop_vars.items():
            spans[leaf] = (var, var) if var in fixed else None
        for relation in reversed(self._relations):
            if isinstance(relation, Fuse):
                outer, inner, fused = relation
                spans[outer] = spans[inner] = None
                if is_point(fused):
                    spans |= {axis: (self._offsets[axis], self._offsets[axis]) for axis in (outer, inner)}
                elif span := spans[fused]:
                    width = make.maximum(self.extent[inner], 1)
                    spans[outer] = make.floordiv(span[0], width), make.floordiv(span[1], width)
                continue
            parent, outer, inner = relation[:3]
            low, high = [
                make.add(make.mul(a, self._factors[parent]), b) for a, b in zip(ends(outer), ends(inner), strict=True)
            ]
            if is_point(outer, inner):
                spans[parent] = self._offsets[parent], self._offsets[parent]
            elif spans[outer] or spans[inner]:
                spans[parent] = low, make.minimum(high, make.sub(self.extent[parent], 1))
            else:
                spans[parent] = None
        return {x.var: (make.add(x.start, ends(x.var)[0]), make.add(x.start, ends(x.var)[1])) for x in self.roots}

    def inside(self, leaves: Sequence[Var], outside: Collection[Var]) -> Expr:
        """Whether a step of each of these leaves, below its capacity, lies inside the stage."""
        own = [self.loop_vars[leaf] for leaf in leaves]
        pending = set(self.loop_vars.values()) - {*own, *[self.loop_vars[leaf] for leaf in outside]}
        tests = [make.lt(var, self.at(self.extent[leaf])) for var, leaf in zip(own, leaves, strict=True)]
        offsets = [(_least(offset, pending), limit) for offset, limit, _ in self._guards]
        return make.all_of(
            [*tests, *[make.lt(x.to_expr(), limit) for x, limit in offsets if not x.free.isdisjoint(own)]]
        )

    def loops(self, order: Sequence[Var], outside: Collection[Var] = ()) -> list[LeafLoop]:
        """The loops over the leaves `order`, placed inside those over `outside`."""
        pending = set(self.loop_vars.values()) - {self.loop_vars[leaf] for leaf in outside}
        result = []
        for leaf in order:
            var = self.loop_vars[leaf]
            pending.discard(var)
            extent, conditions = self.at(self.extent[leaf]), []
            for offset, limit, outer in self._guards:
                if var not in offset.free:
                    continue
                least = _least(offset, pending)
                if var in least.free and (linear := least.linear_in(var)):
                    step, rest = linear
                    if rest.terms or leaf is not outer:  # else its own extent says the same
                        steps = self._count((-rest + limit).to_expr(), step.to_expr())
                        extent = make.minimum(steps, extent)
                elif offset.free.isdisjoint(pending):
                    conditions.append(make.lt(offset.to_expr(), limit))
            result.append(LeafLoop(leaf, extent, tuple(conditions)))
        return result
