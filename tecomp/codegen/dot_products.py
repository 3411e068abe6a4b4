"""The primitives `dot2`, `dot4` and `bfloat_step`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tecomp.codegen.builder import BFLOAT, Builder, Value, constant, llvm_type

_INSTRUCTIONS = (
    (16, "avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    (8, "avx2", "llvm.x86.avx2.pmadd.wd"),
    (4, "sse2", "llvm.x86.sse2.pmadd.wd"),
)


def dot2(builder: Builder, a: Value, b: Value) -> Value:
    """With VNNI, LLVM joins x86's instruction with the add that follows it."""
    lanes = a.lanes
    for width, feature, name in _INSTRUCTIONS:
        if feature in builder.target.enabled and lanes == width:
            halves = [
                builder.emit(f"bitcast {x} to {llvm_type('int16', 2 * lanes)}", "int16", 2 * lanes) for x in (a, b)
            ]
            return builder.call(name, halves, a.dtype, lanes)
    if lanes > 4 and lanes % 2 == 0 and "sse2" in builder.target.enabled:
        return _in_halves(dot2, builder, (a, b))
    shift = constant(16, a.dtype, lanes)
    lows = [builder.binary("ashr", builder.binary("shl", x, shift), shift) for x in (a, b)]
    highs = [builder.binary("ashr", x, shift) for x in (a, b)]
    return builder.binary("add", builder.binary("mul", *lows), builder.binary("mul", *highs))


def add_dot4(builder: Builder, total: Value, unsigned: Value, signed: Value) -> Value:
    lanes, features, operands = total.lanes, builder.target.enabled, (total, unsigned, signed)
    widest = 16 if "avx512vnni" in features else 8 if "avxvnni" in features else 0
    if lanes in (4, 8, 16) and lanes <= widest:
        return builder.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", operands, total.dtype, lanes)
    if 0 < widest < lanes and lanes % 2 == 0:
        return _in_halves(add_dot4, builder, operands)

    def byte(word: Value, place: int, extension: str) -> Value:
        top = builder.binary("shl", word, constant(24 - 8 * place, word.dtype, lanes))
        return builder.binary(extension, top, constant(24, word.dtype, lanes))

    for place in range(4):
        product = builder.binary("mul", byte(unsigned, place, "lshr"), byte(signed, place, "ashr"))
        total = builder.binary("add", total, product)
    return total


def bfloat_step(builder: Builder, bits: Value, a: Value, b: Value) -> Value:
    lanes = bits.lanes
    if lanes > 16:
        return _in_halves(bfloat_step, builder, (bits, a, b))
    if lanes < 4:
        filled = [builder.gather([x] * 4) if not lanes else builder.shuffle(x, x, [0, 1, 0, 1]) for x in (bits, a, b)]
        wide = bfloat_step(builder, *filled)
        return builder.shuffle(wide, wide, range(lanes)) if lanes else builder.extract(wide, 0)
    pairs = [builder.emit(f"bitcast {x} to {llvm_type(BFLOAT, 2 * lanes)}", BFLOAT, 2 * lanes) for x in (a, b)]
    total = builder.convert("bitcast", bits, "float32")
    return builder.call(f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", [total, *pairs], "float32", lanes)


def _in_halves(operation: Callable[..., Value], builder: Builder, operands: Sequence[Value]) -> Value:
    lanes = operands[0].lanes
    parts = range(lanes // 2), range(lanes // 2, lanes)
    low, high = [operation(builder, *[builder.shuffle(x, x, part) for x in operands]) for part in parts]
    return builder.shuffle(low, high, range(lanes))
