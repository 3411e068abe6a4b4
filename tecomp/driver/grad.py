"""`grad` and `value_and_grad`: functions that give the gradients of functions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tecomp.autodiff.gradient import pull_back
from tecomp.driver.jit import JitFunction, signature_of, static_parameters
from tecomp.errors import ArgumentError, DefinitionError, GradientError, ShapeError, public
from tecomp.frontends.python import dispatch, joining, numbers, outside, tracing
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import Inlined
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.trees import flatten, leaf_paths, map_leaves, unflatten
from tecomp.ir import dtypes
from tecomp.lang.expr import as_expr, describe
from tecomp.lang.stages import as_function
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.operands import as_tensor, is_array, is_scalar, stage
from tecomp.ops.sizes import show


class Source:
    """A value to differentiate by. Its stage is its own, so no other use of the same tensor counts."""

    def __init__(self, value: Any, name: str) -> None:
        x = as_tensor(numbers.formula(value)) if _is_numeric(value) else None
        if x is None or not dtypes.is_float(x.dtype):
            kind = describe(value) if x is None else x.dtype
            raise GradientError(f"{name} is {kind}, but only real floats have gradients")
        self._weak = is_scalar(value) and as_expr(value).weak
        self._is_scalar = value.is_scalar if isinstance(value, Array) else is_scalar(value)
        self.tensor = stage(name, x.shape, lambda *i: x(*i))

    def like_value(self, tensor: Tensor) -> Any:
        """A Python number stays weak, so that it widens no tensor that it meets."""
        return Number(tensor().node, None) if self._weak else dispatch.traced(tensor, self._is_scalar)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Tensor) or is_array(value) or is_scalar(value)


def unchanging(value: Any) -> Any:
    """An argument that the function may write to, with no effect on the caller's."""
    copied = map_leaves(lambda x: x.__copy__() if isinstance(x, Array) else x, outside.mirrored(value))
    return outside.held(copied)


class _Gradient(Inlined):
    """Pickles name this class, and hold its attributes."""

    def __init__(self, function: Callable[..., Any], argnums: Any, has_aux: bool, with_value: bool) -> None:
        functools.update_wrapper(self, as_function(function, "what grad differentiates"), updated=())
        self._function, self._has_aux, self._with_value = function, has_aux, with_value
        self._name = self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._several = isinstance(argnums, tuple | list)
        try:
            self._places = [operator.index(place) for place in (argnums if self._several else [argnums])]
        except TypeError:
            raise DefinitionError(f"argnums must be an integer or several, but got {describe(argnums)}") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return joining.call(self, args, kwargs, self)

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        names, trees = self._differentiated(len(args)), {}
        arguments = [None if place in names else unchanging(value) for place, value in enumerate(args)]
        for place, name in names.items():
            leaves, structure = flatten(outside.mirrored(args[place]))
            paths = zip(leaves, leaf_paths(structure, name), strict=True)
            sources = [None if leaf is None else Source(leaf, path) for leaf, path in paths]
            arguments[place] = outside.held(unflatten(structure, [x and x.like_value(x.tensor) for x in sources]))
            trees[place] = structure, sources
        result = tracing.call_function(self._function, arguments, {name: unchanging(x) for name, x in options.items()})
        inputs = [x.tensor.node for _, sources in trees.values() for x in sources if x]
        found = map(wrap, pull_back([self._loss(result).node], [None], inputs))
        each = {
            place: unflatten(structure, [x and x.like_value(next(found)) for x in sources])
            for place, (structure, sources) in trees.items()
        }
        listed = tuple([each[place % len(args)] for place in self._places])
        gradients = listed if self._several else listed[0]
        return (result, gradients) if self._with_value else (gradients, result[1]) if self._has_aux else gradients

    def _differentiated(self, count: int) -> dict[int, str]:
        """The position and the name of each argument in `argnums`."""
        if not all(-count <= place < count for place in self._places):
            raise ArgumentError(f"argnums is {self._places}, but {self._name} was given {count} positional arguments")
        parameters = signature_of(self._function).parameters.values()
        known = dict(enumerate([x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]))
        names = {place % count: known.get(place % count, f"argument{place % count}") for place in self._places}
        for name in set(names.values()).intersection(static_parameters(self._function) or ()):
            raise GradientError(f"{name} is a static parameter of {self._name}, so it has no gradient")
        return names

    def _loss(self, result: Any) -> Tensor:
        if self._has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise DefinitionError(f"with has_aux, {self._name} must return (value, aux), but gave {describe(result)}")
        value = result[0] if self._has_aux else result
        if not _is_numeric(value):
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
