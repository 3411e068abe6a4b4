"""Prefetches for a register tile that walks down the rows of an array in place.

Each row is a stream of its own, visited for a few vectors at a time: too many, and too briefly, for the CPU to
follow. So each visit asks for what the next tile will read in that row. Runs after `partition`.
"""

from __future__ import annotations

from dataclasses import replace

from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ZERO, Const, Load
from tecomp.ir.loops import Block, For, Prefetch, Stmt, Store, map_statements
from tecomp.ir.traverse import substitute, walk

_LINE_BYTES = 64


def prefetch_rows(block: Block) -> Block:
    return map_statements(block, _rewrite)


def _rewrite(loop: Stmt) -> Block:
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
            return (loop,)
    hints = []
    for load in walk(*values, eager=True):
        if (
            isinstance(load, Load)
            and load.args[0].pure
            and rows.var not in load.free
            and not dtypes.is_complex(load.dtype)
        ):
            across, down = [Poly.of(load.args[0]).linear_in(var) for var in (lanes.var, loop.var)]
            if across and across[0].constant == 1 and down and down[0].constant is None:
                first, width = (
                    substitute(load.args[0], {lanes.var: ZERO, vectors.var: ZERO}),
                    vectors.bound * lanes.bound,
                )
                for offset in range(0, width, _LINE_BYTES // dtypes.itemsize(load.dtype)):
                    hints.append(Prefetch(load.buffer, (make.add(first, width + offset),)))
    return (replace(loop, body=(*hints, *loop.body)),)
