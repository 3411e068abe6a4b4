"""The exponential and the functions made from it. Each writes its argument as `n log(2) + r`, with a small `r`."""

from __future__ import annotations

import math

from tecomp.codegen.math import coefficients as fitted
from tecomp.codegen.math.floats import (
    at_most,
    clamp,
    nearest_whole,
    odd_polynomial,
    polynomial,
    power_of_two,
    subtract_multiple,
)
from tecomp.ir.terms import Term, fma, where

LN2 = math.log(2)
# Past these, exp is 0 or infinite. They lie well past, as results just under the normal range are slow on many CPUs.
EXP_LIMIT = {"float32": 150.0, "float64": 1000.0}
# Past these, exp(-x) vanishes beside 1.
_SATURATION = {"float32": 20.0, "float64": 40.0}


def reduce_wide(x: Term, shift: int = 0) -> tuple[Term, Term]:
    """`n`, and the form of `n + shift` that `scale_wide` takes."""
    return nearest_whole(x, 1 / LN2, 2 * x.format.bias + shift)


def scale_wide(value: Term, exponent: Term) -> Term:
    """Multiplies by a power of two in two steps, as it may lie outside the range of floats."""
    half = exponent >> 1
    return value * power_of_two(half, value.dtype) * power_of_two(exponent - half, value.dtype)


def _scaled_exp(x: Term, shift: int) -> Term:
    """`exp(x) * 2**shift`, for an `x` within the limits."""
    n, exponent = reduce_wide(x, shift)
    return scale_wide(1 + _small_expm1(subtract_multiple(x, n, fitted.LN2)), exponent)


def _small_expm1(r: Term) -> Term:
    return fma(r * r, polynomial(fitted.EXPM1, r), r)


def exp(x: Term) -> Term:
    x = clamp(x, -EXP_LIMIT[x.dtype], EXP_LIMIT[x.dtype])
    if x.dtype == "float64":
        return _scaled_exp(x, 0)
    # exp(x / 2) is always a normal number, so one step scales it, and squaring it underflows and overflows rightly.
    n, exponent = nearest_whole(x, 0.5 / LN2, x.format.bias)
    r = subtract_multiple(x, n, fitted.LN4)
    root = fma(polynomial(fitted.EXP_ROOT, r), r, 1) * power_of_two(exponent, x.dtype)
    return root * root


def expm1(x: Term) -> Term:
    # Working at half scale keeps 2^n finite; the limit is the least whole number at which the result is not.
    bounded = clamp(x, -_SATURATION[x.dtype], math.ceil((x.format.bias + 1) * LN2))
    n, exponent = nearest_whole(bounded, 1 / LN2, x.format.bias - 1)
    scale = power_of_two(exponent, x.dtype)
    half = fma(scale, _small_expm1(subtract_multiple(bounded, n, fitted.LN2)), scale - 0.5)
    return where(abs(x) < x.format.least_normal * 2, x, half + half)


def tanh(x: Term) -> Term:
    """With `u = r (coth(r) + 1) / 2` and `v = u - r`, exp(2x) is `2^n u / v`, so one division does everything."""
    size = at_most(abs(x), _SATURATION[x.dtype] / 2)
    n, exponent = nearest_whole(size, 2 / LN2, x.format.bias)
    r = fma(n, -LN2 / 2, size)  # one piece is enough: tanh flattens faster than this error grows
    u = fma(fma(polynomial(fitted.TANH, r * r), r, 0.5), r, 0.5)
    numerator = fma(power_of_two(exponent, x.dtype) - 1, u, r)  # 2^n u - v, with nothing to cancel when n is 0
    # Building on the rounded numerator keeps the quotient from passing 1.
    return (numerator / fma(u - r, 2, numerator)).flipped(x.sign_bit)


def sigmoid(x: Term) -> Term:
    """With `c = r coth(r / 2)`, exp(x) is `2^n (c + r) / (c - r)`."""
    lift = (x.format.bias + 1) * 3 // 4  # both sides of the quotient carry 2^lift, so that 2^n cannot underflow
    x = clamp(x, -EXP_LIMIT[x.dtype], _SATURATION[x.dtype])
    n, exponent = nearest_whole(x, 1 / LN2, x.format.bias + lift)
    r = subtract_multiple(x, n, fitted.LN2)
    square = r * r
    c = fma(polynomial(fitted.SIGMOID, square), square, 2)
    numerator = (c + r) * power_of_two(exponent, x.dtype)
    return numerator / fma(c - r, 2.0**lift, numerator)


def _half_exp(size: Term) -> Term:
    return _scaled_exp(at_most(size, EXP_LIMIT[size.dtype]), -1)


def cosh(x: Term) -> Term:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Term) -> Term:
    size = abs(x)
    half = _half_exp(size)
    return where(size < 1, odd_polynomial(fitted.SINH, size, size * size), half - 0.25 / half).flipped(x.sign_bit)


def erf(x: Term) -> Term:
    """`1 - exp(-g)`, where `g = -log(erfc(x))` is smooth enough for one polynomial."""
    size = at_most(abs(x), fitted.ERF_LIMIT[x.dtype][0])
    g = fma(polynomial(fitted.ERF_EXPONENT, size), size, size)
    n, exponent = nearest_whole(g, -1 / LN2, x.format.bias)
    scale = power_of_two(exponent, x.dtype)
    return fma(-scale, _small_expm1(fma(n, -LN2, -g)), 1 - scale).flipped(x.sign_bit)
