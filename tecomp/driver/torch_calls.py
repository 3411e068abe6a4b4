"""One call of a `to_torch` function, as PyTorch's autograd, `torch.func` and `torch.compile` see it."""

from __future__ import annotations

import contextlib
import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tecomp.errors import DefinitionError
from tecomp.frontends.python.trees import flatten, map_leaves, unflatten
from tecomp.frontends.torch.sizes import SYMBOLIC, Symbols
from tecomp.frontends.torch.tensors import to_tensor
from tecomp.ir.expr import Call, Const, Expr, Var
from tecomp.lang import te
from tecomp.lang.expr import Expr as Scalar
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_tensor

if TYPE_CHECKING:
    from tecomp.driver.torch_bridge import Bridge


def call(bridge: Bridge, arguments: Mapping[str, Any], fixed: Mapping[str, Any]) -> Any:
    if torch.compiler.is_compiling():
        arguments, fixed = map_leaves(_pinned, (arguments, fixed))
    tree = _Tree(arguments, torch.Tensor)
    one = _Call(bridge, tree, fixed)
    outputs = _applied(one, tree.taken_from(arguments))
    return one.result.filled(outputs)


def _pinned(leaf: Any) -> Any:
    """The value of a symbolic number. PyTorch then compiles again for another."""
    return leaf.node.pytype(leaf) if isinstance(leaf, SYMBOLIC) else leaf


def _applied(one: _Call, tensors: Sequence[Any]) -> Any:
    """The form that `torch.func` needs takes longer to call."""
    return (_Transformable if torch._C._are_functorch_transforms_active() else _Function).apply(one, *tensors)


class _Tree:
    """Nested values, with a hole for each leaf of some types."""

    def __init__(self, values: Any, kinds: Any) -> None:
        leaves, self._structure = flatten(values)
        self.places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, kinds)]
        self._leaves = [None if isinstance(leaf, kinds) else leaf for leaf in leaves]

    def taken_from(self, values: Any) -> list[Any]:
        return [*map(flatten(values)[0].__getitem__, self.places)]

    def filled(self, values: Sequence[Any]) -> Any:
        holes = dict(zip(self.places, values, strict=True))
        return unflatten(self._structure, [holes.get(place, leaf) for place, leaf in enumerate(self._leaves)])


