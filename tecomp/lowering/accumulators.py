"""The buffers in which a reduction keeps its running totals, and where the finished ones go."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecomp.ir.expr import TRUE, Expr, Reducer, Var
from tecomp.ir.loops import Allocate, Block, Scope, scratch
from tecomp.lowering.nest import Cells, Nest


class Sink(NamedTuple):
    """What to do with finished totals."""

    store: Callable[[Sequence[Expr]], Block]
    cells: Cells  # where they go
    short: bool = True  # whether its code can be repeated for each register
    first: Expr = TRUE  # whether `cells` hold no earlier totals; the same for a whole tile


def accumulators(nest: Nest, leaves: Sequence[Var], reducer: Reducer, scope: Scope = "scratch") -> tuple[Cells, Block]:
    """A total for each point of the leaves, and the statements that allocate them."""
    name = f"{nest.stage.name}.{reducer.name}"
    scope = scope if leaves else "registers"
    padded = nest.lane is not None and nest.lane in leaves and not nest.reduces(nest.lane)
    buffers = tuple([scratch(name, like.dtype, nest.shape(leaves), scope, padded) for like in reducer.identities])
    return Cells(buffers, nest.indices(leaves)), tuple(map(Allocate, buffers))


def at_each_output(nest: Nest, data: Sequence[Var], position: int, body: Block) -> Block:
    """`body` at each point of the data leaves. Only one row is unrolled: the code may be long, and runs seldom."""
    row = (nest.vectors, nest.lane)
    return nest.wrap(nest.loops(data, position), body, lambda leaf: leaf in row or not nest.is_bounded(leaf))
