"""Computes a loop's products of a matrix and a vector ahead, for a batch of trips at once.

In `for t in range(n): h = tanh(W @ x[t] + U @ h)`, no trip changes `W` or `x`. A batch of the first products is one
contraction, which reads `W` once. Where the slice of the matrix moves, as in `a[:, i] @ a[:, i:]`, it covers the slices
of all its trips.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.control import Loop
from tecomp.ir.expr import ONE, ZERO, Expr, Read, Reduce, Var
from tecomp.ir.graph import Compute, Operation, Placeholder, Requirement, Tensor, main_reduction
from tecomp.ir.regions import loop_of, transplanted
from tecomp.ir.traverse import reads, replace, rewrite, substitute, walk
from tecomp.transforms.axes.affine import Irregular, Regularity
from tecomp.transforms.axes.independence import element

_BATCH = 96  # trips: whole tiles of rows on every CPU, and enough of them to pay for packing the matrix
_LEAST_TRIPS = 8
_LEAST_TERMS = 32  # so a batch's totals take at most three times the matrix's memory
_MOST_EXPANDED = 32  # reads between a product and the loop's arguments


class _Span(NamedTuple):
    """The positions along one axis of the matrix that a trip needs. Both ends are linear in the loop's index."""

    start: Expr
    stop: Expr


class _Product(NamedTuple):
    """A reduction that reads only the loop's arguments. In `total`, the axes stand for positions in `spans`."""

    total: Expr
    spans: Mapping[Var, _Span]
    requires: Sequence[Requirement]  # of the stages that it takes in
    conditions: Sequence[Expr]


def in_batches(loop: Loop, facts: Facts) -> tuple[tuple[Expr, ...], list[Tensor]]:
    """Conditions, and the loop's outputs on the parameters of its body wherever they hold. `facts` hold around it."""
    body, count = loop.body, len(loop.outputs)
    steady = {x.op for x in body.parameters[count:]}
    products: dict[Operation, _Product] = {}
    for op in body.operations if loop.flag is None and abs(loop.step) == 1 else ():
        if isinstance(op, Compute) and all(x.op in steady for x in op.inputs):
            steady.add(op)
            if (reduction := main_reduction(op)) and op.domain:
                with contextlib.suppress(Irregular):
                    products[op] = _product(op, reduction, loop, Regularity(loop, facts))
    if not products:
        raise Irregular
    first = Var(loop.index.name)
    stop = (make.minimum if loop.step > 0 else make.maximum)(make.add(first, _BATCH * loop.step), loop.stop)

    def batch(*states: Tensor) -> list[Tensor]:
        tables = {op: _table(op, product, loop, first, stop) for op, product in products.items()}

        def trip(*now: Tensor) -> list[Tensor]:
            copies = dict(zip(body.parameters, [*now, *body.parameters[count:]], strict=True))
            for op, total in tables.items():
                results = _reader(op, total, products[op].requires).outputs
                results_here = transplanted(results, {**copies, total.tensor: total.tensor})
                copies.update(zip(op.outputs, results_here, strict=True))
            return transplanted(body.results, copies)

        return loop_of(loop.index, (first, stop, loop.step), trip, states, loop.location)

    results = loop_of(first, (loop.start, loop.stop, _BATCH * loop.step), batch, body.parameters[:count], loop.location)
    conditions = [each.condition for each in loop.requires] + [x for each in products.values() for x in each.conditions]
    return tuple(dict.fromkeys(conditions)), results


def _product(op: Operation, reduction: Reduce, loop: Loop, regularity: Regularity) -> _Product:
    written_out, followed = _written_out(reduction)
    (total,) = regularity.formulas([written_out])
    assert isinstance(total, Reduce)
    if len(total.sources) > 1 or any(not x.pure or x.free & {loop.index, *op.axes} for x in total.bounds):
        raise Irregular
    sizes = dict(zip(op.axes, map(regularity.subscript, op.domain), strict=True))
    spans = {axis: _span(axis, size, total, loop) for axis, size in sizes.items()}
    terms = {var: _Span(start, stop) for var, start, stop in total.ranges}
    moved = substitute(total, {axis: make.sub(axis, span.start) for axis, span in spans.items()})
    (moved,) = regularity.formulas([moved])
    columns = {axis for axis, size in sizes.items() if size is not ONE}
    kinds = {(loop.index in x.free, bool(columns & x.free), bool(x.free & terms.keys())) for x in reads(moved)}
    if not kinds >= {(True, False, True), (False, True, True)} or any(row and column for row, column, _ in kinds):
        raise Irregular
    ranges = {**{axis: _Span(ZERO, size) for axis, size in sizes.items()}, **terms}
    for read in [*followed, *reads(written_out)]:
        for index, size in zip(read.args, read.tensor.shape, strict=True):
            least, greatest = _extremes(regularity.subscript(index), ranges)
            regularity.require(make.all_of([make.le(0, least), make.lt(greatest, size)]))
    for axis, size in sizes.items():
        regularity.require(make.le(0, size))
        if loop.index in spans[axis].start.free | size.free:  # a batch then computes more than its trips need
            widths = [substitute(size, {loop.index: end}) for end in (loop.start, loop.stop)]
            regularity.require(make.le(_BATCH, make.add(*widths)))
    regularity.require(make.le(_LEAST_TERMS, make.product([make.sub(stop, start) for start, stop in terms.values()])))
    regularity.require(make.le(_LEAST_TRIPS, regularity.trips))
    requires = [each for read in reversed(followed) for each in read.tensor.op.requires]
    return _Product(moved, spans, requires, list(regularity.conditions))


