"""Gives the stages of a loop's body a first axis, over its trips."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from tecomp.arith.polynomial import Poly
from tecomp.auto.inlining import reads_in
from tecomp.ir import make
from tecomp.ir.control import Loop, Region
from tecomp.ir.expr import ONE, TRUE, ZERO, Expr, Range, Read, Reduce, Var
from tecomp.ir.graph import Compute, Operation, Scatter, Shape, Tensor, operations
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import rewrite_all, substitute_all, walk
from tecomp.transforms.axes.affine import Irregular
from tecomp.transforms.axes.independence import Accumulation, Dependent, Trips, accumulation, is_view, reads_of


def all_trips(loop: Loop, body: Region, count: Expr, trips: Trips) -> list[Tensor]:
    """The loop's outputs, on the parameters of `body`. That has only computes and scatters, of unchanging shapes."""
    ops = body.operations
    formulas = [formula for op in ops if not is_view(op) for formula in op.expressions()]
    totals: dict[int, Accumulation] = {}
    writes: list[Scatter] = []
    for k, (state, result) in enumerate(zip(body.parameters, body.results, strict=False)):
        chain = _writes_to(state, result)
        versions = {state, *[write.outputs[0] for write in chain]}
        if chain and trips.keep_apart(chain, list(reads_of(versions, formulas))):
            writes += chain
        elif result is not state:
            if state.op in operations([other for at, other in enumerate(body.results) if at != k]):
                raise Dependent(result)
            totals[k] = accumulation(result, state, _following(state, ops), trips)
            writes += [result.op] if isinstance(result.op, Scatter) else []
    if any(isinstance(op, Scatter) and op not in writes for op in ops):
        raise Irregular("each trip writes into an array of its own")
    lifter = _Lifter(loop, count)
    roots = [x for k, x in enumerate(body.results) if k not in totals]
    roots += [read.tensor for total in totals.values() for read, _ in reads_in([total.term])]
    needed = [op for op in operations(roots) if op in ops]
    for op in needed:
        lifter.add(op)
    results = [
        lifter.total(totals[k], body.parameters[k], x) if k in totals else lifter.copies.get(x, x)
        for k, x in enumerate(body.results)
    ]
    _check_memory(results, {*map(lifter.copies.__getitem__, lifter.lifted)})
    return results


def _writes_to(state: Tensor, result: Tensor) -> list[Scatter]:
    chain = []
    while isinstance(result.op, Scatter) and result.op.base:
        chain.append(result.op)
        result = result.op.base
    return chain if result is state else []


def _following(state: Tensor, ops: Sequence[Operation]) -> set[Operation]:
    found = {state.op}
    for op in ops:
        if any(tensor.op in found for tensor in op.inputs):
            found.add(op)
    return found - {state.op}


class _Lifter:
    """A carried tensor keeps its shape, since each trip has its own part of it. So does what no trip changes."""

    def __init__(self, loop: Loop, count: Expr) -> None:
        self._loop, self._count = loop, count
        self.copies: dict[Tensor, Tensor] = {}
        self.lifted: set[Tensor] = set()

    def _at(self, trip: Var, formulas: Sequence[Expr]) -> tuple[Expr, ...]:
        def rule(old: Expr, new: Expr) -> Expr:
            if not isinstance(new, Read):
                return new
            return Read(self.copies.get(new.tensor, new.tensor), [*[trip] * (new.tensor in self.lifted), *new.args])

        loop = self._loop
        formulas = substitute_all(formulas, {loop.index: make.add(loop.start, make.mul(trip, loop.step))})
        return rewrite_all(formulas, rule, enter=lambda node: not node.pure)

    def add(self, op: Operation) -> None:
        trip = Var(self._loop.index.name)
        formulas = self._at(trip, op.expressions())
        varies = any(trip in formula.free for formula in formulas)
        domain, axes = ((self._count, *op.domain), (trip, *op.axes)) if varies else (op.domain, op.axes)
        new: Operation
        if isinstance(op, Scatter):
            assert op.base is not None
            base, (where, *indices, value) = self.copies.get(op.base, op.base), formulas
            distinct = op.distinct or not op.axes
            new = Scatter(op.name, base, domain, axes, indices, value, where, op.location, op.combine, distinct)
        else:
            new = Compute(op.name, domain, axes, formulas, op.location)
            self.lifted.update(op.outputs if varies else ())
        self.copies.update(zip(op.outputs, new.outputs, strict=True))

    def total(self, each: Accumulation, state: Tensor, result: Tensor) -> Tensor:
        op, trip = result.op, Var(self._loop.index.name)
        reducer = builtin_reducer(each.reducer, result.dtype)
        reduction = Reduce(reducer, self._at(trip, [each.term]), [Range(trip, ZERO, self._count)])
        (totals,) = Compute(f"{op.name}.{each.reducer}", op.domain, op.axes, [reduction], op.location).outputs
        value = each.combined(Read(state, each.indices), Read(totals, op.axes))
        if isinstance(op, Compute):
            return Compute(op.name, op.domain, op.axes, [value], op.location).outputs[0]
        return Scatter(op.name, state, op.domain, op.axes, each.indices, value, TRUE, op.location, "set", True).outputs[
            0
        ]


def _check_memory(results: Sequence[Tensor], lifted: set[Tensor]) -> None:
    """Memory must not grow with the trips. So a stage with their axis is fused away, or is no larger than an array."""
    ops = operations(results)
    rooms = [_extents(op.domain) for op in ops if isinstance(op, Scatter) or _shows_a_part(op, lifted)]
    hosts: defaultdict[Operation, set[Operation | None]] = defaultdict(set)  # None for one that reads elements again
    for op in reversed(ops):
        reduces = any(isinstance(node, Reduce) for node in walk(*op.expressions(), enter=lambda node: not node.pure))
        fused = op.outputs[0] in lifted and (
            is_view(op) or (len(hosts[op]) == 1 and None not in hosts[op] and not reduces)
        )
        if op.outputs[0] in lifted and not fused and not any(_extents(op.domain) <= room for room in rooms):
            raise Irregular(f"{op.label} would need memory for all trips at once")
        for read, reducing in reads_in(op.expressions()):
            loops = {axis for axis, size in zip(op.axes, op.domain, strict=True) if size is not ONE} | reducing
            hosts[read.tensor.op] |= (hosts[op] if fused else {op}) if loops <= read.free else {None}


def _shows_a_part(op: Operation, lifted: set[Tensor]) -> bool:
    """Whether it is a view of an array that shows no element twice."""
    if not is_view(op) or op.inputs[0] in lifted:
        return False
    moving = [index.free.intersection(op.axes) for index in op.expressions()[0].args]
    idle = [size for axis, size in zip(op.axes, op.domain, strict=True) if not any(axis in each for each in moving)]
    return all(len(axes) <= 1 for axes in moving) and all(size is ONE for size in idle)


def _extents(shape: Shape) -> Counter[Poly]:
    return Counter([Poly.of(size) for size in shape if size is not ONE])
