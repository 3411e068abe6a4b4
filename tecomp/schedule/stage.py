"""One operation's loops, and the directives that rearrange them. Axes are IR variables here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from tecomp.arith.polynomial import Poly
from tecomp.errors import ScheduleError
from tecomp.ir.expr import TRUE, Checked, Expr, Range, Reduce, Var
from tecomp.ir.graph import Compute, Operation, Placeholder, Scatter, Tensor, sole_reduction, tensors_read
from tecomp.ir.loops import BLOCK_AXES, GPU_AXES, LoopKind
from tecomp.ir.script import SIGNATURES, Step
from tecomp.ir.traverse import rewrite
from tecomp.schedule.domain import Blocks, Fuse, Parts, Relation, Split

P = ParamSpec("P")
R = TypeVar("R")

_LARGEST_FACTOR = 2**31


class Place(NamedTuple):
    """Just inside one loop of a stage."""

    stage: Stage
    axis: Var


class Pack(NamedTuple):
    """The operands that do not vary along `shared` are evaluated into panels just inside the loop `at`."""

    shared: Var
    at: Var


class Carry(NamedTuple):
    """A stage's last two bodies give `current` at the first step of `axis`, and from `previous` at each later one."""

    axis: Var
    backwards: bool
    previous: Var
    current: Var


def independent_axes(op: Scatter) -> list[Var]:
    """Those whose steps never write one element: all if it is `distinct`, else each that alone moves a subscript."""

    def moves_alone(axis: Var, index: Expr) -> bool:
        unchecked = rewrite(index, lambda node: node.args[0] if isinstance(node, Checked) else node)
        linear = Poly.of(unchecked).linear_in(axis)
        return linear is not None and bool(linear[0].constant) and linear[1].free.isdisjoint(op.axes)

    return [axis for axis in op.axes if op.distinct or any(moves_alone(axis, index) for index in op.indices)]