def _written_out(reduction: Reduce) -> tuple[Expr, list[Read]]:
    """With the formulas of the maps that it reads in their place, and those reads."""
    followed: dict[Read, Expr] = {}

    def expanded(node: Expr) -> Expr:
        if not isinstance(node, Read) or isinstance(node.tensor.op, Placeholder):
            return node
        if node not in followed:
            formula = followed[node] = element(node)
            if len(followed) > _MOST_EXPANDED or any(isinstance(each, Reduce) for each in walk(formula)):
                raise Irregular
            followed[node] = rewrite(formula, expanded, enter=lambda each: not each.pure)
        return followed[node]

    return rewrite(reduction, expanded, enter=lambda each: not each.pure), list(followed)


def _span(axis: Var, size: Expr, total: Expr, loop: Loop) -> _Span:
    subscripts = [Poly.of(index) for read in reads(total) for index in read.args if index.pure and axis in index.free]
    shift = subscripts[0].slope(loop.index) if subscripts and subscripts[0].slope(axis) == 1 else 0
    growth = Poly.of(size).slope(loop.index)
    if shift is None or growth is None or max(abs(shift), abs(shift + growth)) > 1:
        raise Irregular
    start = make.mul(loop.index, shift)
    return _Span(start, make.add(start, size))


def _extremes(index: Expr, spans: Mapping[Var, _Span]) -> tuple[Expr, Expr]:
    least: dict[Var, Expr] = {}
    greatest: dict[Var, Expr] = {}
    for var, (start, stop) in spans.items():
        if not index.pure or (slope := Poly.of(index).slope(var)) is None or (start.free | stop.free) & spans.keys():
            raise Irregular
        least[var], greatest[var] = (start, make.sub(stop, 1))[:: 1 if slope > 0 else -1]
    return substitute(index, least), substitute(index, greatest)


def _table(op: Operation, product: _Product, loop: Loop, first: Expr, stop: Expr) -> Read:
    """The totals of the trips from `first` to `stop`, as one of them reads these."""

    def at_end(bound: Expr, is_upper: bool) -> Expr:
        rises = (Poly.of(bound).slope(loop.index) or 0) * loop.step > 0
        return substitute(bound, {loop.index: make.sub(stop, loop.step) if rises == is_upper else first})

    row, axes = Var(loop.index.name), [Var(axis.name) for axis in op.axes]
    boxes = [_Span(at_end(span.start, False), at_end(span.stop, True)) for span in product.spans.values()]
    positions = {old: make.add(box.start, new) for old, new, box in zip(op.axes, axes, boxes, strict=True)}
    total = substitute(product.total, {**positions, loop.index: make.add(first, make.mul(row, loop.step))})
    shape = [make.mul(make.sub(stop, first), loop.step), *[make.sub(box.stop, box.start) for box in boxes]]
    (table,) = Compute(f"{op.name}.batch", shape, [row, *axes], [total], op.location).outputs
    places = [
        make.add(axis, make.sub(span.start, box.start))
        for (axis, span), box in zip(product.spans.items(), boxes, strict=True)
    ]
    return Read(table, [make.mul(make.sub(loop.index, first), loop.step), *places])


def _reader(op: Operation, total: Read, requires: Sequence[Requirement]) -> Operation:
    reduction = main_reduction(op)
    assert reduction is not None
    bodies = [replace(body, {reduction: total}) for body in op.expressions()]
    return Compute(op.name, op.domain, op.axes, bodies, op.location, [*requires, *op.requires])
