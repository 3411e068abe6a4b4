"""The loops of a stage that carries a scan: its first step, then the others, with the last values held between them."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.ir import make
from tecomp.ir.expr import ZERO, Expr
from tecomp.ir.loops import Allocate, Block, Buffer, For, scratch
from tecomp.ir.traverse import substitute, substitute_all
from tecomp.lowering.nest import Cells, Nest, bind
from tecomp.schedule.stage import Carry


def carrying_loops(nest: Nest, carry: Carry, buffers: Sequence[Buffer]) -> Block:
    stage, (*finals, start, update) = nest.stage, nest.formula.bodies
    if nest.target.is_gpu:
        raise stage.fail("carry is for a CPU; on a GPU, schedule the scan's parts")
    if carry.axis not in nest.leaves or carry.axis in stage.kinds or carry.axis in nest.hosting:
        raise stage.fail(f"the steps of {carry.axis.name} follow each other; only reorder that axis")
    position = nest.leaves.index(carry.axis)
    inner, last = nest.leaves[position + 1 :], make.sub(nest.domain.extent[carry.axis], 1)
    is_small = all(map(nest.is_bounded, inner))
    buffer = scratch(
        f"{stage.name}.last", start.dtype, nest.shape(inner), "registers" if is_small else "scratch", bool(nest.lane)
    )
    held = Cells((buffer,), nest.indices(inner))

    def step(formula: Expr, number: Expr) -> Block:
        values = {**nest.domain.values, carry.axis: make.sub(last, number) if carry.backwards else number}
        lets, (current,) = bind("current", [substitute(formula, {**values, carry.previous: held.load()[0]})])
        output = Cells(tuple(buffers), substitute_all(stage.axes, values))
        stores = output.store(substitute_all(finals, {**values, carry.current: current}))
        return nest.wrap(nest.loops(inner, position + 1), (*lets, *held.store([current]), *stores))

    later = For(nest.var[carry.axis], last, step(update, make.add(nest.var[carry.axis], 1)))
    return nest.wrap(nest.loops(nest.leaves[:position], 0), (Allocate(buffer), *step(start, ZERO), later))
