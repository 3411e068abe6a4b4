"""`to_torch`: a function of PyTorch's tensors that its autograd can differentiate."""

from __future__ import annotations

import functools
import importlib
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tecomp.autodiff.forward import push_forward
from tecomp.autodiff.gradient import pull_back
from tecomp.driver.jit import JitFunction, signature_of, static_parameters
from tecomp.driver.sources import Source, node_of, unchanging
from tecomp.driver.vmap import vmap
from tecomp.errors import ArgumentError, public
from tecomp.frontends.python.trees import flatten, unflatten
from tecomp.frontends.torch_backend import require_torch
from tecomp.ir import graph
from tecomp.lang.stages import as_function
from tecomp.lang.tensor import wrap
from tecomp.lazy import lazy

# `torch.compile` keeps only plain values in a graph, so there a bridge goes by its key.
_bridges: weakref.WeakValueDictionary[str, Bridge] = weakref.WeakValueDictionary()


class Bridge:
    """Its own functions take the `arguments` by parameter, and apart from them the `fixed` ones."""

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._signature = function, signature_of(function)
        self._static, self._key = static_parameters(function) or (), uuid.uuid4().hex
        self._torch = importlib.import_module("torch")
        _bridges[self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return to_torch, (self._function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._torch.compiler.is_dynamo_compiling():  # it must not follow the call into the compiler
            return self._torch._dynamo.nonstrict_trace(_call_by_key)(self._key, args, kwargs)
        return self._call(args, kwargs)

    @public
    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            arguments = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{self._function}: {error}") from None
        fixed = {name: arguments.pop(name) for name in self._static if name in arguments}
        return importlib.import_module("tecomp.driver.torch_calls").call(self, arguments, fixed)

    @lazy
    def _forward(self) -> JitFunction:
        return self._compiled(self._results)

    @lazy
    def _pullback(self) -> Bridge:
        """A bridge too, so that autograd can differentiate the backward pass."""
        return Bridge(self._compiled(self._gradients, "wanted"))

    @lazy
    def _pushforward(self) -> Bridge:
        return Bridge(self._compiled(self._tangents, "wanted"))

    @lazy
    def _mapped(self) -> Bridge:
        return Bridge(self._compiled(self._stacked, "places", "axes"))

    def _compiled(self, method: Callable[..., Any], *static: str) -> JitFunction:
        return JitFunction(method, ("fixed", *static), getattr(self._function, "_strict", False))

    def _results(self, arguments: Mapping[str, Any], fixed: Mapping[str, Any]) -> Any:
        """Autograd would not notice a write to an argument, so the function gets copies."""
        bound = self._signature.bind_partial()
        bound.arguments.update({**{name: unchanging(value) for name, value in arguments.items()}, **fixed})
        return self._function(*bound.args, **bound.kwargs)

    def _traced(
        self, arguments: Any, fixed: Any, inputs: Sequence[int], outputs: Sequence[int]
    ) -> tuple[list[graph.Tensor], list[graph.Tensor]]:
        """Some leaves of the arguments, and some of the result."""
        leaves, structure = flatten(arguments)
        sources = [Source(leaves[place], f"input{place}") for place in inputs]
        for place, source in zip(inputs, sources, strict=True):
            leaves[place] = source.like_value(source.tensor)
        results = flatten(self._results(unflatten(structure, leaves), fixed))[0]
        return [source.tensor.node for source in sources], [node_of(results[place]) for place in outputs]

    def _gradients(self, arguments: Any, heads: Mapping[int, Any], fixed: Any, wanted: Sequence[int]) -> Any:
        """By the `wanted` leaves of the arguments, given the cotangents of some leaves of the result."""
        inputs, outputs = self._traced(arguments, fixed, wanted, list(heads))
        return tuple(map(wrap, pull_back(outputs, [*map(node_of, heads.values())], inputs)))

    def _tangents(self, arguments: Any, given: Mapping[int, Any], fixed: Any, wanted: Sequence[int]) -> Any:
        """Of the `wanted` leaves of the result, given those of some leaves of the arguments."""
        inputs, outputs = self._traced(arguments, fixed, list(given), wanted)
        return tuple(map(wrap, push_forward(outputs, dict(zip(inputs, map(node_of, given.values()), strict=True)))))

    def _stacked(self, arguments: Any, fixed: Any, places: Sequence[int], axes: Sequence[int]) -> Any:
        """The results for each slice of these leaves of the arguments."""
        leaves, structure = flatten(arguments)

        def single(*slices: Any) -> Any:
            given = dict(zip(places, slices, strict=True))
            return self._results(unflatten(structure, [*map(given.get, range(len(leaves)), leaves)]), fixed)

        return vmap(single, tuple(axes))(*[leaves[place] for place in places])


def _call_by_key(key: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return _bridges[key]._call(args, kwargs)


@public
def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """A `jit` function, a plain one or an op, as a function of PyTorch's CPU tensors with gradients of any order.

    It works inside `torch.compile` and `torch.func`. No tensor is copied or changed. The backward pass computes again
    whatever it needs of the forward pass.

    >>> import torch  # doctest: +SKIP
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)  # doctest: +SKIP
    >>> tecomp.to_torch(tecomp.jit(lambda x: (x * x).sum()))(x).backward()  # doctest: +SKIP
    >>> x.grad  # doctest: +SKIP
    tensor([2., 4.])
    """
    function = as_function(f, "the argument of to_torch")
    require_torch("to_torch")
    return Bridge(JitFunction(function) if static_parameters(function) is None else function)
