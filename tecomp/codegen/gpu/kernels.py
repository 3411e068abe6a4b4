"""Writes a launch's statements as a kernel, in LLVM IR for NVPTX."""

from __future__ import annotations

import math
from collections.abc import Callable

from tecomp.codegen.builder import POINTER, Module, Value, constant, llvm_type
from tecomp.codegen.function import FRAME, FunctionWriter
from tecomp.codegen.statements import StatementWriter
from tecomp.ir import dtypes, frame, make
from tecomp.ir.expr import ZERO, Load, Var
from tecomp.ir.loops import BLOCK_AXES, THREAD_IDS, Allocate, Barrier, Buffer, Exchange, For, Launch, Stmt

_ALIGNMENT = 16  # the widest load
_WHOLE_WARP, _LAST_LANE = -1, 31


def passed_as(dtype: str) -> str:
    """The dtype of a kernel's parameter, which is read from an 8-byte slot."""
    return dtype if dtype in (POINTER, "float32", "float64") else dtypes.INDEX


def write_kernel(module: Module, number: int, launch: Launch, outer: Callable[[Var | Buffer], Value]) -> list[Value]:
    """Gives the host's values for its parameters. The first, its SITE and DETAIL, is null if it has no check."""
    values = [Value("null", POINTER)]

    def external(f: FunctionWriter, thing: Var | Buffer) -> Value:
        if thing is FRAME:
            values[0] = Value("undef", POINTER)
            return Value("%p0", POINTER)
        if thing in THREAD_IDS:
            return _register(f, f"tid.{thing.name[-1]}")
        values.append(value := outer(thing))
        given = Value(f"%p{len(values) - 1}", passed_as(value.dtype))
        same = given.type == value.type
        return given._replace(dtype=value.dtype) if same else f.at_entry(f"trunc {given} to {value.type}", value.dtype)

    f = FunctionWriter(module, external, is_task=True)
    f.is_busy = True
    _KernelWriter(f).block(launch.body)
    parameters = ", ".join([f"{llvm_type(passed_as(value.dtype))} %p{at}" for at, value in enumerate(values)])
    name, threads = frame.KERNEL.format(number), ",".join(map(str, launch.threads))
    body = f.text(parameters).replace(") #0 {", ") alwaysinline #0 {", 1)
    call = f"  call i64 @{name}.body({parameters})\n  ret void"
    module.functions.append(f"define internal i64 @{name}.body{body}")
    module.functions.append(
        f'define ptx_kernel void @{name}({parameters}) #0 "nvvm.maxntid"="{threads}" {{\n{call}\n}}'
    )
    return values


def _register(f: FunctionWriter, name: str) -> Value:
    intrinsic = f"llvm.nvvm.read.ptx.sreg.{name}"
    f.module.declarations[intrinsic] = f"declare i32 @{intrinsic}()"
    return f.at_entry(f"zext {f.at_entry(f'call i32 @{intrinsic}()', 'int32')} to i64", dtypes.INDEX)


class _KernelWriter(StatementWriter):
    def __init__(self, function: FunctionWriter) -> None:
        super().__init__(function)
        self._shared: dict[Buffer, str] = {}  # unrolled copies of a loop use one buffer in turn

    def _statement(self, stmt: Stmt) -> None:
        f = self.f
        match stmt:
            case For() if stmt.kind in BLOCK_AXES:
                self._over_blocks(stmt)
            case Allocate(buffer):
                self._reserve(buffer)
            case Barrier():
                f.call("llvm.nvvm.barrier.cta.sync.aligned.all", [constant(0, "int32")], None)
                f.stores.update([buffer for buffer in f.stores if buffer.scope == "shared"])
            case Exchange(buffer, distance):
                mine = self.evaluator.value(Load(buffer, (ZERO,)))
                self.evaluator.memory.store(buffer, ZERO, f.name(self._exchanged(mine, distance)))
            case _:
                super()._statement(stmt)

    def _over_blocks(self, loop: For) -> None:
        """A block takes every so many steps, so the grid may have any size."""
        f, axis = self.f, loop.kind[-1]

        def step(counter: Value) -> None:
            f.bind(loop.var, counter)
            self.block(loop.body)

        first, count = _register(f, f"ctaid.{axis}"), _register(f, f"nctaid.{axis}")
        f.loop(first, self.evaluator.value(loop.extent), step, steps=2, stride=count)

    def _reserve(self, buffer: Buffer) -> None:
        f, count = self.f, math.prod([max(make.constant(size) or 0, 0) for size in buffer.shape])
        kind = f"[{max(count, 1) * dtypes.itemsize(buffer.dtype)} x i8]"
        if buffer.scope != "shared":
            return f.bind(buffer, f.at_entry(f"alloca {kind}, align {_ALIGNMENT}", POINTER), depth=0)
        name = self._shared.setdefault(buffer, f"@shared{len(f.module.declarations)}")
        f.module.declarations[name] = f"{name} = internal addrspace(3) global {kind} undef, align {_ALIGNMENT}"
        return f.bind(buffer, f.at_entry(f"addrspacecast ptr addrspace(3) {name} to ptr", POINTER), depth=0)

    def _exchanged(self, value: Value, distance: int) -> Value:
        """The instruction takes 32 bits at a time."""
        f, is_wide = self.f, dtypes.itemsize(value.dtype) == 8
        bits = f.convert("bitcast", value, f"int{8 * dtypes.itemsize(value.dtype)}") if value.dtype != "bool" else value

        def word(part: Value) -> Value:
            operands = [constant(each, "int32") for each in (_WHOLE_WARP, distance, _LAST_LANE)]
            part = f.convert("trunc" if is_wide else "zext", part, "int32")
            other = f.call("llvm.nvvm.shfl.sync.bfly.i32", [operands[0], part, *operands[1:]], "int32")
            return f.convert("zext" if is_wide else "trunc", other, bits.dtype)

        result = word(bits)
        if is_wide:
            result = f.binary("or", result, f.binary("shl", word(f.binary("lshr", bits, constant(32))), constant(32)))
        return f.convert("bitcast", result, value.dtype)
