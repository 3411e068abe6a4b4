"""Small sizes that pay for unrolling. Each usual value of one gets a variant in which it is a constant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tecomp.arith.polynomial import Poly
from tecomp.auto.budgets import USUAL_ROWS, USUAL_STEPS, USUAL_WINDOWS
from tecomp.auto.machine import NEAR_ELEMENTS, TASK
from tecomp.auto.maps import SHORT_ROW
from tecomp.auto.questions import Decide, SizeQuestions
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Const, Expr, Var
from tecomp.ir.graph import Compute, Tensor
from tecomp.ir.traverse import reads
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage


def pin_sizes(schedule: Schedule, stages: Sequence[Stage], decide: Decide) -> None:
    sizes, stages = SizeQuestions(schedule.facts, decide), [stage for stage in stages if not stage.scheduled]
    kinds = ((_windows, USUAL_WINDOWS), (_rows, USUAL_ROWS), (_matrices, USUAL_ROWS), (_steps, USUAL_STEPS))
    for find, values in kinds:
        for stage in stages:
            for size in map(schedule.facts.simplify, find(stage, sizes)):
                if isinstance(size, Var) and size not in stage.roots_of and (value := sizes.pin(size, values)):
                    schedule.facts = schedule.facts.with_aliases({size: Const(value)})


def bound_rows(schedule: Schedule, stages: Sequence[Stage], decide: Decide, vector_bytes: int) -> None:
    """Many rows that each fit one vector get a variant that knows it, and so has no loops along them."""
    sizes, tensors = SizeQuestions(schedule.facts, decide), list[Tensor]()
    for stage in [stage for stage in stages if not stage.scheduled and isinstance(stage.op, Compute)]:
        tensors += stage.outputs if not stage.spans else stage.inputs if len(stage.inputs) == 1 else ()
    for shape, dtype in dict.fromkeys([(tensor.shape, tensor.dtype) for tensor in tensors if len(tensor.shape) > 1]):
        row, lanes = schedule.facts.simplify(shape[-1]), vector_bytes // dtypes.itemsize(dtypes.working(dtype))
        if isinstance(row, Var) and sizes.few_and_long(row, lanes, make.product(shape[:-1]), TASK):
            schedule.facts = schedule.facts.assuming(make.le(row, lanes))


def _windows(stage: Stage, sizes: SizeQuestions) -> Iterator[Expr]:
    """The lengths of the reduce axes that slide with a data axis."""
    for var, start, stop in stage.spans:
        indices = [index for read in reads(*stage.bodies) for index in read.args if var in index.free]
        if any(not index.free.isdisjoint(stage.axes) for index in indices):
            yield make.sub(stop, start)


def _rows(stage: Stage, sizes: SizeQuestions) -> Iterator[Expr]:
    """The lengths of the many short rows that a map reads or writes, or that a reduction runs down."""
    tensors = [*stage.outputs, *stage.inputs] if isinstance(stage.op, Compute) and not stage.spans else []
    reducing = {span.var for span in stage.spans}
    for read in reads(*stage.bodies) if reducing else ():
        if len(read.args) > 1 and read.args[-2] in reducing and read.args[-1] in stage.axes:
            tensors.append(read.tensor)
    for *outer, row in [tensor.shape for tensor in tensors if len(tensor.shape) > 1]:
        if sizes.few_and_long(row, SHORT_ROW, make.product(outer), TASK):
            yield row


def _matrices(stage: Stage, sizes: SizeQuestions) -> Iterator[Expr]:
    """The sides of the many tiny matrices that a contraction multiplies."""
    if len(stage.spans) != 1 or len(stage.shape) < 2:
        return
    (*outer, rows, columns), (depth,) = stage.shape, sizes.of_reduction(stage)
    shared = any(not read.free >= {*stage.axes} for read in reads(*stage.bodies) if stage.spans[0].var in read.free)
    count = make.product([*outer, rows])
    if shared and sizes.few_and_long(make.maximum(columns, depth), SHORT_ROW, count, TASK // SHORT_ROW):
        yield from (depth, columns, rows) if outer and sizes.at_most(rows, SHORT_ROW) else (depth, columns)


def _steps(stage: Stage, sizes: SizeQuestions) -> Iterator[Expr]:
    """The steps at which a large map reads along rows. If such a one is known, whole vectors are loaded."""
    is_map = isinstance(stage.op, Compute) and stage.axes and not stage.spans
    for read in [read for read in reads(*stage.bodies) if read.args and read.args[-1].pure] if is_map else ():
        linear = Poly.of(read.args[-1]).linear_in(stage.axes[-1])
        if linear and linear[0].constant is None and not sizes.at_most(make.product(stage.shape), NEAR_ELEMENTS):
            yield linear[0].to_expr()
