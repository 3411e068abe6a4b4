"""One trace of a `jit` function: its guards, its kernel, and the steps around that, as functions of the arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tecomp.api.kernel import Kernel
from tecomp.contract.arguments import variables_of, with_cells
from tecomp.driver.on_gpu import gpu_call
from tecomp.errors import DefinitionError, ShapeError
from tecomp.frontends.python import aliasing, outside, tracing, unused
from tecomp.frontends.python.capture import NO_FAILURE, Capture, retrace
from tecomp.frontends.python.failures import raise_noted
from tecomp.frontends.python.inputs import PLURAL
from tecomp.frontends.python.memory import Memory
from tecomp.frontends.python.places import Store
from tecomp.frontends.python.results import Outputs
from tecomp.frontends.python.roots import own_stages, requiring
from tecomp.frontends.python.steps import Script, Step, gathered, itself
from tecomp.ir import graph, make
from tecomp.ir.expr import Var
from tecomp.lang.tensor import wrap
from tecomp.ops import control
from tecomp.storage.definition import Definition


@dataclass(eq=False)
class Trace:
    """Its functions take the arguments, and give NotImplemented for a call that this trace does not serve."""

    kernel: Kernel
    run: Callable[..., Any]
    attempt: Callable[..., Any]  # quicker: it leaves the arrays' checks to the native entry, which declines odd ones
    call: Callable[..., Any]  # as `attempt`, for any arguments: it hands those that it does not serve to the fallback
    operands: Callable[..., Any]  # stops before the kernel, and gives its arguments
    notes: list[str]  # on what runs in Python
    may_broadcast: bool  # another trace could serve a call whose sizes this one refuses

    def accepts(self, operands: Sequence[Any]) -> bool:
        """Whether its kernel takes their sizes. Raises `ShapeError` if no trace would."""
        try:
            self.kernel._caller.measure(*operands)
        except ShapeError:
            if not self.may_broadcast:
                raise
            return False
        return True


class TracedCall(NamedTuple):
    """The rest of the call that was traced, whose steps have already run."""

    complete: Callable[[], Any]
    operands: Callable[[], Any]  # gives the kernel's arguments instead


def finished(capture: Capture, result: Any, name: str, fallback: Callable[..., Any]) -> tuple[Trace, TracedCall]:
    stores, once = tracing.finish()
    memories = [view.root_memory for view in capture.inputs]
    written = [memory for memory in memories if memory.is_written]
    unused.keep_errors([outside.mirrored(result), [x.value for x in (*stores, *once)], [x.tensor for x in written]])
    may_broadcast = _may_broadcast(capture, written)
    call = Step(itself)
    outputs = Outputs(call, {_node(memory.tensor) for memory in written})
    failure = capture.status["failure"]
    checks = [] if failure is NO_FAILURE else [Step(raise_noted, outputs.stored(failure), tuple(capture.errors))]
    outputs.stored(capture.status["turn"])  # so that every draw is made
    assignments = [_assignment(store, outputs) for store in stores]
    counts = [_assignment(store, outputs) for store in once]
    returned = outputs.returned(result, name)  # last, since it may be the kernel's whole tuple
    outputs.close()
    if capture.options.on_gpu and stores:
        raise DefinitionError(
            f"on a GPU, {name} cannot assign to a global, an attribute or a container; return the value"
        )
    kernel, operands = _kernel(capture, [x.node for x in outputs.tensors], written, name)
    call.function, call.operands = gpu_call(kernel) if capture.options.on_gpu else kernel, tuple(operands)
    late = [*[Step(_expect, guard, name) for guard in capture.expectations], *capture.handovers]

    given = gathered(operands)

    def opening(is_quick: bool, passes_on: bool = False) -> Script:
        text = Script(capture.parameters, fallback if passes_on else None)
        guards = capture.guards if is_quick else [*capture.kernel_guards, *capture.guards, *_apart(memories)]
        text.check(guards, [step for step in operands if not step.drawn])
        text.compute([*capture.effects, *late])
        return text

    def script(is_quick: bool, passes_on: bool = False) -> Callable[..., Any]:
        text = opening(is_quick, passes_on)
        text.attempt(call, kernel._attempt if is_quick else call.function, may_decline=is_quick)
        text.compute([*checks, *assignments])
        return text.finish(returned)

    def complete() -> Any:
        return [step.value for step in (*late, call, *checks, *assignments, *counts, returned)][-1]

    can_decline = not capture.effects  # after a draw it is too late
    scripts = script(False), script(can_decline), script(can_decline, passes_on=True), opening(False).finish(given)
    notes = [*capture.python_stages, *["Python draws random numbers before the kernel runs"] * bool(capture.effects)]
    traced = TracedCall(complete, lambda: [step.value for step in (*late, given)][-1])
    return Trace(kernel, *scripts, list(dict.fromkeys(notes)), may_broadcast), traced


def _may_broadcast(capture: Capture, written: Sequence[Memory]) -> bool:
    """Whether a call that fails on its shapes may turn to a trace in which sizes of 1 broadcast.

    It may not once it has drawn numbers, or written to an array. Then guards keep such sizes from this trace.
    """
    if capture.options.pins_ones or not capture.size_formulas:
        return False
    steps = graph.operations([*capture.made, *[_node(memory.tensor) for memory in written]]) if written else None
    fails_late = steps is not None and (capture.errors or any(op.is_opaque for op in steps))
    if not capture.effects and not fails_late:
        return True
    for size in capture.size_formulas:
        if (is_one := capture.step_of(make.eq(size, 1))) and (is_one.drawn or capture.fix(is_one)):
            raise retrace(pins_ones=True)
    return False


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
    bound = control.bind_sizes(list(map(wrap, [*outputs, *own_stages([_node(memory.tensor) for memory in written])])))
    roots = requiring([tensor.node for tensor in bound], [*plural, *capture.requirements])
    news, updates = roots[: len(outputs)], roots[len(outputs) : len(outputs) + len(written)]
    operations = graph.operations(roots)
    given |= {tensor.node: step for tensor, step in capture.scalars.items() if tensor.node.op in set(operations)}
    used = variables_of((), with_cells(operations), name)
    given |= {var: capture.variables[var] for var in used if var.role == "number" and var in capture.variables}
    extra = roots[len(outputs) + len(written) :]
    pairs = tuple(zip([_node(memory.initial) for memory in written], updates, strict=True))
    target = "cuda" if capture.options.on_gpu else "llvm"
    return Kernel(Definition((*given, *news, *extra), None, True, target, name, pairs)), list(given.values())
