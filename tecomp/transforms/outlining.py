"""Splits each function that is scheduled automatically into several, at the boundaries that `fusion` chooses."""

from __future__ import annotations

from collections.abc import Collection, Sequence, Set
from dataclasses import replace

from tecomp.ir.control import Control
from tecomp.ir.expr import Const, Read, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Compute, Operation, Placeholder, Scan, Tensor, operations
from tecomp.ir.program import ControlStep, FunctionCall, Program, Step
from tecomp.ir.traverse import substitute_all
from tecomp.transforms.copying import variables_used
from tecomp.transforms.families import merge_families
from tecomp.transforms.fusion import boundaries
from tecomp.transforms.long_sizes import LongSizes, NamingCopier
from tecomp.transforms.preconditions import Preconditions
from tecomp.transforms.siblings import join_siblings


def outline(program: Program) -> Program:
    calls = [part for step in program.steps if isinstance(step, FunctionCall) for part in _parts(step, program)]
    return replace(program, steps=tuple(map(_as_step, calls)))


def _as_step(call: FunctionCall) -> Step:
    """A loop or a branch is no function: the program runs it."""
    op = call.function.outputs[0].op
    if not isinstance(op, Control):
        return call
    original = call.origins[op]
    assert isinstance(original, Control)
    return ControlStep(original, tuple([call.argument[tensor] for tensor in (*op.arguments, *op.outputs)]))


def _parts(whole: FunctionCall, program: Program) -> list[FunctionCall]:
    function = whole.function
    if not function.is_automatic:
        return [whole]
    parameter = {given: tensor for tensor, given in whole.argument.items()}
    targets = {parameter[new]: parameter[old] for old, new in program.updates.items() if new in parameter}
    recomputed = {op for op, origin in whole.origins.items() if origin in program.recomputed}
    ends = boundaries(function, set(function.inputs).difference(targets.values()), recomputed)
    groups = join_siblings(ends, function.outputs, targets)
    outliner = Outliner(whole, {op for group in groups for op in group}, recomputed)
    return merge_families([outliner.call(group) for group in groups])


class Outliner:
    """Makes the calls that replace `whole`. Only the results of `ends` pass from one to another."""

    def __init__(
        self, whole: FunctionCall, ends: Collection[Operation], recomputed: Set[Operation] = frozenset()
    ) -> None:
        self._whole, self._ends, self._recomputed = whole, ends, recomputed
        arguments = dict(zip(whole.function.variables, whole.values, strict=True))
        self._arrays = dict(whole.argument)
        self._renamed = {var: value for var, value in arguments.items() if value is not var}
        self._sizes = LongSizes(arguments, whole.function.unbounded)
        self._preconditions = Preconditions(self._sizes.named(whole.function.preconditions))

    def call(self, group: Sequence[Operation]) -> FunctionCall:
        """Of the function that computes these boundaries from the boundaries before them."""
        whole = self._whole
        own = {*group, *[cell for op in group if isinstance(op, Scan) for cell in op.cell]}
        copier = NamingCopier(lambda tensor: tensor.op in self._ends and tensor.op not in own, self._sizes)
        results = [tensor for op in group for tensor in op.outputs]
        outputs = copier.copy(results)
        if len(group) > 1:
            outputs = _in_one_loop(outputs)
        states = {state for op in copier.origins if isinstance(op, Scan) for state in op.states}
        ops, values = operations(outputs, lambda op: op.operands()), self._sizes.values
        # In the order in which they are read, which is the same for equal layers.
        source = {new: old for old, new in copier.copies.items() if new not in states}
        inputs = {source[x]: x for op in ops if isinstance(op, Placeholder) and (x := op.outputs[0]) in source}
        variables = variables_used(ops, values)
        unbounded = frozenset(variables).intersection(self._sizes.unbounded)
        conditions = self._preconditions.of(variables, ops)
        frugal = not self._recomputed.isdisjoint(copier.origins.values())
        return FunctionCall(
            Function((*inputs.values(), *outputs), variables, conditions, unbounded, frugal=frugal),
            tuple(map(self._in_the_program, (*inputs, *results))),
            tuple([values[var] for var in variables]),
            tuple([whole.sites[site - 1] for site in copier.sites]),
            {new: whole.origins[old] for new, old in copier.origins.items() if old in whole.origins},
        )

    def _in_the_program(self, tensor: Tensor) -> Tensor:
        """What stands for it between the calls: a tensor whose shape is in the caller's variables."""
        if tensor not in self._arrays:
            shape = substitute_all(tensor.shape, self._renamed)
            axes, op = [Var("i") for _ in shape], tensor.op
            same = shape == tensor.shape
            self._arrays[tensor] = (
                tensor if same else Compute(op.name, shape, axes, [Const(0, tensor.dtype)], op.location).outputs[0]
            )
        return self._arrays[tensor]


def _in_one_loop(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Copies of tensors of one shape, made together: at each position, all are computed before any is stored."""
    last = tensors[-1].op
    axes = [Var(axis.name) for axis in last.axes]
    joint = Compute(last.name, last.domain, axes, [Read(tensor, axes) for tensor in tensors], last.location)
    return joint.outputs
