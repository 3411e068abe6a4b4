"""Gives a loop's stencil a second array, where it would write into the one that it reads.

`u[1:-1] = f(u[:-2], u[2:])` needs a temporary, which is then copied into `u`. Here the loop carries a twin of `u`,
writes into that, and has the two change places. `alternation` then removes the copies.
"""

from __future__ import annotations

from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.control import Loop, Region
from tecomp.ir.expr import TRUE, Read, Var
from tecomp.ir.graph import Scatter, Tensor, copy_of
from tecomp.ir.regions import stand_in, transplanted
from tecomp.transforms.dependence import subscripts_read


def with_twins(loop: Loop) -> Loop:
    """Its first outputs are those of `loop`."""
    for k in range(len(loop.outputs)):
        state, result = loop.body.parameters[k], loop.body.results[k]
        while isinstance(write := result.op, Scatter) and write.base and write.base is not state:
            result = write.base
        if isinstance(write, Scatter) and write.base is state and _is_sweep(write, state):
            loop = _with_twin(loop, k, write)
    return loop


def _is_sweep(op: Scatter, array: Tensor) -> bool:
    """Whether it sets all but margins of a fixed width, from neighbouring elements."""
    if op.combine != "set" or op.where is not TRUE or len(op.axes) != len(array.shape):
        return False
    for index, axis, extent, size in zip(op.indices, op.axes, op.domain, array.shape, strict=True):
        before, margins = (Poly.of(index) - axis).constant, (Poly.of(size) - extent).constant
        if before is None or margins is None or not 0 <= before <= margins:
            return False
    reads = subscripts_read(op, array) or ()
    return any((Poly.of(a) - b).constant for read in reads for a, b in zip(read, op.indices, strict=True))


def _with_twin(loop: Loop, k: int, sweep: Scatter) -> Loop:
    body, count = loop.body, len(loop.outputs)
    state, twin = body.parameters[k], stand_in(body.parameters[k])
    parts = sweep.domain, sweep.axes, sweep.indices, sweep.value, TRUE, sweep.location
    (swept,) = Scatter(sweep.name, twin, *parts, "set", sweep.distinct, sweep.requires).outputs
    if body.results[k].op is not sweep:  # else the margins never change
        swept = _with_margins(swept, state, sweep)
    results = transplanted(body.results, {**{x: x for x in body.parameters}, sweep.outputs[0]: swept})
    region = Region((*body.parameters[:count], twin, *body.parameters[count:]), (*results, state))
    start = loop.arguments[k]
    arguments = (*loop.arguments[:count], copy_of(start, start.name).outputs[0], *loop.arguments[count:])
    return Loop(loop.name, arguments, region, loop.index, loop.start, loop.stop, loop.step, loop.flag, loop.location)


def _with_margins(array: Tensor, source: Tensor, sweep: Scatter) -> Tensor:
    """`array`, with the elements of `source` that the sweep leaves out."""
    for place, (index, axis, extent) in enumerate(zip(sweep.indices, sweep.axes, sweep.domain, strict=True)):
        before = Poly.of(index) - axis
        for start, stop in ((Poly.of(0), before), (before + extent, Poly.of(array.shape[place]))):
            if (stop - start).constant:
                axes = [Var(each.name) for each in sweep.axes]
                domain = (*array.shape[:place], (stop - start).to_expr(), *array.shape[place + 1 :])
                at = (*axes[:place], make.add(axes[place], start.to_expr()), *axes[place + 1 :])
                parts = domain, axes, at, Read(source, at), TRUE, sweep.location
                (array,) = Scatter("margin", array, *parts, "set", distinct=True).outputs
    return array
