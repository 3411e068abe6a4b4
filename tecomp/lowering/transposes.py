"""Turns loads that are strided across lanes, but contiguous along the enclosing loop, into transposed tiles."""

from __future__ import annotations

from dataclasses import replace

from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ZERO, Const, Expr, Load, Var
from tecomp.ir.loops import (
    Allocate,
    Block,
    For,
    Let,
    Prefetch,
    Stmt,
    Store,
    Transpose,
    all_expressions,
    guarded,
    map_expressions,
    map_statements,
    scratch,
    written,
)
from tecomp.ir.traverse import replace as replace_nodes
from tecomp.ir.traverse import substitute, substitute_all, walk
from tecomp.target import LINE_BYTES

_CACHED_BYTES = 4 << 20  # of an array that is transposed faster without prefetches
_MOST_UNROLLED_NODES = 40  # a longer body stays in a loop, and reads the tile from memory


def transpose_tiles(block: Block) -> Block:
    return map_statements(block, _rewrite)


def _rewrite(loop: Stmt) -> Block:
    match loop:
        case For(kind="serial", body=(For(kind="vectorized") as vector,)) if loop.start is ZERO:
            width, steps = vector.bound, make.constant(loop.extent)
        case _:
            return (loop,)
    if (steps is not None and steps < width) or loop.var in vector.extent.free:
        return (loop,)
    if not loop.extent.pure or not all(isinstance(stmt, Store | Let) for stmt in vector.body):
        return (loop,)
    values = all_expressions(vector.body)
    loads = [node for node in walk(*values, eager=True) if isinstance(node, Load) and _crosses(node, loop, vector)]
    if not loads:
        return (loop,)
    square, column = Var(f"{loop.var.name}.square", nonnegative=True), Var("column", nonnegative=True)
    first = make.mul(square, width)
    short = len(walk(*values, enter=lambda node: not isinstance(node, Load))) <= _MOST_UNROLLED_NODES
    head: list[Stmt] = []
    tiles: dict[Expr, Expr] = {}
    for load in loads:
        tile = scratch(f"{load.buffer.name}.T", load.dtype, [Const(width)] * 2, "registers" if short else "scratch")
        row = Var("row", nonnegative=True)
        # Past the vector's last lane, its last row is read again.
        source = row if vector.extent is Const(width) else make.minimum(row, make.sub(vector.extent, 1))
        head += [
            Allocate(tile),
            Transpose(tile, load.buffer, substitute(load.args[0], {loop.var: first, vector.var: source}), row),
        ]
        tiles[load] = Load(tile, [make.add(make.mul(column, width), vector.var)])
    position = {loop.var: make.add(first, column)}
    body = map_expressions((vector,), lambda value: substitute(replace_nodes(value, tiles), position))
    hints = _hints(loads, loop, vector, first)
    columns = For(column, Const(width), body, "unrolled", width) if short else For(column, Const(width), body)
    count = make.floordiv(make.maximum(loop.extent, 0), width)
    done = make.mul(count, width)
    rest = replace(loop, start=done, extent=make.sub(loop.extent, done))
    return (For(square, count, (*hints, *head, columns)), rest)


def _hints(crossing: list[Load], loop: For, vector: For, first: Expr) -> Block:
    """Each square touches a line in many rows, so it asks for those that the squares of later vectors will touch."""
    stores = [Load(stmt.buffer, stmt.indices) for stmt in vector.body if isinstance(stmt, Store)]
    if all(store.buffer.padded for store in stores):  # a panel, which stays in the cache
        return ()
    at, hints = Var("at", nonnegative=True), []
    for access in walk(*stores, *all_expressions(vector.body), eager=True):
        if isinstance(access, Load) and access.free >= {loop.var, vector.var} and _is_plain(access, vector):
            beyond = Const(vector.bound - 1 + LINE_BYTES // dtypes.itemsize(access.dtype))  # a row may start mid-line
            ahead = {loop.var: make.add(first, at), vector.var: beyond}
            if access in crossing:
                ahead = {loop.var: first, vector.var: make.add(at, vector.bound)}
            hints.append(Prefetch(access.buffer, substitute_all(access.args, ahead)))
    source = crossing[0].buffer
    large = make.lt(_CACHED_BYTES // dtypes.itemsize(source.dtype), make.product(source.shape))
    return guarded(large, (For(at, Const(vector.bound), tuple(hints), "unrolled", vector.bound),))


def _is_plain(access: Load, vector: For) -> bool:
    local = [stmt.var for stmt in vector.body if isinstance(stmt, Let)]
    return access.args[0].pure and access.free.isdisjoint(local) and not dtypes.is_complex(access.dtype)


def _crosses(load: Load, loop: For, vector: For) -> bool:
    index = load.args[0]
    if not _is_plain(load, vector):
        return False
    along, across = Poly.of(index).slope(loop.var), Poly.of(index).slope(vector.var)
    if along != 1 or vector.var not in index.free or load.buffer in written(vector.body):
        return False
    return across is None or abs(across) >= vector.bound
