"""Prefetches where the CPU cannot foresee what will be read. Runs after `partition`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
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
    return map_statements(block, lambda stmt: (_next_row(_next_panel(_next_tile(stmt))),))


def _lines(load: Load, first: Expr, width: int) -> list[Prefetch]:
    offsets = range(0, width, LINE_BYTES // dtypes.itemsize(load.dtype))
    return [Prefetch(load.buffer, (make.add(first, offset),)) for offset in offsets]


def _plain_loads(values: list[Expr]) -> list[Load]:
    loads = [node for node in walk(*values, eager=True) if isinstance(node, Load)]
    return [load for load in loads if load.args[0].pure and not dtypes.is_complex(load.dtype)]


def _step(load: Load, var: Var) -> Poly | None:
    linear = Poly.of(load.args[0]).linear_in(var)
    return linear[0] if linear else None


def _next_tile(loop: Stmt) -> Stmt:
    """A register tile that walks down an array in place visits too many rows, too briefly, for the CPU to follow.
    So each visit asks for what the next tile will read in that row."""
    match loop:
        case For(
            kind="serial",
            body=(
                For(
                    kind="unrolled", body=(For(kind="unrolled", body=(For(kind="vectorized") as lanes,)) as vectors,)
                ) as rows,
            ),
        ) if lanes.extent is Const(lanes.bound):
            values = [x.value for x in lanes.body if isinstance(x, Store) and x.buffer.scope == "registers"]
        case _:
            return loop
    hints, width = [], vectors.bound * lanes.bound
    for load in _plain_loads(values):
        across, down = Poly.of(load.args[0]).slope(lanes.var), _step(load, loop.var)
        if rows.var not in load.free and across == 1 and down and down.constant is None:
            first = substitute(load.args[0], {lanes.var: ZERO, vectors.var: ZERO})
            hints += _lines(load, make.add(first, width), width)
    return replace(loop, body=(*hints, *loop.body))


def _next_panel(panels: Stmt) -> Stmt:
    """Tiles of rows take turns on a panel of weights, so memory would idle after the first. Instead, each turn asks for
    a share of the next panel."""
    if not isinstance(panels, For) or panels.kind != "serial":
        return panels

    def hinted(block: Block, turns: For | None) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            inner = turns or (stmt if isinstance(stmt, For) and stmt.kind == "serial" else None)
            result += _shares(stmt, turns, panels.var) if turns else ()
            result.append(with_blocks(stmt, functools.partial(hinted, turns=inner)))
        return tuple(result)

    return replace(panels, body=hinted(panels.body, None))


def _shares(step: Stmt, turns: For, panel: Var) -> Iterator[Prefetch]:
    """For one step of a register tile: one of its vectors, or two if the turns are too few to cover them all."""
    match step:
        case For(kind="unrolled", body=(For(kind="unrolled", body=(For(kind="vectorized") as lanes,)) as vectors,)):
            values = [x.value for x in lanes.body if isinstance(x, Store) and x.buffer.scope == "registers"]
        case _:
            return
    for load in _plain_loads(values):
        apart, shared = _step(load, panel), load.free.isdisjoint([step.var, turns.var])
        if shared and load.buffer.scope == "argument" and apart and apart.constant and lanes.var in load.free:
            count = make.select(make.lt(turns.extent, vectors.bound), 2, 1)
            first = make.floormod(make.mul(turns.var, count), vectors.bound)
            for vector in (first, make.add(first, make.sub(count, 1))):
                here = substitute(load.args[0], {lanes.var: ZERO, vectors.var: vector})
                yield Prefetch(load.buffer, (make.add(here, apart.constant),))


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
