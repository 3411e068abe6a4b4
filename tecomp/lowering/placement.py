"""Computes a stage inside another's loop: finds the box of it that the loop's body reads, and a buffer to fit.

Boxes come from formulas and the ranges of their root axes, which are far simpler than the loops that cover them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.expr import ONE, ZERO, Call, Const, Expr, Load, Read, Reduce, Var
from tecomp.ir.graph import tensors_read
from tecomp.ir.loops import (
    THREAD_AXES,
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Let,
    all_expressions,
    blocks,
    map_expressions,
    scratch,
    statements,
)
from tecomp.ir.traverse import rewrite, substitute_all, walk
from tecomp.lowering.gpu.blocks import once, shared_buffer
from tecomp.lowering.nest import Nest
from tecomp.lowering.simplify import facts_after, facts_inside
from tecomp.schedule.domain import Root
from tecomp.schedule.stage import Stage

# Makes a stage's loops over a region, storing each element at its offset from the region's start.
Builder = Callable[[Stage, Sequence[Root], Sequence[Buffer]], Block]
_Use = tuple[Read, Facts, frozenset[Var]]  # with what is known there, and the variables bound on the way to it


def offset(index: Expr, root: Root) -> Expr:
    """The subscript, in a region's buffer, of an index in the tensor. One from data keeps its checks."""
    return ZERO if root.capacity is ONE and index.pure else make.sub(index, root.start)


class Team(NamedTuple):
    """Inside loops over a GPU's threads: their variables, and what holds for a thread that is past their ends too."""

    threads: frozenset[Var]
    facts: Facts


def _team_inside(team: Team | None, facts: Facts, loop: For) -> Team | None:
    if loop.kind in THREAD_AXES:
        return Team(team.threads | {loop.var}, team.facts) if team else Team(frozenset([loop.var]), facts)
    if team and team.threads.isdisjoint(loop.extent.free):
        return Team(team.threads, facts_inside(team.facts, loop))
    return team


