"""Makes one wide vector of an unrolled loop over neighbouring ones.

LLVM cuts it up again one operation at a time, so the independent chains of a long formula end up interleaved, where
the CPU can overlap them. Vectors whose lanes alternate in memory are brought together too, to be stored as one.
Runs after `partition`, when the vectors are known to be full.
"""

from __future__ import annotations

from dataclasses import replace

from tecomp.arith.polynomial import Poly
from tecomp.ir.expr import ZERO, Const, Expr, Load, Var
from tecomp.ir.loops import Block, For, Let, Stmt, Store, map_expressions, map_statements
from tecomp.ir.traverse import substitute, substitute_all, walk
from tecomp.lowering.nest import bind
from tecomp.schedule.formula import NEARBY


def interleave_vectors(block: Block) -> Block:
    return map_statements(block, _rewrite)


def _rewrite(loop: Stmt) -> Block:
    match loop:
        case For(kind="unrolled", body=(For(kind="vectorized") as vector,)) if _are_neighbours(loop, vector):
            lanes, lane = loop.bound * vector.bound, Var(vector.var.name, nonnegative=True)
            body = map_expressions(vector.body, lambda value: substitute(value, {loop.var: ZERO, vector.var: lane}))
            return (replace(vector, var=lane, extent=Const(lanes), bound=lanes, body=body),)
        case For(kind="unrolled", body=(For(kind="vectorized", body=(Store() as store,)) as vector,)):
            if _fills_gaps(loop, vector, store):
                parts = [substitute_all([*store.indices, store.value], {loop.var: Const(x)}) for x in range(loop.bound)]
                lets, names = bind("value", [value for _, value in parts])
                stores = [Store(store.buffer, (at,), name) for (at, _), name in zip(parts, names, strict=True)]
                return (replace(vector, body=(*lets, *stores)),)
    return (loop,)


def _are_full(*loops: For) -> bool:
    return all(loop.extent is Const(loop.bound) for loop in loops)


def _steps(index: Expr, *loops: For) -> list[int | None]:
    return [Poly.of(index).slope(loop.var) for loop in loops]


def _fills_gaps(loop: For, vector: For, store: Store) -> bool:
    """Whether the steps of `loop` store between each other's lanes, and read nothing that they store."""
    if not _are_full(loop, vector) or loop.bound > NEARBY or not store.indices[0].pure:
        return False
    independent = not any(isinstance(node, Load) and node.buffer is store.buffer for node in walk(store.value))
    return independent and _steps(store.indices[0], loop, vector) == [1, loop.bound]


def _are_neighbours(loop: For, vector: For) -> bool:
    if loop.bound not in (2, 4) or not _are_full(loop, vector):
        return False
    stores = [Load(stmt.buffer, stmt.indices) for stmt in vector.body if isinstance(stmt, Store)]
    values = [stmt.value for stmt in vector.body if isinstance(stmt, Store | Let)]
    if len(values) < len(vector.body):
        return False
    for node in walk(*stores, *values, enter=lambda node: not isinstance(node, Load)):
        if node is loop.var or node is vector.var:
            return False
        if not isinstance(node, Load) or node.free.isdisjoint([loop.var, vector.var]):
            continue
        if _steps(node.args[0], vector, loop) != [1, vector.bound] or node.buffer.scope == "registers":
            return False
    return True
