"""Lowers a program to the procedure that runs its steps. One procedure serves all sizes and layouts."""

from __future__ import annotations

from collections import defaultdict

from tecomp.ir import dtypes, frame, make
from tecomp.ir.expr import Const, Expr
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import Allocate, Buffer, Dispatch, Free, If, Procedure, Stmt, scratch
from tecomp.ir.program import FunctionCall, Program
from tecomp.runtime.frames import DENSE, CallFrame, FunctionFrame, as_word

RUN = "tecomp_run"


def lower_program(program: Program, slots: CallFrame) -> Procedure:
    """It calls the function at position k of `program.functions` through the table with that number."""
    given = [scratch(tensor.name, tensor.dtype, tensor.shape, "argument") for tensor in program.arrays]
    buffers = dict(zip(program.arrays, given, strict=True))
    before: defaultdict[int, list[Stmt]] = defaultdict(list)
    after: defaultdict[int, list[Stmt]] = defaultdict(list)
    for tensor, life in program.scratch.items():
        buffers[tensor] = scratch(tensor.name, tensor.dtype, tensor.shape)
        before[life[0]].append(Allocate(buffers[tensor]))
        after[life[-1]].append(Free(buffers[tensor]))

    numbers = {key: number for number, key in enumerate(program.functions)}
    callees = {key: FunctionFrame(function) for key, function in program.functions.items()}
    most = max([len(program.functions[key].arrays) + len(callee.scalars) for key, callee in callees.items()])
    passed = scratch("arguments", dtypes.INDEX, [Const(frame.HEADER + most)])
    body: list[Stmt] = [Allocate(passed)]
    sites = callbacks = 0
    for position, step in enumerate(program.steps):
        homes, key = [program.buffers[tensor] for tensor in step.arrays], step.function.key
        arguments: tuple[Buffer | Expr | None, ...] = (
            *[buffers[home] for home in homes],
            *_scalars(step, homes, slots, callees[key], callbacks),
        )
        call: Stmt = Dispatch(numbers[key], passed, arguments, sites)
        if step.is_copy and homes[0] in program.overwrites.get(homes[1], ()):
            call = If(make.ne(*[slots.load(slots.address[home]) for home in homes]), (call,))
        body += [*before[position], call, *after[position]]
        sites, callbacks = sites + len(step.sites), callbacks + len(step.function.callbacks)
    return slots.procedure(program.name, tuple(body), given)


def _scalars(
    step: FunctionCall, homes: list[Tensor], slots: CallFrame, callee: FunctionFrame, first_callback: int
) -> tuple[Expr | None, ...]:
    layouts = [slots.load(slots.layout[home]) if home in slots.layout else Const(DENSE) for home in homes]
    strides = [
        list(map(slots.load, slots.strides[home])) if home in slots.strides else [None] * len(tensor.shape)
        for tensor, home in zip(step.arrays, homes, strict=True)
    ]
    return callee.arranged(list(map(as_word, step.values)), layouts, strides, Const(first_callback))
