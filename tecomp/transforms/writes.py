"""Makes each scatter's function write into an array that already holds its base, so that it need not copy.

What the scatter reads of the elements that it may overwrite is first read into a temporary, of the size of the write.
Runs before `plan_buffers`, which has the base copied if it is still needed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from tecomp.ir import make
from tecomp.ir.expr import Const, Expr, Read, Var
from tecomp.ir.graph import Compute, Operation, Placeholder, Rewriting, Scatter, Tensor, operations, tensors_read
from tecomp.ir.program import ControlStep, FunctionCall, Program, Step
from tecomp.ir.traverse import substitute_all
from tecomp.transforms.dependence import reads_what_it_writes
from tecomp.transforms.outlining import Outliner


def write_in_place(program: Program) -> Program:
    constant = {tensor for tensor in program.arrays if isinstance(tensor.op, Placeholder)} - program.updates.keys()
    first_version: dict[Tensor, Tensor] = {}
    steps: list[Step] = []
    for step in program.steps:
        if isinstance(step, ControlStep):
            first_version |= {x: first_version.get(step.arrays[at], step.arrays[at]) for x, at in step.in_place.items()}
            steps.append(step)
            continue
        op = step.function.outputs[0].op
        if not (step.function.is_automatic and isinstance(op, Scatter) and op.base):
            steps.append(step)
            continue
        base = step.argument[op.base]
        first = first_version[step.writes[0]] = first_version.get(base, base)
        # An older version that is read here would have to outlive the write that replaced it.
        hazards = [x for x in step.function.inputs if first_version.get(step.argument[x], step.argument[x]) is first]
        hazards = [x for x in hazards if step.argument[x] not in constant]
        hazards = [x for x in hazards if x is not op.base or reads_what_it_writes(step.function, x)]
        *before, write = _read_first(step, op, hazards) if hazards else [step]
        steps += [*before, _without_copy(write)]
    return replace(program, steps=tuple(steps))


def _read_first(step: FunctionCall, op: Scatter, hazards: Collection[Tensor]) -> list[FunctionCall]:
    """Two steps, of which the first evaluates the formulas that read any of `hazards`."""

    def is_hazardous(formula: Expr) -> bool:
        return any(source.outputs[0] in hazards for source in operations(tensors_read([formula])))

    formulas = op.expressions()
    staged = [formula for formula in dict.fromkeys(formulas) if is_hazardous(formula)]
    bodies = [x if x is op.where else make.select(op.where, x, Const(0, x.dtype)) for x in staged]
    axes = [Var(axis.name) for axis in op.axes]
    bodies = list(substitute_all(bodies, dict(zip(op.axes, axes, strict=True))))
    values = Compute(f"{op.name}.values", op.domain, axes, bodies, op.location)
    read: dict[Expr, Expr] = {x: Read(tensor, op.axes) for x, tensor in zip(staged, values.outputs, strict=True)}
    write = _changed(op, [read.get(formula, formula) for formula in formulas], lambda tensors: tensors)
    outliner = Outliner(_with_last(step, op, write, step.function.inputs, step.reads), {values, write})
    return [outliner.call([values]), outliner.call([write])]


def _without_copy(step: FunctionCall) -> FunctionCall:
    """The base gets a parameter of its own, the first, since the formulas may have to read it where it was."""
    op = step.function.outputs[0].op
    assert isinstance(op, Scatter) and op.base
    (start,) = Placeholder(op.base.name, op.base.shape, op.base.dtype, op.base.op.location).outputs
    write = _changed(op, op.expressions(), lambda tensors: [start])
    needed = set(operations(write.outputs))
    inputs = [tensor for tensor in step.function.inputs if tensor.op in needed]
    new = _with_last(step, op, write, [start, *inputs], [step.argument[x] for x in (op.base, *inputs)])
    return replace(new, function=replace(new.function, in_place=True))


def _changed(op: Scatter, formulas: Sequence[Expr], base: Callable[[Sequence[Tensor]], Sequence[Tensor]]) -> Operation:
    return op.rebuilt(Rewriting(formulas, lambda shape: shape, base))


def _with_last(
    step: FunctionCall, old: Operation, new: Operation, inputs: Sequence[Tensor], arguments: Sequence[Tensor]
) -> FunctionCall:
    """The step with another last operation."""
    function = replace(step.function, arrays=(*inputs, *new.outputs))
    origins = {**step.origins, new: step.origins[old]}
    return replace(step, function=function, arrays=(*arguments, *step.writes), origins=origins)
