"""Gives tensors their operators, methods and indexing, and takes over NumPy's functions on them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.errors import DefinitionError, public
from tecomp.lang import tensor
from tecomp.lang.arithmetic import NUMPY_NAMES
from tecomp.lang.expr import Expr, is_whole_tensor_operation
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, einstein, elementwise, joining, products, reductions, shapes, slicing
from tecomp.ops.operands import is_operand
from tecomp.ops.sizes import product

_REDUCTIONS = "sum prod mean var std min max argmin argmax any all cumsum"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(module, name)
        for module, names in (
            (creation, "zeros_like ones_like full_like"),
            (einstein, "einsum"),
            (elementwise, "where clip astype round real imag"),
            (joining, "concatenate stack flip roll tile pad tril triu"),
            (products, "matmul tensordot dot outer"),
            (reductions, _REDUCTIONS),
            (shapes, "reshape ravel transpose swapaxes expand_dims squeeze broadcast_to copy"),
            (slicing, "take take_along_axis"),
        )
        for name in names.split()
    },
    "amin": reductions.min,
    "amax": reductions.max,
    "around": elementwise.round,
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
}
# Options that an op may lack, and the values with which they change nothing.
_NEUTRAL_OPTIONS = {"out": None, "dtype": None, "order": "C"}
_signature = functools.cache(inspect.signature)


def _call_as(spelling: str, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    options = {name: value for name, value in options.items() if not _is_neutral(name, value)}
    try:
        _signature(function).bind(*args, **options)
    except TypeError as error:
        raise DefinitionError(f"{spelling} on tensors: {error}") from None
    return function(*args, **options)


def _is_neutral(name: str, value: Any) -> bool:
    return name in _NEUTRAL_OPTIONS and isinstance(value, str | None) and value == _NEUTRAL_OPTIONS[name]


def _unsupported(spelling: str) -> DefinitionError:
    return DefinitionError(f"{spelling} does not take tensors; write it with ops or te.compute, or use te.callback")


def _is_scalar_formula(operands: Any) -> bool:
    return any(isinstance(x, Expr) for x in operands) and not is_whole_tensor_operation(operands)


def _array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if _is_scalar_formula(inputs):
        return NotImplemented
    name = ufunc.__name__
    if method != "__call__" or (name not in NUMPY_NAMES and name != "matmul"):
        raise _unsupported(f"np.{name}" if method == "__call__" else f"np.{name}.{method}")
    for option, value in options.items():
        if not _is_neutral(option, value):
            hint = "; `array += tensor` cannot work, so write `array = array + tensor`" if option == "out" else ""
            raise DefinitionError(f"np.{name} on tensors does not take {option}={hint}")
    if name == "matmul":
        return products.matmul(*inputs)
    return elementwise.ufunc(name, *inputs)


def _array_function(self: Tensor, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
    if _is_scalar_formula(args):
        return NotImplemented
    module = function.__module__.replace("numpy", "np", 1)
    spelling = f"{module}.{function.__name__}"
    if module != "np" or function.__name__ not in _FUNCTIONS:
        raise _unsupported(spelling)
    return _call_as(spelling, _FUNCTIONS[function.__name__], args, options)


def _method(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(*args: Any, **options: Any) -> Any:
        return _call_as(f"the method {name}", function, args, options)

    return public(method)


def _gathering(function: Callable[[Tensor, Any], Tensor], default: Any) -> Callable[..., Tensor]:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""

    def method(self: Tensor, *items: Any) -> Tensor:
        return function(self, items[0] if len(items) == 1 else items or default)

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    return method


def _operate(op: str, *operands: Any) -> Any:
    return elementwise.elementwise(op, *operands) if all(map(is_operand, operands)) else NotImplemented


def _matmul(a: Any, b: Any) -> Any:
    return products.matmul(a, b) if is_operand(a) and is_operand(b) else NotImplemented


def install() -> None:
    plain = {
        name: _FUNCTIONS[name] for name in f"{_REDUCTIONS} astype clip round ravel swapaxes squeeze take copy".split()
    }
    plain |= {
        "flatten": shapes.ravel,
        "conj": elementwise.conj,
        "reshape": _gathering(shapes.reshape, ()),
        "transpose": _gathering(shapes.transpose, None),
    }
    methods = {
        **{name: _method(name, function) for name, function in plain.items()},
        "T": property(shapes.transpose),
        "real": property(elementwise.real),
        "imag": property(elementwise.imag),
        "size": property(lambda self: product(self.shape), doc="The number of elements."),
        "__matmul__": public(_matmul),
        "__rmatmul__": public(lambda self, other: _matmul(other, self)),
        "__array_ufunc__": public(_array_ufunc),
        "__array_function__": public(_array_function),
    }
    tensor.install(elementwise=_operate, subscript=slicing.subscript, methods=methods)
