"""When a result may be written over the array that it is computed from."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tecomp.ir.expr import ONE, ZERO, Read, Reduce
from tecomp.ir.function import Function
from tecomp.ir.graph import Compute, OpCall, Operation, Placeholder, Tensor, operations
from tecomp.ir.program import FunctionCall
from tecomp.ir.traverse import walk


def elementwise_sources(root: Operation, is_source: Callable[[Operation], bool]) -> dict[Tensor, bool] | None:
    """The sources that `root` reads through maps, each with whether only at the position that is being computed.

    None unless `root` and all on the way are maps: a reduction may keep its partial totals in the output.
    """
    ops = operations(root.outputs[:1], lambda op: () if op is not root and is_source(op) else op.inputs)
    aligned: dict[Tensor, bool] = dict.fromkeys(root.outputs, True)
    for op in reversed([op for op in ops if op is root or not is_source(op)]):
        nodes = walk(*op.expressions(), enter=lambda node: not node.pure)
        if not isinstance(op, Compute | OpCall) or any(isinstance(node, Reduce) for node in nodes):
            return None
        in_step = all(aligned.get(tensor, True) for tensor in op.outputs)
        for tensor in op.inputs:
            aligned[tensor] = in_step and aligned.get(tensor, True)
        for read in [node for node in nodes if isinstance(node, Read) and not _at_own_position(node, op)]:
            aligned[read.tensor] = False
    return {tensor: same for tensor, same in aligned.items() if tensor.op is not root and is_source(tensor.op)}


def _at_own_position(read: Read, op: Operation) -> bool:
    return len(read.args) == len(op.axes) and all(
        index is axis or (index is ZERO and size is ONE)
        for index, axis, size in zip(read.args, op.axes, op.domain, strict=True)
    )


def overwritable(step: FunctionCall) -> Sequence[Tensor]:
    """The inputs over which the step may write an output of the same dtype and shape."""
    return [step.argument[tensor] for tensor in _overwritable(step.function)]


def _overwritable(function: Function) -> Sequence[Tensor]:
    roots = {tensor.op for tensor in function.outputs}
    if function.script or len(roots) > 1:
        return ()
    sources = elementwise_sources(roots.pop(), lambda op: isinstance(op, Placeholder))
    return [tensor for tensor, aligned in (sources or {}).items() if aligned]
