"""The loop IR. A block is a tuple of statements; `Let` and `Allocate` hold to the end of their block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from tecomp.ir import make
from tecomp.ir.expr import FALSE, TRUE, ZERO, Expr, Reducer, Var

BlockAxis = Literal["blockIdx.x", "blockIdx.y", "blockIdx.z"]
ThreadAxis = Literal["threadIdx.x", "threadIdx.y", "threadIdx.z"]
# Loops over threads, and the two kinds with one step, last only until `lowering/threads.py`. A "launch" holds what
# becomes one. All threads of a block take the step of a "together", whatever loops over threads are around it.
LoopKind = Literal["serial", "parallel", "unrolled", "vectorized", "launch", "together", BlockAxis, ThreadAxis]
Scope = Literal["argument", "scratch", "registers", "shared"]

BLOCK_AXES: tuple[BlockAxis, ...] = get_args(BlockAxis)
THREAD_AXES: tuple[ThreadAxis, ...] = get_args(ThreadAxis)
GPU_AXES: tuple[LoopKind, ...] = (*BLOCK_AXES, *THREAD_AXES)
THREAD_IDS = tuple([Var(axis, nonnegative=True) for axis in THREAD_AXES])  # every `Launch` defines them


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory. `strides` count elements. A scratch buffer is dense, and its shape depends on parameters alone.

    In a flat program every access has one subscript, which counts elements, whatever the buffer's shape.
    """

    name: str
    dtype: str
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    # "registers": small, of constant shape, and subscripted by constants once loops are unrolled.
    # "shared": of constant shape, and one for each block of a GPU's threads.
    scope: Scope = "scratch"
    # Whole vectors always fit along the last axis, and the lanes that a tail leaves idle belong to nobody.
    padded: bool = False
    view_of: Buffer | None = None  # the buffer whose memory this one shares, under another dtype


def dense_strides(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple([make.product(shape[axis + 1 :]) for axis in range(len(shape))])


def scratch(name: str, dtype: str, shape: Sequence[Expr], scope: Scope = "scratch", padded: bool = False) -> Buffer:
    return Buffer(name, dtype, tuple(shape), dense_strides(shape), scope, padded)


@dataclass(frozen=True)
class For:
    """`var` runs over [start, start + extent).

    An unrolled or a vectorized loop starts at 0, and its extent is at most the constant `bound`. A vectorized
    loop is one vector of `bound` lanes, masked to its extent, and holds no other loop. After
    `simplify`, that extent is at least 1. A loop over threads has a `bound` if its extent has a constant one.
    """

    var: Var
    extent: Expr
    body: Block
    kind: LoopKind = "serial"
    bound: int = 0
    start: Expr = ZERO
    nanoseconds: Expr = ZERO  # of a parallel loop: a float, the time of its whole work on one thread


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True)
class Let:
    """Evaluates `value` here, once, even if nothing uses it."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class If:
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Break:
    """Ends the serial loop whose body it stands in, if the condition holds. Only programs have it."""

    condition: Expr


@dataclass(frozen=True)
class Alias:
    """`buffer` starts where `memory` does. Loads of the one are not ordered against stores to the other."""

    buffer: Buffer
    memory: Buffer


@dataclass(frozen=True)
class Allocate:
    buffer: Buffer


@dataclass(frozen=True)
class Free:
    """Gives a buffer back before its block ends."""

    buffer: Buffer


@dataclass(frozen=True)
class Fail:
    """Stops the procedure, which returns `site`. A positive one is reported with the int64 `detail`."""

    site: int
    detail: Expr = ZERO


@dataclass(frozen=True)
class Invoke:
    """Runs the Python callback that has this number. `buffers` are its inputs, then its output."""

    number: Expr
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Dispatch:
    """Calls function `number` of a program, through its table of variants, and fails if that does.

    `arguments` go after the header of `frame`: a buffer as its address, an int64 as it is, and None not at all.
    `site_offset` is added to the site of a failed check.
    """

    number: int
    frame: Buffer
    arguments: tuple[Buffer | Expr | None, ...]
    site_offset: int


@dataclass(frozen=True)
class Clock:
    """Stores the time, in nanoseconds, at a flat index of an int64 buffer. Only a profile's program has it."""

    buffer: Buffer
    index: int


@dataclass(frozen=True)
class OwnFrame:
    """First in a parallel loop: each task works on a copy of the frame, which is `buffer`, until a check fails."""

    buffer: Buffer


@dataclass(frozen=True)
class Prefetch:
    """A hint that an element will be needed soon. It may lie outside the buffer: nothing is read."""

    buffer: Buffer
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Transpose:
    """Fills a square tile: `tile[c, r] = source[index + c]`, the flat `index` being taken at `row = r`.

    It loads whole rows and transposes them in registers.
    """

    tile: Buffer
    source: Buffer
    index: Expr
    row: Var


