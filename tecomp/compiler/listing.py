"""A program for people to read: each of its functions as it is scheduled for large, contiguous arrays."""

from __future__ import annotations

from collections import Counter

from tecomp.arith.facts import Facts
from tecomp.codegen.gpu.host import HostModule
from tecomp.codegen.module import write_module
from tecomp.compiler.explanation import describe_buffer, explain
from tecomp.compiler.plan import typical_plan
from tecomp.errors import deep_stack
from tecomp.ir.graph import Operation
from tecomp.ir.printer import format_procedure
from tecomp.ir.program import Program, format_program
from tecomp.target import Target


class Listing:
    def __init__(self, program: Program, target: Target) -> None:
        self._program, self._target = program, target
        self._plans = {key: typical_plan(function, target) for key, function in program.functions.items()}

    def loops(self) -> str:
        program = self._program
        with deep_stack:
            texts = [format_procedure(plan.readable(program.names[key])) for key, plan in self._plans.items()]
            return "\n\n".join([*texts, *[format_program(program)] * (len(program.steps) > 1 or bool(program.regions))])

    def llvm(self) -> str:
        """For a GPU, that of the kernels."""
        variants = [plan.variant(plan.answers) for plan in self._plans.values()]
        module = write_module({f"tecomp_variant{number}": each for number, each in enumerate(variants)}, self._target)
        return (module.device if isinstance(module, HostModule) else module).text()

    def explanation(self) -> str:
        program, calls = self._program, Counter([step.function.key for step in self._program.calls])
        with deep_stack:
            stories = {key: explain(plan.schedule, plan.stages, plan.nests) for key, plan in self._plans.items()}
            if len(program.steps) == 1 and not program.scratch and not program.regions:
                return "\n".join(*stories.values())
            lines = []
            for key, story in stories.items():
                times = "once" if calls[key] == 1 else f"{calls[key]} times"
                used = "in the program" if program.regions else "called"
                lines += [f"function {program.names[key]}, {used} {times}:", *[f"  {line}" for line in story]]
            shared = [f"  {describe_buffer(buffer, Facts())}" for part in program.programs for buffer in part.scratch]
            lines += [format_program(program)] * bool(program.regions)
            return "\n".join([*lines, "scratch between functions:" + ("" if shared else " none"), *shared])

    def groups(self) -> list[list[Operation]]:
        """The user's operations that each loop nest computes, in the order in which the nests run."""
        groups = []
        for step in self._program.calls:
            plan = self._plans[step.function.key]
            own = dict(zip(plan.function.operations, step.function.operations, strict=True))
            groups += [[step.origins[own[op]] for op in group if own.get(op) in step.origins] for group in plan.groups]
        return groups
