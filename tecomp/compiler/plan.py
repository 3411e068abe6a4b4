"""From a function to the loops of one of its variants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tecomp.auto.questions import Decide
from tecomp.auto.scheduler import complete
from tecomp.contract.size_checks import facts_of
from tecomp.errors import deep_stack
from tecomp.ir import frame, make
from tecomp.ir.expr import Expr, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Operation, Tensor, operations
from tecomp.ir.loops import Buffer, Fail, If, Procedure
from tecomp.ir.script import Script
from tecomp.lazy import lazy
from tecomp.lowering.arguments import Layout, argument_buffers
from tecomp.lowering.assumptions import Assume, assume_nothing
from tecomp.lowering.pipeline import GPU_PASSES, PASSES, readable, run_passes
from tecomp.lowering.stages import lower_stages
from tecomp.runtime.frames import FunctionFrame
from tecomp.schedule.replay import replay
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage
from tecomp.target import Target


@dataclass(frozen=True, eq=False)
class Plan:
    """A function as scheduled for one layout of its arrays and one class of sizes."""

    function: Function
    schedule: Schedule
    layouts: tuple[Layout, ...]
    answers: tuple[Expr, ...]  # to the scheduler's questions: the conditions that define the class of sizes
    nests: Procedure
    stages: list[list[Stage]]  # of each top-level nest
    slots: FunctionFrame
    target: Target

    @lazy
    def optimized(self) -> Procedure:
        with deep_stack:
            return run_passes(self.nests, self.schedule.facts, GPU_PASSES if self.target.gpu else PASSES)

    def variant(self, conditions: Sequence[Expr]) -> Procedure:
        """Ready for code generation. It declines a call with other layouts, or one that fails the conditions."""
        accepted = make.all_of([self.slots.has_layouts(self.layouts), *conditions])
        guard = If(make.negate(accepted), (Fail(frame.OTHER_VARIANT),))
        return Procedure(self.nests.name, self.optimized.params, (guard, *self.optimized.body))

    def readable(self, name: str) -> Procedure:
        """The loops as they were scheduled, with the function's own parameters alone."""
        params: tuple[Buffer | Var, ...] = self.nests.params[: len(self.function.arrays) + len(self.function.variables)]
        with deep_stack:
            return readable(Procedure(name, params, self.nests.body), self.schedule.facts)

    @property
    def groups(self) -> tuple[tuple[Operation, ...], ...]:
        """The function's operations that each nest computes, inlined ones included."""
        stored = {stage for group in self.stages for stage in group}

        def inlined(op: Operation) -> list[Tensor]:
            stages = [(tensor, self.schedule.producers[tensor]) for tensor in op.inputs]
            return [tensor for tensor, stage in stages if stage.inlined and stage not in stored]

        own = [[stage.outputs[0] for stage in group if stage.number >= 0] for group in self.stages]
        return tuple([tuple(operations(tensors, inlined)) for tensors in own if tensors])


def plan(
    function: Function, target: Target, layouts: Sequence[Layout], decide: Decide, grant: Assume = assume_nothing
) -> Plan:
    """`decide(condition, default)` answers the scheduler's questions about sizes.

    The plan is right for every call that agrees with those answers that are not the default, and meets the
    conditions that `grant` lets it assume.
    """
    answers: dict[Expr, None] = {}

    def recorded(question: Expr, default: bool) -> bool:
        reply = decide(question, default)
        answers[question if reply else make.negate(question)] = None
        return reply

    def assume(condition: Expr) -> bool:
        granted = condition.free.issubset(function.variables) and grant(condition)
        if granted:
            answers[condition] = None
        return granted

    with deep_stack:
        slots = FunctionFrame(function)
        buffers = argument_buffers(function.arrays, layouts, slots.strides, lambda test: recorded(test, False))
        facts = facts_of(function.preconditions, function.unbounded)
        schedule = replay(function.script or Script(function.outputs, ()), facts)
        schedule.strides = {tensor: buffer.strides for tensor, buffer in buffers.items()}
        if function.in_place:
            schedule.keep_base(function.outputs[0])
        if function.auto:
            complete(schedule, function.outputs, target.device, recorded, function.frugal)
        callbacks = {op: make.add(slots.first_callback, number) for number, op in enumerate(function.callbacks)}
        body, stages = lower_stages(schedule, buffers, callbacks, target.device, assume)
        nests = Procedure("variant", (*buffers.values(), *slots.scalars), body)
        return Plan(function, schedule, tuple(layouts), tuple(answers), nests, stages, slots, target)


def typical_plan(function: Function, target: Target) -> Plan:
    """For large, contiguous arrays."""
    return plan(function, target, ["dense" for _ in function.arrays], lambda question, default: default)
