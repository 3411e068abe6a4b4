"""Stores an intermediate with the axis of its weights' columns innermost, as a convolution's channels.

The totals of a tile are then neighbours in memory, and the next contraction finds its terms side by side. Maps and
pools keep the order of what they read, so a whole network stays channels-last, and only its outputs are transposed.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TypeVar

from tecomp.ir.expr import ONE, Expr, Read, Var
from tecomp.ir.graph import Compute, Operation, Scan, Tensor
from tecomp.ir.traverse import reads
from tecomp.transforms.constants.known import (
    Weights,
    all_operations,
    known_operations,
    named_tensors,
    weights_of,
    with_reads,
)

T = TypeVar("T")

_LEAST_COLUMNS = 8  # fewer would leave most lanes of every later map empty


def choose_layouts(roots: Sequence[Tensor]) -> list[Tensor]:
    ops = all_operations(roots)
    known, named = known_operations(ops), named_tensors(ops, roots)
    stepped = {stage for op in ops if isinstance(op, Scan) for stage in op.cell}
    moved: dict[Operation, int] = {}  # the axis that goes last
    copies: dict[Tensor, Tensor] = {}

    def element(lane: Var | None, old: Read, new: Read) -> Expr:
        """Known operands follow too, as the filters of a convolution that treats each channel alone."""
        x = copies.get(old.tensor, old.tensor)
        if old.tensor.op in known and lane in new.args[:-1]:
            axes, place = [Var(f"ax{k}") for k in range(len(x.shape))], new.args.index(lane)
            view = Compute(x.name, _with_last(x.shape, place), _with_last(axes, place), [Read(x, axes)], x.op.location)
            if any(size is not ONE for size in x.shape[place + 1 :]):
                return Read(view.outputs[0], _with_last(new.args, place))
        return Read(x, _with_last(new.args, moved.get(old.tensor.op)))

    for op in ops:
        is_free = isinstance(op, Compute) and op not in known and op not in stepped and named.isdisjoint(op.outputs)
        weights = weights_of(op, known)
        axis = _wanted_last(op, weights, moved) if is_free else None
        if axis is not None and any(size is not ONE for size in op.domain[axis + 1 :]):
            moved[op] = axis
        lane = op.axes[moved[op]] if op in moved and not weights else None
        new = with_reads(op, functools.partial(element, lane), copies)
        if op in moved and isinstance(new, Compute):
            shape, axes = _with_last(new.shape, axis), _with_last(new.axes, axis)
            new = Compute(new.name, shape, axes, new.bodies, new.location, new.requires, new.tag)
        if new is not op:
            copies.update(zip(op.outputs, new.outputs, strict=True))
    return [copies.get(root, root) for root in roots]


def _wanted_last(op: Operation, weights: Weights | None, moved: Mapping[Operation, int]) -> int | None:
    if weights:
        return op.axes.index(weights.column) if weights.sizes[weights.column] >= _LEAST_COLUMNS else None
    for read in reads(*op.expressions()) if any(x.op in moved for x in op.inputs) else ():
        if read.tensor.op in moved:
            index = read.args[moved[read.tensor.op]]
            places = [place for place, axis in enumerate(op.axes) if axis in index.free]
            if places:
                return places[-1]
    return None


def _with_last(items: Sequence[T], axis: int | None) -> Sequence[T]:
    return items if axis is None else (*items[:axis], *items[axis + 1 :], items[axis])
