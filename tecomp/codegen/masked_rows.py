"""A load of neighbouring elements under any mask, for a CPU that has no instruction for it.

LLVM would test each lane in turn. But such a mask mostly says on which side of a seam a lane lies, so it is all or
nothing for most vectors, and one run of lanes for the rest.
"""

from __future__ import annotations

from tecomp.codegen.builder import POINTER, Value, constant, llvm_type
from tecomp.codegen.function import FunctionWriter
from tecomp.ir import dtypes

MOST_LANES = 64

_DECLARATIONS = {
    "llvm.cttz.i64": "declare i64 @llvm.cttz.i64(i64, i1)",
    "llvm.memmove.p0.p0.i64": "declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)",
}
# Adding a mask's lowest bit to it clears its first run, and carries into the bit after that.
_COPY_RUNS = """(ptr %to, ptr %from, i64 %mask, i64 %itemsize) #0 {
start:
  br label %run
run:
  %left = phi i64 [%mask, %start], [%rest, %run]
  %first = call i64 @llvm.cttz.i64(i64 %left, i1 false)
  %lowest = shl i64 1, %first
  %carried = add i64 %left, %lowest
  %end = call i64 @llvm.cttz.i64(i64 %carried, i1 false)
  %count = sub i64 %end, %first
  %offset = mul i64 %first, %itemsize
  %bytes = mul i64 %count, %itemsize
  %source = getelementptr i8, ptr %from, i64 %offset
  %target = getelementptr i8, ptr %to, i64 %offset
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  %rest = and i64 %left, %carried
  %more = icmp ne i64 %rest, 0
  br i1 %more, label %run, label %done
done:
  ret i64 0
}"""


def load_masked_row(f: FunctionWriter, pointer: Value, dtype: str, mask: Value) -> Value:
    """Idle lanes are 0, and their elements are not touched."""
    lanes, itemsize = mask.lanes, dtypes.itemsize(dtype)
    zeros, packed = constant(0, dtype, lanes), f.fresh()
    f.line(f"{packed} = bitcast {mask} to i{lanes}")
    bits = f.emit(f"{'zext' if lanes < 64 else 'bitcast'} i{lanes} {packed} to i64", "int64")

    def read(place: Value) -> Value:
        return f.emit(f"load {llvm_type(dtype, lanes)}, {place}, align {itemsize}", dtype, lanes)

    def in_runs() -> Value:
        place = f.at_entry(f"alloca {zeros.type}", POINTER)
        f.line(f"store {zeros}, {place}")
        f.module.declarations.update(_DECLARATIONS)
        f.emit(f"call i64 {f.module.internal(_COPY_RUNS)}({place}, {pointer}, {bits}, i64 {itemsize})", "int64")
        return read(place)

    def not_all() -> Value:
        result: Value = f.branch(f.binary("icmp ne", bits, constant(0)), in_runs, lambda: zeros, rare=True)
        return result

    result: Value = f.branch(f.binary("icmp eq", bits, constant((1 << lanes) - 1)), lambda: read(pointer), not_all)
    return result
