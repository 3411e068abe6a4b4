"""Sine, cosine and tangent, from `n pi/2 + r` with a small `r`, and their inverses."""

from __future__ import annotations

import math

from tecomp.codegen.math import coefficients as fitted
from tecomp.codegen.math.floats import exact_sum, nearest_whole, odd_polynomial, polynomial, subtract_multiple
from tecomp.ir.terms import Term, call, fma, where

# Larger angles need more of pi than the pieces hold, and go to libm.
_FUSED_LIMIT = {"float32": 2.0**19, "float64": 2.0**45}
_UNFUSED_LIMIT = 2.0**20


def _reduce(size: Term, fused: bool) -> tuple[Term, Term]:
    """`r`, and an integer with `n` in its low bits."""
    if fused:
        n, quadrant = nearest_whole(size, 2 / math.pi)
        return subtract_multiple(size, n, fitted.HALF_PI), quadrant
    wide = size.astype("float64")
    n, quadrant = nearest_whole(wide, 2 / math.pi)
    first, second, third, fourth = [n * -piece for piece in fitted.HALF_PI_SHORT[wide.dtype]]
    head = exact_sum(wide + first, second)  # rounding after each piece would leave tan no margin
    r = head.high + (head.low + third + fourth)
    return r.astype(size.dtype), quadrant.astype(size.format.unsigned)


def circular(op: str, x: Term, fused: bool) -> Term:
    """`op` is sin, cos or tan."""
    huge = abs(x) > (_FUSED_LIMIT[x.dtype] if fused else _UNFUSED_LIMIT)
    return where(huge, call("rarely", call(f"libm_{op}", x)), _moderate(op, x, fused))


def of_huge_angle(op: str, x: Term) -> Term:
    """In place of the C library's, on a GPU."""
    sine, cosine = [_moderate("sin", call("sine_angle", x, quarters), fused=True) for quarters in (0, 1)]
    return sine if op == "sin" else cosine if op == "cos" else sine / cosine


def _moderate(op: str, x: Term, fused: bool) -> Term:
    size = abs(x)
    r, quadrant = _reduce(size, fused)
    square = r * r
    sine, cosine = odd_polynomial(fitted.SIN, r, square), fma(polynomial(fitted.COS, square), square, 1)
    if op == "cos":
        quadrant += 1
    even = (quadrant & 1).equals(0)
    value = where(even, sine, cosine)
    if op == "tan":
        value /= where(even, cosine, -sine)
    else:
        value = value.flipped((quadrant >> 1) << x.format.width - 1)
    return value if op == "cos" else value.flipped(x.sign_bit)


def _first_quadrant(ratio: Term, steep: Term) -> Term:
    """The angle whose tangent is `ratio`, or its reciprocal where `steep`."""
    angle = odd_polynomial(fitted.ATAN, ratio, ratio * ratio)
    return where(steep, math.pi / 2 - angle, angle)


def atan(x: Term) -> Term:
    size = abs(x)
    steep = size > 1
    angle = where(size.equals(1), math.pi / 4, _first_quadrant(where(steep, 1 / size, size), steep))
    return angle.flipped(x.sign_bit)


def atan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    steep = rise > run
    angle = _first_quadrant(where(steep, run, rise) / where(steep, rise, run), steep)
    angle = where(rise.equals(run), where(rise.equals(0), rise, math.pi / 4), angle)  # 0 / 0 and inf / inf too
    return where(x.signed, math.pi - angle, angle).flipped(y.sign_bit)


def _small_asin(size: Term) -> tuple[Term, Term]:
    """Where `size` is past 1/2, and asin(size), or there acos(size) / 2."""
    far = size > 0.5
    square = where(far, fma(size, -0.5, 0.5), size * size)
    return far, odd_polynomial(fitted.ASIN, where(far, call("sqrt", square), size), square)


def asin(x: Term) -> Term:
    far, angle = _small_asin(abs(x))
    return where(far, fma(angle, -2, math.pi / 2), angle).flipped(x.sign_bit)


def acos(x: Term) -> Term:
    far, angle = _small_asin(abs(x))
    angle = angle.flipped(x.sign_bit)
    return where(far, fma(angle, 2, where(x < 0, math.pi, x.constant(0))), math.pi / 2 - angle)
