"""The passes from a scheduled loop program to one that code generation takes, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tecomp.arith.facts import Facts
from tecomp.ir.loops import Block, Procedure
from tecomp.lowering.carries import carry_recurrences
from tecomp.lowering.effort import estimate_effort
from tecomp.lowering.flatten import flatten
from tecomp.lowering.interleave import interleave_vectors
from tecomp.lowering.invariants import hoist_invariants
from tecomp.lowering.partition import partition
from tecomp.lowering.prefetch import prefetch
from tecomp.lowering.scratch import hoist_scratch
from tecomp.lowering.simplify import simplify
from tecomp.lowering.split_complex import split_complex
from tecomp.lowering.transposes import transpose_tiles
from tecomp.lowering.unroll import unroll
from tecomp.lowering.verify import verify

VERIFY = False  # tests turn it on

Pass = Callable[[Procedure, Facts], Procedure]


def _on_body(change: Callable[[Block], Block]) -> Pass:
    return lambda program, facts: replace(program, body=change(program.body))


def _with_facts(change: Callable[[Block, Facts], Block]) -> Pass:
    return lambda program, facts: replace(program, body=change(program.body, facts))


PASSES: tuple[Pass, ...] = (
    _on_body(flatten),
    _with_facts(simplify),
    _with_facts(hoist_invariants),
    _on_body(carry_recurrences),
    _on_body(transpose_tiles),
    _on_body(estimate_effort),
    _with_facts(partition),
    _on_body(interleave_vectors),
    _on_body(prefetch),
    lambda program, facts: split_complex(program),
    _on_body(hoist_scratch),
    _on_body(unroll),
)
# A thread of a GPU has no vectors, and the driver's compiler hoists and prefetches.
GPU_PASSES: tuple[Pass, ...] = (
    _on_body(flatten),
    _with_facts(simplify),
    lambda program, facts: split_complex(program),
    _on_body(unroll),
)


def run_passes(program: Procedure, facts: Facts, passes: Sequence[Pass] = PASSES) -> Procedure:
    """`facts` hold at every call."""
    for run in passes:
        program = run(program, facts)
        if VERIFY:
            verify(program)
    return program


def readable(program: Procedure, facts: Facts) -> Procedure:
    """The loops as they were scheduled, for people."""
    return replace(program, body=simplify(program.body, facts))
