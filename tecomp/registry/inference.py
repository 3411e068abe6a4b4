"""The shapes of results, with nothing compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tecomp.autodiff.size_facts import requirements
from tecomp.errors import ArgumentError, DefinitionError, public
from tecomp.frontends.python.results import FIXED_TYPES
from tecomp.frontends.python.trees import flatten
from tecomp.ir import graph
from tecomp.lang import te
from tecomp.lang.stages import as_function
from tecomp.ops.operands import as_tensor
from tecomp.registry.catalog import get_op
from tecomp.registry.context import run_shape_function
from tecomp.registry.op import Op
from tecomp.registry.unknowns import PartialShape, Unknowns


@public
def infer_shapes(what: Op | str | Callable[..., Any], /, *shapes: Any, **attrs: Any) -> list[PartialShape]:
    """The shape of each output of an op, or of a function of float32 tensors, on inputs of `shapes`.

    A size is an int, an expression, or None if it is unknown. An op's input shape may be None too: its rank is unknown.

    >>> tecomp.infer_shapes(tecomp.get_op("MatMul"), (3, None), (None, 5))
    [(3, 5)]
    >>> tecomp.infer_shapes(lambda x: x.sum(axis=1), (None, 4, te.var("n")))
    [(None, n)]
    """
    what = get_op(what) if isinstance(what, str) else what
    if not isinstance(what, Op):
        function = as_function(what, "the first argument of infer_shapes")
        if any(shape is None for shape in shapes):
            raise DefinitionError("infer_shapes needs the rank of each input of a function; write (None, None) for 2")
        return _traced(functools.partial(function, **attrs), shapes, ["float32"] * len(shapes))
    definition = what._definition
    signature, attrs = definition.signature, definition.signature.complete(attrs)
    if len(shapes) != len(signature.inputs):
        raise ArgumentError(f"{signature} takes {len(signature.inputs)} inputs, but got {len(shapes)} shapes")
    if definition.shape_fn:
        return run_shape_function(definition.shape_fn, signature, shapes, attrs)[0]
    if any(shape is None for shape in shapes):
        return [None] * len(signature.outputs)
    return _traced(functools.partial(what, **attrs), shapes, definition.input_dtypes()[0])


def _traced(function: Callable[..., Any], shapes: Sequence[Any], types: Sequence[str]) -> list[PartialShape]:
    unknowns, names = Unknowns(), [f"input{place}" for place in range(len(shapes))]
    inputs = map(te.placeholder, map(unknowns.shape, shapes, names), types, names)
    results = [as_tensor(leaf) for leaf in flatten(function(*inputs))[0] if not isinstance(leaf, FIXED_TYPES)]
    needs = requirements(graph.operations([result.node for result in results]))
    return unknowns.resolve([result.shape for result in results], needs)[0]
