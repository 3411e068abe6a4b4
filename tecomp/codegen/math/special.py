"""The cube root, and the relatives of the error function and of the gamma function. All are for float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tecomp.codegen.math import special_coefficients as fitted
from tecomp.codegen.math.floats import at_most, exact_product, horner
from tecomp.ir.terms import Term, call, fma, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)


def about(fit: tuple[float, Sequence[float]], x: Term) -> Term:
    centre, coefficients = fit
    return horner(coefficients, x - centre)


def whole_power(x: Term, exponent: int) -> Term:
    if exponent <= 1:
        return x if exponent else x.constant(1)
    half = whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def cbrt(x: Term) -> Term:
    size = abs(x)
    guess = call("exp", call("log", size) * (1 / 3))
    # One step of Newton's. Splitting the square keeps its rounding out, so that the root of a cube is exact.
    square = exact_product(guess, guess, fused=False)
    excess = (guess - size / square.high) + guess * (square.low / square.high)
    return where((size > 0) & (size < math.inf), fma(excess, -1 / 3, guess), size).flipped(x.sign_bit)


def erfc(x: Term) -> Term:
    size = at_most(abs(x), 28.0)
    scaled = about(fitted.ERFC, (size - 4) / (size + 4)) / fma(size, 2, 1)
    square = exact_product(size, size, fused=False)
    tail = fma(-square.low, scaled, scaled) * call("exp", -square.high)
    return where(x < 0, 2 - tail, tail)


def erfinv(x: Term) -> Term:
    w = -call("log", (1 - x) * (1 + x))
    far = where(w < math.inf, about(fitted.ERFINV_FAR, call("sqrt", w)), w)
    return x * where(w > 6.25, call("rarely", far), about(fitted.ERFINV_NEAR, w))


def polygamma(order: int, x: Term) -> Term:
    """Negative arguments are reflected."""
    value = _positive_polygamma(order, where(x < 0, 1 - x, abs(x)))
    fraction = x - call("round", x)
    cotangent = where(abs(fraction).equals(0.5), 0, 1 / call("tan", fraction * math.pi))
    reflected = (-1) ** order * value - math.pi ** (order + 1) * horner(_cotangent_derivative(order), cotangent)
    pole = math.inf if order % 2 else math.nan  # an even order has opposite signs on the two sides
    value_below = where(fraction.equals(0), pole, reflected)
    return where(x < 0, call("rarely", value_below), value if order % 2 else value.flipped(x.sign_bit))


def _cotangent_derivative(order: int) -> list[float]:
    """As a polynomial in the cotangent, whose own derivative is `-1 - cot^2`."""
    terms = [0.0, 1.0]
    for _ in range(order):
        slopes = [power * term for power, term in enumerate(terms)][1:]
        terms = [-a - b for a, b in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    return terms


def _positive_polygamma(order: int, x: Term) -> Term:
    """The first terms of its defining sum, and Euler and Maclaurin's series for the rest."""
    count, factorial = 8 + order + 2 * bool(order), math.factorial
    inverse = 1 / (x + count)
    series = [b * factorial(2 * k + order - 1) / factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    total = fma(horner(series, inverse * inverse), inverse, factorial(order) / 2) * inverse
    if order:
        total = (total + factorial(order - 1)) * whole_power(inverse, order)
    for step in reversed(range(count)):
        total = fma(whole_power(1 / (x + step), order + 1), factorial(order), total)
    return total * (-1) ** (order + 1) if order else call("log", x + count) - total
