"""Combines the totals of a block's threads, in an order that depends only on the block's shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tecomp.ir import make
from tecomp.ir.expr import ZERO, Const, Expr, Select, Var
from tecomp.ir.loops import THREAD_IDS, Allocate, Barrier, Block, Combine, Exchange, For, guarded, scratch
from tecomp.ir.traverse import combine
from tecomp.lowering.gpu.blocks import WARP, thread_dimension
from tecomp.lowering.nest import Cells


def combined(stmt: Combine, threads: Sequence[int]) -> Block:
    """First inside each warp, by exchanges, and then through shared memory. Every thread gets the same bits."""
    axis = thread_dimension(stmt.axis)
    group = math.gcd(threads[0], WARP) if axis == 0 else 1
    steps = [each for bit in range(group.bit_length() - 1) for each in _with_neighbour(stmt, 1 << bit)]
    return (*steps, *(_through_memory(stmt, threads, axis, group) if group < threads[axis] else ()))


def _with_neighbour(stmt: Combine, distance: int) -> Block:
    own = Cells(stmt.totals, ())
    other = Cells(tuple([scratch(f"{x.name}.other", x.dtype, (), "registers") for x in stmt.totals]), ())
    left, right = own.load(), other.load()
    if stmt.reducer.kind not in ("sum", "argmin", "argmax"):  # the order of two operands may show in the bits
        is_first = make.eq(make.binary("and", THREAD_IDS[0], distance), 0)
        left, right = [tuple(map(Select, [is_first] * len(a), a, b)) for a, b in ((left, right), (right, left))]
    exchanges = [Exchange(buffer, distance) for buffer in other.buffers]
    return (
        *map(Allocate, other.buffers),
        *other.store(own.load()),
        *exchanges,
        *own.store(combine(stmt.reducer, left, right)),
    )


def _through_memory(stmt: Combine, threads: Sequence[int], axis: int, group: int) -> Block:
    """Each `group` of neighbours along the axis already has one total."""
    own, counts = Cells(stmt.totals, ()), [count // group if at == axis else count for at, count in enumerate(threads)]
    parts = tuple([scratch(f"{x.name}.parts", x.dtype, list(map(Const, counts[::-1])), "shared") for x in stmt.totals])

    def part(number: Expr) -> Cells:
        return Cells(parts, tuple([number if at == axis else var for at, var in enumerate(THREAD_IDS)][::-1]))

    leads = make.eq(make.floormod(THREAD_IDS[axis], group), 0)
    publish = guarded(leads, part(make.floordiv(THREAD_IDS[axis], group)).store(own.load()))
    later = Var("part", nonnegative=True)
    adding = own.store(combine(stmt.reducer, own.load(), part(make.add(later, 1)).load()))
    gather = (*own.store(part(ZERO).load()), For(later, Const(counts[axis] - 1), adding))
    return (*map(Allocate, parts), Barrier(), *publish, Barrier(), *gather)
