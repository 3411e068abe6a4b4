"""Makes one wide vector of an unrolled loop over neighbouring ones.

LLVM cuts it up again one operation at a time, so the independent chains of a long formula end up interleaved, where
the CPU can overlap them. Runs after `partition`, when the vectors are known to be full.
"""

from __future__ import annotations

from dataclasses import replace

from tecomp.arith.polynomial import Poly
from tecomp.ir.expr import ZERO, Const, Load, Var
from tecomp.ir.loops import Block, For, Let, Stmt, Store, map_expressions, map_statements
from tecomp.ir.traverse import substitute, walk


def interleave_vectors(block: Block) -> Block:
    return map_statements(block, _rewrite)


def _rewrite(loop: Stmt) -> Block:
    match loop:
        case For(kind="unrolled", body=(For(kind="vectorized") as vector,)) if _are_neighbours(loop, vector):
            lanes, lane = loop.bound * vector.bound, Var(vector.var.name, nonnegative=True)
            body = map_expressions(vector.body, lambda value: substitute(value, {loop.var: ZERO, vector.var: lane}))
            return (replace(vector, var=lane, extent=Const(lanes), bound=lanes, body=body),)
    return (loop,)


def _are_neighbours(loop: For, vector: For) -> bool:
    if loop.bound not in (2, 4) or loop.extent is not Const(loop.bound) or vector.extent is not Const(vector.bound):
        return False
    stores = [Load(stmt.buffer, stmt.indices) for stmt in vector.body if isinstance(stmt, Store)]
    values = [stmt.value for stmt in vector.body if isinstance(stmt, Store | Let)]
    if len(values) < len(vector.body):
        return False
    for node in walk(*stores, *values, enter=lambda node: not isinstance(node, Load)):
        if node is loop.var or node is vector.var:
            return False
        if isinstance(node, Load) and not node.free.isdisjoint([loop.var, vector.var]):
            steps = [Poly.of(node.args[0]).linear_in(var) for var in (vector.var, loop.var)]
            if [step and step[0].constant for step in steps] != [1, vector.bound] or node.buffer.scope == "registers":
                return False
    return True
