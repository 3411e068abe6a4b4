"""The sets of points at which the parts of a formula are evaluated."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from tecomp.arith.conditions import conjuncts
from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.expr import TRUE, ZERO, Expr, Range, Var
from tecomp.ir.traverse import substitute, substitute_all

Frame = Range | Expr  # a loop, or a condition that guards what is inside it


def parts(frame: Frame) -> tuple[Expr, ...]:
    return frame[1:] if isinstance(frame, Range) else (frame,)


def is_pure(frame: Frame) -> bool:
    return all(part.pure for part in parts(frame))


class Scope:
    """The points inside `frames`, the outermost first. Scopes form a tree, and equal ones are one object."""

    def __init__(self, known: Facts, parent: Scope | None = None, frame: Frame = TRUE) -> None:
        self.known, self.parent, self.frame = known, parent, frame
        self._children: dict[Frame, Scope] = {}
        self._facts: Facts | None = None
        self.root: Scope = parent.root if parent else self
        self.loop: Scope = parent.loop if parent and not isinstance(frame, Range) else self
        self.frames: tuple[Frame, ...] = (*parent.frames, frame) if parent else ()
        self.variables: frozenset[Var] = parent.variables if parent else frozenset()
        if isinstance(frame, Range):
            self.variables |= {frame.var}
        self.by_data: bool = bool(parent and parent.by_data) or not is_pure(frame)

    def _child(self, frame: Frame) -> Scope:
        if frame not in self._children:
            self._children[frame] = Scope(self.known, self, frame)
        return self._children[frame]

    def guarded(self, condition: Expr, truth: bool = True) -> Scope:
        scope = self
        for part, value in conjuncts(condition, truth):
            guard = part if value else make.negate(part)
            scope = scope if guard is TRUE else scope._child(guard)
        return scope

    def within(self, span: Range) -> Scope:
        if span.var not in self.variables:
            return self._child(span)
        # An axis that is reused inside its own reduction hides the outer one, which gets another name.
        renaming = {span.var: Var(span.var.name)}
        frames = [
            Range(renaming.get(frame.var, frame.var), *substitute_all(frame[1:], renaming))
            if isinstance(frame, Range)
            else substitute(frame, renaming)
            for frame in self.frames
        ]
        return self.root.inside([*frames, Range(span.var, *substitute_all(span[1:], renaming))])

    def inside(self, frames: Iterable[Frame]) -> Scope:
        scope = self
        for frame in frames:
            scope = scope.within(frame) if isinstance(frame, Range) else scope.guarded(frame)
        return scope

    def encloses(self, other: Scope) -> bool:
        return other.frames[: len(self.frames)] == self.frames

    @property
    def ranges(self) -> list[Range]:
        return [frame for frame in self.frames if isinstance(frame, Range)]

    @property
    def guards(self) -> list[Expr]:
        return [frame for frame in self.frames if not isinstance(frame, Range)]

    @property
    def unguarded(self) -> Scope:
        return self.root.inside(self.ranges)

    @property
    def facts(self) -> Facts:
        """True at every point, if no guard overflows."""
        if self._facts is None:
            outer = self.parent.facts if self.parent else self.known
            if isinstance(self.frame, Range):
                self._facts = outer.with_range(self.frame.var, self.frame.start, outer.normal(self.frame.stop) - 1)
            else:
                self._facts = outer.assuming(self.frame) if self.parent else outer
        return self._facts

    def forget_facts(self) -> None:
        """Here and in every scope inside. Each has a copy of what is known about all of the graph's sizes."""
        self._facts = None
        for child in self._children.values():
            child.forget_facts()

    def without_data(self, expressions: Sequence[Expr]) -> Scope | None:
        """A larger scope in which data plays no part, if `expressions` can do without the ranges that it sets."""
        lost: set[Var] = set()
        # That no axis is empty helps to simplify the others' sizes, so it is said first.
        axes = itertools.takewhile(lambda frame: isinstance(frame, Range) and frame.start is ZERO, self.frames)
        sizes = [parts(axis)[1] for axis in axes]
        frames: list[Frame] = [make.lt(0, size) for size in sizes if size.pure and size.free.isdisjoint(self.variables)]
        for frame in self.frames:
            if is_pure(frame) and all(lost.isdisjoint(part.free) for part in parts(frame)):
                frames.append(frame)
            elif isinstance(frame, Range):
                lost.add(frame.var)
        return self.root.inside(frames) if all(e.pure and lost.isdisjoint(e.free) for e in expressions) else None

    def frames_for(self, expressions: Sequence[Expr]) -> list[Frame]:
        """The frames, where a loop that does not matter to `expressions` is only asked whether it runs."""
        needed = {var for expression in expressions for var in expression.free}
        frames: list[Frame] = []
        for frame in reversed(self.frames):
            needed.update(*[part.free for part in parts(frame)])
            idle = isinstance(frame, Range) and frame.var not in needed
            frames.append(make.lt(*parts(frame)) if idle else frame)
        return frames[::-1]


def union(scopes: Sequence[Scope]) -> Scope:
    """One scope for the points of several that are in the same loop."""
    common = scopes[0]
    while not all(map(common.encloses, scopes)):
        assert common.parent is not None
        common = common.parent
    paths = [scope.guards[len(common.guards) :] for scope in scopes]
    return common.guarded(make.any_of(map(make.all_of, paths)))
