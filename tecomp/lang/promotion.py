"""Which dtype a mix of values has, as in NumPy 2, and how a value gets there."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from tecomp.errors import DefinitionError
from tecomp.ir import dtypes
from tecomp.ir import expr as ir

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_WEAK_COMPUTED = ("bool", "int64", "float64", "complex128")
_WEAK_STORED = ("bool", "int64", "float32", "complex64")


class Value(NamedTuple):
    """An expression, with what promotion knows about it and the IR does not."""

    node: ir.Expr
    weak: bool = False
    unrounded: ir.Expr | None = None  # the float32 that a 16-bit `node` rounds, or the float that an int64 clamps
    literal: int | None = None  # a Python integer, which `node` may be too narrow to hold

    @property
    def dtype(self) -> str:
        return self.node.dtype


def rank(dtype: str) -> int:
    """Bool, integer, float, complex: 0 to 3."""
    return _RANKS[dtypes.kind(dtype)]


def fits(number: int, dtype: str) -> bool:
    low, high = dtypes.integer_range(dtype)
    return low <= number <= high


def number_value(number: bool | int | float | complex) -> Value:
    if isinstance(number, bool):
        return Value(ir.Const(number, "bool"), weak=True)
    if isinstance(number, int):
        return Value(ir.Const(number), weak=True, literal=int(number))
    return Value(ir.Const(number, "float64" if isinstance(number, float) else "complex128"), weak=True)


@functools.cache
def promote(a: str, b: str) -> str:
    """The dtype in which two elements meet. bfloat16 holds the same integers as float16, but not float16 itself."""
    if "bfloat16" not in (a, b):
        return np.promote_types(a, b).name
    if "float16" in (a, b):
        return "float32"
    result = np.promote_types(*["float16" if dtype == "bfloat16" else dtype for dtype in (a, b)]).name
    return "bfloat16" if result == "float16" else result


def common_dtype(*values: Value) -> str:
    """The dtype in which values meet. A weak one counts only if it is of a higher kind than every element."""
    strong, weak = None, 0
    for value in values:
        if value.weak:
            weak = max(weak, rank(value.dtype))
        else:
            strong = value.dtype if strong is None else promote(strong, value.dtype)
    if strong is None:
        return _WEAK_COMPUTED[weak]
    if weak <= rank(strong):
        return strong
    return promote(strong, "complex64") if dtypes.is_float(strong) else _WEAK_COMPUTED[weak]


def cast(node: ir.Expr, dtype: str) -> ir.Expr:
    """`astype`, with constants folded, and with 16-bit floats left only by way of float32."""
    source = node.dtype
    if source == dtype:
        return node
    if isinstance(node, ir.Const):
        return _constant(node.value, dtype)
    if isinstance(node, ir.Select) and all(isinstance(arm, ir.Const) for arm in node.args[1:]):
        return ir.Select(node.args[0], cast(node.args[1], dtype), cast(node.args[2], dtype))
    if dtypes.is_half(source) and dtype != "float32":
        return cast(ir.Cast(node, "float32"), dtype)
    if dtype == "bool":
        return ir.Call("ne", node, ir.Const(0, source))
    if dtypes.is_complex(source) and not dtypes.is_complex(dtype):
        return cast(ir.Call("real", node), dtype)
    return ir.Cast(node, dtype)


def _constant(number: bool | int | float | complex, dtype: str) -> ir.Const:
    if dtype != "bool" and not dtypes.is_complex(dtype):
        number = number.real
    if isinstance(number, float) and dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        number = 0 if math.isnan(number) else min(max(number, low), high)
    return ir.Const(number, dtype)


def _literal(number: int, dtype: str) -> ir.Const:
    limit = 2**1023
    if not (fits(number, dtype) if dtypes.is_integer(dtype) else -limit <= number <= limit):
        shown = number if number.bit_length() <= 128 else f"an integer of {number.bit_length()} bits"
        raise DefinitionError(f"{shown} does not fit {dtype}; cast the other operand to a wider dtype with astype")
    return ir.Const(number, dtype)


def convert(value: Value, dtype: str) -> ir.Expr:
    """`value` as exactly `dtype`."""
    return cast(value.node, dtype) if value.literal is None else _literal(value.literal, dtype)


def operand(value: Value, dtype: str) -> ir.Expr:
    """`value` as an operand of arithmetic on `dtype`, so in its working dtype."""
    if value.unrounded is not None and rank(dtype) > 1:
        return cast(value.unrounded, dtypes.working(dtype))
    if value.weak and dtypes.is_float(value.dtype) and dtypes.is_half(dtype):
        return cast(cast(value.node, dtype), "float32")
    return convert(value, dtypes.working(dtype))


def result(node: ir.Expr, dtype: str, weak: bool) -> Value:
    """What arithmetic on `dtype` gave."""
    if dtypes.is_half(dtype) and node.dtype == "float32":
        return Value(cast(node, dtype), weak, unrounded=node)
    return Value(node, weak)


def stored(value: Value) -> ir.Expr:
    """`value` as an element of a tensor."""
    return convert(value, _WEAK_STORED[rank(value.dtype)]) if value.weak else value.node


def truth(value: Value) -> ir.Expr:
    """Whether `value` is not zero."""
    return convert(value, "bool")
