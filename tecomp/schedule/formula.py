"""What a stage computes once inlined stages are written into it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.formulas import FormulaSimplifier
from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ZERO, Call, Expr, Read, Reduce, Reinterpret, Var
from tecomp.ir.graph import Compute, sole_reduction
from tecomp.ir.traverse import replace, rewrite_all, substitute, walk
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage


class Formula(NamedTuple):
    """`bodies` read the values of the stage's reduction, if it has one, as the variables `results`."""

    bodies: tuple[Expr, ...]
    reduction: Reduce | None
    results: tuple[Var, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.bodies, self.reduction) if self.reduction else self.bodies


def fuse_multiplies(bodies: Sequence[Expr]) -> tuple[Expr, ...]:
    """Decide which multiplies fuse with an add. It is done on each stage's own formula, before anything moves, so
    that an element has one value wherever it is computed."""
    uses = Counter([arg for node in walk(*bodies) for arg in node.args])
    fusable = {node for node, count in uses.items() if count == 1 and isinstance(node, Call) and node.op == "mul"}

    def rule(old: Expr, new: Expr) -> Expr:
        if isinstance(new, Call) and new.op in ("add", "sub") and dtypes.is_float(new.dtype):
            for side in (1, 0):
                if old.args[side] in fusable:
                    (a, b), addend = new.args[side].args, new.args[1 - side]
                    if new.op == "sub":
                        a, addend = (Call("neg", a), addend) if side else (a, Call("neg", addend))
                    return Call("fma", a, b, addend)
        return new

    return rewrite_all(bodies, rule) if fusable else tuple(bodies)


def stage_facts(facts: Facts, stage: Stage) -> Facts:
    """What holds at every point of a stage."""
    for axis, size in zip(stage.axes, stage.shape, strict=True):
        facts = facts.with_range(axis, ZERO, make.sub(size, 1))
    return facts


class Inliner:
    """Expands reads of inlined stages. It remembers them, so make a new one after any directive that inlines."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._elements: dict[Expr, Expr] = {}

    def expand(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return rewrite_all(roots, lambda old, new: self._element(new), enter=lambda node: not node.pure)

    def _element(self, node: Expr) -> Expr:
        stage = self._schedule.producers.get(node.tensor) if isinstance(node, Read) else None
        if stage is None or not stage.inlined:
            return node
        assert isinstance(node, Read)
        node = Read(node.tensor, [Poly.of(index).to_expr() for index in node.args])
        if node not in self._elements:
            body = fuse_multiplies(stage.bodies)[stage.outputs.index(node.tensor)]
            value = self.expand([substitute(body, dict(zip(stage.axes, node.args, strict=True)))])[0]
            if isinstance(value, Call) and value.op == "mul" and dtypes.kind(value.dtype) in "fc":
                value = Call("rounded", value)
            elif isinstance(value, Call) and value.dtype == dtypes.INDEX:
                value = Reinterpret(value, dtypes.INDEX)  # it may wrap, so index arithmetic must not look inside
            self._elements[node] = value
        return self._elements[node]

    def formula(self, stage: Stage) -> Formula:
        bodies = fuse_multiplies(stage.bodies) if isinstance(stage.op, Compute) else stage.bodies
        reduction = sole_reduction(bodies) if stage.reduction else None
        results: tuple[Var, ...] = ()
        if reduction:
            results = tuple([Var(reduction.reducer.name, source.dtype) for source in reduction.sources])
            values: dict[Expr, Expr] = {reduction.value(index): var for index, var in enumerate(results)}
            bodies = (*[replace(body, values) for body in bodies], reduction)
        simplifier = FormulaSimplifier(stage_facts(self._schedule.facts, stage))
        bodies = tuple([simplifier.value(body) for body in self.expand(bodies)])
        if reduction is None:
            return Formula(bodies, None, ())
        assert isinstance(bodies[-1], Reduce)
        return Formula(bodies[:-1], bodies[-1], results)
