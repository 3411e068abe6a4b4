"""The loop programs of a shared library: its variants, and the binder that checks a call and chooses among them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecomp.auto.sizes import Decide
from tecomp.compiler.plan import Plan, plan
from tecomp.contract import Contract
from tecomp.ir import make
from tecomp.ir.expr import Const, Expr, Var
from tecomp.ir.loops import Let, Procedure
from tecomp.lowering.arguments import Layout
from tecomp.runtime.frames import FrameLayout
from tecomp.storage.definition import Definition
from tecomp.target import Target

MAX_SIZE_CLASSES = 12  # for dense arrays: trades the speed of rare sizes for export time and file size


class Programs(NamedTuple):
    frame: FrameLayout
    scalars: tuple[Var, ...]  # the variables in the argument list, then those that no array determines
    choice_slot: int  # holds the call's layout before `binder`, and the number of its variant after
    binder: Procedure
    variants: tuple[Procedure, ...]


def library_programs(definition: Definition, contract: Contract, target: Target) -> Programs:
    tensors = contract.arrays
    frame = FrameLayout(tensors, contract.variables)
    variants: list[Procedure] = []

    def add(layouts: Sequence[Layout], limit: int) -> Expr:
        """Plan the variants for these layouts. Gives the number of the one for a call's sizes."""

        def planner(decide: Decide) -> Plan:
            by_tensor = dict(zip(tensors, layouts, strict=True))
            return plan(contract, definition.script, definition.auto, target, by_tensor, decide, definition.name)

        number: Expr = Const(len(variants))
        for result, condition in _size_classes(planner, limit):
            number = make.select(condition, len(variants), number)
            variants.append(frame.fitted(result.program, result.strides))
        return number

    # In the order of `enum layout` in support.c.
    dense = add(["dense"] * len(tensors), MAX_SIZE_CLASSES)
    rows = add([(len(tensor.shape) - 1,) if tensor.shape else () for tensor in tensors], 1)
    general = add([()] * len(tensors), 1)
    layout = frame.load(frame.notes)
    choice = make.select(make.eq(layout, 0), dense, make.select(make.eq(layout, 1), rows, general))

    binding = contract.binding(True, contract.binding(True).missing)
    body = (
        *[
            Let(size, frame.load(slot))
            for tensor, sizes in binding.sizes.items()
            for size, slot in zip(sizes, frame.sizes[tensor], strict=True)
        ],
        *[Let(var, frame.load(frame.variable[var], var.dtype)) for var in binding.given],
        *binding.statements(search=True),
        *[frame.store(slot, var) for var, slot in frame.variable.items()],
        frame.store(frame.notes, choice),
    )
    return Programs(frame, binding.given, frame.notes, frame.scalar_program("bind", body), tuple(variants))


def _size_classes(planner: Callable[[Decide], Plan], limit: int) -> list[tuple[Plan, Expr]]:
    """Plans, each with the condition under which it is better than those before it.

    The first takes the default answer to each of the scheduler's questions, and the others follow by how many
    answers they change. A plan is right wherever its changed answers hold, so those past `limit` are not missed.
    """
    classes: list[tuple[Plan, Expr]] = []
    pending: list[list[tuple[Expr, bool]]] = [[]]
    for forced in itertools.islice(pending, limit):
        asked: list[tuple[Expr, bool]] = []
        result = planner(functools.partial(_answer, forced, asked))
        classes.append((result, make.all_of([each if holds else make.negate(each) for each, holds in forced])))
        for depth in range(len(forced), len(asked)):
            pending.append([*asked[:depth], (asked[depth][0], not asked[depth][1])])
    return classes


def _answer(forced: Sequence[tuple[Expr, bool]], asked: list[tuple[Expr, bool]], question: Expr, default: bool) -> bool:
    asked.append((question, forced[len(asked)][1] if len(asked) < len(forced) else default))
    return asked[-1][1]
