"""Drops the outputs of loops and branches that nothing reads, with all that only they need."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tecomp.ir.control import Bind, Branch, Control, Loop, Region
from tecomp.ir.graph import Operation, Tensor, operations
from tecomp.ir.regions import copied


def prune_outputs(roots: Sequence[Tensor]) -> list[Tensor]:
    needed = _needed(roots)
    copies: dict[Tensor, Tensor] = {}
    for op in [op for op in _operations(roots) if not needed.isdisjoint(op.outputs)]:
        if isinstance(op, Control):
            outputs, positions = _kept(op, needed)
            new = _narrowed(
                op, outputs, positions, [copies.get(op.arguments[at], op.arguments[at]) for at in positions]
            )
            for k, output in zip(outputs, new.outputs, strict=True):
                output.name, copies[op.outputs[k]] = op.outputs[k].name, output
        elif not copies.keys().isdisjoint(op.operands()):
            copies.update(zip(op.outputs, copied(op, copies).outputs, strict=True))
    return [copies.get(root, root) for root in roots]


def _operations(roots: Sequence[Tensor]) -> list[Operation]:
    return operations(roots, lambda op: op.operands())


def _needed(roots: Sequence[Tensor]) -> set[Tensor]:
    needed = set(roots)
    for op in reversed(_operations(roots)):
        if not needed.isdisjoint(op.outputs):
            needed.update(
                [op.arguments[at] for at in _kept(op, needed)[1]] if isinstance(op, Control) else op.operands()
            )
    return needed


def _kept(op: Control, needed: Collection[Tensor]) -> tuple[list[int], list[int]]:
    """The positions of the outputs that stay, and of the arguments."""
    outputs = {output.index for output in op.outputs if output in needed}
    carried = set(range(len(op.outputs) if isinstance(op, Loop) else 0))
    positions = outputs & carried | {at for at in (op.flag, 0 if isinstance(op, Bind) else None) if at is not None}
    while True:
        outputs |= positions & carried
        for region in op.regions:
            inside = _needed([region.results[k] for k in outputs])
            positions |= {at for at, parameter in enumerate(region.parameters) if parameter in inside}
        if positions & carried <= outputs:
            return sorted(outputs), sorted(positions)


def _narrowed(op: Control, outputs: Sequence[int], positions: Sequence[int], arguments: Sequence[Tensor]) -> Control:
    regions = [
        Region(
            tuple([each.parameters[at] for at in positions]), tuple(prune_outputs([each.results[k] for k in outputs]))
        )
        for each in op.regions
    ]
    flag, shapes = None if op.flag is None else positions.index(op.flag), [op.outputs[k].shape for k in outputs]
    new: Control
    if isinstance(op, Loop):
        new = Loop(op.name, arguments, regions[0], op.index, op.start, op.stop, op.step, flag, op.location)
    elif isinstance(op, Branch):
        new = Branch(op.name, arguments, regions, shapes, op.condition, flag, op.location)
    else:
        assert isinstance(op, Bind)
        new = Bind(op.name, arguments, regions[0], shapes, op.variable, op.location)
    new.requires = op.requires
    return new
