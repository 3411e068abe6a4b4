"""What the math functions share: polynomials, whole numbers held in a float's low bits, and exact arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecomp.codegen.math.coefficients import Table
from tecomp.ir.terms import FORMATS, Term, call, fma


def polynomial(table: Table, x: Term) -> Term:
    return horner(table[x.dtype], x)


def horner(coefficients: Sequence[float], x: Term) -> Term:
    """The lowest power's coefficient is first."""
    *lower, highest = coefficients
    value = x.constant(highest)
    for coefficient in reversed(lower):
        value = fma(value, x, coefficient)
    return value


def odd_polynomial(table: Table, x: Term, square: Term) -> Term:
    """`x + x^3 P(x^2)`."""
    return fma(x * square, polynomial(table, square), x)


def at_most(x: Term, limit: float) -> Term:
    """Keeps NaN, in one instruction."""
    return call("lesser", limit, x)


def clamp(x: Term, low: float, high: float) -> Term:
    """Keeps NaN."""
    return call("greater", low, at_most(x, high))


def nearest_whole(x: Term, factor: float, offset: int = 0) -> tuple[Term, Term]:
    """The whole number nearest to `x * factor`, and an integer whose low bits are that number plus `offset`.

    Adding a float so large that it has no fraction does the rounding, on every target and with no conversion.
    """
    large = 1.5 / x.format.epsilon + offset
    shifted = fma(x, factor, large)
    return shifted - large, shifted.bits


def power_of_two(exponent: Term, dtype: str) -> Term:
    """The float whose biased exponent is in the low bits of `exponent`."""
    return (exponent << FORMATS[dtype].fraction).view(dtype)


def subtract_multiple(x: Term, count: Term, pieces: Table) -> Term:
    """`x - count * constant`, with the constant in pieces so that little is lost when the two nearly cancel."""
    for piece in pieces[x.dtype]:
        x = fma(count, -piece, x)
    return x


class Pair(NamedTuple):
    """`high + low`: a number with about twice a float's precision."""

    high: Term
    low: Term


def exact_sum(larger: Term, smaller: Term) -> Pair:
    """`larger` must be 0, or have an exponent no lower than that of `smaller`."""
    total = larger + smaller
    return Pair(total, (larger - total) + smaller)


def exact_product(a: Term, b: Term, fused: bool) -> Pair:
    product = a * b
    if fused:
        return Pair(product, fma(a, b, -product))
    x, y = _halves(a), _halves(b)
    return Pair(product, (x.high * y.high - product) + x.high * y.low + x.low * y.high + x.low * y.low)


def _halves(x: Term) -> Pair:
    """Split by a mask, which cannot overflow as a split by multiplication can."""
    high = (x.bits & -(2 << x.format.fraction // 2)).view(x.dtype)
    return Pair(high, x - high)
