"""How the cotangent of a scatter's result divides between its base and the values that it writes."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.autodiff.cotangents import Cotangents
from tecomp.autodiff.derivatives import div
from tecomp.autodiff.domains import Domain, box
from tecomp.autodiff.stages import Maker, when
from tecomp.errors import GradientError
from tecomp.ir import graph, make
from tecomp.ir.expr import Call, Const, Expr, Read, Var
from tecomp.ir.loops import dense_strides
from tecomp.ir.traverse import substitute_all
from tecomp.ops.precision import working


def through_scatter(op: graph.Scatter, head: graph.Tensor, cotangents: Cotangents) -> tuple[Expr, Expr, Domain]:
    """Add to the base's cotangent. Gives the formula that is written, its cotangent, and the points where it counts."""
    maker, domain = cotangents.maker(op.name, op), Domain(box(op.axes, op.domain)).guarded([op.where])
    value, share, kept = op.value, head, head
    if op.combine == "add":
        pass
    elif op.combine == "set" or op.distinct:
        value = op.combined(start_of(op, op.indices), value)
        kept = alike(op, maker, head, Const(0, head.dtype), "set")
        domain = domain if op.distinct else domain.guarded([_is_last(op, maker)])
    elif op.combine in ("min", "max"):
        share, kept = _among_ties(op, head, maker)
        domain = domain.guarded([is_chosen(op, value, op.indices)])
    else:
        raise GradientError(f"{op.label} has no gradient: it multiplies at indices that may repeat")
    if op.base:
        cotangents.add_whole(op.base, kept)
    return value, Read(share, op.indices), domain


def start_of(op: graph.Scatter, position: Sequence[Expr]) -> Expr:
    return Read(op.base, position) if op.base else Const(0, op.value.dtype)


def alike(op: graph.Scatter, maker: Maker, base: graph.Tensor | graph.Shape, value: Expr, combine: str) -> graph.Tensor:
    """Other values, written into another base at the same places."""
    axes = {axis: Var(axis.name) for axis in op.axes}
    where, value, *indices = substitute_all([op.where, value, *op.indices], axes)
    return graph.Scatter(
        maker.name, base, op.domain, list(axes.values()), indices, value, where, maker.location, combine, op.distinct
    ).outputs[0]


def _is_last(op: graph.Scatter, maker: Maker) -> Expr:
    """Whether no later point writes the same element."""
    number = make.total(map(make.mul, op.axes, dense_strides(op.domain)))
    writers = alike(op, maker, maker.filled(op.outputs[0].shape, -1, number.dtype), number, "set")
    return make.eq(Read(writers, op.indices), number)


def is_chosen(op: graph.Scatter, value: Expr, position: Sequence[Expr]) -> Expr:
    """Whether `value` is the minimum or the maximum at `position`. A NaN always is."""
    value, result = (make.cast(x, working(value.dtype)) for x in (value, Read(op.outputs[0], position)))
    return Call("or", Call("eq", value, result), Call("isnan", value))


def tie_counts(op: graph.Scatter, maker: Maker) -> tuple[graph.Tensor, graph.Tensor]:
    """For each element, 1 if the base attains its extreme, and how many values do so in all."""
    stays = maker.compute(op.outputs[0].shape, lambda *i: make.cast(is_chosen(op, start_of(op, i), i), "int64"))
    return stays, alike(op, maker, stays, make.cast(is_chosen(op, op.value, op.indices), "int64"), "add")


def _among_ties(op: graph.Scatter, head: graph.Tensor, maker: Maker) -> tuple[graph.Tensor, graph.Tensor]:
    """The equal share of each value that attains an extreme, and the base's cotangent."""
    shape, (stays, ties) = op.outputs[0].shape, tie_counts(op, maker)
    share = maker.compute(shape, lambda *i: div(Read(head, i), make.cast(Read(ties, i), head.dtype)))
    return share, maker.compute(shape, lambda *i: when([make.ne(Read(stays, i), 0)], Read(share, i)))
