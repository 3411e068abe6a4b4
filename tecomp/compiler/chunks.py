"""A program's loop as chunks of trips, which threads share.

The chunks depend on the number of trips alone, and their totals are added in order, so the result never depends on the
threads. The first chunk runs alone, and its time tells whether the others are worth waking any.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tecomp.ir import dtypes, make
from tecomp.ir.expr import ZERO, Cast, Const, Expr, Load, Reducer, Var
from tecomp.ir.loops import Alias, Allocate, Block, Buffer, Clock, For, If, Let, Store, scratch
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import combine

_MOST_CHUNKS = 256
# Fewer trips are one chunk. Inside another loop more are needed, since the clock is then read again and again.
_FEWEST_TRIPS, _FEWEST_INNER_TRIPS = 16, 64


def in_chunks(loop: For, private: Block, totals: Mapping[Buffer, tuple[Buffer, str]], is_inner: bool) -> Block:
    """`private` starts each task. `totals` has each scalar that the body adds to, with the real one and the reducer."""
    trips, count = Var("trips", nonnegative=True), Var("chunks", nonnegative=True)
    chunk, is_rest = Var("chunk", nonnegative=True), Var("rest", nonnegative=True)
    few = make.lt(trips, _FEWEST_INNER_TRIPS if is_inner else _FEWEST_TRIPS)
    size = Var("size", nonnegative=True)
    lets = (
        Let(trips, make.maximum(loop.extent, 0)),
        Let(size, make.select(few, make.maximum(trips, 1), make.ceildiv(trips, _MOST_CHUNKS))),
        Let(count, make.select(few, 1, make.ceildiv(trips, size))),
    )
    first = make.mul(chunk, size)
    own = replace(loop, start=make.add(loop.start, first), extent=make.minimum(make.sub(trips, first), size))
    begin, end, after, parts = list[Store](), list[Store](), list[Alias | For](), list[Allocate]()
    for total, (real, kind) in totals.items():
        reducer, earlier = builtin_reducer(kind, total.dtype), Var("chunk", nonnegative=True)
        each = scratch(f"{total.name}.parts", total.dtype, [Const(_MOST_CHUNKS)], "registers")
        view = scratch(total.name, total.dtype, (), "argument")
        parts.append(Allocate(each))
        begin.append(Store(total, (ZERO,), reducer.identities[0]))
        end.append(Store(each, (chunk,), Load(total, (ZERO,))))
        after += [Alias(view, real), For(earlier, count, (_added(reducer, view, Load(each, (earlier,))),))]
    times = scratch("times", dtypes.INDEX, [Const(2)], "registers")
    elapsed = Cast(make.sub(Load(times, (Const(1),)), Load(times, (ZERO,))), "float64")
    effort = make.select(make.eq(is_rest, 0), Const(0, "float64"), make.mul(elapsed, Cast(count, "float64")))
    tasks = (*private, *map(Allocate, totals), *begin, own, *end)
    some = For(chunk, make.select(make.eq(is_rest, 0), 1, make.sub(count, 1)), tasks, "parallel", 0, is_rest, effort)
    is_cut = make.lt(1, count)
    clock = If(is_cut, (If(make.eq(is_rest, 0), (Clock(times, 0),), (Clock(times, 1),)),))
    return (*lets, *parts, Allocate(times), For(is_rest, make.minimum(count, 2), (clock, some)), *after)


def _added(reducer: Reducer, total: Buffer, part: Expr) -> Store:
    return Store(total, (ZERO,), combine(reducer, [Load(total, (ZERO,))], [part])[0])
