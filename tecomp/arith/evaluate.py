"""The value of a pure expression: in Python numbers, or at many points at once."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tecomp.ir import dtypes
from tecomp.ir.expr import Call, Cast, Const, Expr, Reinterpret, Select, Var
from tecomp.ir.make import INTEGER_OPS
from tecomp.ir.primitives import ORDERED
from tecomp.ir.traverse import walk

_NUMPY_NAMES = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "min": "minimum", "max": "maximum",
    "floordiv": "floor_divide", "floormod": "remainder", "truncmod": "fmod", "round": "rint", "rounded": "positive",
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "not": "invert",
    "shl": "left_shift", "shr": "right_shift", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip


def _by_mpmath(name: str, *order: int) -> Callable[[Any], float]:
    """A function that is rare in a size. SymPy brings mpmath."""

    def function(x: Any) -> float:
        try:
            value = getattr(importlib.import_module("mpmath"), name)(*order, float(x))
        except (ValueError, ZeroDivisionError):
            return math.nan
        return float(value.real) if name == "loggamma" or not value.imag else math.nan

    return function


_NOT_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": math.erf,
    "erfc": math.erfc,
    **{name: _by_mpmath(name) for name in ("erfinv", "gamma", "loggamma")},
    **{op: _by_mpmath(*member) for op, member in ORDERED.items()},
    "complex": complex,
}


def evaluate(root: Expr, values: Mapping[Var, Any], wrap: bool = True) -> Any:
    """With `wrap` off, int64 arithmetic is unbounded. Only the chosen branch of a `Select` is evaluated."""
    return evaluator(values, wrap)(root)


def evaluator(values: Mapping[Var, Any], wrap: bool = True) -> Callable[[Expr], Any]:
    """`evaluate` for several expressions, computing what they share once."""
    done: dict[Expr, Any] = {}

    def value(node: Expr) -> Any:
        if isinstance(node, Const):
            return node.value
        if isinstance(node, Var):
            return values[node]
        if node not in done:
            if isinstance(node, Select):
                done[node] = value(node.args[1 if value(node.args[0]) else 2])
            else:
                done[node] = apply(node, [value(arg) for arg in node.args], wrap)
        return done[node]

    return value


def evaluate_arrays(root: Expr, values: Mapping[Var, Any]) -> Any:
    """`evaluate` with wrapping, where some of the values are arrays that broadcast together."""
    done: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk(root):
            operands = [done[arg] for arg in node.args]
            if isinstance(node, Const):
                result = node.value
            elif isinstance(node, Var):
                result = values[node]
            else:
                result = np.where(*operands) if isinstance(node, Select) else _apply_arrays(node, operands)
            done[node] = np.asarray(result, dtypes.working(node.dtype))
    return done[root]


def _apply_arrays(node: Expr, operands: list[Any]) -> Any:
    integers = dtypes.kind(node.args[0].dtype) in "biu"
    match node:
        case Cast() if integers and not dtypes.is_half(node.dtype):
            return operands[0].astype(node.dtype)
        case Call("add_overflows" | "sub_overflows" | "mul_overflows" as op):
            function = INTEGER_OPS[op.removesuffix("_overflows")]
            rough = function(*[operand.astype("float64") for operand in operands])
            return abs(rough - function(*operands)) > dtypes.integer_range(node.args[0].dtype)[1]
        case Call(op) if op not in (*_NOT_IN_NUMPY, "truncdiv", "power"):
            return getattr(np, _NUMPY_NAMES.get(op, op))(*operands)
    return np.frompyfunc(lambda *numbers: apply(node, list(numbers)), len(operands), 1)(*operands)


def apply(node: Expr, operands: list[Any], wrap: bool = True) -> Any:
    """The value of a `Call`, a `Cast` or a `Reinterpret`, given those of its operands."""
    source = node.args[0].dtype
    if isinstance(node, Cast):
        return _cast(operands[0], source, node.dtype)
    if isinstance(node, Reinterpret):
        return np.array(dtypes.represent(operands[0], source), source).view(node.dtype).item()
    assert isinstance(node, Call)
    if dtypes.kind(source) in "biu":
        low, high = dtypes.integer_range(source)
        if node.op in INTEGER_OPS:
            result = INTEGER_OPS[node.op](*operands)
            exact = node.dtype == dtypes.INDEX and (not wrap or low <= result <= high)
            return result if exact else dtypes.represent(result, node.dtype)
        if node.op.endswith("_overflows"):
            return not low <= INTEGER_OPS[node.op.removesuffix("_overflows")](*operands) <= high
        if node.op == "power":
            base, exponent = operands
            power = pow(base, abs(exponent), 2**64) if exponent >= 0 or abs(base) == 1 else 0
            return dtypes.represent(power, node.dtype)
    if source == "float64" and node.op in ("add", "sub", "mul", "lt", "le"):
        return getattr(operator, node.op)(*map(float, operands))
    function = _NOT_IN_NUMPY.get(node.op) or getattr(np, _NUMPY_NAMES.get(node.op, node.op))
    with np.errstate(all="ignore"):
        typed = [np.dtype(source).type(dtypes.represent(operand, source)) for operand in operands]
        return dtypes.represent(function(*typed), node.dtype)


def _cast(value: Any, source: str, dtype: str) -> Any:
    if dtypes.is_complex(source) and dtypes.kind(dtype) in "iuf":
        value = value.real
    if isinstance(value, float) and dtypes.is_integer(dtype):
        low, high = dtypes.integer_range(dtype)
        return 0 if math.isnan(value) else int(min(max(value, low), high))
    return dtypes.represent(value, dtype)
