"""The loops of one stage over one region of its output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecomp.ir import limits, make
from tecomp.ir.expr import Const, Expr, Load, Var
from tecomp.ir.loops import (
    BLOCK_AXES,
    GPU_AXES,
    THREAD_AXES,
    Block,
    Buffer,
    For,
    Let,
    LoopKind,
    Store,
    guarded,
    map_expressions,
)
from tecomp.ir.traverse import free_variables, substitute
from tecomp.lowering.assumptions import Assume, assume_one_block, whole_tiles
from tecomp.lowering.ragged import even_ranges
from tecomp.schedule.domain import Blocks, LeafLoop, LoopDomain, Root, Split
from tecomp.schedule.formula import Formula, stage_facts
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage
from tecomp.target import Target

# A vectorized axis of up to this many vectors is unrolled, and so can accumulate in registers.
_UNROLLED_VECTORS = 8
_PARTIAL_UNROLL = 4  # steps at a time, of an unrolled axis whose length has no constant bound


class Cells(NamedTuple):
    """One element of each of some buffers, which hold the parts of a tuple."""

    buffers: tuple[Buffer, ...]
    indices: tuple[Expr, ...]

    def load(self) -> tuple[Expr, ...]:
        return tuple([Load(buffer, self.indices) for buffer in self.buffers])

    def store(self, values: Sequence[Expr]) -> Block:
        lets: Block = ()
        if len(values) > 1:  # each may read the others' old values
            lets, values = bind("value", values)
        return (*lets, *[Store(buffer, self.indices, v) for buffer, v in zip(self.buffers, values, strict=True)])


def bind(name: str, values: Sequence[Expr]) -> tuple[Block, tuple[Var, ...]]:
    variables = tuple([Var(name, value.dtype) for value in values])
    return tuple(map(Let, variables, values)), variables


def in_vectors(var: Var, extent: Expr, lane: Var, width: int, body: Block) -> Block:
    """A loop over `var`, `width` steps at a time."""
    vector = Var(f"{var.name}.vector", nonnegative=True)
    first = make.mul(vector, width)
    body = map_expressions(body, lambda value: substitute(value, {var: make.add(first, lane)}))
    lanes = For(lane, make.minimum(make.sub(extent, first), width), body, "vectorized", width)
    return (For(vector, make.ceildiv(extent, width), (lanes,)),)


class Nest:
    """`leaves` are the stage's, except that a vectorized axis is split into vectors, and their `lane` is innermost."""

    def __init__(
        self, schedule: Schedule, stage: Stage, formula: Formula, region: Sequence[Root], target: Target, assume: Assume
    ) -> None:
        self.schedule, self.stage, self.target = schedule, stage, target
        self.facts = stage_facts(schedule.facts, stage)
        self.formula = even_ranges(stage, formula, self.facts)
        self.lets: list[Let] = []
        self.domain = LoopDomain([*region, *self._reduce_roots()], self.facts, self._name)
        for relation in stage.relations:
            if stage.accumulators and stage.roots_of[relation[0]].isdisjoint(stage.axes):
                assume_one_block(self.domain, relation, assume)
            self.domain.apply(relation)
        self.leaves, self.kinds = list(stage.leaves), dict(stage.kinds)
        self.roots_of, self.interleaved = dict(stage.roots_of), set(stage.interleaved)
        self.lanes = formula.lanes(target.vector_bytes)
        self.hosting: set[Var] = set()  # the leaves at which other stages are computed
        self.lane: Var | None = None
        self.vectors: Var | None = None  # the leaf that counts the vectors of the vectorized axis
        self._split_from: dict[Var, Var] = {}  # for the leaves that no directive made
        self.standing_for = {leaf: leaf for leaf in self.leaves}  # where a directive that names a leaf applies
        self._place_bound_leaves()
        for leaf, kind in list(self.kinds.items()):
            if kind == "vectorized":
                self._vectorize(leaf)
            elif kind == "unrolled" and self.constant_capacity(leaf) is None:
                self.kinds[self._split(leaf, _PARTIAL_UNROLL)[1]] = "unrolled"
        first = self.leaves[0] if self.leaves else None
        self.tasks = first if first and self.kinds.get(first) == "parallel" else None
        tiled = {leaf for leaf in self.leaves if self.is_bounded(leaf) or self.kinds.get(leaf) in THREAD_AXES}
        whole = whole_tiles(self.domain, tiled, assume)
        self.domain.finish({leaf: Var(leaf.name, nonnegative=True) for leaf in self.leaves}, self.tasks, whole)
        self.var = self.domain.loop_vars
        self._check()

    def _place_bound_leaves(self) -> None:
        """On a GPU, data axes that are bound go outermost, blocks first. A thread has no vectors or threads in it."""
        stage, kinds = self.stage, self.kinds
        if not self.target.is_gpu:
            for leaf in stage.bound_leaves:
                raise stage.fail(f'{leaf.name} is bound to {kinds[leaf]}, which a CPU lacks; build with target="cuda"')
            return
        for leaf in [leaf for leaf in stage.bound_leaves if stage.place and kinds[leaf] in BLOCK_AXES]:
            raise stage.fail(f"{leaf.name} is bound to blocks, inside another stage; bind that stage's loop instead")
        for leaf in [leaf for leaf, kind in kinds.items() if kind == "parallel"]:
            raise stage.fail(f"{leaf.name} is parallel, which is for a CPU's threads; bind it to a te.thread_axis")
        if any(isinstance(relation, Blocks) for relation in stage.relations):
            raise stage.fail("block and spread are for a CPU's threads; use split")
        self.kinds = {leaf: "unrolled" if kind == "vectorized" else kind for leaf, kind in kinds.items()}
        self.leaves.sort(
            key=lambda x: (kinds.get(x) not in BLOCK_AXES, self.reduces(x) or kinds.get(x) not in GPU_AXES)
        )

    def _reduce_roots(self) -> list[Root]:
        roots = []
        varying = {*self.stage.axes, *[span.var for span in self.stage.spans]}
        for var, start, stop in self.formula.reduction.ranges if self.formula.reduction else ():
            extent = self.facts.simplify(make.maximum(make.sub(stop, start), 0))
            fixed = extent.pure and extent.free.isdisjoint(varying)
            most = None if fixed else self.facts.greatest(extent)
            roots.append(Root(var, start, extent, extent if fixed else None if most is None else Const(most)))
        return roots

    def _name(self, axis: Var, extent: Expr) -> Expr:
        if not extent.pure or not extent.free.isdisjoint(self.stage.roots_of):
            return extent
        self.lets.append(Let(Var(f"{axis.name}.steps", nonnegative=True), extent))
        return self.lets[-1].var

    def _split(self, leaf: Var, factor: int) -> tuple[Var, Var]:
        outer, inner = Var(f"{leaf.name}.outer"), Var(f"{leaf.name}.inner")
        self.domain.apply(Split(leaf, outer, inner, factor))
        self.roots_of[outer] = self.roots_of[inner] = self.roots_of[leaf]
        self._split_from[outer] = self._split_from[inner] = leaf
        at = self.leaves.index(leaf)
        self.leaves[at : at + 1] = [outer, inner]
        self.standing_for[leaf] = inner
        del self.kinds[leaf]
        if leaf in self.interleaved:
            self.interleaved.add(inner)
        return outer, inner

    def _vectorize(self, leaf: Var) -> None:
        self.vectors, self.lane = self._split(leaf, self.lanes)
        self.vectors.name, self.lane.name = f"{leaf.name}.vector", f"{leaf.name}.lane"
        self.standing_for[leaf] = self.vectors
        self.leaves.append(self.leaves.pop(self.leaves.index(self.lane)))
        self.kinds[self.lane] = "vectorized"
        count = self.constant_capacity(self.vectors)
        if count is not None and count <= _UNROLLED_VECTORS:
            self.kinds[self.vectors] = "unrolled"
        if self.reduces(leaf):
            self.interleaved |= {self.vectors, self.lane} & self.kinds.keys()

    def _as_written(self, leaf: Var) -> str:
        """The name by which the user's schedule knows a leaf."""
        return self._split_from.get(leaf, leaf).name

    def _check(self) -> None:
        copies = 1
        for at, leaf in enumerate(self.leaves):
            inner = {self.var[each]: each for each in self.leaves[at:]}
            extents = [self.domain.at(self.domain.extent[axis]) for axis in (leaf, *self.roots_of[leaf])]
            if needed := [inner[var] for var in free_variables(extents) if var in inner]:
                name, other = self._as_written(leaf), self._as_written(needed[0])
                remedy = "vectorize another axis" if needed[0] is self.lane else f"put it outside {name}"
                raise self.stage.fail(f"the range of {name} depends on {other}; {remedy}")
            copies *= max(self.bound(leaf), 1) if self.kinds.get(leaf) == "unrolled" else 1
            if copies > limits.MAX_UNROLLED:
                raise self.stage.fail(
                    f"unrolling {self._as_written(leaf)} makes {copies} copies of a loop body, and the limit is "
                    f"{limits.MAX_UNROLLED}; split it, and unroll the inner part"
                )

    def reduces(self, leaf: Var) -> bool:
        return self.roots_of[leaf].isdisjoint(self.stage.axes)

    def constant_capacity(self, leaf: Var) -> int | None:
        capacity = self.domain.capacity[leaf]
        return None if capacity is None else make.constant(capacity)

    def is_bounded(self, leaf: Var) -> bool:
        return self.kinds.get(leaf) in ("unrolled", "vectorized")

    def bound(self, leaf: Var) -> int:
        """The steps of an unrolled leaf, or the lanes of the vector."""
        capacity = self.constant_capacity(leaf) or 0
        return max(2, 1 << (capacity - 1).bit_length()) if leaf is self.lane else capacity

    def shape(self, leaves: Sequence[Var]) -> tuple[Expr, ...]:
        """Of a buffer with an axis for each of these leaves."""
        sizes = []
        for leaf in leaves:
            size = Const(self.bound(leaf)) if leaf is self.lane else self.domain.capacity[leaf]
            if size is None:
                raise self.stage.fail(
                    f"{self._as_written(leaf)} has no bound on its length to size a buffer by; split it first"
                )
            sizes.append(size)
        return tuple(sizes)

    def indices(self, leaves: Sequence[Var]) -> tuple[Expr, ...]:
        return tuple([self.var[leaf] for leaf in leaves])

    def loops(self, order: Sequence[Var], position: int) -> list[LeafLoop]:
        """Loops over `order`, inside those over the first `position` leaves."""
        return self.domain.loops(order, self.leaves[:position])

    def whole(self, leaves: Sequence[Var]) -> list[LeafLoop]:
        """Loops over every step of some bounded leaves, past the edge of the stage too."""
        return [LeafLoop(leaf, Const(self.bound(leaf)), ()) for leaf in leaves]

    def _meets_triangle(self, leaf: Var, row: Var, column: Var) -> Expr:
        """Whether a step of the leaf holds any element that is needed."""
        spans = self.domain.spans({self.var[each] for each in self.leaves[: self.leaves.index(leaf) + 1]})
        return make.le(spans[column][0], spans[row][1])

    def wrap(self, loops: Sequence[LeafLoop], body: Block, keep: Callable[[Var], bool] = lambda leaf: True) -> Block:
        """`body` inside the loops. A leaf that `keep` refuses runs serially."""
        for leaf, extent, conditions in reversed(loops):
            kind: LoopKind = self.kinds.get(leaf, "serial") if keep(leaf) else "serial"
            bound = self.bound(leaf) if kind in ("unrolled", "vectorized", *THREAD_AXES) else 0
            if self.stage.triangle and not bound and not self.reduces(leaf) and keep(leaf):
                body = guarded(self._meets_triangle(leaf, *self.stage.triangle), body)
            if leaf is self.tasks:
                body = (*map(Let, self.domain.parts, self.domain.parts.values()), *body)
            body = (For(self.var[leaf], extent, guarded(make.all_of(conditions), body), kind, bound),)
        return body
