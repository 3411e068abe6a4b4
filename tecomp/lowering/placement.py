"""Computes a stage inside another's loop: finds the box of it that the loop's body reads, and a buffer to fit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.expr import ONE, ZERO, Const, Expr, Load, Read, Reduce, Var
from tecomp.ir.loops import Allocate, Block, Buffer, For, If, Let, blocks, expressions, map_expressions, scratch
from tecomp.ir.traverse import rewrite, walk
from tecomp.lowering.simplify import facts_after, facts_inside
from tecomp.schedule.domain import Root
from tecomp.schedule.stage import Stage

# Makes a stage's loops over a region, storing each element at its offset from the region's start.
Builder = Callable[[Stage, Sequence[Root], Sequence[Buffer]], Block]


def place(stage: Stage, loops: Collection[Var], block: Block, facts: Facts, build: Builder) -> Block:
    """`block`, with `stage` computed at the top of each loop over one of `loops` whose body reads it."""

    def visit(block: Block, facts: Facts, local: frozenset[Var]) -> Block:
        result = []
        for stmt in block:
            if isinstance(stmt, For):
                inner, inside = facts_inside(facts, stmt), local | {stmt.var}
                body = (compute if stmt.var in loops else visit)(stmt.body, inner, inside)
                stmt = replace(stmt, body=body)
            elif isinstance(stmt, If):
                stmt = If(stmt.condition, visit(stmt.then, facts, local), visit(stmt.otherwise, facts, local))
            elif isinstance(stmt, Let):
                facts, local = facts_after(facts, stmt), local | {stmt.var}
            result.append(stmt)
        return tuple(result)

    def compute(body: Block, facts: Facts, local: frozenset[Var]) -> Block:
        # A guard that skips the whole body skips the stage too.
        if len(body) == 1 and isinstance(guard := body[0], If) and not guard.otherwise and guard.condition.pure:
            return (If(guard.condition, compute(guard.then, facts, local)),)
        uses = list(_uses(stage, body, facts, frozenset()))
        if not uses:
            return body
        region = [_span(stage, axis, uses, facts, local) for axis in range(len(stage.axes))]
        shape = [root.capacity or ONE for root in region]
        buffers = {tensor: scratch(tensor.name, tensor.dtype, shape) for tensor in stage.outputs}

        def load(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.tensor not in buffers:
                return node
            offsets = [offset(index, root) for index, root in zip(node.args, region, strict=True)]
            return Load(buffers[node.tensor], offsets)

        readers = map_expressions(body, lambda value: rewrite(value, load, enter=lambda node: not node.pure))
        return (*map(Allocate, buffers.values()), *build(stage, region, list(buffers.values())), *readers)

    return visit(block, facts, frozenset())


def offset(index: Expr, root: Root) -> Expr:
    """The subscript, in a region's buffer, of an index in the tensor."""
    return ZERO if root.capacity is ONE else make.sub(index, root.start)


_Use = tuple[Read, Facts, frozenset[Var]]  # with what is known there, and the variables bound on the way to it


def _uses(stage: Stage, block: Block, facts: Facts, inner: frozenset[Var]) -> Iterator[_Use]:
    for stmt in block:
        yield from _uses_in(stage, expressions(stmt), facts, inner)
        if isinstance(stmt, For):
            yield from _uses(stage, stmt.body, facts_inside(facts, stmt), inner | {stmt.var})
        elif isinstance(stmt, Let):
            inner |= {stmt.var}
            facts = facts_after(facts, stmt)
        else:
            for branch in blocks(stmt):
                yield from _uses(stage, branch, facts, inner)


def _uses_in(stage: Stage, roots: Sequence[Expr], facts: Facts, inner: frozenset[Var]) -> Iterator[_Use]:
    for node in walk(*roots, enter=lambda node: not node.pure and not isinstance(node, Reduce)):
        if isinstance(node, Read) and node.tensor in stage.outputs:
            yield node, facts, inner
        elif isinstance(node, Reduce):
            known, bound = facts, inner
            for var, start, stop in node.ranges:
                yield from _uses_in(stage, (start, stop), known, bound)
                known, bound = known.with_range(var, start, make.sub(stop, 1)), bound | {var}
            yield from _uses_in(stage, (*node.sources, node.where), known, bound)
            yield from _uses_in(stage, node.init, facts, inner)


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
    length = facts.simplify(make.add(make.sub(high, low), 1))
    most = facts.greatest(length)
    capacity = size
    if most is not None and (whole := make.constant(size)) is not None:
        capacity = Const(max(min(most, whole), 0))
    elif most is not None:
        capacity = Const(max(most, 0))
    elif (bound := facts.bound(length, local, upper=True)) is not None:
        capacity = facts.simplify(make.maximum(make.minimum(bound, size), 0))
    # A guarded read may reach outside the tensor, and the bounds mean nothing where an inner loop is empty.
    start = facts.simplify(make.maximum(low, 0))
    extent = make.minimum(make.sub(make.minimum(make.add(high, 1), size), start), capacity)
    return Root(var, start, facts.simplify(make.maximum(extent, 0)), capacity)
