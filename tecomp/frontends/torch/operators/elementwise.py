"""Operators that treat each element alone. 16-bit floats are computed in float32, and rounded once."""

from __future__ import annotations

import operator as python
from collections.abc import Callable
from typing import Any

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.torch.table import Call, operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import element, stage


def pointwise(call: Call, function: Callable[..., Any], dtype: str, *operands: Any) -> Tensor:
    """`function` of tensors' elements and of numbers, all in `dtype`. None stays None."""

    def formula(*i: Any) -> Any:
        values = [element(x, i, call.shape) if isinstance(x, Tensor) else x for x in operands]
        return function(*[None if value is None else _in(dtype, value) for value in values]).astype(call.dtype)

    return stage(call.name, call.shape, formula)


def _in(dtype: str, value: Any) -> Any:
    if isinstance(value, complex):
        raise DefinitionError("complex numbers are not supported")
    return te.const(value, dtypes.working(dtype))


def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else te.maximum(x, low)
    return x if high is None else te.minimum(x, high)


def _rounding(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x) if dtypes.is_float(x.dtype) else x


# Each is computed in the dtype of its result.
_FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: getattr(te, name) for name in "abs exp expm1 log log1p log2 log10 sqrt rsqrt erf sigmoid".split()},
    **{name: getattr(te, name) for name in "sin cos tan asin acos atan atan2 sinh cosh tanh maximum minimum".split()},
    **{name: _rounding(getattr(te, name)) for name in "ceil floor trunc".split()},
    **{name: getattr(te, name) for name in "asinh acosh atanh erfc erfinv digamma".split()},
    "lgamma": te.loggamma, "exp2": lambda x: te.power(2, x),
    "neg": python.neg, "mul": python.mul, "reciprocal": lambda x: 1 / x, "relu": lambda x: te.maximum(x, 0),
    "sign": lambda x: (x > 0).astype("int8") - (x < 0).astype("int8"),
    "remainder": te.floormod, "fmod": te.fmod, "clamp": _clamp,
    "fmax": lambda x, y: te.if_then_else((x > y) | (y != y), x, y),
    "fmin": lambda x, y: te.if_then_else((x < y) | (y != y), x, y),
    "bitwise_and": python.and_, "bitwise_or": python.or_, "bitwise_xor": python.xor, "bitwise_not": python.invert,
    "logical_and": python.and_, "logical_or": python.or_, "logical_xor": python.xor, "logical_not": python.invert,
    "bitwise_left_shift": python.lshift, "bitwise_right_shift": python.rshift,
    "__lshift__": python.lshift, "__rshift__": python.rshift,
}  # fmt: skip


@operator(" ".join([f"{name}.*" for name in _FORMULAS]))
def by_formula(call: Call, *operands: Any) -> Tensor:
    return pointwise(call, _FORMULAS[call.name], call.dtype, *operands)


@operator("eq.* ne.* lt.* le.* gt.* ge.*")
def compare(call: Call, x: Any, y: Any) -> Tensor:
    dtype, test = call.promoted(), getattr(python, call.name)
    return pointwise(call, lambda a, b: test(a.astype(dtype), b.astype(dtype)), dtype, x, y)


@operator("isnan isinf")
def classify(call: Call, x: Tensor) -> Tensor:
    return pointwise(call, getattr(te, call.name), x.dtype if dtypes.is_float(x.dtype) else "float32", x)


@operator("round")
def round_to_even(call: Call, x: Tensor) -> Tensor:
    return pointwise(call, _rounding(te.round), call.dtype, x)


@operator("add.Tensor add.Scalar sub.Tensor sub.Scalar")
def add(call: Call, x: Any, y: Any, alpha: Any = 1) -> Tensor:
    combine = getattr(python, call.name)
    if isinstance(alpha, int | float) and alpha == 1:
        return pointwise(call, combine, call.dtype, x, y)
    return pointwise(call, lambda a, b, gain: combine(a, gain * b), call.dtype, x, y, alpha)


@operator("div.* true_divide.*")
def divide(call: Call, x: Any, y: Any, *, rounding_mode: str | None = None) -> Tensor:
    truncated = (lambda a, b: te.trunc(a / b)) if dtypes.is_float(call.dtype) else te.truncdiv
    ways: dict[str | None, Any] = {None: python.truediv, "floor": python.floordiv, "trunc": truncated}
    return pointwise(call, ways[rounding_mode], call.dtype, x, y)


# The exponents that PyTorch, too, computes in another way.
_POWERS: dict[float, Callable[[Any], Any]] = {
    1: lambda x: x, 2: lambda x: x * x, 3: lambda x: x * x * x, 0.5: te.sqrt, -0.5: te.rsqrt, -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}  # fmt: skip


@operator("pow.*")
def power(call: Call, x: Any, y: Any) -> Tensor:
    if isinstance(y, int | float) and y in _POWERS:
        return pointwise(call, _POWERS[y], call.dtype, x)
    if not dtypes.is_float(call.dtype) and not isinstance(y, int):
        raise DefinitionError("the exponent of an integer might be negative")
    return pointwise(call, te.power, call.dtype, x, y)


@operator("where.self")
def where(call: Call, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    def formula(*i: Any) -> Any:
        arms = [element(arm, i, call.shape).astype(call.dtype) for arm in (x, y)]
        return te.if_then_else(element(condition, i, call.shape).astype("bool"), *arms)

    return stage(call.name, call.shape, formula)


@operator("gelu")
def gelu(call: Call, x: Tensor, *, approximate: str) -> Tensor:
    return ops.nn.gelu(x, approximate)
