"""Small pieces of a GPU's loop programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tecomp.ir import make
from tecomp.ir.expr import ONE, Const, Expr, Var
from tecomp.ir.loops import Block, Buffer, For, LoopKind, dense_strides

WARP = 32  # threads that run in step, and banks of shared memory
USUAL_THREADS = 256  # in a block


def once(kind: LoopKind, body: Block) -> Block:
    return (For(Var(kind, nonnegative=True), ONE, body, kind),)


def thread_dimension(kind: LoopKind) -> int:
    """0 for "threadIdx.x", and so on."""
    return "xyz".index(kind[-1])


def shared_buffer(name: str, dtype: str, shape: Sequence[Expr], gap: int = 1) -> Buffer:
    """Rows that would all start in one bank have a `gap` after them."""
    room = list(shape)
    if len(room) > 1 and (length := make.constant(room[-1])) and length % WARP == 0:
        room[-1] = Const(length + gap)
    return Buffer(name, dtype, tuple(room), dense_strides(room), "shared")


def digits(number: Expr, sizes: Sequence[Expr]) -> list[Expr]:
    """The subscripts of element `number` in row-major order."""
    found = [make.floordiv(number, make.product(sizes[axis + 1 :])) for axis in range(len(sizes))]
    return [*found[:1], *map(make.floormod, found[1:], sizes[1:])]


def at_each_element(shape: Sequence[Expr], body: Callable[[Sequence[Expr]], Block]) -> Block:
    """A launch with one thread for each."""
    block, thread, count = Var("block", nonnegative=True), Var("thread", nonnegative=True), make.product(shape)
    first = make.mul(block, USUAL_THREADS)
    extent = make.minimum(make.sub(count, first), USUAL_THREADS)
    threads = For(thread, extent, body(digits(make.add(first, thread), shape)), "threadIdx.x", USUAL_THREADS)
    return once("launch", (For(block, make.ceildiv(count, USUAL_THREADS), (threads,), "blockIdx.x"),))
