"""Writes statements. A parallel loop becomes a task function, and a call of the thread pool."""

from __future__ import annotations

import math

from tecomp.codegen import operations
from tecomp.codegen.builder import POINTER, Value, constant
from tecomp.codegen.dispatch import write_dispatch
from tecomp.codegen.expressions import ExpressionWriter
from tecomp.codegen.function import FRAME, FunctionWriter
from tecomp.codegen.polling import Polling
from tecomp.ir import dtypes, frame, make
from tecomp.ir.expr import ZERO, Call, Var
from tecomp.ir.loops import (
    Alias,
    Allocate,
    Block,
    Break,
    Buffer,
    Clock,
    Dispatch,
    Fail,
    For,
    Free,
    If,
    Invoke,
    Let,
    OwnFrame,
    Prefetch,
    Stmt,
    Store,
    Transpose,
    statements,
    written,
)

_ALIGNMENT = 64
_STACK_BUFFER_BYTES = 16 * 1024
_STACK_BYTES = 64 * 1024  # for one function; some threads have little more than that


def _likely_steps(loop: For, innermost: bool) -> int:
    """Short loops at the edges lie deepest, so by depth alone they would seem the busiest."""
    limits = loop.extent.args if isinstance(loop.extent, Call) and loop.extent.op == "min" else (loop.extent,)
    guess = 2 if loop.start is not ZERO else 128 if innermost else 8
    return max(min([guess, *filter(None, map(make.constant, limits))]), 2)


