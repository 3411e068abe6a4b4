"""Turns a nest with loops over threads into the code of one thread, with the barriers that it needs.

A loop over threads becomes a test of the thread's number. Every thread must reach a barrier or an exchange, so such
a test never encloses one: it moves inwards, onto the statements in between.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tecomp.arith.facts import Facts
from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, Const, Expr, Load, Var
from tecomp.ir.loops import (
    THREAD_AXES,
    THREAD_IDS,
    Allocate,
    Barrier,
    Block,
    Buffer,
    Combine,
    For,
    If,
    Launch,
    Stmt,
    Store,
    all_expressions,
    guarded,
    map_expressions,
    map_statements,
    statements,
    with_blocks,
    written,
)
from tecomp.ir.reducers import substituted
from tecomp.ir.traverse import substitute, walk
from tecomp.lowering.gpu.blocks import USUAL_THREADS, thread_dimension
from tecomp.lowering.gpu.combining import combined

_MOST_THREADS = (1024, 1024, 64)  # along each axis; the first is that of a whole block too
_MOST_SHARED_BYTES = 48 * 1024
_MOST_PRIVATE_BYTES = 64 * 1024

Fail = Callable[[str], Exception]


def as_launches(block: Block, fail: Fail) -> Block:
    """`fail` makes the error for a schedule that a GPU cannot run."""

    def rule(stmt: Stmt) -> Block:
        return (_Launcher(stmt.body, fail).launch(),) if isinstance(stmt, For) and stmt.kind == "launch" else (stmt,)

    return map_statements(block, rule)


def _is_collective(stmt: Stmt) -> bool:
    return any(isinstance(x, Combine) or (isinstance(x, For) and x.kind == "together") for x in statements((stmt,)))


def _loaded(block: Block) -> set[Buffer]:
    return {node.buffer for node in walk(*all_expressions(block), enter=lambda x: not x.pure) if isinstance(node, Load)}


def _varies(*roots: Expr) -> bool:
    return any(not root.free.isdisjoint(THREAD_IDS) for root in roots)


class _Launcher:
    def __init__(self, body: Block, fail: Fail) -> None:
        self._body, self._fail = body, fail
        threads = [1] * len(THREAD_AXES)
        loops = [stmt for stmt in statements(body) if isinstance(stmt, For) and stmt.kind in THREAD_AXES]
        for loop in loops:
            threads[thread_dimension(loop.kind)] = max(threads[thread_dimension(loop.kind)], loop.bound)
        for at in sorted({thread_dimension(loop.kind) for loop in loops if not loop.bound}):
            threads[at] = max(threads[at], USUAL_THREADS // math.prod(threads)) if threads[at] == 1 else threads[at]
        if math.prod(threads) > _MOST_THREADS[0] or any(map(int.__gt__, threads, _MOST_THREADS)):
            raise fail(f"a block would have {tuple(threads)} threads; a GPU allows {_MOST_THREADS}, and 1024 in all")
        self._threads = tuple(threads)
        allocated = [stmt.buffer for stmt in statements(body) if isinstance(stmt, Allocate)]
        self._private = {buffer for buffer in allocated if buffer.scope != "shared"}

    def launch(self) -> Launch:
        body = self._around_barriers(self._body, TRUE, frozenset())
        allocated = {stmt.buffer: None for stmt in statements(body) if isinstance(stmt, Allocate)}
        self._check_room([x for x in allocated if x.scope == "shared"], _MOST_SHARED_BYTES, "a block's shared memory")
        self._check_room([x for x in allocated if x.scope != "shared"], _MOST_PRIVATE_BYTES, "a thread's own memory")
        return Launch(self._threads, body)

    def _check_room(self, buffers: Sequence[Buffer], most: int, memory: str) -> None:
        sizes = [make.constant(make.product([*buffer.shape, dtypes.itemsize(buffer.dtype)])) for buffer in buffers]
        for buffer in [buffer for buffer, size in zip(buffers, sizes, strict=True) if size is None]:
            raise self._fail(f"{buffer.name} has no constant size, which {memory} needs; compute it further in")
        if (total := sum(filter(None, sizes))) > most:
            names = ", ".join([buffer.name for buffer in buffers])
            raise self._fail(f"{names} would take {total} bytes of {memory}, which has {most}; use smaller tiles")

    def _around_barriers(self, block: Block, active: Expr, bound: frozenset[int]) -> Block:
        """All threads run the result, and those that are `active` do the work. Loops around it are over `bound`."""
        result: list[Stmt] = [stmt for stmt in block if isinstance(stmt, Allocate)]
        for is_collective, run in itertools.groupby([x for x in block if not isinstance(x, Allocate)], _is_collective):
            work = tuple(run)
            result += (
                self._collectives(work, active, bound) if is_collective else guarded(active, self._alone(work, bound))
            )
        return tuple(result)

    def _collectives(self, run: Block, active: Expr, bound: frozenset[int]) -> Block:
        result: list[Stmt] = []
        filled: set[Buffer] = set()  # by the statements before, with no barrier between them
        for stmt in run:
            if isinstance(stmt, For) and stmt.kind == "together":
                joins = bool(filled) and filled.isdisjoint(_loaded(stmt.body))
                filled = written(stmt.body) | (filled if joins else set())
                start = result[:-1] if joins else result if result[-1:] == [Barrier()] else [*result, Barrier()]
                result = [*start, *self._together(stmt.body, active), Barrier()]
                continue
            filled = set()
            if isinstance(stmt, Combine):
                result += combined(stmt, self._threads)
            elif isinstance(stmt, For) and stmt.kind in THREAD_AXES:
                if not stmt.bound or not stmt.extent.pure:
                    raise self._fail(f"{stmt.var.name} needs a constant length, since its threads must meet; split it")
                test, body, inside = self._one_thread(stmt, bound)
                result += self._around_barriers(body, make.all_of([active, test]), inside)
            else:
                result += self._control(stmt, active, bound)
        return tuple(result)

    def _together(self, body: Block, active: Expr) -> Block:
        own = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Allocate)}
        for buffer in (_loaded(body) & self._private) - own if active is not TRUE else ():
            raise self._fail(f"a shared stage reads {buffer.name}, which only some threads have; share that too")
        return self._around_barriers(body, TRUE, frozenset())

    def _control(self, stmt: Stmt, active: Expr, bound: frozenset[int]) -> Block:
        """A loop or a test with a barrier inside."""
        decisive = stmt.extent if isinstance(stmt, For) else stmt.condition if isinstance(stmt, If) else TRUE
        if decisive.pure and not _varies(decisive):
            return (with_blocks(stmt, lambda inner: self._around_barriers(inner, active, bound)),)
        if decisive.pure and isinstance(stmt, If):
            tests = [make.all_of([active, test]) for test in (decisive, make.negate(decisive))]
            return (
                *self._around_barriers(stmt.then, tests[0], bound),
                *self._around_barriers(stmt.otherwise, tests[1], bound),
            )
        if not (decisive.pure and isinstance(stmt, For)) or (most := Facts().greatest(decisive)) is None:
            raise self._fail("its threads must meet inside a loop whose length differs among them; compute at another")
        body = self._around_barriers(stmt.body, make.all_of([active, make.lt(stmt.var, decisive)]), bound)
        return (replace(stmt, extent=Const(most), body=body),)

    def _one_thread(self, loop: For, bound: frozenset[int]) -> tuple[Expr, Block, frozenset[int]]:
        """Whether this thread has a step of the loop, that step, and the axes that are bound in it."""
        at = self._free_dimension(loop, bound)
        return make.lt(THREAD_IDS[at], loop.extent), _with(loop.body, loop.var, THREAD_IDS[at]), bound | {at}

    def _free_dimension(self, loop: For, bound: frozenset[int]) -> int:
        if (at := thread_dimension(loop.kind)) in bound:
            raise self._fail(
                f'{loop.var.name} is bound to {loop.kind} inside a loop that is too; use the scope "shared"'
            )
        return at

    def _alone(self, block: Block, bound: frozenset[int]) -> Block:
        """Statements with no barrier. Where several threads would make the same store, the first does."""
        result: list[Stmt] = []
        idle = [at for at, count in enumerate(self._threads) if count > 1 and at not in bound]
        is_first = make.all_of([make.eq(THREAD_IDS[at], 0) for at in idle])
        for stmt in block:
            if isinstance(stmt, For) and stmt.kind in THREAD_AXES and stmt.bound:
                test, body, inside = self._one_thread(stmt, bound)
                result += [If(test, self._alone(body, inside))]
            elif isinstance(stmt, For) and stmt.kind in THREAD_AXES:
                at, turn = self._free_dimension(stmt, bound), Var(f"{stmt.var.name}.turn", nonnegative=True)
                thread, count = THREAD_IDS[at], self._threads[at]
                body = self._alone(_with(stmt.body, stmt.var, make.add(make.mul(turn, count), thread)), bound | {at})
                result.append(For(turn, make.ceildiv(make.sub(stmt.extent, thread), count), body))
            elif isinstance(stmt, Store) and stmt.buffer not in self._private:
                result += guarded(is_first, (stmt,))
            else:
                result.append(with_blocks(stmt, lambda inner: self._alone(inner, bound)))
        return tuple(result)


def _with(block: Block, var: Var, value: Expr) -> Block:
    def in_reducer(stmt: Stmt) -> Block:
        return (
            (replace(stmt, reducer=substituted(stmt.reducer, {var: value})),) if isinstance(stmt, Combine) else (stmt,)
        )

    return map_statements(map_expressions(block, lambda root: substitute(root, {var: value})), in_reducer)
