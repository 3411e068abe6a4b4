"""What the transforms share: the arguments that they differentiate by, and the call of the user's function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tecomp.driver.jit import signature_of, static_parameters
from tecomp.errors import ArgumentError, DefinitionError, GradientError
from tecomp.frontends.python import dispatch, joining, numbers, outside, tracing
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import Inlined
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.trees import flatten, leaf_paths, map_leaves, unflatten
from tecomp.ir import dtypes, graph
from tecomp.lang.expr import as_expr, describe
from tecomp.lang.stages import as_function
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.operands import as_tensor, is_array, is_scalar, stage


class Transform(Inlined):
    """A function that is made of another. Pickles name its subclasses, and hold their attributes."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        functools.update_wrapper(self, as_function(function, role), updated=())
        self._function = function
        self._name = self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return joining.call(self, args, kwargs, self)


class Source:
    """A value to differentiate by. Its stage is its own, so no other use of the same tensor counts."""

    def __init__(self, value: Any, name: str) -> None:
        x = as_tensor(numbers.formula(value)) if is_numeric(value) else None
        if x is None or not dtypes.is_float(x.dtype):
            kind = describe(value) if x is None else x.dtype
            raise GradientError(f"{name} is {kind}, but only real floats have gradients")
        self._weak = is_scalar(value) and as_expr(value).weak
        self._is_scalar = value.is_scalar if isinstance(value, Array) else is_scalar(value)
        self.tensor = stage(name, x.shape, lambda *i: x(*i))

    def like_value(self, tensor: Tensor) -> Any:
        """A Python number stays weak, so that it widens no tensor that it meets."""
        return Number(tensor().node, None) if self._weak else dispatch.traced(tensor, self._is_scalar)


def is_numeric(value: Any) -> bool:
    return isinstance(value, Tensor) or is_array(value) or is_scalar(value)


def unchanging(value: Any) -> Any:
    """An argument that the function may write to, with no effect on the caller's."""
    copied = map_leaves(lambda x: x.__copy__() if isinstance(x, Array) else x, outside.mirrored(value))
    return outside.held(copied)


def node_of(leaf: Any) -> graph.Tensor:
    """What an array or a number holds now."""
    return as_tensor(numbers.formula(outside.foreign_array(leaf))).node


def as_value(tensor: graph.Tensor) -> Any:
    return dispatch.traced(wrap(tensor), is_scalar=not tensor.shape)


def argument_numbers(argnums: Any) -> tuple[bool, list[int]]:
    """Whether they come as a sequence, and the numbers."""
    several = isinstance(argnums, tuple | list)
    try:
        return several, [operator.index(place) for place in (argnums if several else [argnums])]
    except TypeError:
        raise DefinitionError(f"argnums must be an integer or several, but got {describe(argnums)}") from None


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Of the first `count` positional arguments."""
    parameters = signature_of(function).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)][:count]
    return names + [f"argument{place}" for place in range(len(names), count)]


class Application:
    """A call of a function, in which each leaf of the arguments at `places` is a `Source`."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any], places: Iterable[int]
    ) -> None:
        count, places, title = len(args), list(places), getattr(function, "__name__", type(function).__name__)
        if not all(-count <= place < count for place in places):
            raise ArgumentError(f"argnums is {places}, but {title} was given {count} positional arguments")
        self._places, names = [place % count for place in places], argument_names(function, count)
        for name in {names[place] for place in places}.intersection(static_parameters(function) or ()):
            raise GradientError(f"{name} is a static parameter of {title}, so it has no gradient")
        arguments = [None if place in self._places else unchanging(value) for place, value in enumerate(args)]
        self._trees = {}
        for place in dict.fromkeys(self._places):
            leaves, structure = flatten(outside.mirrored(args[place]))
            paths = zip(leaves, leaf_paths(structure, names[place]), strict=True)
            sources = [None if leaf is None else Source(leaf, path) for leaf, path in paths]
            arguments[place] = outside.held(unflatten(structure, [x and x.like_value(x.tensor) for x in sources]))
            self._trees[place] = structure, sources
        self.sources = [source for _, sources in self._trees.values() for source in sources if source]
        self.inputs = [source.tensor.node for source in self.sources]
        self.result = tracing.call_function(function, arguments, {name: unchanging(x) for name, x in options.items()})

    def arranged(self, values: Iterable[Any]) -> tuple[Any, ...]:
        """One value for each source, nested like the arguments at `places`."""
        found = iter(values)
        each = {
            place: unflatten(structure, [source and next(found) for source in sources])
            for place, (structure, sources) in self._trees.items()
        }
        return tuple([each[place] for place in self._places])

    def like_arguments(self, cotangents: Iterable[graph.Tensor]) -> tuple[Any, ...]:
        return self.arranged([x.like_value(wrap(found)) for x, found in zip(self.sources, cotangents, strict=True)])
