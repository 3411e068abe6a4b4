"""What a tensor's operators, methods and indexing do, and NumPy's functions when they are given one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.errors import DefinitionError
from tecomp.lang.arithmetic import NUMPY_NAMES
from tecomp.lang.expr import Expr, Symbolic, is_whole_tensor_operation
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, einstein, elementwise, joining, products, reductions, shapes, slicing
from tecomp.ops.operands import is_operand
from tecomp.ops.sizes import product

REDUCTIONS = "sum prod mean var std min max argmin argmax any all cumsum"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(module, name)
        for module, names in (
            (creation, "zeros_like ones_like full_like"),
            (einstein, "einsum"),
            (elementwise, "where clip astype round real imag sinc"),
            (joining, "concatenate stack flip roll tile pad tril triu"),
            (products, "matmul tensordot dot outer"),
            (reductions, REDUCTIONS),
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


def _any_foreign(types: Any, protocol: str) -> bool:
    """Whether another library's type takes part, which then gets its turn to answer."""
    ours = (Symbolic, np.ndarray)
    return any(
        hasattr(kind, protocol) and not issubclass(kind, ours) and not hasattr(kind, "__dlpack__") for kind in types
    )


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    if _is_scalar_formula(inputs) or _any_foreign(map(type, inputs), "__array_ufunc__"):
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


def array_function(function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
    if _is_scalar_formula(args) or _any_foreign(types, "__array_function__"):
        return NotImplemented
    module = function.__module__.replace("numpy", "np", 1)
    spelling = f"{module}.{function.__name__}"
    if module != "np" or function.__name__ not in FUNCTIONS:
        raise _unsupported(spelling)
    return _call_as(spelling, FUNCTIONS[function.__name__], args, options)


def _gathering(function: Callable[[Tensor, Any], Tensor], default: Any) -> Callable[..., Tensor]:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return lambda x, *items: function(x, items[0] if len(items) == 1 else items or default)


_METHODS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "flatten": shapes.ravel,
    "conj": elementwise.conj,
    "reshape": _gathering(shapes.reshape, ()),
    "transpose": _gathering(shapes.transpose, None),
    "T": shapes.transpose,
    "size": lambda x: product(x.shape),
}


def call_method(name: str, args: Any, options: dict[str, Any]) -> Any:
    return _call_as(f"the method {name}", _METHODS[name], args, options)


def operate(op: str, *operands: Any) -> Any:
    """`op` is a name in `arithmetic.OPERATIONS`."""
    return elementwise.elementwise(op, *operands) if all(map(is_operand, operands)) else NotImplemented


def matmul(a: Any, b: Any) -> Any:
    return products.matmul(a, b) if is_operand(a) and is_operand(b) else NotImplemented


subscript = slicing.subscript
