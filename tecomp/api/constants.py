"""`constant`, and a definition with the work on its constants done."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tecomp.errors import ArgumentError, BoundsError, DefinitionError, ShapeError, deep_stack, public, user_location
from tecomp.ir import dtypes, graph
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.operands import is_array, view_array
from tecomp.runtime.arrays import Array, aligned_copy
from tecomp.storage.definition import Definition
from tecomp.target import Target
from tecomp.transforms.constants.folding import fold
from tecomp.transforms.constants.known import all_operations


@public
def constant(array: Any) -> Tensor:
    """A copy of `array`, as a tensor that never changes.

    Work on constants alone is done once, when a kernel is built, and weights are kept as its loops want them.

    >>> W = tecomp.constant(np.array([[1, 2], [3, 4]], "float32"))
    >>> X = te.placeholder((te.var("n"), 2))
    >>> tecomp.build([X, X @ (W.T / 2)])(np.ones((1, 2), "float32"))
    array([[1.5, 3.5]], dtype=float32)
    """
    if isinstance(array, Tensor) and isinstance(array.node.op, graph.Constant):
        return array
    if not is_array(array) and not isinstance(array, np.generic | list | tuple | int | float | complex):
        raise ArgumentError(f"constant takes an array whose values are known, not {type(array).__name__}")
    try:
        values = np.asarray(view_array(array) if is_array(array) else array)
    except ValueError as error:
        raise ArgumentError(f"constant: this {type(array).__name__} is not an array: {error}") from None
    native = dtypes.to_numpy(dtypes.canonical(values.dtype.name))
    return wrap(graph.Constant("constant", aligned_copy(values, native), user_location()).outputs[0])


def folded(definition: Definition, target: Target, kernel: Callable[[Definition], Callable[[], Any]]) -> Definition:
    """It has the same arguments and results. Stages with directives of the user's stay as they are."""
    if not definition.auto or (definition.script and definition.script.steps):
        return definition
    tensors = definition.tensors
    for x in [*definition.args, *[old for old, _ in definition.updates]]:
        if isinstance(x, graph.Tensor) and isinstance(x.op, graph.Constant):
            raise DefinitionError(f"{definition.name}: {x.op.label} is a constant, so no call can give or change it")
    if not any(isinstance(op, graph.Constant) for op in all_operations(tensors)):
        return definition

    def alone(known: Sequence[graph.Tensor]) -> Definition:
        return Definition(tuple(known), None, True, "llvm", "constants")

    def evaluate(known: Sequence[graph.Tensor]) -> Sequence[Array]:
        results = kernel(alone(known))()
        return results if len(known) > 1 else [results]

    try:
        with deep_stack:
            new = fold(tensors, target, lambda x: alone([x]).fingerprint(), evaluate)
    except (BoundsError, ShapeError):  # an error only if a call needs that stage, which the whole graph decides
        return definition
    return replace(definition.with_tensors(new), script=None)
