"""Writes a program's call of a function. It tries the function's variants in turn, as ir/frame.py says."""

from __future__ import annotations

from collections.abc import Callable

from tecomp.codegen.builder import POINTER, Value, constant
from tecomp.codegen.function import FRAME, FunctionWriter
from tecomp.ir import dtypes, frame
from tecomp.ir.expr import Expr
from tecomp.ir.loops import Buffer, Dispatch

_DISPATCHER = f"""(ptr %table, ptr %callee, ptr %caller, i64 %site.offset) optnone noinline #0 {{
entry:
  %callback.from = getelementptr i64, ptr %caller, i64 {frame.CALLBACK}
  %callback.to = getelementptr i64, ptr %callee, i64 {frame.CALLBACK}
  %callback = load i64, ptr %callback.from
  store i64 %callback, ptr %callback.to
  %interrupt.from = getelementptr i64, ptr %caller, i64 {frame.INTERRUPT}
  %interrupt.to = getelementptr i64, ptr %callee, i64 {frame.INTERRUPT}
  %interrupt = load i64, ptr %interrupt.from
  store i64 %interrupt, ptr %interrupt.to
  %site.from = getelementptr i64, ptr %callee, i64 {frame.SITE}
  store i64 0, ptr %site.from
  br label %search
search:
  %asked = phi i64 [0, %entry], [1, %ask]
  br label %next
next:
  %link = phi ptr [%table, %search], [%variant, %try]
  %variant = load atomic ptr, ptr %link acquire, align 8
  %exhausted = icmp eq ptr %variant, null
  br i1 %exhausted, label %none, label %try
try:
  %run.at = getelementptr ptr, ptr %variant, i64 1
  %run = load ptr, ptr %run.at
  %status = call i64 %run(ptr %callee)
  %declined = icmp eq i64 %status, {frame.OTHER_VARIANT}
  br i1 %declined, label %next, label %ran
ran:
  %checked = icmp sgt i64 %status, 0
  br i1 %checked, label %report, label %done
done:
  ret i64 %status
report:
  %site.local = load i64, ptr %site.from
  %site = add i64 %site.local, %site.offset
  %site.to = getelementptr i64, ptr %caller, i64 {frame.SITE}
  store i64 %site, ptr %site.to
  %detail.from = getelementptr i64, ptr %callee, i64 {frame.DETAIL}
  %detail.to = getelementptr i64, ptr %caller, i64 {frame.DETAIL}
  %detail = load i64, ptr %detail.from
  store i64 %detail, ptr %detail.to
  ret i64 %site
none:
  %first.time = icmp eq i64 %asked, 0
  br i1 %first.time, label %ask, label %give.up
ask:
  %missing.at = getelementptr ptr, ptr %table, i64 1
  %missing = load ptr, ptr %missing.at
  call void %missing(ptr %table, ptr %callee)
  br label %search
give.up:
  ret i64 {frame.NOT_COMPILED}
}}"""


def write_dispatch(f: FunctionWriter, stmt: Dispatch, value: Callable[[Expr], Value]) -> None:
    callee = f.lookup(stmt.frame)[0]
    for slot, argument in enumerate(stmt.arguments, frame.HEADER):
        if argument is not None:
            word = f.lookup(argument)[0] if isinstance(argument, Buffer) else value(argument)
            f.line(f"store {word}, {f.slot(callee, slot)}")
    table = Value("@" + frame.FUNCTION_TABLE.format(stmt.number), POINTER)
    f.module.declarations[table.text] = f"{table.text} = external global [2 x ptr]"
    arguments = f"{table}, {callee}, {f.lookup(FRAME)[0]}, {constant(stmt.site_offset)}"
    status = f.emit(f"call i64 {f.module.internal(_DISPATCHER)}({arguments})", dtypes.INDEX)
    f.leave_if(f.binary("icmp ne", status, constant(0)), lambda: status)
    f.stores.update([argument for argument in stmt.arguments if isinstance(argument, Buffer)])
