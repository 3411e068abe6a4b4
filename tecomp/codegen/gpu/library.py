"""The little of the C library that the math functions need for rare arguments, as LLVM IR. A GPU has none."""

from __future__ import annotations

import functools
import math

from tecomp.codegen.builder import Builder, Value, constant
from tecomp.errors import DefinitionError

_WORDS = 20  # of 2/pi, which reach the last bit of the greatest double. The first, before the point, is 0

# Subtracts each multiple of `b` by a power of two that fits, the greatest first. Each step is exact.
_FMOD = """define internal double @fmod(double %a, double %b) #0 {
start:
  %size = call double @llvm.fabs.f64(double %a)
  %divisor = call double @llvm.fabs.f64(double %b)
  %finite = fcmp olt double %size, 0x7FF0000000000000
  %nonzero = fcmp ogt double %divisor, 0.0
  %defined = and i1 %finite, %nonzero
  br i1 %defined, label %grow, label %undefined
undefined:
  ret double 0x7FF8000000000000
grow:
  %multiple = phi double [%divisor, %start], [%doubled, %grow]
  %doubled = fadd double %multiple, %multiple
  %fits = fcmp ole double %doubled, %size
  br i1 %fits, label %grow, label %shrink
shrink:
  %step = phi double [%multiple, %grow], [%halved, %shrink]
  %rest = phi double [%size, %grow], [%left, %shrink]
  %takes = fcmp oge double %rest, %step
  %less = fsub double %rest, %step
  %left = select i1 %takes, double %less, double %rest
  %halved = fmul double %step, 0.5
  %again = fcmp ogt double %step, %divisor
  br i1 %again, label %shrink, label %finish
finish:
  %result = call double @llvm.copysign.f64(double %left, double %a)
  ret double %result
}"""

# Payne and Hanek's reduction, for a size of 1 or more. The bits of 2/pi that give whole turns are skipped, and the
# next 192 times the mantissa are the angle in quarter turns, with two bits before the point.
_SINE_ANGLE = """define internal double @sine_angle(double %x, double %quarters) #0 {{
  %bits = bitcast double %x to i64
  %upper = lshr i64 %bits, 52
  %exponent = and i64 %upper, 2047
  %fraction = and i64 %bits, 4503599627370495
  %mantissa = or i64 %fraction, 4503599627370496
  %wanted = sub i64 %exponent, 1013
  %skipped = call i64 @llvm.smax.i64(i64 %wanted, i64 0)
  %first = lshr i64 %skipped, 6
  %place = sub i64 {last}, %first
  %at = getelementptr i64, ptr @two.over.pi, i64 %place
  %window = load i256, ptr %at, align 8
  %odd = and i64 %skipped, 63
  %below = sub i64 64, %odd
  %distance = zext i64 %below to i256
  %shifted = lshr i256 %window, %distance
  %factor = trunc i256 %shifted to i192
  %wide = zext i64 %mantissa to i192
  %product = mul i192 %wide, %factor
  %negative = icmp slt i64 %bits, 0
  %negated = sub i192 0, %product
  %signed = select i1 %negative, i192 %negated, i192 %product
  %count = fptoui double %quarters to i64
  %count.wide = zext i64 %count to i192
  %offset = shl i192 %count.wide, 190
  %angle = add i192 %signed, %offset
  %doubled = shl i192 %angle, 1
  %differs = xor i192 %angle, %doubled
  %is.behind = icmp slt i192 %differs, 0
  %mirrored = sub i192 {half_turn}, %angle
  %front = select i1 %is.behind, i192 %mirrored, i192 %angle
  %is.down = icmp slt i192 %front, 0
  %up = sub i192 0, %front
  %size = select i1 %is.down, i192 %up, i192 %front
  %high.wide = lshr i192 %size, 128
  %middle.wide = lshr i192 %size, 64
  %high = trunc i192 %high.wide to i64
  %middle = trunc i192 %middle.wide to i64
  %high.float = uitofp i64 %high to double
  %middle.float = uitofp i64 %middle to double
  %turns = call double @llvm.fmuladd.f64(double %middle.float, double {word}, double %high.float)
  %radians = fmul double %turns, {quarter}
  %down = fneg double %radians
  %result = select i1 %is.down, double %down, double %radians
  %is.finite = icmp ne i64 %exponent, 2047
  %answer = select i1 %is.finite, double %result, double 0x7FF8000000000000
  ret double %answer
}}
@two.over.pi = internal constant [{count} x i64] [{words}]"""

_NAMES = {"tgamma": "gamma", "lgamma": "loggamma", "jn": "besselj", "yn": "bessely"}


def call_library(builder: Builder, name: str, operands: list[Value]) -> Value:
    """As the C library's function of this name, on scalars of either precision."""
    if name in _NAMES:
        raise DefinitionError(f"{_NAMES[name]} has no formula for a GPU; compute it on the CPU")
    builder.module.declarations[name] = _FMOD if name == "fmod" else _sine_angle()
    result = builder.call(name, [builder.convert("fpext", each, "float64") for each in operands], "float64")
    return builder.convert("fptrunc", result, operands[0].dtype)


@functools.cache
def _sine_angle() -> str:
    """The words are in little-endian order."""
    bits = 64 * (_WORDS - 1)
    digits = (2 << 2 * bits + 64) // _pi(bits + 64)
    words = ", ".join([str(constant(digits >> 64 * at & 2**64 - 1, "uint64")) for at in range(_WORDS)])
    floats = {"word": constant(2.0**-64, "float64").text, "quarter": constant(math.pi / 2**63, "float64").text}
    return _SINE_ANGLE.format(last=_WORDS - 4, half_turn=-(2**191), count=_WORDS, words=words, **floats)


def _pi(bits: int) -> int:
    """Times `2 ** bits`, by Machin's formula."""

    def arctangent(inverse: int) -> int:
        terms = [(1 << bits) // (odd * inverse**odd) for odd in range(1, bits // 2, 2)]
        return sum(terms[::2]) - sum(terms[1::2])

    return 16 * arctangent(5) - 4 * arctangent(239)
