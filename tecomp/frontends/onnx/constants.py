"""How a model's constants enter the graph. No other file knows."""

from __future__ import annotations

from typing import Any

from tecomp import ops
from tecomp.frontends.onnx.reading import Array
from tecomp.ir import graph
from tecomp.ir.expr import Const
from tecomp.lang.tensor import Tensor, wrap


def constant(array: Array, name: str = "constant") -> Tensor:
    """One number is written into the formulas, where it simplifies them. Anything larger keeps the array."""
    if array.size == 1:
        return ops.full(array.shape, array.item(), array.dtype)
    return wrap(graph.Constant(name, array).outputs[0])


def literal(tensor: Tensor) -> Const | None:
    """The number at every position of `tensor`, if its formula is one."""
    op = tensor.node.op
    body = op.bodies[tensor.node.index] if isinstance(op, graph.Compute) else None
    return body if isinstance(body, Const) else None


def stored_array(op: graph.Operation) -> Any:
    """The array that `constant` made `op` from, or None."""
    return op.array if isinstance(op, graph.Placeholder) else None
