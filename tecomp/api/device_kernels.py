"""Gives each registered op in a definition the kernel that it has for a device."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tecomp.ir.control import Control, all_operations
from tecomp.ir.graph import OpCall, Operation, Tensor, operations
from tecomp.ir.regions import copied, map_regions
from tecomp.storage.definition import Definition


def for_device(definition: Definition, device: str) -> Definition:
    """Stages that the user has scheduled stay as they are."""
    tensors = definition.tensors
    if definition.script or not any(_differs(op, device) for op in all_operations(operations(tensors))):
        return definition
    return definition.with_tensors(_rejoined(device, tensors))


def _differs(op: Operation, device: str) -> bool:
    return isinstance(op, OpCall) and op.definition is not None and op.definition.differs_on(op, device)


def _rejoined(device: str, roots: Sequence[Tensor]) -> list[Tensor]:
    copies: dict[Tensor, Tensor] = {}
    for op in operations(roots, lambda op: (*op.operands(), *(op.arguments if isinstance(op, OpCall) else ()))):
        new = op if copies.keys().isdisjoint([*op.operands(), *getattr(op, "arguments", ())]) else copied(op, copies)
        if isinstance(new, OpCall) and _differs(new, device):
            new = new.definition.rejoin(new, device)
        elif isinstance(new, Control):
            new = map_regions(new, functools.partial(_rejoined, device))
        copies.update({old: output for old, output in zip(op.outputs, new.outputs, strict=True) if output is not old})
    return [copies.get(root, root) for root in roots]
