"""Formulas on the bits of numbers. Floats are those of 32 or 64 bits."""

from __future__ import annotations

import math
from typing import Any

from tecomp.ir import dtypes
from tecomp.ir.expr import Reinterpret
from tecomp.lang import te
from tecomp.lang.expr import Expr, wrap

_FRACTION_BITS = {"float32": 23, "float64": 52}


def _as(x: Expr, dtype: str) -> Expr:
    return wrap(Reinterpret(x.node, dtype), weak=False)


def _bits(x: Expr) -> Expr:
    return _as(x, x.dtype.replace("float", "int"))


def signbit(x: Expr) -> Any:
    return _bits(x) < 0


def copysign(x: Expr, y: Expr) -> Any:
    return te.if_then_else(signbit(x) == signbit(y), x, -x)


def nextafter(x: Expr, towards: Expr) -> Any:
    bits, unit = _bits(x), te.const(1, _bits(x).dtype)
    neighbour = _as(te.if_then_else((x < towards) == (x > 0), bits + 1, bits - 1), x.dtype)
    moved = te.if_then_else(x == 0, copysign(_as(unit, x.dtype), towards), neighbour)
    return te.if_then_else(te.isnan(x) | te.isnan(towards), x + towards, te.if_then_else(x == towards, towards, moved))


def ldexp(x: Expr, exponent: Expr) -> Any:
    """Three factors span the whole range, from the least float to the greatest."""
    whole = te.clip(exponent.astype("int64"), -3000, 3000)
    third, value = te.truncdiv(whole, 3), x.astype("float64")
    for part in (third, third, whole - 2 * third):
        value = value * _as((part + 1023) << _FRACTION_BITS["float64"], "float64")
    return value.astype(x.dtype)


def binary_exponent(x: Expr) -> Any:
    """The second result of `frexp`."""
    wide = abs(x.astype("float64"))
    is_small = wide < 1.0  # it may be subnormal
    field = _bits(te.if_then_else(is_small, wide * 2.0**64, wide)) >> _FRACTION_BITS["float64"]
    exponent = field - te.if_then_else(is_small, 1022 + 64, 1022)
    return te.if_then_else((wide > 0) & (wide < math.inf), exponent, 0)


def bit_count(x: Expr) -> Any:
    """The ones in the absolute value, summed in fields of 2, 4 and 8 bits."""
    ones = (x if dtypes.kind(x.dtype) == "u" else abs(x.astype("int64"))).astype("uint64")
    for width, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        ones = (ones & mask) + ((ones >> width) & mask)
    return (ones * 0x0101010101010101) >> 56


def ordinal(x: Expr) -> Any:
    """An integer that sorts as NumPy sorts the real number `x`: the zeros are equal, and each NaN comes last."""
    if not dtypes.is_float(x.dtype):
        return x.astype("int32") if dtypes.itemsize(x.dtype) < 4 else x
    bits = _bits(x.astype(dtypes.working(x.dtype)))
    greatest = dtypes.integer_range(bits.dtype)[1]
    return te.if_then_else(te.isnan(x), greatest, te.if_then_else(bits < 0, -(bits & greatest), bits))
