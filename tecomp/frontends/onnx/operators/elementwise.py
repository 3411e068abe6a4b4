"""Operators that treat each element alone."""

from __future__ import annotations

import functools
import operator as python
from collections.abc import Callable
from typing import Any, Literal

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.onnx.constants import literal
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.reading import dtype_of
from tecomp.frontends.onnx.table import operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor

_FORMULAS: dict[str, Callable[..., Any]] = {
    "Abs": te.abs, "Neg": python.neg, "Sign": te.sign, "Reciprocal": lambda x: 1 / x,
    "Ceil": te.ceil, "Floor": te.floor, "Round": te.round, "IsNaN": te.isnan,
    "Exp": te.exp, "Expm1": te.expm1, "Log": te.log, "Log1p": te.log1p, "Sqrt": te.sqrt, "Erf": te.erf,
    "Sin": te.sin, "Cos": te.cos, "Tan": te.tan, "Asin": te.asin, "Acos": te.acos, "Atan": te.atan,
    "Sinh": te.sinh, "Cosh": te.cosh, "Tanh": te.tanh, "Sigmoid": te.sigmoid,
    "Asinh": te.asinh, "Acosh": te.acosh, "Atanh": te.atanh,
    "Relu": lambda x: te.maximum(x, 0),
    "Softplus": lambda x: te.maximum(x, 0) + te.log1p(te.exp(-te.abs(x))),
    "PRelu": lambda x, slope: te.if_then_else(x < 0, slope * x, x),
    "Add": python.add, "Sub": python.sub, "Mul": python.mul, "Div": te.div,
    "Equal": python.eq, "Less": python.lt, "LessOrEqual": python.le, "Greater": python.gt, "GreaterOrEqual": python.ge,
    "And": python.and_, "Or": python.or_, "Xor": python.xor, "Not": python.invert,
    "BitwiseAnd": python.and_, "BitwiseOr": python.or_, "BitwiseXor": python.xor, "BitwiseNot": python.invert,
    "Where": te.if_then_else,
    "Max": lambda *x: functools.reduce(te.maximum, x),
    "Min": lambda *x: functools.reduce(te.minimum, x),
    "Sum": lambda *x: functools.reduce(python.add, x),
    "Mean": lambda *x: functools.reduce(python.add, x) / len(x),
}  # fmt: skip


@operator(" ".join(_FORMULAS))
def by_formula(node: Node, *operands: Tensor) -> Tensor:
    return node.map(_FORMULAS[node.name], *operands)


@operator("Identity OptionalGetElement")
def identity(node: Node, x: Tensor) -> Tensor:
    return x


@operator("OptionalHasElement")
def has_element(node: Node, x: Tensor | None = None) -> Tensor:
    return ops.full((), x is not None)


@operator("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    return _cast(node, x, dtype_of(to))


@operator("CastLike")
def cast_like(node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(node, x, like.dtype)


def _cast(node: Node, x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else node.map(lambda value: value.astype(dtype), x)


@operator("Pow")
def power(node: Node, x: Tensor, y: Tensor) -> Tensor:
    exponent = literal(y)
    if exponent is not None and exponent.value in (2, 3):  # as in norms and in GELU
        return node.map(lambda a, _: a * a if exponent.value == 2 else a * a * a, x, y)
    if dtypes.is_integer(x.dtype) and dtypes.is_integer(y.dtype):
        y = ops.astype(y, "int64")
    return node.map(te.power, x, y)


@operator("Mod")
def remainder(node: Node, x: Tensor, y: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    return node.map(te.fmod if fmod else te.floormod, x, y)


@operator("BitShift")
def shift(node: Node, x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return node.map(python.lshift if direction == "LEFT" else python.rshift, x, y)


@operator("IsInf")
def is_infinite(node: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return node.map(lambda v: te.isinf(v) & te.if_then_else(v < 0, bool(detect_negative), bool(detect_positive)), x)


@operator("Clip")
def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for bound, limit in ((low, te.maximum), (high, te.minimum)):
        x = x if bound is None else node.map(limit, x, node.scalar(bound))
    return x


@operator("LeakyRelu")
def leaky_relu(node: Node, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return node.map(lambda value: te.if_then_else(value < 0, alpha * value, value), x)


@operator("Gelu")
def gelu(node: Node, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return ops.nn.gelu(x, approximate)


@operator("Dropout")
def dropout(
    node: Node,
    x: Tensor,
    share: Tensor | None = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Tensor]:
    if training is not None and node.truth(training) and (share is None or node.number(share)):
        raise DefinitionError("training_mode, which draws random numbers, is not supported")
    return [x, ops.ones(x.shape, "bool")]
