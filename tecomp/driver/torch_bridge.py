"""`to_torch`: a function of PyTorch's tensors that its autograd can differentiate."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tecomp.autodiff.gradient import pull_back
from tecomp.driver.grad import Source
from tecomp.driver.jit import JitFunction, signature_of, static_parameters
from tecomp.errors import ArgumentError, LibraryError, public
from tecomp.frontends.python.trees import Structure, flatten, unflatten
from tecomp.lang.stages import as_function
from tecomp.lang.tensor import wrap
from tecomp.lazy import lazy
from tecomp.ops.operands import as_tensor


def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise LibraryError("to_torch needs PyTorch: pip install torch") from None


class _Bridge:
    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._signature = function, signature_of(function)
        self._static = static_parameters(function) or ()

    def __reduce__(self) -> tuple[Any, ...]:
        return to_torch, (self._function,)

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            arguments = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{self._function}: {error}") from None
        fixed = {name: arguments.pop(name) for name in self._static if name in arguments}
        leaves, structure = flatten(arguments)
        call = _Call(self, fixed, leaves, structure)
        return call.packed(_autograd_function().apply(call, *[leaves[place] for place in call.places]))

    def _apply(self, arguments: Mapping[str, Any], fixed: Mapping[str, Any]) -> Any:
        bound = self._signature.bind_partial()
        bound.arguments.update({**arguments, **fixed})
        return self._function(*bound.args, **bound.kwargs)

    @lazy
    def _pullback(self) -> _Bridge:
        """A bridge too, so that autograd can differentiate the backward pass."""
        return _Bridge(JitFunction(self._gradients, ("fixed", "wanted")))

    def _gradients(self, arguments: Any, heads: Mapping[int, Any], fixed: Any, wanted: Sequence[int]) -> Any:
        """By the `wanted` leaves of the arguments, given the cotangents of some leaves of the result."""
        leaves, structure = flatten(arguments)
        for place in wanted:
            leaves[place] = Source(leaves[place], f"input{place}").tensor
        results = flatten(self._apply(unflatten(structure, leaves), fixed))[0]
        outputs, inputs = [as_tensor(results[place]).node for place in heads], [leaves[place].node for place in wanted]
        return tuple(map(wrap, pull_back(outputs, [head.node for head in heads.values()], inputs)))


class _Call:
    """One call, less its tensors: autograd keeps those, and notices if they are changed in place."""

    def __init__(self, bridge: _Bridge, fixed: Mapping[str, Any], leaves: list[Any], structure: Structure) -> None:
        self._bridge, self._fixed, self._arguments = bridge, fixed, _Tree(leaves, structure, _torch().Tensor)
        self.places = self._arguments.places

    def forward(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        plain = [tensor.detach().resolve_conj().resolve_neg() for tensor in tensors]
        leaves, structure = flatten(self._bridge._apply(self._arguments.filled(plain), self._fixed))
        self._result = _Tree(leaves, structure, np.ndarray)
        return tuple([_from_numpy(leaves[place]) for place in self._result.places])

    def packed(self, outputs: Sequence[Any]) -> Any:
        return self._result.filled(outputs)

    def backward(self, tensors: Sequence[Any], needed: Sequence[bool], heads: Sequence[Any]) -> list[Any]:
        given = {place: head for place, head in zip(self._result.places, heads, strict=True) if head is not None}
        wanted = tuple([place for place, need in zip(self.places, needed, strict=True) if need])
        gradients = iter(self._bridge._pullback(self._arguments.filled(tensors), given, self._fixed, wanted))
        return [next(gradients) if need else None for need in needed]


class _Tree:
    """Nested values, with a hole for each leaf of one type."""

    def __init__(self, leaves: Sequence[Any], structure: Structure, kind: type) -> None:
        self.places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, kind)]
        self._leaves, self._structure = [None if isinstance(leaf, kind) else leaf for leaf in leaves], structure

    def filled(self, values: Sequence[Any]) -> Any:
        holes = dict(zip(self.places, values, strict=True))
        return unflatten(self._structure, [holes.get(place, leaf) for place, leaf in enumerate(self._leaves)])


def _from_numpy(array: np.ndarray[Any, Any]) -> Any:
    torch = _torch()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@functools.cache
def _autograd_function() -> Any:
    def forward(context: Any, call: _Call, *tensors: Any) -> tuple[Any, ...]:
        context.call = call
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return call.forward(tensors)

    def backward(context: Any, *heads: Any) -> tuple[Any, ...]:
        return (None, *context.call.backward(context.saved_tensors, context.needs_input_grad[1:], heads))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Tecomp", (_torch().autograd.Function,), methods)


@public
def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """A `jit` function, a plain one or an op, as a function of PyTorch's CPU tensors with gradients of any order.

    No tensor is copied. The backward pass computes again whatever it needs of the forward pass.

    >>> import torch  # doctest: +SKIP
    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)  # doctest: +SKIP
    >>> tecomp.to_torch(tecomp.jit(lambda x: (x * x).sum()))(x).backward()  # doctest: +SKIP
    >>> x.grad  # doctest: +SKIP
    tensor([2., 4.])
    """
    function = as_function(f, "the argument of to_torch")
    _torch()
    return _Bridge(JitFunction(function) if static_parameters(function) is None else function)
