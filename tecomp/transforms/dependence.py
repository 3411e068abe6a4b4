"""When a result may be written over the array that it is computed from."""

from __future__ import annotations

from collections.abc import Container, Sequence

from tecomp.contract.size_checks import facts_of
from tecomp.ir import make
from tecomp.ir.expr import ONE, ZERO, Expr, Read, Reduce, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Compute, OpCall, Operation, Placeholder, Scatter, Tensor, operations
from tecomp.ir.program import FunctionCall, Step
from tecomp.ir.traverse import substitute_all, walk
from tecomp.schedule.stage import independent_axes

_MOST_FOLLOWED = 256  # reads on the way from a scatter to its base; past so many, a temporary is used


def elementwise_sources(root: Operation, stored: Container[Operation] = ()) -> dict[Tensor, bool] | None:
    """The inputs and `stored` tensors that `root` reads, each with whether only at the position being computed.

    None unless `root` and all on the way are maps: a reduction may keep its partial totals in the output.
    """

    def is_source(op: Operation) -> bool:
        return op is not root and (op in stored or isinstance(op, Placeholder))

    ops = operations(root.outputs[:1], lambda op: () if is_source(op) else op.inputs)
    aligned: dict[Tensor, bool] = dict.fromkeys(root.outputs, True)
    for op in reversed([op for op in ops if not is_source(op)]):
        nodes = walk(*op.expressions(), enter=lambda node: not node.pure)
        if not isinstance(op, Compute | OpCall) or any(isinstance(node, Reduce) for node in nodes):
            return None
        in_step = all(aligned.get(tensor, True) for tensor in op.outputs)
        for tensor in op.inputs:
            aligned[tensor] = in_step and aligned.get(tensor, True)
        for read in [node for node in nodes if isinstance(node, Read) and not _at_own_position(node, op)]:
            aligned[read.tensor] = False
    return {tensor: same for tensor, same in aligned.items() if is_source(tensor.op)}


def _at_own_position(read: Read, op: Operation) -> bool:
    return len(read.args) == len(op.axes) and all(
        index is axis or (index is ZERO and size is ONE)
        for index, axis, size in zip(read.args, op.axes, op.domain, strict=True)
    )


def reads_what_it_writes(function: Function, array: Tensor) -> bool:
    """Whether the function's scatter might read an element of `array` after writing the same one of its output."""
    op = function.outputs[0].op
    assert isinstance(op, Scatter)
    found = subscripts_read(op, array) if op.axes else []  # one element is written last of all
    if not found:
        return found is None
    facts = facts_of(function.preconditions, function.unbounded)
    others = [Var(axis.name) for axis in op.axes]  # the point that writes, which may be any
    for axis, size in zip((*op.axes, *others), op.domain * 2, strict=True):
        facts = facts.with_range(axis, ZERO, make.sub(size, 1))
    written = substitute_all(op.indices, dict(zip(op.axes, others, strict=True)))
    once_each = len(independent_axes(op)) == len(op.axes)

    def is_safe(read: Sequence[Expr]) -> bool:
        same = [a.pure and b.pure and facts.normal(a) == facts.normal(b) for a, b in zip(read, op.indices, strict=True)]
        apart = (a.pure and b.pure and facts.prove(make.ne(a, b)) for a, b in zip(read, written, strict=True))
        return (once_each and all(same)) or any(apart)

    return not all(map(is_safe, found))


def subscripts_read(root: Scatter, array: Tensor) -> list[tuple[Expr, ...]] | None:
    """At which its formulas read `array`, directly or through maps; None if that is too much to follow."""
    leads_there = {array}
    for op in operations(root.inputs):
        if not leads_there.isdisjoint(op.inputs):
            leads_there.update(op.outputs)
    pending, followed = [root.expressions()], dict[Read, None]()
    while pending:
        nodes = walk(*pending.pop(), enter=lambda node: not node.pure)
        new = [node for node in nodes if isinstance(node, Read) and node.tensor in leads_there and node not in followed]
        followed.update(dict.fromkeys(new))
        if len(followed) > _MOST_FOLLOWED or (new and any(isinstance(node, Reduce) for node in nodes)):
            return None
        for read in [read for read in new if read.tensor is not array]:
            op = read.tensor.op
            if not isinstance(op, Compute):
                return None
            pending.append(substitute_all(op.bodies, dict(zip(op.axes, read.args, strict=True))))
    return [read.args for read in followed if read.tensor is array]


def overwritable(step: Step) -> dict[Tensor, list[Tensor]]:
    """For each tensor that the step writes, the inputs over which it may be written if they are alike."""
    if isinstance(step, FunctionCall):
        return dict.fromkeys(step.writes, _overwritable_by_call(step))
    bases = {tensor: step.arrays[position] for tensor, position in step.in_place.items()}
    return {x: [bases[x]] if x in bases and step.arguments.count(bases[x]) == 1 else [] for x in step.writes}


def _overwritable_by_call(step: FunctionCall) -> list[Tensor]:
    function = step.function
    if function.in_place:
        base = step.arrays[0]
        also_read = [tensor for tensor in function.inputs[1:] if step.argument[tensor] is base]
        return [] if any(reads_what_it_writes(function, tensor) for tensor in also_read) else [base]
    roots = {tensor.op for tensor in function.outputs}
    if function.script or len(roots) > 1:
        return []
    sources = elementwise_sources(roots.pop())
    return [step.argument[tensor] for tensor, aligned in (sources or {}).items() if aligned]