class Placer:
    """`hosts` has the nests of each loop at which `stage` belongs, and `guests` the nest that fills each buffer."""

    def __init__(
        self, stage: Stage, hosts: Mapping[Var, Sequence[Nest]], guests: Mapping[Buffer, Nest], build: Builder
    ) -> None:
        self.stage, self.hosts, self.guests, self.build = stage, hosts, guests, build

    def visit(self, block: Block, facts: Facts, local: frozenset[Var] = frozenset(), team: Team | None = None) -> Block:
        """`block`, with the stage computed at the top of each of its loops whose body reads it."""
        result = []
        for stmt in block:
            if isinstance(stmt, Let):
                facts, local = facts_after(facts, stmt), local | {stmt.var}
            elif isinstance(stmt, For) and stmt.var in self.hosts:
                inside = facts_inside(facts, stmt), local | {stmt.var}, _team_inside(team, facts, stmt)
                body = self._compute(self.hosts[stmt.var], stmt.body, *inside)
                stmt = replace(stmt, body=body)
            elif not any(isinstance(each, For) and each.var in self.hosts for each in statements((stmt,))):
                pass
            elif isinstance(stmt, For) and stmt.kind == "together":
                stmt = replace(stmt, body=self.visit(stmt.body, team.facts if team else facts, local))
            elif isinstance(stmt, For):
                inside = facts_inside(facts, stmt), local | {stmt.var}, _team_inside(team, facts, stmt)
                stmt = replace(stmt, body=self.visit(stmt.body, *inside))
            elif isinstance(stmt, If):
                inner = facts.assuming(stmt.condition) if stmt.condition.pure else facts
                arms = self.visit(stmt.then, inner, local, team), self.visit(stmt.otherwise, facts, local, team)
                stmt = If(stmt.condition, *arms)
            result.append(stmt)
        return tuple(result)

    def _compute(
        self, hosts: Sequence[Nest], body: Block, facts: Facts, local: frozenset[Var], team: Team | None
    ) -> Block:
        match body:
            case (Let() as let, *rest) if any(let.var in host.domain.parts for host in hosts):
                return (let, *self._compute(hosts, tuple(rest), facts_after(facts, let), local | {let.var}, team))
            case (If(condition, then, ()),) if condition.pure:  # a guard that skips the whole body skips the stage too
                return (If(condition, self._compute(hosts, then, facts, local, team)),)
        stage = self.stage
        if not any(tensor in stage.outputs for tensor in tensors_read(all_expressions(body))):
            return body
        uses = [use for host in hosts for use in self._uses_by(host, local, facts, frozenset())]
        uses += self._uses_by_guests(body, facts, frozenset())
        together = stage.is_collective and hosts[0].target.is_gpu
        if together and team:  # the region covers what any thread reads
            uses, facts = [(read, known, inner | team.threads) for read, known, inner in uses], team.facts
        region = [_span(stage, axis, uses, facts, local) for axis in range(len(stage.axes))]
        shape = [root.capacity or ONE for root in region]
        buffers = {x: (shared_buffer if together else scratch)(x.name, x.dtype, shape) for x in stage.outputs}

        def load(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.tensor not in buffers:
                return node
            offsets = [offset(index, root) for index, root in zip(node.args, region, strict=True)]
            return Load(buffers[node.tensor], offsets)

        readers = map_expressions(body, lambda value: rewrite(value, load, enter=lambda node: not node.pure))
        fill = self.build(stage, region, list(buffers.values()))
        return (*map(Allocate, buffers.values()), *(once("together", fill) if together else fill), *readers)

    def _uses_by_guests(self, block: Block, facts: Facts, inner: frozenset[Var]) -> Iterator[_Use]:
        for stmt in block:
            if isinstance(stmt, Allocate) and stmt.buffer in self.guests:
                yield from self._uses_by(self.guests[stmt.buffer], frozenset(), facts, inner)
            elif isinstance(stmt, Let):
                facts, inner = facts_after(facts, stmt), inner | {stmt.var}
            elif any(isinstance(each, Allocate) and each.buffer in self.guests for each in statements((stmt,))):
                known = facts_inside(facts, stmt) if isinstance(stmt, For) else facts
                for body in blocks(stmt):
                    yield from self._uses_by_guests(body, known, inner | {stmt.var} if isinstance(stmt, For) else inner)

    def _uses_by(self, nest: Nest, fixed: frozenset[Var], facts: Facts, inner: frozenset[Var]) -> Iterator[_Use]:
        """The reads of a nest whose loops over `fixed` stand still."""
        if not any(tensor in self.stage.outputs for tensor in tensors_read(nest.formula.expressions)):
            return
        values: dict[Var, Expr] = {}
        reduction = nest.formula.reduction
        for var, span in nest.domain.spans(fixed).items():
            if reduction and var is reduction.ranges[0].var:
                yield from self._uses_in(substitute_all([*nest.formula.bodies, *reduction.init], values), facts, inner)
            low, high = substitute_all(span, values)
            if reduction and nest.reduces(var):
                bounds = next(each[1:] for each in reduction.ranges if each.var is var)
                yield from self._uses_in(substitute_all(bounds, values), facts, inner)
            values[var] = low
            if facts.normal(low) != facts.normal(high):
                values[var] = moving = Var(var.name)
                facts, inner = facts.with_range(moving, low, high), inner | {moving}
        hot = [*reduction.sources, reduction.where] if reduction else nest.formula.bodies
        yield from self._uses_in(substitute_all(hot, values), facts, inner)

    def _uses_in(self, roots: Sequence[Expr], facts: Facts, inner: frozenset[Var]) -> Iterator[_Use]:
        for node in walk(*roots, enter=lambda node: not node.pure and not isinstance(node, Reduce)):
            if isinstance(node, Read) and node.tensor in self.stage.outputs:
                yield node, facts, inner
            elif isinstance(node, Reduce):
                known, bound = facts, inner
                for var, start, stop in node.ranges:
                    yield from self._uses_in((start, stop), known, bound)
                    known, bound = known.with_range(var, start, make.sub(stop, 1)), bound | {var}
                yield from self._uses_in((*node.sources, node.where), known, bound)
                yield from self._uses_in(node.init, facts, inner)


def _span(stage: Stage, axis: int, uses: Sequence[_Use], facts: Facts, local: frozenset[Var]) -> Root:
    """The part of one axis that `uses` may read."""
    var, size = stage.axes[axis], stage.shape[axis]
    lows, highs = [], []
    for read, known, inner in uses:
        low, high = known.bounds(read.args[axis], inner)
        lows.append(ZERO if low is None else low)
        highs.append(make.sub(size, 1) if high is None else high)
    low = facts.simplify(functools.reduce(make.minimum, dict.fromkeys(lows)))
    high = facts.simplify(functools.reduce(make.maximum, dict.fromkeys(highs)))
    length = facts.simplify(_joined_quotients(facts.normal(make.sub(high, low)) + 1, facts))
    most = facts.greatest(length)
    if most is not None:
        capacity: Expr = Const(max(min(most, most if (whole := make.constant(size)) is None else whole), 0))
    else:
        bound = facts.bound(length, local, upper=True)
        capacity = facts.simplify(size if bound is None else make.maximum(make.minimum(bound, size), 0))
    # A guarded read may reach outside the tensor, and the bounds mean nothing where an inner loop is empty.
    start = facts.simplify(make.maximum(low, 0))
    extent = make.minimum(make.sub(make.minimum(make.add(high, 1), size), start), capacity)
    return Root(var, start, facts.simplify(make.maximum(extent, 0)), capacity)


def _joined_quotients(length: Poly, facts: Facts) -> Poly:
    """At least `length`, by `a // d - b // d <= (a - b) // d + 1`: the rows that a run of a fused axis touches."""
    quotients = [x for x in length.atoms() if isinstance(x, Call) and x.op == "floordiv" and (x,) in length.terms]
    for high, low in itertools.permutations(quotients, 2):
        (a, d), (b, e), times = map(Poly.of, high.args), map(Poly.of, low.args), length.terms[(high,)]
        if d.constant and e.constant:  # a common factor may have been cancelled in one of them
            a, b, d, e = a * e, b * d, d * e, d * e
        if times == -length.terms[(low,)] > 0 and d == e and (a - b).fits and d.fits and facts.nonnegative(d - 1):
            return length + (Poly.of(make.floordiv((a - b).to_expr(), d.to_expr())) + 1 - high + low) * times
    return length
