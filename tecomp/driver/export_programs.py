"""The loop programs of a shared library: its variants, and the binder that checks a call and chooses among them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecomp.contract import Contract
from tecomp.driver.plan import Plan, plan
from tecomp.ir import make
from tecomp.ir.expr import Const, Expr, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import Let, Program
from tecomp.lowering.arguments import Layout
from tecomp.runtime.frames import FrameLayout
from tecomp.storage.definition import Definition
from tecomp.target import Target

MAX_SIZE_CLASSES = 8  # for dense arrays: trades the speed of rare sizes for export time and file size


class Programs(NamedTuple):
    frame: FrameLayout
    scalars: tuple[Var, ...]  # the variables in the argument list, then those that no array determines
    choice_slot: int  # holds the call's layout before `binder`, and the number of its variant after
    binder: Program
    variants: tuple[Program, ...]


def library_programs(definition: Definition, contract: Contract, target: Target) -> Programs:
    tensors = [*[arg for arg in contract.args if isinstance(arg, Tensor)], *contract.hidden]
    frame = FrameLayout(tensors, contract.variables)
    variants: list[Program] = []

    def add(layouts: Sequence[Layout], limit: int) -> Expr:
        classes = _SizeClasses(definition, contract, target, dict(zip(tensors, layouts, strict=True)), limit)
        number = classes.explore(len(variants))
        variants.extend([frame.fitted(each.program, each.strides) for each in classes.plans])
        return number

    # In the order of `enum layout` in export_support.c.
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


class _SizeClasses:
    """Walks the tree of the scheduler's questions. Every plan is right at every size, so any branch may be left out."""

    def __init__(
        self, definition: Definition, contract: Contract, target: Target, layouts: dict[Tensor, Layout], limit: int
    ) -> None:
        self._definition, self._contract, self._target, self._layouts = definition, contract, target, layouts
        self._limit = limit
        self.plans: list[Plan] = []

    def explore(self, first: int, forced: Sequence[bool] = ()) -> Expr:
        """Plan the classes whose answers begin with `forced`. Gives the number of a call's plan, from `first` up."""
        asked: list[tuple[Expr, bool]] = []

        def decide(condition: Expr, default: bool) -> bool:
            asked.append((condition, forced[len(asked)] if len(asked) < len(forced) else default))
            return asked[-1][1]

        script, auto, name = self._definition.script, self._definition.auto, self._definition.name
        number: Expr = Const(first + len(self.plans))
        self.plans.append(plan(self._contract, script, auto, self._target, self._layouts, decide, name))
        others = []
        for depth, (condition, answer) in list(enumerate(asked))[len(forced) :]:
            if len(self.plans) < self._limit:
                path = [*[reply for _, reply in asked[:depth]], not answer]
                others.append((make.negate(condition) if answer else condition, self.explore(first, path)))
        for departs, other in reversed(others):
            number = make.select(departs, other, number)
        return number
