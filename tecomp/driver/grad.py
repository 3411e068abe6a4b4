"""`grad` and `value_and_grad`: functions that give the gradients of functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.autodiff.gradient import pull_back
from tecomp.driver.jit import JitFunction, static_parameters
from tecomp.driver.sources import Application, Transform, argument_numbers, is_numeric
from tecomp.errors import DefinitionError, ShapeError, public
from tecomp.frontends.python import numbers
from tecomp.lang.expr import describe
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_tensor
from tecomp.ops.sizes import show


class _Gradient(Transform):
    def __init__(self, function: Callable[..., Any], argnums: Any, has_aux: bool, with_value: bool) -> None:
        super().__init__(function, "what grad differentiates")
        self._has_aux, self._with_value = has_aux, with_value
        self._several, self._places = argument_numbers(argnums)

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        call = Application(self._function, args, options, self._places)
        result = call.result
        listed = call.like_arguments(pull_back([self._loss(result).node], [None], call.inputs))
        gradients = listed if self._several else listed[0]
        return (result, gradients) if self._with_value else (gradients, result[1]) if self._has_aux else gradients

    def _loss(self, result: Any) -> Tensor:
        if self._has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise DefinitionError(f"with has_aux, {self._name} must return (value, aux), but gave {describe(result)}")
        value = result[0] if self._has_aux else result
        if not is_numeric(value):
            hint = "" if self._has_aux else "; to return more, use has_aux=True"
            raise DefinitionError(f"{self._name} must return one scalar, but gave {describe(value)}{hint}")
        loss = as_tensor(numbers.formula(value))
        if loss.ndim:
            raise ShapeError(f"{self._name} must return a scalar, but its result has shape {show(loss.shape)}")
        return loss


@public
def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> JitFunction:
    """A `jit` function for the gradient of `f`, whose result is a scalar, by the arguments at `argnums`.

    Each gradient is nested like its argument. With `has_aux`, `f` returns `(value, aux)`, and this `(gradient, aux)`.

    >>> tecomp.grad(lambda x: (x * x).sum())(np.array([1.0, 2.0, 3.0]))
    array([2., 4., 6.])
    """
    return JitFunction(_Gradient(f, argnums, has_aux, with_value=False), static_parameters(f) or ())


@public
def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> JitFunction:
    """Like `grad`, but the function gives `(f's result, gradient)`, from one kernel.

    >>> tecomp.value_and_grad(lambda x: (x * x).sum())(np.array([1.0, 2.0, 3.0]))
    (array(14.), array([2., 4., 6.]))
    """
    return JitFunction(_Gradient(f, argnums, has_aux, with_value=True), static_parameters(f) or ())
