"""The passes from a kernel's whole graph to the program that a call runs, in order. None depends on sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tecomp.contract import Contract
from tecomp.errors import deep_stack
from tecomp.ir.control import Control
from tecomp.ir.graph import Operation, Tensor, operations
from tecomp.ir.program import Program, verify_program
from tecomp.ir.script import Script
from tecomp.lowering import pipeline
from tecomp.transforms.alternation import alternate_buffers
from tecomp.transforms.axes.nests import loops_to_axes
from tecomp.transforms.buffers import plan_buffers
from tecomp.transforms.closing import whole_program
from tecomp.transforms.ordering import order_steps
from tecomp.transforms.outlining import outline
from tecomp.transforms.parallel_loops import share_loops
from tecomp.transforms.pruning import prune_outputs
from tecomp.transforms.repeats import merge_repeats
from tecomp.transforms.writes import write_in_place

# From graph to graph, before the contract.
LOOP_PASSES: tuple[Callable[[Sequence[Tensor]], list[Tensor]], ...] = (prune_outputs, loops_to_axes, alternate_buffers)
# From program to program, for the kernel and for each region.
PASSES: tuple[Callable[[Program], Program], ...] = (outline, write_in_place, order_steps, plan_buffers, share_loops)


def improve_graph(roots: Sequence[Tensor]) -> Sequence[Tensor]:
    with deep_stack:
        for run in LOOP_PASSES if any(isinstance(op, Control) for op in operations(roots)) else ():
            roots = run(roots)
        return merge_repeats(roots)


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
