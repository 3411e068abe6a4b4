"""Bessel functions of a whole order, for float64. The C library has J and Y."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from fractions import Fraction

from tecomp.codegen.math import special_coefficients as fitted
from tecomp.codegen.math.floats import at_most, horner
from tecomp.codegen.math.special import about, whole_power
from tecomp.ir.terms import Term, call, fma, where

_EULER = 0.5772156649015329
_NEGLIGIBLE = 2.0**-57


def besselj(order: int, x: Term) -> Term:
    return call("libm_jn", order, x)


def bessely(order: int, x: Term) -> Term:
    return call("libm_yn", order, x)


def _truncated(coefficients: Iterable[Fraction], largest: float) -> list[float]:
    """The terms of a power series that matter, for arguments up to `largest`."""
    kept, total = [], Fraction(0)
    for power, coefficient in enumerate(coefficients):
        size = abs(coefficient) * Fraction(largest) ** power
        if size < _NEGLIGIBLE * total:
            break
        kept.append(float(coefficient))
        total += size
    return kept


def _rising(order: int, power: int) -> Fraction:
    """A coefficient of `I(x) / (x / 2)^order`, as a series in `x^2 / 4`."""
    return Fraction(1, math.factorial(power) * math.factorial(power + order))


def besseli(order: int, x: Term) -> Term:
    """The power series, whose terms are all positive, until Hankel's expansion is exact enough."""
    size, limit = abs(x), max(20, order**2 / 2)
    scale = 64  # keeps the coefficients within range
    series = _truncated((_rising(order, k) * (scale // 2) ** (2 * k) for k in itertools.count()), (limit / scale) ** 2)
    near = horner(series, whole_power(size * (1 / scale), 2)) * whole_power(size * 0.5, order)
    ratios = (Fraction((2 * k - 1) ** 2 - 4 * order**2, 8 * k) for k in itertools.count(1))
    hankel = _truncated(itertools.accumulate(ratios, Fraction.__mul__, initial=Fraction(1)), 1 / limit)
    size = at_most(size, 1000.0)
    root = call("exp", size * 0.5)  # exp itself overflows before the result does
    far = horner(hankel, 1 / size) * root / call("sqrt", size * (2 * math.pi)) * root
    value = where(size > limit, call("rarely", far), near)
    return value.flipped(x.sign_bit) if order % 2 else value


def besselk(order: int, x: Term) -> Term:
    """Upwards from the orders 0 and 1, which is the stable direction."""
    near, size = x < 1, abs(x)
    fits = fitted.BESSELK0, fitted.BESSELK1
    lower, upper = [where(near, _small_k(n, size), about(fits[n], 1 / size) / call("sqrt", size)) for n in (0, 1)]
    for n in range(1, order):
        lower, upper = upper, fma(upper, 2 * n / size, lower)
    value = (upper if order else lower) * call("exp", where(near, 0, -size))
    return where(x <= 0, where(x < 0, math.nan, x.constant(math.inf)), value)


def _small_k(order: int, x: Term) -> Term:
    """For the orders 0 and 1, and `x` up to 1."""
    count = 11
    digammas = list(itertools.accumulate([1 / k for k in range(1, count + 1)], initial=-_EULER))
    plain = [float(_rising(order, k)) for k in range(count)]
    weighted = [term * ((digammas[k] + digammas[k + order]) / 2 + math.log(2)) for k, term in enumerate(plain)]
    square = x * x * 0.25
    total = fma(-call("log", x), horner(plain, square), horner(weighted, square))
    return fma(total, x * -0.5, 1 / x) if order else total