def directive(method: Callable[Concatenate[Stage, P], R]) -> Callable[Concatenate[Stage, P], R]:
    """Record each successful call in the schedule's script."""

    @functools.wraps(method)
    def recorded(stage: Stage, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result = method(stage, *args, **kwargs)
        stage.record(method.__name__, *args)
        return result

    return recorded


class Stage:
    """`outputs[k][axes] = bodies[k]`, or what another kind of `op` says, computed by loops over `leaves`."""

    def __init__(self, op: Operation, outputs: Sequence[Tensor], number: int, steps: list[Step]) -> None:
        self.op, self.outputs, self.number, self._steps = op, tuple(outputs), number, steps
        self.axes, self.shape = op.axes, op.domain
        self.bodies = op.expressions()
        self.inputs = tensors_read(self.bodies) if isinstance(op, Scatter) else op.inputs
        self.reduction: Reduce | None = None
        self.known_axes = list(self.axes)  # every axis that it ever had, in order of creation
        self.leaves = list(self.axes)
        self.roots_of = {axis: frozenset([axis]) for axis in self.axes}
        self.relations: list[Relation] = []
        self.kinds: dict[Var, LoopKind] = {}
        self.inlined = False
        self.place: Place | None = None
        self.pinned = ""  # why it can be neither inlined nor computed inside another stage
        self.stepped = False  # in a scan's cell, so computed inside its loop over steps unless placed elsewhere
        # Copies into its outputs: of a scan's inits and then its updates, or of a scatter's base.
        self.parts: tuple[Stage, ...] = ()
        self.needed: Expr = TRUE  # a condition on sizes, without which its formula may be out of bounds
        self.scheduled = False
        self.interleaved: set[Var] = set()
        self.accumulators: list[Var] = []
        self.wide = False
        self.shared = False  # on a GPU, whether the threads of a block compute it together
        self.packs: list[Pack] = []
        self.triangle: tuple[Var, Var] | None = None  # a row and a column; nothing right of their diagonal is needed
        self.carry: Carry | None = None
        if isinstance(op, Compute):
            self.define(self.bodies)

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def spans(self) -> tuple[Range, ...]:
        """The reduce axes that directives can name."""
        return self.reduction.ranges if self.reduction else ()

    def define(self, bodies: Sequence[Expr]) -> None:
        """Give it another formula over the same axes. Its reduce axes become the new formula's."""
        self.leaves = [leaf for leaf in self.leaves if not self.reduces(leaf)]
        self.relations = [relation for relation in self.relations if not self.reduces(relation[0])]
        self.kinds = {leaf: kind for leaf, kind in self.kinds.items() if leaf in self.leaves}
        self.interleaved, self.accumulators, self.wide, self.packs = set(), [], False, []
        self.rewrite(bodies)
        for span in self.spans:
            self._add(span.var, frozenset([span.var]))
            self.leaves.append(span.var)

    def rewrite(self, bodies: Sequence[Expr]) -> None:
        """Give it an equal formula with the same reduce axes."""
        self.bodies, self.inputs = tuple(bodies), tensors_read(bodies)
        self.reduction = sole_reduction(bodies) if isinstance(self.op, Compute) else None

    def reduces(self, axis: Var) -> bool:
        return self.roots_of[axis].isdisjoint(self.axes)

    def fail(self, message: str) -> ScheduleError:
        return ScheduleError(f"stage {self.op.label}: {message}")

    def record(self, name: str, *args: Any) -> None:
        def encode(kind: str, value: Any) -> Any:
            match kind:
                case "axis":
                    return self.known_axes.index(value)
                case "place":
                    return value.stage.number, value.stage.known_axes.index(value.axis)
                case "axes" | "stages":
                    return tuple([encode("axis" if kind == "axes" else "stage", each) for each in value])
            return value.number if kind == "stage" else value

        arguments = tuple([encode(kind, value) for kind, value in zip(SIGNATURES[name], args, strict=True)])
        self._steps.append(Step(name, self.number, arguments))

    def _add(self, axis: Var, roots: frozenset[Var]) -> Var:
        if axis not in self.roots_of:
            self.known_axes.append(axis)
        self.roots_of[axis] = roots
        return axis

    def check_leaf(self, axis: Var, action: str) -> None:
        if not isinstance(self.op, Compute | Scatter):
            raise self.fail(f"cannot {action} {axis.name}: {self._no_loops()}")
        if self.inlined:
            raise self.fail(f"cannot {action} {axis.name}: the stage is inlined; call compute_root first")
        if axis not in self.leaves:
            reason = "has been split, fused or moved to another stage" if axis in self.roots_of else "is not its axis"
            loops = ", ".join([leaf.name for leaf in self.leaves]) or "none"
            raise self.fail(f"cannot {action} {axis.name}, which {reason}; its loops are: {loops}")

    def _no_loops(self) -> str:
        if isinstance(self.op, Placeholder):
            return "an input has no loops; schedule a cache_read of it"
        return "a scan or a callback has no loops of its own; schedule the stages that it reads, or a scan's update"

    def check_plain(self, axis: Var, action: str) -> None:
        self.check_leaf(axis, action)
        if axis in self.kinds:
            raise self.fail(f"cannot {action} {axis.name}, which is {self.kinds[axis]}; {action} it before that")

    def check_count(self, axis: Var, what: str, count: int) -> None:
        if not 1 <= count <= _LARGEST_FACTOR:
            raise self.fail(f"cannot split {axis.name} with {what} {count}; give a whole number from 1 to 2**31")

    def _divide(self, axis: Var, relation: Callable[[Var, Var], Relation]) -> tuple[Var, Var]:
        self.check_plain(axis, "split")
        outer, inner = [self._add(Var(f"{axis.name}.{part}"), self.roots_of[axis]) for part in ("outer", "inner")]
        at = self.leaves.index(axis)
        self.leaves[at : at + 1] = [outer, inner]
        self.relations.append(relation(outer, inner))
        self.scheduled = True
        return outer, inner

    @directive
    def split(self, axis: Var, factor: int) -> tuple[Var, Var]:
        self.check_count(axis, "factor", factor)
        return self._divide(axis, lambda outer, inner: Split(axis, outer, inner, factor))

    @directive
    def split_parts(self, axis: Var, count: int) -> tuple[Var, Var]:
        self.check_count(axis, "nparts", count)
        return self._divide(axis, lambda outer, inner: Parts(axis, outer, inner, count))

    @directive
    def block(self, axis: Var, most: int, multiple: int) -> tuple[Var, Var]:
        self.check_count(axis, "blocks of at most", most)
        self.check_count(axis, "blocks that are a multiple of", multiple)
        return self._divide(axis, lambda outer, inner: Blocks(axis, outer, inner, most, multiple))

    @directive
    def spread(self, axis: Var, most: int, multiple: int, least: int, among: Sequence[Var]) -> tuple[Var, Var]:
        for each in (axis, *among):
            self.check_leaf(each, "spread")
            if self.reduces(each):
                raise self.fail(f"cannot spread over the reduce axis {each.name}; use block, or rfactor first")
        for what, count in (("at most", most), ("a multiple of", multiple), ("at least", least)):
            self.check_count(axis, f"blocks of {what}", count)
        return self._divide(axis, lambda outer, inner: Blocks(axis, outer, inner, most, multiple, least, tuple(among)))

    def check_fusable(self, outer: Var, inner: Var) -> None:
        self.check_plain(outer, "fuse")
        self.check_plain(inner, "fuse")
        at = self.leaves.index(outer)
        pair = f"{outer.name} with {inner.name}"
        if self.leaves.index(inner) != at + 1:
            raise self.fail(f"cannot fuse {pair}: the second must lie directly inside the first; reorder them so")
        if self.reduces(outer) != self.reduces(inner):
            raise self.fail(f"cannot fuse {pair}: only one is a reduce axis; fuse axes of one kind, or rfactor first")
        roots = self.roots_of[outer] | self.roots_of[inner]
        reducing = {span.var for span in self.spans}
        for var, start, stop in self.spans:
            if var in roots and not reducing.isdisjoint(start.free | stop.free):
                raise self.fail(f"cannot fuse {pair}: the range of {var.name} follows a reduce axis; leave them apart")

    @directive
    def fuse(self, outer: Var, inner: Var) -> Var:
        self.check_fusable(outer, inner)
        fused = self._add(Var(f"{outer.name}.{inner.name}.fused"), self.roots_of[outer] | self.roots_of[inner])
        at = self.leaves.index(outer)
        self.leaves[at : at + 2] = [fused]
        self.relations.append(Fuse(outer, inner, fused))
        self.scheduled = True
        return fused

    @directive
    def reorder(self, order: Sequence[Var]) -> None:
        for at, axis in enumerate(order):
            self.check_leaf(axis, "reorder")
            if axis in order[:at]:
                raise self.fail(f"cannot reorder with {axis.name} listed twice; list each axis once")
        replacements = iter(order)
        leaves = [next(replacements) if leaf in order else leaf for leaf in self.leaves]
        ordered = isinstance(self.op, Scatter) and not self.op.is_sum
        if ordered and list(filter(self._may_collide, leaves)) != list(filter(self._may_collide, self.leaves)):
            raise self.fail("cannot reorder loops whose steps may write one element, since the order matters")
        self.leaves, self.scheduled = leaves, True

    def _may_collide(self, axis: Var) -> bool:
        return isinstance(self.op, Scatter) and not self.roots_of[axis] <= set(independent_axes(self.op))

    def _mark(self, axis: Var, kind: LoopKind, action: str) -> None:
        self.check_leaf(axis, action)
        if self.kinds.get(axis, kind) != kind:
            raise self.fail(f"cannot {action} {axis.name}, which is {self.kinds[axis]}; split it and mark each part")
        if kind != "unrolled" and self._may_collide(axis):
            raise self.fail(
                f"cannot {action} {axis.name}: two of its steps may write one element; "
                "choose an axis that is itself a subscript of the output"
            )
        self.kinds[axis], self.scheduled = kind, True

    @directive
    def vectorize(self, axis: Var) -> None:
        for other, kind in self.kinds.items():
            if kind == "vectorized" and other is not axis:
                raise self.fail(f"cannot vectorize {axis.name} as well as {other.name}; fuse them, or unroll one")
        self._mark(axis, "vectorized", "vectorize")

    @directive
    def unroll(self, axis: Var) -> None:
        self._mark(axis, "unrolled", "unroll")

    @directive
    def parallel(self, axis: Var) -> None:
        self.check_leaf(axis, "parallelize")
        if self.reduces(axis):
            raise self.fail(f"cannot run the reduce axis {axis.name} in parallel; make it a data axis with rfactor")
        self._mark(axis, "parallel", "parallelize")

    @directive
    def bind(self, axis: Var, number: int) -> None:
        """To the GPU's axis at this position in `GPU_AXES`."""
        self.check_leaf(axis, "bind")
        if number not in range(len(GPU_AXES)):
            raise self.fail(f"cannot bind {axis.name}: a GPU has no axis number {number}")
        kind = GPU_AXES[number]
        if self.reduces(axis) and kind in BLOCK_AXES:
            raise self.fail(f"cannot bind the reduce axis {axis.name} to blocks; make it a data axis with rfactor")
        for other in [other for other, taken in self.kinds.items() if taken == kind and other is not axis]:
            raise self.fail(f"cannot bind {axis.name} to {kind} as well as {other.name}; fuse them first")
        self._mark(axis, kind, "bind")

    @directive
    def share(self) -> None:
        self.shared = True

    @property
    def bound_leaves(self) -> list[Var]:
        """Those that run on a GPU's blocks and threads."""
        return [leaf for leaf in self.leaves if self.kinds.get(leaf) in GPU_AXES]

    @property
    def is_collective(self) -> bool:
        """Whether it lies inside another's loops, and the threads of a block each compute a part of it."""
        return bool(self.place) and (self.shared or not all(map(self.reduces, self.bound_leaves)))

    def _check_movable(self, action: str) -> None:
        if self.pinned or not isinstance(self.op, Compute):
            reason = self.pinned or "only a te.compute can be"
            raise self.fail(f"cannot be {action}: {reason}; leave it at the root, and move a cache of it instead")

    @directive
    def compute_at(self, place: Place) -> None:
        self._check_movable(f"computed at {place.axis.name} of {place.stage.name}")
        place.stage.check_leaf(place.axis, f"compute {self.name} at")
        host: Place | None = place
        while host:
            if host.stage is self:
                raise self.fail(f"cannot be computed at {place.axis.name}, inside itself; choose a stage that reads it")
            host = host.stage.place
        self.place, self.inlined, self.scheduled, place.stage.scheduled = place, False, True, True

    @directive
    def compute_inline(self) -> None:
        self._check_movable("inlined")
        self.place, self.inlined, self.scheduled = None, True, True

    @directive
    def compute_root(self) -> None:
        self.place, self.inlined, self.scheduled = None, False, True

    def _check_reduction(self, action: str) -> None:
        if self.reduction is None:
            raise self.fail(f"cannot {action}: the stage has no reduction of its own; choose one that has")
        self.scheduled = True

    @directive
    def interleave(self, axis: Var) -> None:
        self.check_leaf(axis, "interleave")
        if not self.reduces(axis):
            raise self.fail(f"cannot interleave {axis.name}, which is not a reduce axis; unroll it instead")
        self._mark(axis, "unrolled", "interleave")
        self.interleaved.add(axis)

    @directive
    def accumulate_at(self, axis: Var) -> None:
        self.check_leaf(axis, "accumulate at")
        self._check_reduction(f"accumulate at {axis.name}")
        self.accumulators.append(axis)

    @directive
    def widen(self) -> None:
        if not (isinstance(self.op, Scatter) and self.op.is_sum):
            self._check_reduction("widen")
        self.wide = self.scheduled = True

    @directive
    def pack(self, shared: Var, at: Var) -> None:
        self.check_leaf(at, "pack at")
        if shared not in self.roots_of or self.reduces(shared):
            raise self.fail(f"cannot pack operands shared along {shared.name}; name one of the stage's data axes")
        self._check_reduction("pack")
        self.packs.append(Pack(shared, at))
