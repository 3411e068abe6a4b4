"""Prefetches where the CPU cannot foresee what will be read. Runs after `partition`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ZERO, Const, Expr, Load, Var
from tecomp.ir.loops import (
    Block,
    Buffer,
    For,
    Prefetch,
    Stmt,
    Store,
    all_expressions,
    map_statements,
    statements,
    with_blocks,
)
from tecomp.ir.traverse import substitute, walk
from tecomp.target import LINE_BYTES

_LONGEST_ROW = 16384  # elements; a longer one would leave the cache before its turn


def prefetch(block: Block) -> Block:
    return map_statements(block, lambda stmt: (_next_row(_next_band(_next_panel(_next_tile(stmt)))),))


def _lines(load: Load, first: Expr, width: int) -> list[Prefetch]:
    offsets = range(0, width, LINE_BYTES // dtypes.itemsize(load.dtype))
    return [Prefetch(load.buffer, (make.add(first, offset),)) for offset in offsets]


def _plain_loads(values: list[Expr]) -> list[Load]:
    loads = [node for node in walk(*values, eager=True) if isinstance(node, Load)]
    return [load for load in loads if load.args[0].pure and not dtypes.is_complex(load.dtype)]


def _step(load: Load, var: Var) -> Poly | None:
    linear = Poly.of(load.args[0]).linear_in(var)
    return linear[0] if linear else None


def _row_loads(step: Stmt) -> Iterator[tuple[Load, int]]:
    """If it is one step of a register tile: the first element of each row that all of the tile's rows share, and the
    length of that row."""
    match step:
        case For(kind="unrolled", body=(For(kind="unrolled", body=(For(kind="vectorized") as lanes,)) as vectors,)):
            along = [vectors, lanes]
        case For(kind="unrolled", body=(For(kind="vectorized") as lanes,)):
            along = [lanes]
        case _:
            return
    values = [x.value for x in lanes.body if isinstance(x, Store) and x.buffer.scope == "registers"]
    for load in _plain_loads(values) if lanes.extent is Const(lanes.bound) else ():
        if step.var not in load.free and Poly.of(load.args[0]).slope(lanes.var) == 1:
            first = substitute(load.args[0], {loop.var: ZERO for loop in along})
            yield Load(load.buffer, [first]), math.prod([loop.bound for loop in along])


def _next_tile(loop: Stmt) -> Stmt:
    """A register tile that walks down an array in place visits too many rows, too briefly, for the CPU to follow.
    So each visit asks for what the next tile will read in that row."""
    if not isinstance(loop, For) or loop.kind != "serial" or len(loop.body) != 1:
        return loop
    hints = []
    for load, width in _row_loads(loop.body[0]):
        if (down := _step(load, loop.var)) and down.constant is None:
            hints += _lines(load, make.add(load.args[0], width), width)
    return replace(loop, body=(*hints, *loop.body))


def _next_panel(panels: Stmt) -> Stmt:
    """Tiles of rows take turns on a panel of weights, so memory would idle after the first. Instead, each turn asks for
    a share of the next panel."""
    if not isinstance(panels, For) or panels.kind != "serial":
        return panels

    def hinted(block: Block, around: tuple[For, ...]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            inner = (*around, stmt) if isinstance(stmt, For) and (around or stmt.kind == "serial") else around
            result += _shares(stmt, around[0], around[1:], panels.var) if around else ()
            result.append(with_blocks(stmt, functools.partial(hinted, around=inner)))
        return tuple(result)

    return replace(panels, body=hinted(panels.body, ()))


def _shares(step: Stmt, turns: For, depth: Sequence[For], panel: Var) -> Iterator[Prefetch]:
    """For one step of a register tile. The more turns there are, the less each step asks for: a burst would stall."""
    for load, width in _row_loads(step):
        (here,), apart, steps = load.args, _step(load, panel), make.product([loop.extent for loop in depth])
        if turns.var in load.free or load.buffer.scope != "argument" or not apart or not apart.constant:
            continue
        first = substitute(here, {loop.var: ZERO for loop in depth})
        done, rest = (Poly.of(here) - first).divide(Poly.of(width))
        if not rest.terms and steps.free.isdisjoint([loop.var for loop in depth]):
            share = make.ceildiv(width, make.maximum(turns.extent, 1))
            start = make.mul(make.minimum(make.mul(turns.var, share), make.sub(width, share)), steps)
            at = make.total([first, apart.constant, start, make.mul(done.to_expr(), share)])
            yield Prefetch(load.buffer, (at,))
            if width * dtypes.itemsize(load.dtype) > LINE_BYTES:
                yield Prefetch(load.buffer, (make.add(at, make.floordiv(share, 2)),))


def _next_band(bands: Stmt) -> Stmt:
    """The tiles along a band share its few rows, so only the first would wait for memory. Instead, each tile asks for
    one row of the next band."""
    if not isinstance(bands, For) or bands.kind != "serial":
        return bands

    def hinted(stmt: Stmt, tiles: For | None) -> Stmt:
        if tiles and isinstance(stmt, For) and stmt.kind == "serial" and len(stmt.body) == 1:
            return replace(stmt, body=(*_band_rows(stmt.body[0], stmt.var, tiles.var, bands.var), *stmt.body))
        tiles = tiles or (stmt if isinstance(stmt, For) else None)
        return with_blocks(stmt, lambda block: tuple([hinted(each, tiles) for each in block]))

    return replace(bands, body=tuple([hinted(stmt, None) for stmt in bands.body]))


def _band_rows(step: Stmt, depth: Var, tile: Var, band: Var) -> Iterator[Prefetch]:
    """For one step of a register tile whose columns are packed, and whose rows are read in place."""
    if isinstance(step, For) and any(load.buffer.scope == "scratch" for load, _ in _row_loads(step)):
        ahead = {band: make.add(band, 1), step.var: make.minimum(tile, step.bound - 1)}
        for load in _plain_loads(all_expressions(step.body)):
            is_row = load.buffer.scope == "argument" and load.free >= {step.var, band} and tile not in load.free
            if is_row and Poly.of(load.args[0]).slope(depth) == 1:
                yield Prefetch(load.buffer, (substitute(load.args[0], ahead),))


def _next_row(rows: Stmt) -> Stmt:
    """Memory would idle during all but the first pass over a row. So the last one asks for the next row."""
    if not isinstance(rows, For) or rows.kind != "parallel":
        return rows
    seen: set[Buffer] = set()
    last: dict[Buffer, tuple[For, list[Prefetch]]] = {}
    for loop in statements(rows.body):
        if isinstance(loop, For):
            streams = _streams(loop, rows.var)
            last |= {buffer: (loop, hints) for buffer, hints in streams.items() if buffer in seen}
            seen.update(streams)

    def hinted(stmt: Stmt) -> Stmt:
        hints = [hint for loop, hints in last.values() if loop is stmt for hint in hints]
        return with_blocks(stmt, lambda block: (*hints, *map(hinted, block)))

    return hinted(rows) if last else rows


def _streams(loop: For, row: Var) -> dict[Buffer, list[Prefetch]]:
    """If the loop takes whole vectors along a row: for each array, hints for the same place in the next row."""
    inner = [stmt for stmt in statements(loop.body) if isinstance(stmt, For)]
    if loop.bound or loop.start is not ZERO or not inner or any(x.extent is not Const(x.bound) for x in inner):
        return {}
    width, found = math.prod([x.bound for x in inner]), {}
    short = make.le(loop.extent, _LONGEST_ROW // width)
    ahead = {row: make.add(row, make.select(short, 1, 0)), **{x.var: ZERO for x in inner}}
    for load in _plain_loads(all_expressions(loop.body)):
        if load.buffer.scope == "argument" and row in load.free and _step(load, loop.var) == Poly.of(width):
            found[load.buffer] = _lines(load, substitute(load.args[0], ahead), width)
    return found