class StatementWriter:
    def __init__(self, function: FunctionWriter) -> None:
        self.f, self.evaluator = function, ExpressionWriter(function)
        self._heap: dict[Buffer, int] = {}  # the slot of each buffer that is not freed yet
        self._polling = Polling()

    def block(self, block: Block) -> None:
        at = 0
        while at < len(block):
            count = self.evaluator.memory.store_interleaved(block, at) if len(block) > 1 else 0
            if not count:
                self._statement(block[at])
            at += count or 1
        for stmt in block:
            if isinstance(stmt, Allocate):
                self._free(stmt.buffer)

    def _statement(self, stmt: Stmt) -> None:
        f, evaluator = self.f, self.evaluator
        match stmt:
            case Store(buffer, (index,), value):
                evaluator.memory.store(buffer, index, value)
            case Let(var, value):
                f.bind(var, evaluator.value(value))
            case For(kind="vectorized"):
                with f.inside(evaluator.lanes_of(stmt.var, stmt.bound, stmt.extent)):
                    self.block(stmt.body)
            case For(kind="parallel"):
                self._parallel(stmt)
            case For():
                start = evaluator.value(stmt.start)
                self._loop(stmt, start, evaluator.value(make.add(stmt.start, stmt.extent)), stmt.body)
            case If(condition, then, otherwise):
                evaluator.when(
                    condition, lambda: self.block(then), (lambda: self.block(otherwise)) if otherwise else None
                )
            case Break(condition):
                f.break_if(evaluator.value(condition))
            case Alias(buffer, memory):
                f.bind(buffer, *f.lookup(memory))
            case Allocate(buffer):
                self._allocate(buffer)
            case Free(buffer):
                self._free(buffer)
            case Fail(site) if site < 0:
                f.leave_if(constant(True, "bool"), lambda: constant(site))
            case Fail(site, detail):
                f.fail_if(constant(True, "bool"), site, lambda: evaluator.value(detail))
            case Invoke():
                self._invoke(stmt)
            case Dispatch():
                write_dispatch(f, stmt, evaluator.value)
            case Clock(buffer, slot):
                f.line(f"store {f.call('tecomp_now', [], dtypes.INDEX)}, {f.slot(f.lookup(buffer)[0], slot)}")
                f.stores[buffer] += 1
            case Prefetch(buffer, (index,)):
                evaluator.memory.prefetch(buffer, index)
            case Transpose():
                evaluator.memory.transpose(stmt)

    def _loop(self, loop: For, start: Value, stop: Value, body: Block) -> None:
        f, innermost = self.f, not any(isinstance(stmt, For) and not stmt.bound for stmt in statements(body))

        def step(counter: Value) -> None:
            f.bind(loop.var, counter)
            f.innermost = loop.var if innermost else None
            self.block(body)
            f.innermost = None
            if not f.target.is_gpu and self._polling.polls(loop):
                f.poll()

        f.stores.update(written(body))
        f.loop(start, stop, step, _likely_steps(loop, innermost))

    def _parallel(self, loop: For) -> None:
        f, value = self.f, self.evaluator.value
        captured: list[Value] = []

        def capture(task: FunctionWriter, thing: Var | Buffer) -> Value:
            captured.append(outer := f.lookup(thing)[0])
            slot = task.at_entry(f"getelementptr i64, ptr %closure, i64 {len(captured) - 1}", POINTER)
            return task.at_entry(f"load {outer.type}, {slot}", outer.dtype)

        task = StatementWriter(FunctionWriter(f.module, capture, is_task=True))
        frames = [stmt.buffer for stmt in loop.body if isinstance(stmt, OwnFrame)]
        for buffer in frames:
            task.f.copy_frame(buffer)
        private = [stmt.buffer for stmt in loop.body if isinstance(stmt, Allocate)]
        for buffer in private:
            task._allocate(buffer)
        start = task.evaluator.value(loop.start)
        begin, end = [task.f.binary("add", Value(name, dtypes.INDEX), start) for name in ("%begin", "%end")]
        task._loop(loop, begin, end, tuple([stmt for stmt in loop.body if not isinstance(stmt, Allocate | OwnFrame)]))
        for buffer in private:
            task._free(buffer)
        name = f.module.internal(task.f.text("ptr %closure, i64 %begin, i64 %end"))
        count, time = value(make.maximum(loop.extent, 0)), value(loop.nanoseconds)
        time = f.convert("fptosi", time, dtypes.INDEX)
        status = f.call("tecomp_parallel", [Value(name, POINTER), f.words(captured), count, time], dtypes.INDEX)

        def first_failure() -> Value:
            site = f.emit(f"load i64, {f.slot(f.lookup(FRAME)[0], frame.SITE)}", dtypes.INDEX)
            return f.select(f.binary("icmp sgt", status, constant(0)), site, status)

        f.leave_if(f.binary("icmp ne", status, constant(0)), first_failure if frames else lambda: status)
        f.stores.update(written(loop.body))

    def _allocate(self, buffer: Buffer) -> None:
        f, itemsize = self.f, dtypes.itemsize(buffer.dtype)
        sizes = [make.constant(size) for size in buffer.shape]
        size = None if None in sizes else math.prod([max(size or 0, 0) for size in sizes]) * itemsize
        fits = size is not None and size <= _STACK_BUFFER_BYTES and f.stack_bytes + size <= _STACK_BYTES
        if (fits and not f.target.gpu) or buffer.scope == "registers":
            f.stack_bytes += (size or 0) * (buffer.scope != "registers")
            f.bind(buffer, f.at_entry(f"alloca [{size} x i8], align {_ALIGNMENT}", POINTER), depth=0)
            return
        small = size is not None and 0 <= size < 2**63
        total, overflow = constant(size if small else itemsize), constant(False, "bool")
        for extent in () if small else buffer.shape:  # negative where the loops that use the buffer are empty
            total, wrapped = operations.overflowing(f, "smul", total, self.evaluator.value(make.maximum(extent, 0)))
            overflow = f.binary("or", overflow, wrapped)
        block = f.call("tecomp_allocate", [f.select(overflow, constant(-1), total)], POINTER)
        f.leave_if(f.emit(f"icmp eq {block}, null", "bool"), lambda: constant(frame.OUT_OF_MEMORY))
        self._heap[buffer], f.heap_slots = f.heap_slots, f.heap_slots + 1
        f.line(f"store {block}, {f.slot(Value('%heap', POINTER), self._heap[buffer])}")
        f.bind(buffer, block)

    def _free(self, buffer: Buffer) -> None:
        if buffer in self._heap:
            self.f.release(self.f.slot(Value("%heap", POINTER), self._heap.pop(buffer)))

    def _invoke(self, stmt: Invoke) -> None:
        f = self.f
        words = [constant(1), self.evaluator.value(stmt.number)]
        for buffer in stmt.buffers:
            words += [f.lookup(buffer)[0], *map(self.evaluator.value, (*buffer.shape, *buffer.strides))]
        callback = f.emit(f"load ptr, {f.slot(f.lookup(FRAME)[0], frame.CALLBACK)}", POINTER)
        array = f.words(words)
        f.line(f"call void {callback.text}({array})")
        status = f.emit(f"load i64, {array}", dtypes.INDEX)
        f.leave_if(f.binary("icmp ne", status, constant(0)), lambda: constant(frame.CALLBACK_FAILED))
        f.stores[stmt.buffers[-1]] += 1
