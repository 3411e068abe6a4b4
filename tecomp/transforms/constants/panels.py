"""Packs the weights of a contraction into the panels that its tiles read, in one copy for all sizes of the rest.

A panel holds one tile's columns for the whole reduction: column `j` is `panels[j // width, *steps, j % width]`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tecomp.auto.contractions.sides import panel_width
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Const, Expr, Read, Var
from tecomp.ir.graph import Compute, Operation, Tensor, main_reduction
from tecomp.ir.traverse import reads, substitute
from tecomp.runtime.arrays import Array, aligned_empty
from tecomp.target import Target
from tecomp.transforms.constants.known import Weights


class Packing(NamedTuple):
    read: Read  # what the contraction reads now
    source: Tensor  # the same elements, with an axis for each loop and the columns last
    width: int
    indices: tuple[Expr, ...]  # of the element in the panels


def packing_of(op: Operation, weights: Weights, target: Target) -> Packing | None:
    reduction, (read, column, sizes) = main_reduction(op), weights
    assert reduction is not None
    if not dtypes.is_float(reduction.dtype):
        return None
    width = min(panel_width(target, target.vector_bytes // dtypes.itemsize(reduction.dtype)), sizes[column])
    # The steps follow the other operand's memory, so that they merge into long runs.
    others = [other for other in reads(*reduction.sources) if other is not read]
    places = {axis: at for other in others for at, index in enumerate(other.args) for axis in index.free}
    steps = sorted([x for x in sizes if x is not column], key=lambda x: (x not in op.axes, places.get(x, -1)))
    axes = {axis: Var(axis.name) for axis in (*steps, column)}
    shape = [Const(sizes[axis]) for axis in axes]
    source = Compute(read.tensor.name, shape, [*axes.values()], [substitute(read, axes)], read.tensor.op.location)
    indices = (make.floordiv(column, width), *steps, make.floormod(column, width))
    return Packing(read, source.outputs[0], width, indices)


def packed(source: Array, width: int) -> Array:
    """The last panel is filled up with zeros."""
    *steps, columns = source.shape
    panels = aligned_empty((-(-columns // width), *steps, width), source.dtype)
    for number, panel in enumerate(panels):
        part = source[..., number * width : (number + 1) * width]
        np.copyto(panel[..., : part.shape[-1]], part)
        panel[..., part.shape[-1] :] = 0
    return panels