@dataclass(frozen=True)
class Launch:
    """Runs on a GPU, in blocks of these many threads. Any number of blocks gives the same result."""

    threads: tuple[int, ...]
    body: Block


@dataclass(frozen=True)
class Barrier:
    """No thread of a block goes on before all are here."""


@dataclass(frozen=True)
class Exchange:
    """Swaps the one element of a thread's own buffer with that of the thread whose number differs by this one bit."""

    buffer: Buffer
    distance: int


@dataclass(frozen=True)
class Combine:
    """Each thread's `totals`, of rank 0, become those of all threads along an axis. Until `lowering/threads.py`."""

    axis: LoopKind
    totals: tuple[Buffer, ...]
    reducer: Reducer


@dataclass(frozen=True)
class Download:
    """Copies the first element of `source`, which is on a GPU, into the CPU's `buffer`."""

    buffer: Buffer
    source: Buffer


Stmt = (
    For | Store | Let | If | Break | Alias | Allocate | Free | Fail | Invoke | Dispatch | Clock | Prefetch | Transpose
    | OwnFrame | Launch | Barrier | Exchange | Combine | Download
)  # fmt: skip
Block = tuple[Stmt, ...]


@dataclass(frozen=True)
class Procedure:
    """What becomes one native function."""

    name: str
    params: tuple[Buffer | Var, ...]
    body: Block


def blocks(stmt: Stmt) -> tuple[Block, ...]:
    if isinstance(stmt, (For, Launch)):
        return (stmt.body,)
    return (stmt.then, stmt.otherwise) if isinstance(stmt, If) else ()


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    pending = list(reversed(block))
    while pending:
        yield (stmt := pending.pop())
        for inner in reversed(blocks(stmt)):
            pending += reversed(inner)


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """A statement's own expressions, without those of the blocks inside it."""
    match stmt:
        case For():
            return (stmt.start, stmt.extent, stmt.nanoseconds)
        case Store():
            return (*stmt.indices, stmt.value)
        case Let():
            return (stmt.value,)
        case If() | Break():
            return (stmt.condition,)
        case Fail():
            return (stmt.detail,)
        case Prefetch():
            return stmt.indices
        case Transpose():
            return (stmt.index,)
    return ()


def with_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """The statement with `change` applied to each of its own expressions."""
    match stmt:
        case For():
            start, extent, time = [value if value is ZERO else change(value) for value in expressions(stmt)]
            return For(stmt.var, extent, stmt.body, stmt.kind, stmt.bound, start, time)
        case Store():
            return Store(stmt.buffer, tuple([change(index) for index in stmt.indices]), change(stmt.value))
        case Let():
            return Let(stmt.var, change(stmt.value))
        case If() | Break():
            return replace(stmt, condition=change(stmt.condition))
        case Fail():
            return Fail(stmt.site, change(stmt.detail))
        case Prefetch():
            return Prefetch(stmt.buffer, tuple([change(index) for index in stmt.indices]))
        case Transpose():
            return replace(stmt, index=change(stmt.index))
    return stmt


def with_blocks(stmt: Stmt, change: Callable[[Block], Block]) -> Stmt:
    """The statement with `change` applied to each block directly inside it."""
    if isinstance(stmt, For):
        return For(stmt.var, stmt.extent, change(stmt.body), stmt.kind, stmt.bound, stmt.start, stmt.nanoseconds)
    if isinstance(stmt, If):
        return If(stmt.condition, change(stmt.then), change(stmt.otherwise))
    return Launch(stmt.threads, change(stmt.body)) if isinstance(stmt, Launch) else stmt


def map_statements(block: Block, rule: Callable[[Stmt], Block]) -> Block:
    """Rebuild from the inside out, putting the block that `rule` gives in place of each statement."""
    return tuple([new for stmt in block for new in rule(with_blocks(stmt, lambda inner: map_statements(inner, rule)))])


def map_expressions(block: Block, change: Callable[[Expr], Expr]) -> Block:
    return map_statements(block, lambda stmt: (with_expressions(stmt, change),))


def written(block: Block) -> set[Buffer]:
    """The buffers that a block may change."""
    found = set()
    for stmt in statements(block):
        if isinstance(stmt, (Store, Allocate, Clock, Exchange, Download)):
            found.add(stmt.buffer.view_of or stmt.buffer)
        elif isinstance(stmt, Transpose | Invoke):
            found.add(stmt.tile if isinstance(stmt, Transpose) else stmt.buffers[-1])
    return found


def all_expressions(block: Block) -> list[Expr]:
    return [value for stmt in statements(block) for value in expressions(stmt)]


def guarded(condition: Expr, block: Block) -> Block:
    return block if condition is TRUE else () if condition is FALSE else (If(condition, block),)
