"""The primitive `dot2`. With VNNI, LLVM joins x86's instruction with the add that follows it."""

from __future__ import annotations

from tecomp.codegen.builder import Builder, Value, constant, llvm_type

_INSTRUCTIONS = (
    (16, "avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    (8, "avx2", "llvm.x86.avx2.pmadd.wd"),
    (4, "sse2", "llvm.x86.sse2.pmadd.wd"),
)


def dot2(builder: Builder, a: Value, b: Value) -> Value:
    lanes = a.lanes
    for width, feature, name in _INSTRUCTIONS:
        if feature in builder.target.enabled and lanes == width:
            halves = [
                builder.emit(f"bitcast {x} to {llvm_type('int16', 2 * lanes)}", "int16", 2 * lanes) for x in (a, b)
            ]
            return builder.call(name, halves, a.dtype, lanes)
    if lanes > 4 and lanes % 2 == 0 and "sse2" in builder.target.enabled:
        parts = range(lanes // 2), range(lanes // 2, lanes)
        low, high = [dot2(builder, builder.shuffle(a, a, part), builder.shuffle(b, b, part)) for part in parts]
        return builder.shuffle(low, high, range(lanes))
    shift = constant(16, a.dtype, lanes)
    lows = [builder.binary("ashr", builder.binary("shl", x, shift), shift) for x in (a, b)]
    highs = [builder.binary("ashr", x, shift) for x in (a, b)]
    return builder.binary("add", builder.binary("mul", *lows), builder.binary("mul", *highs))