class _Call:
    """One call, less its tensors: autograd keeps those, and notices if they are changed in place."""

    result: _Tree

    def __init__(self, bridge: Bridge, arguments: _Tree, fixed: Mapping[str, Any]) -> None:
        self._bridge, self._arguments, self._fixed = bridge, arguments, fixed

    def forward(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        if torch._guards.detect_fake_mode(tensors) is None:
            return self.run(tensors)
        key = uuid.uuid4().hex
        _in_graphs[key] = self
        return tuple(_opaque(key, tensors))

    def run(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        plain = [tensor.detach().resolve_conj().resolve_neg() for tensor in tensors]
        return tuple([to_tensor(np.asarray(array)) for array in self._outputs(plain, np.ndarray | np.generic)])

    def _outputs(self, inputs: Sequence[Any], kinds: Any) -> list[Any]:
        values = self._bridge._forward(self._arguments.filled(inputs), self._fixed)
        self.result = _Tree(values, kinds)
        return self.result.taken_from(values)

    def examples(self, tensors: Sequence[Any]) -> list[Any]:
        """Empty tensors like the results. Sizes stay symbolic, unless the function needs their values."""
        with contextlib.suppress(DefinitionError):
            return self._examples(tensors, [x.shape for x in tensors])
        return self._examples(tensors, [[*map(int, x.shape)] for x in tensors])

    def _examples(self, tensors: Sequence[Any], shapes: Sequence[Sequence[Any]]) -> list[Any]:
        symbols, sizes = Symbols(), dict[Expr, Any]()
        inputs = []
        for x, shape in zip(tensors, shapes, strict=True):
            inputs.append(te.placeholder([*map(symbols.size, shape)], str(x.dtype).removeprefix("torch.")))
            sizes.update(zip(inputs[-1].node.shape, shape, strict=True))
        outputs = map(as_tensor, self._outputs(inputs, Tensor | Scalar | np.ndarray | np.generic))
        return [
            torch.empty([_size(size, sizes) for size in x.node.shape], dtype=getattr(torch, x.dtype), device="cpu")
            for x in outputs
        ]

    def backward(self, tensors: Sequence[Any], needed: Sequence[bool], heads: Sequence[Any]) -> list[Any]:
        wanted = tuple([place for place, need in zip(self._arguments.places, needed, strict=True) if need])
        given = _present(self.result.places, heads)
        gradients = iter(self._bridge._pullback(self._arguments.filled(tensors), given, self._fixed, wanted))
        return [next(gradients) if need else None for need in needed]

    def tangents(self, tensors: Sequence[Any], given: Sequence[Any], real: Sequence[bool]) -> tuple[Any, ...]:
        wanted = tuple([place for place, is_real in zip(self.result.places, real, strict=True) if is_real])
        present = _present(self._arguments.places, given)
        found = iter(self._bridge._pushforward(self._arguments.filled(tensors), present, self._fixed, wanted))
        return tuple([next(found) if is_real else None for is_real in real])

    def mapped(self, tensors: Sequence[Any], axes: Sequence[int | None]) -> tuple[Any, ...]:
        along = _present(self._arguments.places, axes)
        values = self._bridge._mapped(self._arguments.filled(tensors), self._fixed, tuple(along), tuple(along.values()))
        self.result = _Tree(values, torch.Tensor)
        return tuple(self.result.taken_from(values))


def _present(places: Sequence[int], values: Sequence[Any]) -> dict[int, Any]:
    return {place: x for place, x in zip(places, values, strict=True) if x is not None}


_SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "floordiv")},
    "floormod": operator.mod, "min": torch.sym_min, "max": torch.sym_max,
}  # fmt: skip


def _size(size: Expr, known: Mapping[Expr, Any]) -> Any:
    if isinstance(size, Const):
        return size.value
    if size in known:
        return known[size]
    if isinstance(size, Var) or not isinstance(size, Call) or size.op not in _SIZE_FUNCTIONS:
        raise DefinitionError("the shape of a result must follow from the shapes of the arguments")
    return _SIZE_FUNCTIONS[size.op](*[_size(part, known) for part in size.args])


# The calls that compiled graphs hold. PyTorch does not say when it drops a graph, so they stay.
_in_graphs: dict[str, _Call] = {}


def _run_by_key(key: str, tensors: Sequence[Any]) -> list[Any]:
    return [x.contiguous() for x in _in_graphs[key].run(tensors)]


_opaque = torch.library.custom_op(
    "tecomp::call", _run_by_key, mutates_args=(), schema="(str key, Tensor[] tensors) -> Tensor[]"
)
_opaque.register_fake(lambda key, tensors: _in_graphs[key].examples(tensors))


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, one: _Call, *tensors: Any) -> tuple[Any, ...]:
        outputs = one.forward(tensors)
        _remember(context, (one, *tensors), outputs)
        return outputs

    @staticmethod
    def backward(context: Any, *heads: Any) -> tuple[Any, ...]:
        return (None, *context.call.backward(context.saved_tensors, context.needs_input_grad[1:], heads))

    @staticmethod
    def jvp(context: Any, _: None, *given: Any) -> Any:
        return context.call.tangents(context.saved_tensors, given, context.real)


def _remember(context: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    context.call, context.real = inputs[0], [x.is_floating_point() for x in outputs]
    context.save_for_backward(*inputs[1:])
    context.save_for_forward(*inputs[1:])
    context.set_materialize_grads(False)


class _Transformable(_Function):
    setup_context = staticmethod(_remember)

    @staticmethod
    def forward(one: _Call, *tensors: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return one.forward(tensors)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], one: _Call, *tensors: Any) -> tuple[Any, Any]:
        outputs = one.mapped(tensors, axes[1:])
        return outputs, (0,) * len(outputs)
