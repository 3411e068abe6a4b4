"""Logarithms. Each writes its argument as `2^e (1 + f)`, with `1 + f` between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math

from tecomp.codegen.math import coefficients as fitted
from tecomp.codegen.math.floats import polynomial
from tecomp.ir.terms import Term, call, fma, where


def decompose(x: Term, subnormals: bool = True) -> tuple[Term, Term]:
    """`e` and `f`, both exact, for a positive and finite `x`. Both are finite whatever `x` is."""
    fraction, bias = x.format.fraction, x.format.bias
    whole = x.constant(2**fraction)  # its low bits count in ones
    origin = x.constant(2**fraction + bias)
    if subnormals:
        small = x < x.format.least_normal
        x, origin = where(small, x * whole, x), where(small, 2**fraction + bias + fraction, origin)
    # Adding this to the bits carries into the exponent exactly when the significand is past sqrt(2).
    carry = round((2 - math.sqrt(2)) * 2**fraction)
    bits = x.bits + carry
    significand = ((bits & (1 << fraction) - 1) + ((bias << fraction) - carry)).view(x.dtype)
    return ((bits >> fraction) | whole.bits).view(x.dtype) - origin, significand - 1


def _small_log1p(f: Term) -> Term:
    if f.dtype == "float32":
        return fma(f * f, polynomial(fitted.LOG1P, f), f)
    # A polynomial in f would need three times the terms of one in s. As 2 s = f - s f, the leading term is exact.
    s = f / (f + 2)
    square = s * s
    return fma(s, fma(square, polynomial(fitted.ATANH, square), -f), f)


def with_edges(x: Term, value: Term) -> Term:
    """`value` if `x` is positive and finite, else its logarithm."""
    return where(x <= 0, where(x < 0, math.nan, x.constant(-math.inf)), where(x < math.inf, value, x))


def log(x: Term) -> Term:
    e, f = decompose(x)
    return with_edges(x, fma(e, math.log(2), _small_log1p(f)))


def log2(x: Term) -> Term:
    e, f = decompose(x)
    return with_edges(x, fma(_small_log1p(f), 1 / math.log(2), e))


def log10(x: Term) -> Term:
    e, f = decompose(x)
    high, low = fitted.LOG10_2[x.dtype]  # two pieces, so that powers of ten give whole numbers
    return with_edges(x, fma(e, high, fma(_small_log1p(f), math.log10(math.e), e * low)))


def log1p(x: Term) -> Term:
    total = 1 + x
    e, f = decompose(total, subnormals=False)
    lost = (x - (total - 1)) / total
    return where(x.equals(0), x, with_edges(total, fma(e, math.log(2), _small_log1p(f) + lost)))


def _log_of_twice(size: Term, excess: Term) -> Term:
    """`log1p(excess)`, which tends to `log(2 size)`: that serves where the squares in `excess` may overflow."""
    large = size > 1 / size.format.epsilon
    return log1p(where(large, size - 1, excess)) + where(large, math.log(2), size.constant(0))


def asinh(x: Term) -> Term:
    size, square = abs(x), x * x
    return _log_of_twice(size, size + square / (1 + call("sqrt", 1 + square))).flipped(x.sign_bit)


def acosh(x: Term) -> Term:
    past = x - 1
    return where(x < 1, math.nan, _log_of_twice(x, past + call("sqrt", fma(past, past, past + past))))


def atanh(x: Term) -> Term:
    size = abs(x)
    twice = size + size
    return where(size > 1, math.nan, 0.5 * log1p(fma(twice, size / (1 - size), twice))).flipped(x.sign_bit)
