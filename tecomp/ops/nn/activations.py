"""Layers that treat each element alone."""

from __future__ import annotations

import math
from typing import Any

from tecomp.errors import public
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import mapped
from tecomp.ops.operands import as_tensor, one_of
from tecomp.ops.precision import real_float, working


@public
def relu(x: Any) -> Tensor:
    """`x` where it is positive or NaN, else 0.

    >>> ops.nn.relu(te.placeholder((2, 3), "int8")).dtype
    'int8'
    """
    return mapped("relu", lambda value: te.if_then_else(value <= 0, te.const(0, value.dtype), value), as_tensor(x))


@public
def gelu(x: Any, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function at `x`; `approximate="tanh"` is the form that GPT-2 uses.

    >>> ops.nn.gelu(te.placeholder((2, 3)), approximate="tanh").shape
    (2, 3)
    """
    tensor, exact = as_tensor(x), one_of(approximate, ("none", "tanh"), "gelu: approximate") == "none"
    dtype = real_float("gelu", tensor)

    def at(value: Any) -> Any:
        v = value.astype(working(dtype))
        curve = te.erf(v * math.sqrt(0.5)) if exact else te.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v * v * v))
        return (0.5 * v * (1.0 + curve)).astype(dtype)

    return mapped("gelu", at, tensor)
