"""The passes from a kernel's whole graph to the program that a call runs, in order. None depends on sizes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tecomp.contract import Contract
from tecomp.errors import deep_stack
from tecomp.ir.graph import Operation
from tecomp.ir.program import Program, verify_program
from tecomp.ir.script import Script
from tecomp.lowering import pipeline
from tecomp.transforms.buffers import plan_buffers
from tecomp.transforms.closing import whole_program
from tecomp.transforms.ordering import order_steps
from tecomp.transforms.outlining import outline
from tecomp.transforms.writes import write_in_place

PASSES: tuple[Callable[[Program], Program], ...] = (outline, write_in_place, order_steps, plan_buffers)


def make_program(
    contract: Contract, script: Script | None, auto: bool, recomputed: frozenset[Operation] = frozenset()
) -> Program:
    with deep_stack:
        program = replace(whole_program(contract.body, script, auto), recomputed=recomputed)
        for run in PASSES:
            program = _everywhere(run, program)
            if pipeline.VERIFY:
                verify_program(program)
        return program


def _everywhere(run: Callable[[Program], Program], program: Program) -> Program:
    regions = {op: tuple([_everywhere(run, region) for region in inner]) for op, inner in program.regions.items()}
    return run(replace(program, regions=regions))
