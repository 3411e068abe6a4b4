"""Rounding to whole numbers on targets with no instruction for it, and float division with a remainder."""

from __future__ import annotations

import math

from tecomp.ir.terms import Term, call, copysign, fma, where


def round_to_even(x: Term) -> Term:
    size, whole = abs(x), 1 / x.format.epsilon  # from here on, floats have no fraction
    return where(size < whole, ((size + whole) - whole).flipped(x.sign_bit), x)


def floor(x: Term) -> Term:
    nearest = round_to_even(x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(x: Term) -> Term:
    return -floor(-x)


def trunc(x: Term) -> Term:
    return floor(abs(x)).flipped(x.sign_bit)


def fmod(a: Term, b: Term) -> Term:
    """Needs a fused multiply-add, which makes the remainder exact as long as the quotient's whole part is."""
    dividend, divisor = abs(a), abs(b)
    quotient = dividend / divisor
    rest = fma(-call("floor", quotient), divisor, dividend)
    rest = where(rest < 0, rest + divisor, rest)  # the quotient was rounded up to a whole number
    unusual = (quotient >= 1 / a.format.epsilon) | divisor.equals(math.inf)
    return where(unusual, call("rarely", call("libm_fmod", a, b)), rest.flipped(a.sign_bit))


def _remainder(a: Term, b: Term) -> tuple[Term, Term]:
    """C's remainder, and whether its sign is opposite to that of `b`."""
    rest = call("truncmod", a, b)
    return rest, rest.differs(0) & ((rest < 0) ^ (b < 0))


def floormod(a: Term, b: Term) -> Term:
    rest, opposite = _remainder(a, b)
    return copysign(where(opposite, rest + b, rest), b)


def floordiv(a: Term, b: Term) -> Term:
    """From the remainder, as in NumPy: `floor(a / b)` is one too high where the quotient rounds up."""
    rest, opposite = _remainder(a, b)
    near = (a - rest) / b
    near = where(opposite, near - 1, near)
    whole = call("floor", near)
    quotient = a / b
    return where(b.equals(0), quotient, copysign(where(near - whole > 0.5, whole + 1, whole), quotient))
