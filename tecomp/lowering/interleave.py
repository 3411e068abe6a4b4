"""Makes one wide vector of an unrolled loop over neighbouring ones.

LLVM cuts it up again one operation at a time, so the independent chains of a long formula end up interleaved, where
the CPU can overlap them. Vectors whose lanes alternate in memory are brought together too, to be stored as one.
A tile of registers also takes a fraction of the statements to compile.
Runs after `partition`, when the vectors are known to be full.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
from functools import partial

from tecomp.arith.polynomial import Poly
from tecomp.ir.expr import ZERO, Const, Expr, Load, Var
from tecomp.ir.loops import Block, Buffer, For, Let, Stmt, Store, blocks, expressions, map_expressions, map_statements
from tecomp.ir.traverse import substitute, substitute_all, walk
from tecomp.lowering.nest import bind
from tecomp.schedule.formula import NEARBY


def interleave_vectors(block: Block) -> Block:
    narrow: set[Buffer] = set()
    while True:  # LLVM keeps a tile in registers only if all of its accesses have one width
        result = map_statements(block, partial(_rewrite, narrow=narrow))
        mixed = {buffer for buffer, widths in _register_widths(result).items() if len(widths) > 1} - narrow
        if not mixed:
            return result
        narrow |= mixed


def _register_widths(block: Block) -> dict[Buffer, set[int]]:
    widths: defaultdict[Buffer, set[int]] = defaultdict(set)

    def visit(block: Block, lanes: int) -> None:
        for stmt in block:
            nodes = walk(*expressions(stmt), enter=lambda node: not node.pure and not isinstance(node, Load))
            for access in [stmt, *nodes]:
                if isinstance(access, Store | Load) and access.buffer.scope == "registers":
                    widths[access.buffer].add(lanes)
            for inner in blocks(stmt):
                visit(inner, stmt.bound if isinstance(stmt, For) and stmt.kind == "vectorized" else lanes)

    visit(block, 0)
    return widths


def _rewrite(loop: Stmt, narrow: Set[Buffer]) -> Block:
    match loop:
        case For(kind="unrolled", body=(For(kind="vectorized") as vector,)) if _are_neighbours(loop, vector, narrow):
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


def _are_neighbours(loop: For, vector: For, narrow: Set[Buffer]) -> bool:
    if loop.bound not in (2, 4, 8) or not _are_full(loop, vector):
        return False
    stores = [Load(stmt.buffer, stmt.indices) for stmt in vector.body if isinstance(stmt, Store)]
    values = [stmt.value for stmt in vector.body if isinstance(stmt, Store | Let)]
    if len(values) < len(vector.body):
        return False
    nodes = walk(*stores, *values, enter=lambda node: not isinstance(node, Load))
    if loop.bound == 8 and not any(isinstance(node, Load) and node.buffer.scope == "registers" for node in nodes):
        return False  # so many chains of a formula would not fit the registers, as a tile is known to
    for node in nodes:
        if node is loop.var or node is vector.var:
            return False
        if not isinstance(node, Load) or node.free.isdisjoint([loop.var, vector.var]):
            continue
        if _steps(node.args[0], vector, loop) != [1, vector.bound] or node.buffer in narrow:
            return False
    return True
