"""Moves loads, and what is computed from them, out of loops in which they cannot change.

Code generation hoists pure expressions itself. A load may move only if the loop is sure to evaluate it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.expr import Expr, Load, Var
from tecomp.ir.loops import Block, For, If, Let, Stmt, Store, expressions, map_expressions, statements, written
from tecomp.ir.traverse import replace as replace_nodes
from tecomp.ir.traverse import walk
from tecomp.lowering.simplify import facts_after, facts_inside

# Most loops have nothing to hoist, so what is known there is worked out only on demand.
Known = Callable[[], Facts]


def hoist_invariants(block: Block, facts: Facts) -> Block:
    return _visit(block, lambda: facts)


def _inside(known: Known, stmt: For | Let) -> Known:
    return functools.cache(lambda: facts_inside(known(), stmt) if isinstance(stmt, For) else facts_after(known(), stmt))


def _visit(block: Block, known: Known) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, If):
            stmt = If(stmt.condition, _visit(stmt.then, known), _visit(stmt.otherwise, known))
        elif isinstance(stmt, Let):
            known = _inside(known, stmt)
        elif isinstance(stmt, For) and stmt.kind != "vectorized":
            stmt = replace(stmt, body=_visit(stmt.body, _inside(known, stmt)))
            if stmt.kind == "serial" and stmt.extent.pure:
                stmt = _hoist(stmt, known)
        result.append(stmt)
    return tuple(result)


def _hoist(loop: For, known: Known) -> Stmt:
    bound = {loop.var, *[stmt.var for stmt in statements(loop.body) if isinstance(stmt, For | Let)]}
    changed = written(loop.body)
    found: dict[Expr, Expr] = {}
    for value, runs in _evaluated(loop.body, _inside(known, loop), lambda: True):
        varying: set[Expr] = set()
        for node in walk(value, enter=lambda node: not node.pure):
            if not node.pure and (
                not node.free.isdisjoint(bound)
                or (isinstance(node, Load) and (node.buffer.view_of or node.buffer) in changed)
                or not varying.isdisjoint(node.args)
            ):
                varying.add(node)
        nodes = walk(value, enter=varying.__contains__, eager=True)
        if (invariant := [node for node in nodes if not node.pure and node not in varying]) and runs():
            found |= {node: Var("invariant", node.dtype) for node in invariant if node not in found}
    if not found:
        return loop
    lets = [Let(var, node) for node, var in found.items() if isinstance(var, Var)]
    body = map_expressions(loop.body, lambda value: replace_nodes(value, found))
    return If(make.lt(0, loop.extent), (*lets, replace(loop, body=body)))


def _evaluated(block: Block, known: Known, runs: Callable[[], bool]) -> Iterator[tuple[Expr, Callable[[], bool]]]:
    """The expressions of a block and of its bounded loops, each with a test of whether it surely runs."""
    for stmt in block:
        if isinstance(stmt, Store | Let):
            yield from ((value, runs) for value in expressions(stmt))
        elif isinstance(stmt, For) and stmt.bound:
            entered = functools.cache(functools.partial(_is_entered, stmt, known, runs))
            yield from _evaluated(stmt.body, _inside(known, stmt), entered)


def _is_entered(loop: For, known: Known, runs: Callable[[], bool]) -> bool:
    return runs() and known().prove(make.lt(0, loop.extent))
