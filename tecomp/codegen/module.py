"""A module with one function for each program, called as `ir.frame` says."""

from __future__ import annotations

from collections.abc import Mapping

from tecomp.codegen.builder import POINTER, Module, Value, llvm_type
from tecomp.codegen.function import FRAME, FunctionWriter
from tecomp.codegen.gpu.host import HostModule, HostWriter
from tecomp.codegen.statements import StatementWriter
from tecomp.errors import deep_stack
from tecomp.ir import dtypes, frame
from tecomp.ir.expr import Cast, Var
from tecomp.ir.loops import Buffer, Let, Procedure
from tecomp.target import Target


def emit_module(programs: Mapping[str, Procedure], target: Target) -> str:
    """The programs are flat, with no complex values and no unrolled loops. The keys are their symbols."""
    return write_module(programs, target).text()


def write_module(programs: Mapping[str, Procedure], target: Target) -> Module:
    """For a GPU it is a `HostModule`, which still needs the PTX of its kernels."""
    module = HostModule(target) if target.gpu else Module(target)
    with deep_stack:
        for symbol, program in programs.items():
            module.functions.append(f"define i64 @{symbol}{_function(module, program)}")
    return module


def _function(module: Module, program: Procedure) -> str:
    # LLVM sees a 16-bit float as an integer, so such a parameter is read as the double that its slot holds.
    halves = [param for param in program.params if isinstance(param, Var) and dtypes.is_half(param.dtype)]
    doubles: dict[Var | Buffer, Var] = {half: Var(half.name, "float64") for half in halves}
    slots = {doubles.get(param, param): frame.HEADER + number for number, param in enumerate(program.params)}

    def parameter(function: FunctionWriter, thing: Var | Buffer) -> Value:
        if thing is FRAME:
            return Value("%frame", POINTER)
        slot = function.at_entry(f"getelementptr i64, ptr %frame, i64 {slots[thing]}", POINTER)
        dtype = POINTER if isinstance(thing, Buffer) else thing.dtype
        floats = dtype != POINTER and dtypes.is_float(dtype)
        wide = POINTER if dtype == POINTER else "float64" if floats else dtypes.INDEX
        value = function.at_entry(f"load {llvm_type(wide)}, {slot}", wide)
        if value.type == llvm_type(dtype):
            return value._replace(dtype=dtype)
        return function.at_entry(f"{'fptrunc' if floats else 'trunc'} {value} to {llvm_type(dtype)}", dtype)

    function = FunctionWriter(module, parameter)
    writer = HostWriter(function, module) if isinstance(module, HostModule) else StatementWriter(function)
    writer.block((*[Let(half, Cast(doubles[half], half.dtype)) for half in halves], *program.body))
    return function.text("ptr %frame")
