"""From a contract and a script to the loop program of one variant."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tecomp.auto.scheduler import complete
from tecomp.auto.sizes import Decide
from tecomp.compiler.explanation import explain
from tecomp.contract import Contract
from tecomp.errors import ScheduleError, deep_stack
from tecomp.ir.expr import Var
from tecomp.ir.graph import Operation, Tensor, operations
from tecomp.ir.loops import Procedure
from tecomp.ir.printer import format_procedure
from tecomp.lazy import lazy
from tecomp.lowering.arguments import Layout, argument_buffers
from tecomp.lowering.pipeline import readable, run_passes
from tecomp.lowering.program import lower_stages
from tecomp.schedule.replay import replay
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.script import Script
from tecomp.schedule.stage import Stage
from tecomp.target import Target


@dataclass(frozen=True, eq=False)
class Plan:
    """`nests` is the program as scheduled. Its parameters are the arrays, the contract's variables, then `strides`."""

    schedule: Schedule
    nests: Procedure
    strides: Mapping[Var, tuple[Tensor, int]]
    stages: list[list[Stage]]  # of each top-level nest

    @lazy
    def program(self) -> Procedure:
        """Ready for code generation."""
        with deep_stack:
            return run_passes(self.nests, self.schedule.facts)

    @property
    def loops(self) -> str:
        with deep_stack:
            return format_procedure(readable(self.nests, self.schedule.facts))

    @property
    def explanation(self) -> str:
        with deep_stack:
            return explain(self.schedule, self.stages, self.nests)

    @property
    def groups(self) -> tuple[tuple[Operation, ...], ...]:
        """The user's operations that each nest computes, inlined ones included."""
        stored = {stage for group in self.stages for stage in group}

        def inlined(op: Operation) -> list[Tensor]:
            stages = [(tensor, self.schedule.producers[tensor]) for tensor in op.inputs]
            return [tensor for tensor, stage in stages if stage.inlined and stage not in stored]

        own = [[stage.outputs[0] for stage in group if stage.number >= 0] for group in self.stages]
        return tuple([tuple(operations(tensors, inlined)) for tensors in own if tensors])


def plan(
    contract: Contract,
    script: Script | None,
    auto: bool,
    target: Target,
    layouts: Mapping[Tensor, Layout],
    decide: Decide,
    name: str,
) -> Plan:
    """`decide(condition, default)` answers the scheduler's questions about sizes.

    The plan is right for every call that agrees with those answers that are not the default.
    """
    with deep_stack:
        buffers, strides = argument_buffers(contract.arrays, layouts)
        steps = script if script and script.steps else Script(contract.outputs, ())
        schedule = replay(steps, contract.checked, contract.facts)
        schedule.strides = {tensor: buffer.strides for tensor, buffer in buffers.items()}
        for output in contract.outputs:
            if output not in schedule.producers:
                raise ScheduleError(
                    f"{output.name} is an argument but not in the schedule; give its op to create_schedule"
                )
        if auto:
            complete(schedule, contract.outputs, target, decide)
        body, stages = lower_stages(schedule, buffers, target)
        return Plan(
            schedule, Procedure(name, (*buffers.values(), *contract.variables, *strides), body), strides, stages
        )
