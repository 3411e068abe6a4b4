"""Small sizes that pay for unrolling. Each usual value of one gets a variant in which it is a constant."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tecomp.arith.polynomial import Poly
from tecomp.auto.maps import MANY_ROWS, SHORT_ROW
from tecomp.auto.sizes import Decide, Sizes
from tecomp.ir import make
from tecomp.ir.expr import Const, Expr, Var
from tecomp.ir.graph import Compute
from tecomp.ir.traverse import reads
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage

_USUAL_WINDOWS = (3, 1, 5, 7, 2)
_USUAL_ROWS = (3, 2, 4, 1)


def pin_sizes(schedule: Schedule, stages: Sequence[Stage], decide: Decide) -> None:
    sizes = Sizes(schedule.facts, decide)

    def pin(size: Expr, values: Iterable[int]) -> None:
        size = schedule.facts.simplify(size)
        if isinstance(size, Var) and (value := sizes.pin(size, values)):
            schedule.facts = schedule.facts.with_aliases({size: Const(value)})

    stages = [stage for stage in stages if not stage.scheduled]
    for stage in stages:
        for size in _windows(stage):
            pin(size, _USUAL_WINDOWS)
    maps = [stage for stage in stages if isinstance(stage.op, Compute) and not stage.spans]
    shapes = dict.fromkeys([tensor.shape for stage in maps for tensor in (*stage.outputs, *stage.inputs)])
    for *outer, row in [shape for shape in shapes if len(shape) > 1]:
        is_variable = isinstance(schedule.facts.simplify(row), Var)
        if is_variable and sizes.few_and_long(row, SHORT_ROW, make.product(outer), MANY_ROWS):
            pin(row, _USUAL_ROWS)
    for stage in [stage for stage in stages if len(stage.spans) == 1 and len(stage.shape) > 1]:
        *outer, rows, columns = stage.shape
        (depth,) = sizes.of_reduction(stage)
        shared = any(not read.free >= {*stage.axes} for read in reads(*stage.bodies) if stage.spans[0].var in read.free)
        count = make.product([*outer, rows])
        if shared and sizes.few_and_long(make.maximum(columns, depth), SHORT_ROW, count, MANY_ROWS):
            small = bool(outer) and sizes.at_most(rows, SHORT_ROW)
            for size in (depth, columns, rows)[: 2 + small]:
                pin(size, _USUAL_ROWS)


def _windows(stage: Stage) -> list[Expr]:
    """The fixed lengths of the reduce axes that slide with a data axis."""
    found = []
    for var, start, stop in stage.spans:
        indices = [index for read in reads(*stage.bodies) for index in read.args if var in index.free]
        if any(not index.free.isdisjoint(stage.axes) for index in indices):
            found.append(Poly.of(make.sub(stop, start)).to_expr())
    return [size for size in found if size.free.isdisjoint(stage.roots_of)]
