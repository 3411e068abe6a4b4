"""Lowers a program to the procedure that runs its steps. One procedure serves all sizes and layouts."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tecomp.compiler.chunks import in_chunks
from tecomp.compiler.inlining import HeldArray, inlined
from tecomp.compiler.probes import Probes
from tecomp.contract.size_checks import facts_of
from tecomp.errors import deep_stack
from tecomp.ir import dtypes, frame, make
from tecomp.ir.control import Branch, Control, Loop
from tecomp.ir.expr import TRUE, ZERO, Const, Expr, Load, Var
from tecomp.ir.graph import Shape, Tensor
from tecomp.ir.loops import (
    Alias,
    Allocate,
    Block,
    Break,
    Buffer,
    Dispatch,
    Download,
    Fail,
    For,
    Free,
    If,
    Let,
    Procedure,
    Stmt,
    Store,
    map_statements,
    scratch,
)
from tecomp.ir.program import ControlStep, EntryCheck, FunctionCall, Program
from tecomp.runtime.frames import DENSE, CallFrame, FunctionFrame, as_word
from tecomp.target import Target

RUN = "tecomp_run"


def lower_program(program: Program, slots: CallFrame, target: Target, probes: Probes | None = None) -> Procedure:
    """It calls the function at position k of `program.functions` through the table with that number."""
    with deep_stack:
        return _Lowering(program, slots, target, probes).procedure()


@dataclass(frozen=True)
class _Loops:
    """The loops around a step. Memory that every trip would ask for is allocated once, before them, in `hoisted`."""

    variables: frozenset[Var]  # those that exist before the outermost
    hoisted: list[Buffer]


class _Lowering:
    def __init__(self, program: Program, slots: CallFrame, target: Target, probes: Probes | None) -> None:
        self._program, self._slots, self._target, self._probes = program, slots, target, probes
        self._given = {x: scratch(x.name, x.dtype, x.shape, "argument") for x in program.arrays}
        self._buffers = dict(self._given)
        self._numbers = {key: number for number, key in enumerate(program.functions)}
        self._callees = {key: FunctionFrame(function) for key, function in program.functions.items()}
        sizes = [len(program.functions[key].arrays) + len(callee.scalars) for key, callee in self._callees.items()]
        self._passed = scratch("arguments", dtypes.INDEX, [Const(frame.HEADER + max(sizes, default=0))], "registers")
        self._may_share = not target.gpu  # whether a loop may go to the threads; none inside such a loop may
        self._first_site = _offsets(program, [len(call.sites) for call in program.calls])
        self._first_callback = _offsets(program, [len(call.function.callbacks) for call in program.calls])
        self._reported = {site: number for number, site in program.sites.items()}
        self._fetched: dict[Expr, Var] = {}  # what is loaded from the frame once, before all loops
        self._depth = 0  # of loops

    def procedure(self) -> Procedure:
        body = self._block(self._program, {}, None)
        fetches = [Let(var, word) for word, var in self._fetched.items()]
        statements = (Allocate(self._passed), *fetches, *body)
        return self._slots.procedure(self._program.name, statements, list(self._given.values()))

    def _block(self, program: Program, outer: Mapping[Tensor, Tensor], loops: _Loops | None) -> Block:
        """`outer` has the buffers of a region's arrays."""
        before: defaultdict[int, list[Stmt]] = defaultdict(list)
        after: defaultdict[int, list[Stmt]] = defaultdict(list)
        for tensor, life in program.scratch.items():
            shape = _lasting_shape(tensor.shape, program, loops.variables) if loops else None
            buffer = self._buffers[tensor] = scratch(tensor.name, tensor.dtype, shape or tensor.shape)
            if loops and shape is not None:
                loops.hoisted.append(buffer)
            else:
                before[life[0]].append(Allocate(buffer))
                after[life[-1]].append(Free(buffer))
        body: list[Stmt] = list(map(self._check, program.checks))
        for position, step in enumerate(program.steps):
            inner = self._call(step) if isinstance(step, FunctionCall) else self._control(step, program, outer, loops)
            body += [*before[position], *inner, *after[position]]
        return tuple(body)

    def _check(self, check: EntryCheck) -> If:
        fail = Fail(self._reported[check.site])
        search = map_statements(check.search, lambda stmt: (fail if isinstance(stmt, Fail) else stmt,))
        return If(check.failure, search or (fail,))

    def _control(
        self, step: ControlStep, program: Program, outer: Mapping[Tensor, Tensor], loops: _Loops | None
    ) -> Block:
        op, regions = step.op, program.regions[step.op]
        homes = [outer.get(program.buffers[tensor], program.buffers[tensor]) for tensor in step.passed]

        def region(number: int, loops: _Loops | None) -> Block:
            homes_inside = dict(zip(regions[number].arrays, homes, strict=True))
            return (*self._noted(op, regions[number]), *self._block(regions[number], homes_inside, loops))

        if isinstance(op, Loop):
            around = loops or _Loops(frozenset(program.variables), [])
            probes = None if self._depth else self._probes
            if probes:
                probes.enter(op)
            self._depth += 1
            if step.totals is not None and self._may_share:
                loop = self._shared(step, op, homes, functools.partial(region, 0), program)
            else:
                loop = (self._loop(op, homes, region(0, around)),)
            self._depth -= 1
            loop = probes.leave(loop) if probes else loop
            return loop if loops else (*map(Allocate, around.hoisted), *loop, *map(Free, around.hoisted))
        if isinstance(op, Branch):  # an arm that is never taken must not ask for memory, so nothing is hoisted
            fetch, flag = ((), TRUE) if op.flag is None else self._scalar(homes[op.flag], "bool")
            return (*fetch, If(make.all_of([op.condition, flag]), region(0, None), region(1, None)))
        assert op.defines is not None
        fetch, value = self._scalar(homes[0], dtypes.INDEX)
        value = make.maximum(value, 0) if op.defines.nonnegative else value
        return (*fetch, Let(op.defines, value), *region(0, loops))

    def _shared(
        self, step: ControlStep, op: Loop, homes: Sequence[Tensor], body: Callable[[_Loops], Block], program: Program
    ) -> Block:
        """Each task has its own scratch, frames and totals."""
        real = {homes[at]: (self._buffers[homes[at]], kind) for at, kind in (step.totals or {}).items()}
        own = {home: scratch(home.name, home.dtype, ()) for home in real}
        before, around = (self._passed, self._probes, self._buffers), _Loops(frozenset(program.variables), [])
        self._passed, self._probes, self._buffers = replace(self._passed), None, self._buffers | own
        self._may_share = False
        loop = self._loop(op, homes, body(around))
        private: Block = (self._slots.own_copy(), *map(Allocate, [self._passed, *around.hoisted]))
        (self._passed, self._probes, self._buffers), self._may_share = before, True
        totals = {own[home]: pair for home, pair in real.items()}
        unseen = self._probes.unseen(program.regions[op][0].calls) if self._probes else ()
        return (*unseen, *in_chunks(loop, private, totals, is_inner=self._depth > 1))

    def _loop(self, op: Loop, homes: Sequence[Tensor], body: Block) -> For:
        if op.flag is not None:
            fetch, flag = self._scalar(homes[op.flag], "bool")
            body = (*fetch, Break(make.negate(flag)), *body)
        if op.step == 1:
            return For(op.index, op.trips, body, start=op.start)
        trip = Var("trip", nonnegative=True)
        return For(trip, op.trips, (Let(op.index, make.add(op.start, make.mul(trip, op.step))), *body))

    def _scalar(self, home: Tensor, dtype: str) -> tuple[Block, Expr]:
        if self._target.gpu:
            copy = scratch(home.name, dtype, (), "registers")
            return (Allocate(copy), Download(copy, self._buffers[home])), Load(copy, (ZERO,))
        view = scratch(home.name, dtype, (), "argument")
        return (Alias(view, self._buffers[home]),), Load(view, (ZERO,))

    def _noted(self, op: Control, region: Program) -> Block:
        return (self._slots.store(self._slots.inner[op.defines], op.defines),) if op.defines and region.sites else ()

    def _argument(self, home: Tensor) -> HeldArray:
        buffer, slots = self._buffers[home], self._slots
        if home not in self._given:
            return HeldArray(buffer, Const(DENSE), None)
        layout, strides = slots.load(slots.layout[home]), list(map(slots.load, slots.strides[home]))
        if not self._depth:
            return HeldArray(buffer, layout, strides)
        # The frame need not hold the strides of a dense array.
        strides = [make.select(make.eq(layout, DENSE), *pair) for pair in zip(buffer.strides, strides, strict=True)]
        words = [self._fetched.setdefault(word, Var("word")) for word in (layout, *strides)]
        return HeldArray(buffer, words[0], words[1:])

    def _is_in_register(self, home: Tensor) -> bool:
        """A call gets a copy of such a scalar: if its address were taken, every loop would keep it in memory."""
        is_plain = not home.shape and dtypes.itemsize(home.dtype) <= 8 and home not in self._given
        return is_plain and bool(self._program.regions) and not self._target.gpu

    def _call(self, step: FunctionCall) -> Block:
        homes, key = self._program.calls[step], step.function.key
        arrays = list(map(self._argument, homes))
        scalars = self._callees[key].arranged(
            list(map(as_word, step.values)),
            [array.layout for array in arrays],
            [array.strides or [None] * len(x.shape) for array, x in zip(arrays, step.arrays, strict=True)],
            Const(self._first_callback[step]),
        )
        lent = {home: replace(self._buffers[home], scope="registers") for home in homes if self._is_in_register(home)}
        arguments = (*[lent.get(home, self._buffers[home]) for home in homes], *scalars)
        home_of = dict(zip(step.arrays, homes, strict=True))
        read, written = [[x for x in map(home_of.get, used) if x in lent] for used in (step.reads, step.writes)]
        call: Block = (
            *map(Allocate, lent.values()),
            *[stmt for x in read for stmt in _copy_bits(self._buffers[x], lent[x])],
            Dispatch(self._numbers[key], self._passed, arguments, self._first_site[step]),
            *[stmt for x in written for stmt in _copy_bits(lent[x], self._buffers[x])],
        )
        call = self._probes.called(step, call) if self._probes else call
        if self._depth and (found := inlined(step, arrays, self._first_site[step], self._target)):
            guard, body = found
            body = self._probes.inlined(step, body) if self._probes else body
            call = body if guard is TRUE else (If(guard, body, call),)
        if step.is_copy and homes[0] in self._program.overwrites.get(homes[1], ()):
            call = (If(make.ne(*[self._slots.load(self._slots.address[home]) for home in homes]), call),)
        return call


def _copy_bits(source: Buffer, target: Buffer) -> Block:
    """Of a scalar. A buffer may hold any tensor of its size, whatever its own dtype."""
    old, new = [scratch(x.name, f"int{8 * dtypes.itemsize(x.dtype)}", (), "argument") for x in (source, target)]
    return Alias(old, source), Alias(new, target), Store(new, (ZERO,), Load(old, (ZERO,)))


def _offsets(program: Program, counts: Sequence[int]) -> dict[FunctionCall, int]:
    return dict(zip(program.calls, itertools.accumulate(counts, initial=0), strict=False))


def _lasting_shape(shape: Shape, region: Program, known: frozenset[Var]) -> Shape | None:
    """One in the `known` variables that has room for `shape` at every trip, if that wastes little."""
    varying = [size for size in shape if size.free]
    if all(size.free <= known for size in varying):
        return shape
    if len(varying) > 1:
        return None
    facts = facts_of(region.preconditions, frozenset())
    lengths = dict.fromkeys([size for array in region.arrays for size in array.shape if size.free <= known])
    room = next((length for length in lengths if facts.prove(make.le(varying[0], length))), None)
    return None if room is None else tuple([room if size.free else size for size in shape])
