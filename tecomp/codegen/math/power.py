"""Powers. A float's is `exp(y log|x|)`, in more than its own precision, since exp magnifies errors by up to 745."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeVar

from tecomp.codegen.math import coefficients as fitted
from tecomp.codegen.math.exponential import EXP_LIMIT, LN2, reduce_wide, scale_wide
from tecomp.codegen.math.floats import Pair, clamp, exact_product, exact_sum, nearest_whole, polynomial, power_of_two
from tecomp.codegen.math.logarithm import decompose, with_edges
from tecomp.ir import dtypes
from tecomp.ir.terms import Term, call, fma, where

# The bits of an integer exponent that are always multiplied out. With more, only 0, 1 and -1 escape wrapping.
_USUAL_BITS = 6
_MOST_ROUNDINGS = 4

T = TypeVar("T")


def _in_double(e: Term, f: Term, y: Term) -> Term:
    e, f = e.astype("float64"), f.astype("float64")
    s = f / (f + 2)
    square = s * s
    log = fma(s, fma(square, polynomial(fitted.ATANH_SHORT, square), 2), e * LN2)
    z = clamp(log * y.astype("float64"), -EXP_LIMIT[y.dtype], EXP_LIMIT[y.dtype])
    n, exponent = nearest_whole(z, 1 / LN2, z.format.bias)
    r = fma(n, -LN2, z)
    return (fma(polynomial(fitted.EXP_SHORT, r), r, 1) * power_of_two(exponent, z.dtype)).astype(y.dtype)


def _long_log(e: Term, f: Term, fused: bool) -> Pair:
    """`e log(2) + 2 atanh(s)`, with `s = f / (2 + f)`, to about 65 bits."""
    divisor = exact_sum(f.constant(2), f)
    reciprocal = 1 / divisor.high
    s = f * reciprocal
    back = exact_product(s, divisor.high, fused)
    s_low = fma(-s, divisor.low, (f - back.high) - back.low) * reciprocal

    square = exact_product(s, s, fused)
    cube = exact_product(square.high, s, fused)
    two_thirds, two_thirds_low = fitted.TWO_THIRDS[f.dtype]
    factor = exact_sum(f.constant(two_thirds), square.high * polynomial(fitted.ATANH_LONG, square.high))
    rest = exact_product(cube.high, factor.high, fused)
    low = fma(fma(square.low, s, cube.low), factor.high, fma(cube.high, factor.low + two_thirds_low, rest.low))
    slope = fma(fma(square.high, 2, 2), square.high, 2)  # of 2 atanh(s)
    low = fma(s_low, slope, low)

    ln2, ln2_low = fitted.LN2[f.dtype]
    atanh = exact_sum(s + s, rest.high)
    total = exact_sum(e * ln2, atanh.high)
    return exact_sum(total.high, fma(e, ln2_low, low + atanh.low + total.low))


def _in_pairs(e: Term, f: Term, y: Term, fused: bool) -> Term:
    limit = EXP_LIMIT[y.dtype]
    log = _long_log(e, f, fused)
    log_high = where(call("isfinite", e), log.high, e)
    product = exact_product(log_high, y, fused)
    z, z_low = clamp(product.high, -limit, limit), where(abs(product.high) < limit, fma(log.low, y, product.low), 0)
    n, exponent = reduce_wide(z)
    ln2, ln2_low = fitted.LN2[y.dtype]
    r = exact_sum(fma(n, -ln2, z), fma(n, -ln2_low, z_low))
    head = exact_sum(y.constant(1), r.high)
    tail = fma(r.high * r.high, polynomial(fitted.EXPM1, r.high), fma(r.low, head.high, head.low))
    return scale_wide(head.high + tail, exponent)


def float_power(x: Term, y: Term, fused: bool) -> Term:
    size = abs(x)
    e, f = decompose(size)
    e = with_edges(size, e)
    value = _in_double(e, f, y) if x.dtype == "float32" else _in_pairs(e, f, y, fused)
    whole, half = call("round", y).equals(y), y * 0.5
    value = where(y.equals(0) | (size.equals(1) & (whole | (x > 0))), 1, value)
    value = where(whole & call("round", half).differs(half), value.flipped(x.sign_bit), value)
    return where(~whole & (x < 0) & (x > -math.inf), math.nan, value)


def constant_power(x: Term, exponent: float, fused: bool) -> Term:
    """For an exponent that is a multiple of a half, by squaring `x`, its root, or the reciprocal of either."""
    whole = exponent.is_integer()
    count = int(abs(exponent) * (1 if whole else 2))
    radicand = where(x.equals(-math.inf), math.inf, x + 0.0)  # neither -inf nor -0 has a sign in such a power
    root = x if whole else call("sqrt", radicand)
    base = 1 / root if exponent < 0 else root
    # Each rounding costs at most 1 ULP, and those in the base are multiplied by the count.
    roundings = count - 1 + count * ((exponent < 0) + (not whole))
    if roundings <= _MOST_ROUNDINGS:
        return _raised(base, count, operator.mul)
    if not fused:
        return float_power(x, x.constant(exponent), fused)
    if whole:
        error = fma(-base, x, 1) * base if exponent < 0 else None
    elif exponent > 0:
        error = fma(-base, base, radicand) / (base + base)
    else:
        back = exact_product(radicand, base, fused)
        error = fma(-back.low, base, fma(-back.high, base, 1)) * (base * 0.5)
    value, error = _raised((base, error), count, _compensated_product)
    assert error is not None
    return where(abs(error) < abs(value), value + error, value)  # at 0 and at infinity the error means nothing


def _raised(base: T, count: int, times: Callable[[T, T], T]) -> T:
    value = base
    for bit in f"{count:b}"[1:]:
        value = times(value, value)
        value = times(value, base) if bit == "1" else value
    return value


def _compensated_product(a: tuple[Term, Term | None], b: tuple[Term, Term | None]) -> tuple[Term, Term | None]:
    """Of two numbers, each a float and the error in it, if any."""
    product, error = exact_product(a[0], b[0], fused=True)
    for factor, other in ((a[0], b[1]), (b[0], a[1])):
        error = error if other is None else fma(factor, other, error)
    return product, error


def _by_squaring(x: Term, y: Term, bits: int) -> Term:
    value = where((y & 1).equals(0), 1, x)
    for bit in range(1, bits):
        x = x * x
        value = where((y & 1 << bit).equals(0), value, value * x)
    return value


def integer_power(x: Term, y: Term) -> Term:
    """Wraps. A negative power is the true one truncated, and 0 for a base of 0."""
    bits = 8 * dtypes.itemsize(x.dtype)
    value = _by_squaring(x, y, bits)
    if bits > 8:
        value = where(y >= 1 << _USUAL_BITS, call("rarely", value), _by_squaring(x, y, _USUAL_BITS))
    return where((y < 0) & abs(x).differs(1), 0, value) if dtypes.kind(x.dtype) == "i" else value
