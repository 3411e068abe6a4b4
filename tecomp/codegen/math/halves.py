"""Casts to and from the 16-bit floats, by way of float32 and with one rounding."""

from __future__ import annotations

import math

from tecomp.codegen.math.floats import at_most
from tecomp.ir import dtypes
from tecomp.ir.terms import FORMATS, Term, call, where

_HALF, _SINGLE = FORMATS["float16"], FORMATS["float32"]
_DROPPED = _SINGLE.fraction - _HALF.fraction
_REBIAS = _SINGLE.bias - _HALF.bias << _SINGLE.fraction


def cast(x: Term, dtype: str) -> Term:
    """One side is a 16-bit float."""
    if x.dtype == "float32":
        return _to_float16(x) if dtype == "float16" else _to_bfloat16(x)
    if dtype == "float32":
        return _from_float16(x) if x.dtype == "float16" else (x.bits.astype("uint32") << 16).view("float32")
    return _to_single(x, dtype).astype(dtype)


def _round_to_odd(bits: Term, dropped: int) -> Term:
    """Clears the low bits, and sets the next one if any was set. A later, coarser rounding is then still correct."""
    mask = (1 << dropped) - 1
    return (bits | ((bits & mask) + mask)) & ~mask


def _to_single(x: Term, dtype: str) -> Term:
    """A float32 that gives the same `dtype` value as `x`."""
    size = dtypes.itemsize(x.dtype)
    if size <= 2 or (dtypes.is_integer(x.dtype) and dtype == "float16"):  # exact, or far too large either way
        return x.astype("float32")
    if dtypes.is_integer(x.dtype) and size == 8:
        exact = (x < 2**53) & (x >= max(-(2**53), dtypes.integer_range(x.dtype)[0]))
        x = where(exact, x, _round_to_odd(x, 11))
    # 13 significant bits are two more than float16 has, and few enough for float32 where bfloat16 is subnormal.
    return _round_to_odd(x.astype("float64").bits, 40).view("float64").astype("float32")


def _shift_rounding(bits: Term, dropped: int) -> Term:
    """A right shift that rounds to the nearest, ties to even."""
    return (bits + (((bits >> dropped) & 1) + (1 << dropped - 1) - 1)) >> dropped


def _to_bfloat16(x: Term) -> Term:
    x = where(call("isnan", x), math.nan, x)  # rounding a payload could carry it into the sign, or drop all of it
    return _shift_rounding(x.bits, 16).astype("uint16").view("bfloat16")


def _to_float16(x: Term) -> Term:
    size = at_most(abs(x), 2.0 ** (_HALF.bias + 1))
    # Beside 1/2, a float32's last bit is worth the least float16, so the addition rounds to a subnormal.
    subnormal = (size + 0.5).bits - x.constant(0.5).bits
    bits = where(size < _HALF.least_normal, subnormal, _shift_rounding(size.bits - _REBIAS, _DROPPED))
    bits = where(call("isnan", x), 0x7E00, bits)
    return (bits | (x.sign_bit >> 16)).astype("uint16").view("float16")


def _from_float16(x: Term) -> Term:
    bits = x.bits.astype("uint32")
    moved = ((bits & _HALF.sign_bit - 1) << _DROPPED) + _REBIAS
    size = moved.view("float32")
    size = where(size < _HALF.least_normal, (size + size) - _HALF.least_normal, size)
    size = where(size >= 2.0 ** (_HALF.bias + 1), (moved + _REBIAS).view("float32"), size)
    return size.flipped((bits & _HALF.sign_bit) << 16)
