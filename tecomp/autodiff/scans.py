"""The gradient of a scan: a scan from the last step to the first.

Once the scan's values are known its cell is an ordinary graph, from the states at all steps to the updates. That
graph is swept twice. The first sweep, on unknown cotangents of the updates, gives the recurrence that they obey.
The second, on the solution, reaches the inits and the other inputs, for all steps at once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from tecomp.autodiff.contributions import Contribution
from tecomp.autodiff.cotangents import Cotangents, sum_at
from tecomp.autodiff.formulas import differentiate_stage
from tecomp.autodiff.placement import place
from tecomp.autodiff.stages import Maker, when
from tecomp.ir import dtypes, graph, make
from tecomp.ir.expr import ZERO, Expr, Read, Var
from tecomp.ir.traverse import rewrite, substitute_all
from tecomp.ops.precision import working
from tecomp.ops.reductions import CANCELLING_TAG


def differentiate_scan(op: graph.Scan, cotangents: Cotangents) -> None:
    """Take the cotangents of `op`'s outputs, and add to those of its inputs."""
    outputs = [output for output in op.outputs if output in cotangents.active]
    heads = {output: cotangents.take(output) for output in outputs}
    if not any(heads.values()):
        return
    maker, first = cotangents.maker(op.name, op), op.inits[0].shape[0]
    steps = maker.facts.simplify(make.sub(op.states[0].shape[0], first))
    cell, copies = _at_all_steps(op, first, steps, maker)
    varying = [copy for stage in cell if stage.tag != CANCELLING_TAG for copy in stage.outputs]
    cotangents.active.update([copy for copy in varying if dtypes.kind(copy.dtype) in "fc"])

    def sweep(found: Cotangents, seeds: Sequence[graph.Tensor], start: Expr, count: Expr) -> list[graph.Tensor]:
        """The states' cotangents at `count` steps from `start`, given those of the updates."""
        for output, seed in zip(outputs, seeds, strict=True):
            found.add_whole(copies[op.updates[output.index]], seed)
        found.in_cell = True
        for stage in reversed(cell):
            differentiate_stage(stage, found)
        found.in_cell = False
        return [_window(output, heads[output], found.take_parts(output), start, count, maker) for output in outputs]

    unknowns = [maker.state((steps, *output.shape[1:]), working(output.dtype)) for output in outputs]
    recurrence = dict(zip(unknowns, sweep(cotangents.stepwise(), unknowns, first, steps), strict=True))
    solution = _solve_backwards(recurrence, steps, maker)
    for output, cotangent in zip(outputs, sweep(cotangents, solution, ZERO, first), strict=True):
        cotangents.add_whole(op.inits[output.index], cotangent)


def _retimed(
    op: graph.Compute,
    steps: Expr,
    old_step: Callable[[Expr], Expr],
    move: Callable[[Read, Var], Expr],
    guards: Sequence[Expr] = (),
) -> graph.Compute:
    """A copy whose step `t` is `old_step(t)` of `op`. `move` gives each read anew, from it and the copy's step."""
    axes = [Var(axis.name) for axis in op.axes]
    values = dict(zip(op.axes, [old_step(axes[0]), *axes[1:]], strict=True))
    bodies = [rewrite(body, lambda x: move(x, axes[0]) if isinstance(x, Read) else x) for body in op.bodies]
    shape, bodies = (steps, *op.shape[1:]), [when(guards, body) for body in bodies]
    return graph.Compute(op.name, shape, axes, substitute_all(bodies, values), op.location, op.requires, op.tag)


def _at_all_steps(
    op: graph.Scan, first: Expr, steps: Expr, maker: Maker
) -> tuple[list[graph.Compute], dict[graph.Tensor, graph.Tensor]]:
    """The cell as stages that read the finished scan, with a row for each step after the inits."""
    finished = dict(zip(op.states, op.outputs, strict=True))
    cell: list[graph.Compute] = []
    copies: dict[graph.Tensor, graph.Tensor] = {}

    def move(read: Read, step: Var) -> Expr:
        if read.tensor in copies:
            return Read(copies[read.tensor], (step, *read.args[1:]))
        return Read(finished.get(read.tensor, read.tensor), read.args)

    for stage in op.cell:
        assert isinstance(stage, graph.Compute)
        lasts = maker.facts.prove(make.le(op.states[0].shape[0], stage.shape[0]))
        guards = [] if lasts else [make.lt(stage.axes[0], stage.shape[0])]
        cell.append(_retimed(stage, steps, lambda step: make.add(step, first), move, guards))
        copies.update(zip(stage.outputs, cell[-1].outputs, strict=True))
    return cell, copies


def _window(
    output: graph.Tensor, head: graph.Tensor | None, parts: list[Contribution], start: Expr, count: Expr, maker: Maker
) -> graph.Tensor:
    """`count` steps of the cotangent of `output`, from `start`."""
    shape = (count, *output.shape[1:])
    shifted = [part._replace(indices=(make.sub(part.indices[0], start), *part.indices[1:])) for part in parts]
    terms = [place(part, shape, maker, stepwise=True) for part in shifted]
    if head is None:
        terms.append(maker.filled(shape, 0, working(output.dtype)))
    else:
        terms.append(maker.compute(shape, lambda step, *rest: Read(head, (make.add(step, start), *rest))))
    return maker.compute(shape, functools.partial(sum_at, terms))


def _solve_backwards(recurrence: Mapping[graph.Tensor, graph.Tensor], steps: Expr, maker: Maker) -> list[graph.Tensor]:
    """Each unknown equals its tensor, which depends on the unknowns at later steps alone."""
    varying = set(recurrence)
    for op in graph.operations(recurrence.values()):
        if not varying.isdisjoint(op.inputs):
            varying.update(op.outputs)
    states: dict[graph.Tensor, graph.Tensor] = {}

    def mirrored(step: Expr) -> Expr:
        return maker.facts.simplify(make.sub(make.sub(steps, 1), step))

    def state(tensor: graph.Tensor) -> graph.Tensor:
        if tensor not in states:
            states[tensor] = maker.state(tensor.shape, tensor.dtype)
        return states[tensor]

    @functools.cache
    def reversed_stage(tensor: graph.Tensor) -> graph.Tensor:
        op = tensor.op
        assert isinstance(op, graph.Compute)

        def move(read: Read, step: Var) -> Expr:
            if read.tensor not in varying:
                return read
            source, (at, *rest) = recurrence.get(read.tensor, read.tensor), read.args
            if at is op.axes[0]:
                return Read(reversed_stage(source), (step, *rest))
            return Read(state(source), (mirrored(at), *rest))

        return _retimed(op, steps, mirrored, move).outputs[0]

    for tensor in recurrence.values():
        state(tensor)
    updates: list[graph.Tensor] = []
    while len(updates) < len(states):
        updates.append(reversed_stage(list(states)[len(updates)]))

    def forwards(result: graph.Tensor) -> graph.Tensor:
        return maker.compute(result.shape, lambda step, *rest: Read(result, (mirrored(step), *rest)))

    return [forwards(result) for result in maker.scan(updates, list(states.values()))[: len(recurrence)]]
