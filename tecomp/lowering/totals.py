"""What the loops of a reduction need on any device: its reducers, its packed operands, and the way out of a total."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.ir import dtypes, make
from tecomp.ir.expr import Expr, Reducer, Var
from tecomp.ir.loops import Block
from tecomp.ir.reducers import builtin_reducer, substituted
from tecomp.ir.traverse import combine, substitute_all, walk
from tecomp.lowering.nest import Cells, Nest


class Totals:
    def __init__(self, nest: Nest, output: Cells) -> None:
        assert nest.formula.reduction is not None
        self.nest, self.output, self.reduction = nest, output, nest.formula.reduction
        self.reducer = self.outermost = self.reduction.reducer
        if nest.stage.wide and self.reducer.kind == "sum" and dtypes.component(self.reduction.dtype) == "float32":
            self.outermost = builtin_reducer("sum", dtypes.widest(self.reduction.dtype))

    def _leaf(self, axis: Var) -> Var:
        if axis not in self.nest.standing_for:
            raise self.nest.stage.fail(f"{axis.name} was split or fused after a directive named it; name it last")
        return self.nest.standing_for[axis]

    def _packed(self) -> dict[Expr, Var]:
        """The operands that get a panel, each with the leaf at which that is filled."""
        formula, stage = self.nest.formula, self.nest.stage
        places = {operand: at for shared, at in stage.packs for operand in formula.operands(stage.roots_of[shared])}
        # One operand may hold another, which then needs no panel of its own.
        outermost = walk(*self.reduction.sources, enter=lambda node: node not in places)
        return {operand: self._leaf(at) for operand, at in places.items() if operand in outermost}

    def _finish(self, totals: Sequence[Expr]) -> Block:
        formula, at = self.nest.formula, self.nest.domain.at
        totals = self._as(self.reducer, totals)
        if self.reduction.init:
            totals = combine(self._in_loops(self.reducer), [at(value) for value in self.reduction.init], totals)
        values = {**self.nest.domain.values, **dict(zip(formula.results, totals, strict=True))}
        return self.output.store(substitute_all(formula.bodies, values))

    def _in_loops(self, reducer: Reducer) -> Reducer:
        return substituted(reducer, self.nest.domain.values)

    def _as(self, reducer: Reducer, values: Sequence[Expr]) -> list[Expr]:
        return [make.cast(value, like.dtype) for value, like in zip(values, reducer.identities, strict=True)]
