"""One signature of a `jit` function: its results as a graph, and the kernel for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.api.build import build
from tecomp.driver.jit_symbols import FIXED_TYPES, Symbols
from tecomp.driver.jit_trees import flatten, leaf_paths, unflatten
from tecomp.errors import DefinitionError
from tecomp.ir import graph
from tecomp.lang import te
from tecomp.lang.expr import describe
from tecomp.lang.tensor import Tensor
from tecomp.lang.tensor import wrap as wrap_tensor
from tecomp.lazy import lazy
from tecomp.ops.operands import as_tensor, is_array, is_scalar
from tecomp.ops.shapes import copy


class Trace:
    """Runs `result`, which a function gave for `symbols`, on the values that they stand for."""

    def __init__(self, name: str, symbols: Symbols, result: Any) -> None:
        leaves, self._structure = flatten(result)
        self._constants = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, FIXED_TYPES)}
        paths = leaf_paths(self._structure, "result")
        tensors = [
            _output(leaf, name, paths[place]) for place, leaf in enumerate(leaves) if place not in self._constants
        ]
        outputs = _guarded(_distinct(tensors), symbols.requirements)
        self._kernel = build([*symbols.inputs, *outputs], name=name)
        self._count = len(leaves)
        self._is_plain = not self._constants and self._structure == flatten(_as_returned(outputs))[1]

    def run(self, values: Sequence[Any]) -> Any:
        return self._packed(self._kernel(*values))

    @lazy
    def attempt(self) -> Callable[..., Any]:
        """The kernel's native entry, which gives NotImplemented for arguments of any other signature."""
        native: Callable[..., Any] = self._kernel._attempt

        def packing(*values: Any) -> Any:
            arrays = native(*values)
            return arrays if arrays is NotImplemented else self._packed(arrays)

        return native if self._is_plain else packing

    def _packed(self, arrays: Any) -> Any:
        if self._is_plain:
            return arrays
        rest, constants = iter(arrays if isinstance(arrays, tuple) else [arrays]), self._constants
        return unflatten(self._structure, [constants[k] if k in constants else next(rest) for k in range(self._count)])


def _as_returned(outputs: Sequence[Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _output(leaf: Any, name: str, path: str) -> Tensor:
    if isinstance(leaf, Tensor) or is_array(leaf):
        return as_tensor(leaf)
    if not is_scalar(leaf):
        raise DefinitionError(
            f"{name} gave {describe(leaf)} as its {path}; a jit function returns tensors, numbers, strings and None, "
            "in tuples, lists and dicts"
        )
    scalar: Tensor = te.compute((), lambda: leaf, name=path)
    return scalar


def _distinct(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Every result is a new array, even an argument that is passed through or a tensor that is returned twice."""
    outputs: dict[graph.Tensor, Tensor] = {}
    for tensor in tensors:
        output = copy(tensor) if tensor.node in outputs or isinstance(tensor.node.op, graph.Placeholder) else tensor
        outputs[output.node] = output
    return list(outputs.values())


def _guarded(outputs: list[Tensor], requirements: Sequence[graph.Requirement]) -> list[Tensor]:
    """Put `requirements` on the output that is computed last. Nothing reads it, so a twin can take its place.

    If it is no formula, or there is none, an empty output follows: the kernel still tells this signature from others.
    """
    if outputs and not requirements:
        return outputs
    order = {op: place for place, op in enumerate(graph.operations([x.node for x in outputs]))}
    op = max([x.node.op for x in outputs], key=order.__getitem__, default=None)
    if not isinstance(op, graph.Compute):
        return [*outputs, te.compute((0,), lambda i: i, requires=list(requirements))]
    twin = graph.Compute(op.name, op.shape, op.axes, op.bodies, op.location, (*requirements, *op.requires), op.tag)
    replacements = dict(zip(op.outputs, twin.outputs, strict=True))
    return [wrap_tensor(replacements.get(x.node, x.node)) for x in outputs]
