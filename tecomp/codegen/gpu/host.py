"""Writes the CPU's code around a GPU's kernels. It asks the runtime for memory and launches, as ir/frame.py says."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from tecomp.codegen.builder import POINTER, Module, Value, constant
from tecomp.codegen.function import FRAME, FunctionWriter
from tecomp.codegen.gpu.kernels import passed_as, write_kernel
from tecomp.codegen.statements import StatementWriter
from tecomp.errors import DefinitionError
from tecomp.ir import dtypes, frame, make
from tecomp.ir.expr import ONE, ZERO, Expr, Var
from tecomp.ir.loops import BLOCK_AXES, Download, For, Launch, Stmt, statements
from tecomp.ir.traverse import substitute
from tecomp.target import Target

_MOST_BLOCKS = (2**31 - 1, 2**16 - 1, 2**16 - 1)
_MOST_PARAMETERS = 512  # of 8 bytes each

_MEMORY = f"""define internal ptr @tecomp_allocate(i64 %bytes) {{
  %words = alloca [4 x i64]
  store [4 x i64] [i64 {frame.DEVICE_FAILED}, i64 0, i64 {frame.ALLOCATE}, i64 0], ptr %words
  %operand = getelementptr i64, ptr %words, i64 3
  store i64 %bytes, ptr %operand
  call void @tecomp_device(ptr %words)
  %answer = getelementptr i64, ptr %words, i64 1
  %block = load ptr, ptr %answer
  ret ptr %block
}}
define internal void @tecomp_release(ptr %block) {{
  %words = alloca [4 x i64]
  store [4 x i64] [i64 {frame.DEVICE_FAILED}, i64 0, i64 {frame.RELEASE}, i64 0], ptr %words
  %operand = getelementptr i64, ptr %words, i64 3
  store ptr %block, ptr %operand
  call void @tecomp_device(ptr %words)
  ret void
}}"""


class HostModule(Module):
    """`device` gathers its kernels."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.device, self.kernels = Module(target.device), 0
        self.declarations |= {"tecomp_device": "declare void @tecomp_device(ptr)", "tecomp_allocate": _MEMORY}
        self.declarations["tecomp_release"] = ""

    def embed(self, ptx: str) -> None:
        data = ptx.encode() + b"\0"
        text, digest = "".join([f"\\{byte:02x}" for byte in data]), hashlib.sha256(data).digest()
        self.declarations["ptx"] = f'@ptx = internal constant [{len(data)} x i8] c"{text}"'
        self.declarations["hash"] = f"@ptx.hash = internal constant i64 {int.from_bytes(digest[:8], signed=True)}"


class HostWriter(StatementWriter):
    def __init__(self, function: FunctionWriter, module: HostModule) -> None:
        super().__init__(function)
        self._module = module

    def _statement(self, stmt: Stmt) -> None:
        f = self.f
        if isinstance(stmt, Launch):
            self._launch(stmt)
        elif isinstance(stmt, Download):
            places = [f.lookup(buffer)[0] for buffer in (stmt.buffer, stmt.source)]
            self._ask(frame.DOWNLOAD, [*places, constant(dtypes.itemsize(stmt.buffer.dtype))])
            f.stores[stmt.buffer] += 1
        else:
            super()._statement(stmt)

    def _launch(self, launch: Launch) -> None:
        f, module = self.f, self._module
        number, module.kernels = module.kernels, module.kernels + 1
        status, *values = write_kernel(module.device, number, launch, lambda thing: f.lookup(thing)[0])
        if len(values) >= _MOST_PARAMETERS:
            raise DefinitionError(
                f"a stage uses {len(values)} arrays and sizes; on a GPU it may use {_MOST_PARAMETERS - 1}"
            )
        grid = [
            make.maximum(make.minimum(count, most), 1) for count, most in zip(_grid(launch), _MOST_BLOCKS, strict=True)
        ]
        code = [f.emit("load i64, ptr @ptx.hash", dtypes.INDEX), Value("@ptx", POINTER), constant(number)]
        shape = [*map(self.evaluator.value, grid), *map(constant, launch.threads)]
        parameters = [constant(0), *[f.convert("zext", value, passed_as(value.dtype)) for value in values]]
        checks = constant(int(status.text != "null"))
        self._ask(frame.LAUNCH, [*code, checks, *shape, constant(len(parameters)), *parameters])

    def _ask(self, request: int, operands: Sequence[Value]) -> None:
        f = self.f
        words = f.words([constant(frame.DEVICE_FAILED), constant(0), constant(request), *operands])
        f.call("tecomp_device", [words], None)
        status = f.emit(f"load i64, {words}", dtypes.INDEX)

        def report() -> Value:
            f.line(f"store {status}, {f.slot(f.lookup(FRAME)[0], frame.SITE)}")
            detail = f.emit(f"load i64, {f.slot(words, 1)}", dtypes.INDEX)
            f.line(f"store {detail}, {f.slot(f.lookup(FRAME)[0], frame.DETAIL)}")
            return status

        f.leave_if(f.binary("icmp ne", status, constant(0)), report)


def _grid(launch: Launch) -> list[Expr]:
    """One block for each step, as many as there are at the first step of the loops around."""
    counts: dict[str, Expr] = dict.fromkeys(BLOCK_AXES, ONE)
    firsts: dict[Var, Expr] = {}
    for loop in [stmt for stmt in statements(launch.body) if isinstance(stmt, For) and stmt.kind in BLOCK_AXES]:
        counts[loop.kind], firsts[loop.var] = substitute(loop.extent, firsts), ZERO
    return list(counts.values())
