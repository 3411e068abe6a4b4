"""The procedures of a shared library: its binder, its program, and the variants that no later call can add to."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecomp.auto.questions import Decide
from tecomp.compiler.binder import BINDER, binder
from tecomp.compiler.plan import Plan, plan
from tecomp.compiler.steps import RUN, lower_program
from tecomp.contract import Contract
from tecomp.ir import make
from tecomp.ir.expr import Expr, Var
from tecomp.ir.loops import Procedure
from tecomp.ir.program import Program
from tecomp.lowering.arguments import Layout
from tecomp.runtime.frames import CallFrame
from tecomp.target import Target

MAX_SIZE_CLASSES = 12  # of each dense function: trades the speed of rare sizes for export time and file size


class Procedures(NamedTuple):
    slots: CallFrame
    scalars: tuple[Var, ...]  # the variables in the argument list, then those that no array determines
    by_symbol: dict[str, Procedure]
    variants: list[list[str]]  # of each function, their symbols; the last that takes a call is the best for it


def library_procedures(contract: Contract, program: Program, target: Target) -> Procedures:
    slots = CallFrame(contract.arrays, contract.variables, contract.inner_variables)
    named, run = contract.binding(True).missing, lower_program(program, slots, target)
    by_symbol = {BINDER: binder(contract, slots, True, named, in_python=False), RUN: run}
    symbols: list[list[str]] = []
    for key, function in program.functions.items():
        symbols.append([])
        for layouts in _layouts(program, key):
            limit = MAX_SIZE_CLASSES if set(layouts) == {"dense"} else 1
            for chosen, conditions in _size_classes(functools.partial(plan, function, target, layouts), limit):
                symbols[-1].append(f"tecomp_variant{len(by_symbol)}")
                by_symbol[symbols[-1][-1]] = chosen.variant(conditions)
    return Procedures(slots, contract.binding(True, named).given, by_symbol, symbols)


def _layouts(program: Program, key: str) -> list[tuple[Layout, ...]]:
    """Those that a function may meet. Scratch is dense, and support.c gives all arguments one of three layouts."""
    found: dict[tuple[Layout, ...], None] = {}
    for buffers in [buffers for call, buffers in program.calls.items() if call.function.key == key]:
        ranks = [len(buffer.shape) if buffer in program.arrays else None for buffer in buffers]
        found[tuple(["dense" for _ in ranks])] = None
        found[tuple(["dense" if rank is None else (rank - 1,) if rank else () for rank in ranks])] = None
        found[tuple(["dense" if rank is None else () for rank in ranks])] = None
    return list(found)


def _size_classes(planner: Callable[[Decide], Plan], limit: int) -> list[tuple[Plan, list[Expr]]]:
    """Plans, each with the conditions under which it is better than those before it.

    The first takes the default answer to each of the scheduler's questions, and the others follow by how many
    answers they change. A plan is right wherever its changed answers hold, so those past `limit` are not missed.
    """
    classes = []
    pending: list[list[tuple[Expr, bool]]] = [[]]
    for forced in itertools.islice(pending, limit):
        asked: list[tuple[Expr, bool]] = []
        result = planner(functools.partial(_answer, forced, asked))
        classes.append((result, [each if holds else make.negate(each) for each, holds in forced]))
        for depth in range(len(forced), len(asked)):
            pending.append([*asked[:depth], (asked[depth][0], not asked[depth][1])])
    return classes


def _answer(forced: Sequence[tuple[Expr, bool]], asked: list[tuple[Expr, bool]], question: Expr, default: bool) -> bool:
    asked.append((question, forced[len(asked)][1] if len(asked) < len(forced) else default))
    return asked[-1][1]
