"""One trace of a `jit` function: its guards, its kernel, and the steps around that, as functions of the arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tecomp.api.kernel import Kernel
from tecomp.contract.arguments import variables_of, with_cells
from tecomp.errors import DefinitionError
from tecomp.frontends.python import aliasing, outside, tracing, unused
from tecomp.frontends.python.capture import NO_FAILURE, Capture, retrace
from tecomp.frontends.python.failures import raise_noted
from tecomp.frontends.python.inputs import PLURAL
from tecomp.frontends.python.memory import Memory
from tecomp.frontends.python.places import Store
from tecomp.frontends.python.results import Outputs
from tecomp.frontends.python.steps import Script, Step, gathered, itself
from tecomp.ir import graph, make
from tecomp.ir.control import Control
from tecomp.ir.expr import Var
from tecomp.lang import te
from tecomp.lang.tensor import wrap
from tecomp.ops import control
from tecomp.storage.definition import Definition


@dataclass(eq=False)
class Trace:
    """Its functions take the arguments, and give NotImplemented for a call that this trace does not serve."""

    kernel: Kernel
    run: Callable[..., Any]
    attempt: Callable[..., Any]  # quicker: it leaves the arrays' checks to the native entry, which declines odd ones
    typed_attempt: Callable[..., Any]  # also tests the number of the arguments, and their types
    may_broadcast: bool  # another trace could serve a call whose sizes this one refuses


def finished(capture: Capture, result: Any, name: str) -> tuple[Trace, Callable[[], Any]]:
    """The trace, and what completes the call that was traced, whose steps have already run."""
    stores, once = tracing.finish()
    memories = [view.root_memory for view in capture.inputs]
    written = [memory for memory in memories if memory.is_written]
    unused.keep_errors([outside.mirrored(result), [x.value for x in (*stores, *once)], [x.tensor for x in written]])
    if capture.effects and capture.has_size_formulas and not capture.options.pins_ones:
        raise retrace(pins_ones=True)  # a call that has drawn cannot turn to another trace
    call = Step(itself)
    outputs = Outputs(call, {_node(memory.tensor) for memory in written})
    failure = capture.status["failure"]
    checks = [] if failure is NO_FAILURE else [Step(raise_noted, outputs.stored(failure), tuple(capture.errors))]
    outputs.stored(capture.status["turn"])  # so that every draw is made
    assignments = [_assignment(store, outputs) for store in stores]
    counts = [_assignment(store, outputs) for store in once]
    returned = outputs.returned(result, name)  # last, since it may be the kernel's whole tuple
    outputs.close()
    kernel, operands = _kernel(capture, [x.node for x in outputs.tensors], written, name)
    call.function, call.operands = kernel, tuple(operands)
    late = [*[Step(_expect, guard, name) for guard in capture.expectations], *capture.handovers]

    def script(is_quick: bool, typed: bool = False) -> Callable[..., Any]:
        text = Script(capture.parameters, typed)
        guards = capture.guards if is_quick else [*capture.kernel_guards, *capture.guards, *_apart(memories)]
        text.check(guards, [step for step in operands if not step.drawn])
        text.compute([*capture.effects, *late])
        text.attempt(call, kernel._attempt if is_quick else kernel, may_decline=is_quick)
        text.compute([*checks, *assignments])
        return text.finish(returned)

    def complete() -> Any:
        return [step.value for step in (*late, call, *checks, *assignments, *counts, returned)][-1]

    can_decline = not capture.effects  # after a draw it is too late
    may_broadcast = capture.has_size_formulas and not capture.options.pins_ones
    return Trace(kernel, script(False), script(can_decline), script(can_decline, typed=True), may_broadcast), complete


def _node(tensor: Any) -> graph.Tensor:
    node: graph.Tensor = tensor.node
    return node


def _assignment(store: Store, outputs: Outputs) -> Step:
    return Step(store.function, store.owner, store.name, outputs.stored(store.value))


def _expect(holds: bool, name: str) -> None:
    if not holds:
        raise DefinitionError(
            f"a number that {name} drew is outside the range or the type that its use was compiled for"
        )


def _apart(memories: Sequence[Memory]) -> list[Step]:
    groups = [
        [x.source for x in memories if x.is_written == written and x.source and not x.source.drawn]
        for written in (True, False)
    ]
    return [Step(aliasing.are_apart, *map(gathered, groups))] if groups[0] else []


def _kernel(
    capture: Capture, outputs: list[graph.Tensor], written: Sequence[Memory], name: str
) -> tuple[Kernel, list[Step]]:
    """The kernel, and the steps that give its arguments. It takes every array, since it is what checks them."""
    memories = [view.root_memory for view in capture.inputs]
    given: dict[Any, Any] = {_node(memory.initial): memory.given for memory in memories}
    given |= {_node(memory.initial): copy for memory, copy in capture.retired}
    sizes = [size for tensor in given for size in tensor.shape if isinstance(size, Var)]
    plural = [graph.Requirement(make.le(PLURAL, size), "a size of 0 or 1 has its own trace") for size in sizes]
    bound = control.bind_sizes(list(map(wrap, [*outputs, *_own([_node(memory.tensor) for memory in written])])))
    roots = _requiring([tensor.node for tensor in bound], [*plural, *capture.requirements])
    news, updates = roots[: len(outputs)], roots[len(outputs) : len(outputs) + len(written)]
    operations = graph.operations(roots)
    given |= {tensor.node: step for tensor, step in capture.scalars.items() if tensor.node.op in set(operations)}
    used = variables_of((), with_cells(operations), name)
    given |= {var: capture.variables[var] for var in used if var.role == "number" and var in capture.variables}
    extra = roots[len(outputs) + len(written) :]
    pairs = tuple(zip([_node(memory.initial) for memory in written], updates, strict=True))
    return Kernel(Definition((*given, *news, *extra), None, True, "llvm", name, pairs)), list(given.values())


def _own(updates: Sequence[graph.Tensor]) -> list[graph.Tensor]:
    """Each array that is written needs a stage of its own, also after `a[:] = b[:] = c`."""
    own: dict[graph.Tensor, None] = {}
    for tensor in updates:
        is_taken = tensor in own or isinstance(tensor.op, graph.Placeholder)
        own[graph.copy_of(tensor, tensor.name).outputs[0] if is_taken else tensor] = None
    return list(own)


def _requiring(roots: list[graph.Tensor], requirements: Sequence[graph.Requirement]) -> list[graph.Tensor]:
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
