"""The backward pass over a whole graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tecomp.autodiff import zeros
from tecomp.autodiff.control import differentiate_control
from tecomp.autodiff.cotangents import CarriedCotangents, Cotangents
from tecomp.autodiff.formulas import active_nodes, differentiate_stage
from tecomp.autodiff.scans import differentiate_scan
from tecomp.autodiff.size_facts import requirements, size_facts
from tecomp.autodiff.stages import Maker
from tecomp.errors import DefinitionError, GradientError, public
from tecomp.ir import dtypes, graph, make
from tecomp.ir.control import Control, Region
from tecomp.ir.expr import Const, Read
from tecomp.lang.expr import describe
from tecomp.lang.tensor import Tensor, tensor_nodes, wrap
from tecomp.ops.operands import as_tensor
from tecomp.ops.precision import working
from tecomp.ops.reductions import CANCELLING_TAG
from tecomp.ops.sizes import Needs

# From an op call and the cotangents of its outputs, those of its arguments.
Pullback: TypeAlias = Callable[[graph.OpCall, Sequence[graph.Tensor]], Sequence[graph.Tensor | None]]


@public
def gradient(output: Tensor, inputs: Any, head: Any = None) -> list[Tensor]:
    """For each of `inputs`, the gradient of `sum(output * head)`; `head` defaults to ones.

    Each is an ordinary tensor with its input's shape and dtype, and can be differentiated again.

    >>> A = te.placeholder((3,), name="A")
    >>> (dA,) = te.gradient(te.compute((3,), lambda i: A[i] * A[i]), [A])
    >>> tecomp.build([A, dA])(np.array([1, 2, 3], "float32"))
    array([2., 4., 6.], dtype=float32)
    """
    if not isinstance(output, Tensor):
        raise DefinitionError(f"gradient needs one tensor to differentiate, but got {describe(output)}")
    sources = tensor_nodes(inputs, "the inputs of gradient")
    return [wrap(node) for node in pull_back([output.node], [None if head is None else as_tensor(head).node], sources)]


def pull_back(
    outputs: Sequence[graph.Tensor], heads: Sequence[graph.Tensor | None], inputs: Sequence[graph.Tensor]
) -> list[graph.Tensor]:
    """The vector-Jacobian product for each input. A head of None is ones."""
    for tensor in (*outputs, *inputs):
        if not dtypes.is_float(tensor.dtype):
            raise GradientError(f"{tensor.op.label} is {tensor.dtype}, but only real floats have gradients")
    forward = graph.operations(outputs)
    ops = graph.operations(outputs, differentiated_inputs)
    refuse_hidden_inputs(ops, inputs)
    cotangents, needs = Cotangents(_active_tensors(ops, inputs), size_facts(forward)), requirements(forward)
    for output, head in zip(outputs, heads, strict=True):
        seed = _seed(output, head, needs, cotangents.maker(output.name, output.op))
        cotangents.add_whole(output, seed, zeros.unless_zero if head else zeros.always)
    found = _sweep(ops, cotangents, inputs)
    taken = {tensor for op in graph.operations([*outputs, *filter(None, heads)]) for tensor in op.outputs}
    results: list[graph.Tensor] = []
    for tensor in inputs:
        maker = cotangents.maker(tensor.name, tensor.op)
        result = found.get(tensor) or maker.compute(tensor.shape, lambda *_: Const(0, "float32"), needs)
        shared = result in taken or isinstance(result.op, graph.Placeholder)
        results.append(like(tensor, result, maker, copy=shared))
        taken.add(results[-1])
    return results


def _sweep(
    ops: Sequence[graph.Operation], cotangents: Cotangents, inputs: Sequence[graph.Tensor]
) -> dict[graph.Tensor, graph.Tensor]:
    """The cotangents of those `inputs` that have any."""
    found: dict[graph.Tensor, graph.Tensor] = {}
    wanted = set(inputs)
    for op in reversed(ops):
        for tensor in op.outputs:
            if tensor in wanted and (cotangent := cotangents.take(tensor)):
                found[tensor] = cotangent
                cotangents.add_whole(tensor, cotangent)
        try:
            _differentiate(op, cotangents)
        except GradientError as error:
            raise _blamed_on_op(error, op, ops) from None
    return found


class _Regions:
    """This pass, as `control` applies it to the graph of a region."""

    @staticmethod
    def active(region: Region, inputs: Sequence[graph.Tensor]) -> set[graph.Tensor]:
        return _active_tensors(graph.operations(region.results, differentiated_inputs), inputs)

    @staticmethod
    def pull_back(
        region: Region, seeds: Sequence[tuple[graph.Tensor, graph.Tensor]], inputs: Sequence[graph.Tensor]
    ) -> dict[graph.Tensor, graph.Tensor]:
        ops = graph.operations([*region.parameters, *region.results], differentiated_inputs)
        cotangents = CarriedCotangents(_active_tensors(ops, inputs), size_facts(region.operations))
        for tensor, head in seeds:
            cotangents.add_whole(tensor, head)
        return _sweep(ops, cotangents, inputs)


def rule_of(op: graph.Operation) -> Pullback | None:
    rule: Pullback | None = op.definition.pullback if isinstance(op, graph.OpCall) and op.definition else None
    return rule


def differentiated_inputs(op: graph.Operation) -> tuple[graph.Tensor, ...]:
    return op.arguments if isinstance(op, graph.OpCall) and rule_of(op) else op.inputs


def _kernel(op: graph.OpCall) -> list[graph.Operation]:
    """What `op` computes from its arguments, and whatever else that reads."""
    roots = [result for result in op.results if result not in op.arguments]
    return graph.operations(roots, lambda stage: [x for x in stage.inputs if x not in op.arguments])


def refuse_hidden_inputs(ops: Sequence[graph.Operation], inputs: Sequence[graph.Tensor]) -> None:
    """The backward pass would not meet these inputs, and their gradients would wrongly be zero."""
    owners = {tensor.op: tensor for tensor in inputs}
    for op in ops:
        if isinstance(op, graph.Scan):
            inner, reason = [*op.cell, *[state.op for state in op.states]], "exists only one step at a time inside"
        elif isinstance(op, graph.OpCall) and rule_of(op):
            inner, reason = _kernel(op), "is read by the kernel, but is unknown to the registered gradient, of"
        else:
            continue
        for stage in inner:
            if stage in owners:
                raise GradientError(f"there is no gradient for {owners[stage].name}, which {reason} {op.label}")


def _active_tensors(ops: Sequence[graph.Operation], inputs: Sequence[graph.Tensor]) -> set[graph.Tensor]:
    active = set(inputs)
    for op in ops:
        if active.isdisjoint(differentiated_inputs(op)):
            continue
        if not isinstance(op, graph.Compute):
            active.update([tensor for tensor in op.outputs if dtypes.kind(tensor.dtype) in "fc"])
        elif op.tag != CANCELLING_TAG:
            nodes = active_nodes(op.bodies, active)
            active.update([tensor for tensor, body in zip(op.outputs, op.bodies, strict=True) if body in nodes])
    return active


def _seed(
    output: graph.Tensor, head: graph.Tensor | None, needs: Sequence[graph.Requirement], maker: Maker
) -> graph.Tensor:
    dtype = working(output.dtype)
    if head is None:
        return maker.compute(output.shape, lambda *_: Const(1, dtype), needs)
    if dtypes.is_complex(head.dtype):
        raise GradientError(f"the head {head.name} is {head.dtype}, but only real floats have gradients")
    fit = Needs("gradient")
    fit.equal_shapes(wrap(head).shape, wrap(output).shape, f"the head must have the shape of {output.name}")
    if not needs and not fit.requirements:
        return head
    return maker.compute(output.shape, lambda *i: make.cast(Read(head, i), dtype), [*needs, *fit.requirements])


def _differentiate(op: graph.Operation, cotangents: Cotangents) -> None:
    if isinstance(op, graph.Compute | graph.Scatter):
        differentiate_stage(op, cotangents)
    elif isinstance(op, graph.Scan):
        differentiate_scan(op, cotangents)
    elif isinstance(op, Control):
        differentiate_control(op, cotangents, _Regions)
    elif not cotangents.active.isdisjoint(differentiated_inputs(op)):
        heads = {output: head for output in op.outputs if (head := cotangents.take(output))}
        if heads and isinstance(op, graph.OpCall):
            _differentiate_call(op, heads, cotangents)
        elif heads:
            raise GradientError(f"{op.label} has no gradient: it is a callback")


def _differentiate_call(op: graph.OpCall, heads: Mapping[graph.Tensor, graph.Tensor], cotangents: Cotangents) -> None:
    rule, maker = rule_of(op), cotangents.maker(op.name, op)
    if rule is None:
        for output, head in heads.items():
            cotangents.add_whole(op.results[output.index], head)
        return
    given = [like(x, heads.get(x) or maker.filled(x.shape, 0, x.dtype), maker) for x in op.outputs]
    for argument, cotangent in zip(op.arguments, rule(op, given), strict=True):
        if cotangent is not None:
            cotangents.add_whole(argument, cotangent)


def _blamed_on_op(error: GradientError, stage: graph.Operation, ops: Sequence[graph.Operation]) -> GradientError:
    for op in ops:
        if isinstance(op, graph.OpCall) and stage in _kernel(op):
            return GradientError(f"the op {op.label} needs tecomp.register_gradient, since {error}")
    return GradientError(f"{error}; make it the kernel of an op, and give that one with tecomp.register_gradient")


def like(tensor: graph.Tensor, cotangent: graph.Tensor, maker: Maker, copy: bool = False) -> graph.Tensor:
    """`cotangent` with the dtype of `tensor`, and the very formulas of its sizes."""
    if not copy and (cotangent.shape, cotangent.dtype) == (tensor.shape, tensor.dtype):
        return cotangent
    return maker.compute(tensor.shape, lambda *i: make.cast(Read(cotangent, i), tensor.dtype))
