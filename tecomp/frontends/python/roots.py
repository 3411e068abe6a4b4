"""Readies the last tensors of a trace to be a kernel's outputs."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.ir import graph
from tecomp.ir.control import Control
from tecomp.lang import te


def own_stages(updates: Sequence[graph.Tensor]) -> list[graph.Tensor]:
    """Each array that is written needs a stage of its own, also after `a[:] = b[:] = c`."""
    own: dict[graph.Tensor, None] = {}
    for tensor in updates:
        is_taken = tensor in own or isinstance(tensor.op, graph.Placeholder)
        own[graph.copy_of(tensor, tensor.name).outputs[0] if is_taken else tensor] = None
    return list(own)


def requiring(roots: list[graph.Tensor], requirements: Sequence[graph.Requirement]) -> list[graph.Tensor]:
    """Put `requirements` on the root that is computed last. Nothing reads it, so a twin can take its place."""
    if not roots:  # the kernel still tells this trace's calls from others
        return [te.compute((0,), lambda i: i, requires=list(requirements)).node]
    if not requirements:
        return roots
    order = {op: place for place, op in enumerate(graph.operations(roots))}
    last = max(roots, key=lambda root: order[root.op])
    op = last.op
    if isinstance(op, graph.Compute | graph.Scatter | Control):
        twin = op.rebuilt(graph.Rewriting(op.expressions(), tuple, tuple))
        replacements = dict(zip(op.outputs, twin.outputs, strict=True))
    else:
        twin = graph.copy_of(last, last.name)
        replacements = {last: twin.outputs[0]}
    twin.requires = (*requirements, *op.requires)
    return [replacements.get(root, root) for root in roots]
