"""Runs the trips of a loop's gradient, the last first, each with what it reads of the same trip of the loop.

Those values are saved on tapes, by running the loop again. Past a budget of memory the trips are taken in segments: a
first run keeps a checkpoint at the start of each, and the tapes hold one segment at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.autodiff.stages import Maker, fresh_axes
from tecomp.ir import dtypes, make
from tecomp.ir.control import Loop
from tecomp.ir.expr import ONE, TRUE, ZERO, Call, Const, Expr, Read, Var, next_serial
from tecomp.ir.graph import Compute, Operation, Scatter, Shape, Tensor, operations
from tecomp.ir.regions import Body, loop_of, measured, transplanted, with_sizes_bound

TAPE_BYTES = 256 << 20  # for the tapes of one loop; with less, more of its trips run once more


class Trip(NamedTuple):
    """One trip of the gradient, as a graph on the parameters of the loop's body and on the placeholders `heads`."""

    heads: Sequence[Tensor]
    results: Sequence[Tensor]  # the heads of the trip before


def run_backwards(op: Loop, trip: Trip, starts: Sequence[Tensor]) -> list[Tensor]:
    """`starts` are the heads of the last trip. Gives the results of the first."""
    age = next_serial()
    return with_sizes_bound(_Reversal(op, trip).run(starts), age)


class _Reversal:
    def __init__(self, op: Loop, trip: Trip) -> None:
        self._op, self._trip, self._maker = op, trip, Maker(f"{op.name}.tape", op.location, Facts())
        body, count = op.body, len(op.outputs)
        self._next = dict(zip(body.parameters, body.results, strict=False))
        self._argument = dict(zip(body.parameters, op.arguments, strict=True))
        self._captured = {parameter: self._argument[parameter] for parameter in body.parameters[count:]}
        self._saved = _worth_saving(op, trip.results)

    def run(self, starts: Sequence[Tensor]) -> list[Tensor]:
        trips = self._count_trips()
        if not self._saved:
            return self._backwards(ZERO, trips, [], starts)
        states = self._states_for(self._saved)
        length = make.maximum(measured("segment", self._segment(trips, states), True, self._op.location), 1)
        segments, number = make.ceildiv(trips, length), Var("number", nonnegative=True)
        first = make.mul(number, length)
        end = make.minimum(make.add(first, length), trips)

        def advance(*carried: Tensor) -> list[Tensor]:
            values = self._loop(first, end, lambda *now: self._advanced(states, now), carried[: len(states)])
            kept = zip(carried[len(states) :], values, strict=True)
            return [*values, *[self._put(store, make.add(number, 1), value) for store, value in kept]]

        def retrace(*heads: Tensor) -> list[Tensor]:
            values = [self._get(store, number, state) for store, state in zip(checkpoints, states, strict=True)]
            tapes = [self._maker.filled((length, *room), 0, x.dtype) for x, room in self._saved.items()]
            record = functools.partial(self._record, states, first)
            return self._backwards(first, end, self._loop(first, end, record, [*values, *tapes])[len(states) :], heads)

        inits = [self._argument[state] for state in states]
        stores = [
            self._put(self._maker.filled((make.maximum(segments, 1), *x.shape), 0, x.dtype), ZERO, x) for x in inits
        ]
        last = make.sub(segments, 1)
        checkpoints = loop_of(number, (ZERO, last, 1), advance, [*inits, *stores], self._op.location)[len(states) :]
        return loop_of(number, (last, Const(-1), -1), retrace, starts, self._op.location)

    def _count_trips(self) -> Expr:
        op = self._op
        if op.flag is None:
            return make.maximum(op.trips, 0)
        states = self._states_for([op.body.parameters[op.flag]])

        def counting(*carried: Tensor) -> list[Tensor]:
            return [
                *self._advanced(states, carried),
                self._maker.compute((), lambda: make.add(Read(carried[-1], ()), 1)),
            ]

        inits = [*[self._argument[state] for state in states], self._maker.filled((), 0, dtypes.INDEX)]
        flag = states.index(op.body.parameters[op.flag])
        count = loop_of(op.index, (op.start, op.stop, op.step), counting, inits, op.location, flag)[-1]
        return make.minimum(measured("trips", Read(count, ()), True, op.location), make.maximum(op.trips, 0))

    def _states_for(self, tensors: Collection[Tensor]) -> list[Tensor]:
        """The carried parameters without which these cannot be known at every trip."""
        states: list[Tensor] = []
        while True:
            needed = set(operations([*tensors, *map(self._next.__getitem__, states)]))
            found = [state for state in self._next if state.op in needed or state in states]
            if len(found) == len(states):
                return states
            states = found

    def _segment(self, trips: Expr, states: Sequence[Tensor]) -> Expr:
        """As many trips as the budget allows, and at least so many that the checkpoints take no more than the tapes."""
        tape, count = _bytes(self._saved), make.cast(trips, "float64")
        balanced = Call("sqrt", Call("div", Call("mul", count, _bytes({x: x.shape for x in states})), tape))
        allowed = Call("max", Call("div", Const(TAPE_BYTES, "float64"), tape), balanced)
        return make.minimum(make.cast(allowed, dtypes.INDEX), trips)

    def _index(self, trip: Expr) -> Expr:
        return make.add(self._op.start, make.mul(trip, self._op.step))

    def _span(self, first: Expr, end: Expr) -> tuple[Expr, Expr]:
        """The least and the greatest index of these trips. The clamps only tell the prover that they are the loop's."""
        op, near, far = self._op, self._index(first), self._index(make.sub(end, 1))
        if op.step > 0:
            return make.maximum(near, op.start), make.minimum(far, make.sub(op.stop, 1))
        return make.maximum(far, make.add(op.stop, 1)), make.minimum(near, op.start)

    def _loop(self, first: Expr, end: Expr, body: Body, inits: Sequence[Tensor], direction: int = 1) -> list[Tensor]:
        (low, high), step = self._span(first, end), self._op.step * direction
        floor = make.maximum(low, 0) if self._op.index.nonnegative else low
        span = (floor, make.add(high, 1), step) if step > 0 else (high, make.sub(floor, 1), step)
        return loop_of(self._op.index, span, body, inits, self._op.location)

    def _position(self, first: Expr) -> Expr:
        """Of the current trip, in a segment that starts at the trip `first`."""
        op, origin = self._op, self._index(first)
        return make.floordiv(make.sub(op.index, origin) if op.step > 0 else make.sub(origin, op.index), abs(op.step))

    def _advanced(
        self, states: Sequence[Tensor], values: Sequence[Tensor], also: Collection[Tensor] = ()
    ) -> list[Tensor]:
        """The next values of `states`, and then the tensors `also` of the same trip."""
        replacements = self._captured | dict(zip(states, values, strict=False))
        return transplanted([*map(self._next.__getitem__, states), *also], replacements)

    def _record(self, states: Sequence[Tensor], first: Expr, *carried: Tensor) -> list[Tensor]:
        results, count = self._advanced(states, carried, self._saved), len(states)
        pairs = zip(carried[count:], results[count:], strict=True)
        return [*results[:count], *[self._put(tape, self._position(first), value) for tape, value in pairs]]

    def _backwards(self, first: Expr, end: Expr, tapes: Sequence[Tensor], starts: Sequence[Tensor]) -> list[Tensor]:
        def body(*heads: Tensor) -> list[Tensor]:
            saved = {x: self._get(tape, self._position(first), x) for x, tape in zip(self._saved, tapes, strict=True)}
            replacements = self._captured | saved | dict(zip(self._trip.heads, heads, strict=True))
            return transplanted(self._trip.results, replacements)

        return self._loop(first, end, body, starts, direction=-1)

    def _put(self, store: Tensor, position: Expr, value: Tensor) -> Tensor:
        axes, maker = fresh_axes(value.shape), self._maker
        parts = (value.shape, axes, (position, *axes), Read(value, axes), TRUE)
        return Scatter(maker.name, store, *parts, maker.location, "set", distinct=True).outputs[0]

    def _get(self, store: Tensor, position: Expr, like: Tensor) -> Tensor:
        return self._maker.compute(like.shape, lambda *axes: Read(store, (position, *axes)))


def _bytes(shapes: Mapping[Tensor, Shape]) -> Expr:
    """A float64, and at least 1."""
    total: Expr = Const(1, "float64")
    for tensor, shape in shapes.items():
        factors = [make.cast(size, "float64") for size in (Const(dtypes.itemsize(tensor.dtype)), *shape)]
        total = make.add(total, functools.reduce(make.mul, factors))
    return total


def _worth_saving(op: Loop, results: Sequence[Tensor]) -> dict[Tensor, Shape]:
    """The body's tensors from which a trip of the gradient computes the rest, each with a shape that always holds it.

    They are carried parameters, but of an array that a trip writes only in part, the parts that are read.
    """
    body, count = op.body, len(op.outputs)
    forward = set(body.operations)
    patched = {k for k in range(count) if body.origin(body.results[k]) == k}

    def room(stage: Operation) -> Shape | None:
        arrays = [x for x in stage.inputs if body.origin(x) in patched]
        if stage not in forward or not isinstance(stage, Compute) or not arrays:
            return None
        lengths = [size for array in arrays for size in array.shape if op.index not in size.free]
        sizes = [_bound(size, op.index, lengths) for size in stage.shape]
        is_part = sum(size is not ONE for size in stage.shape) < max([len(array.shape) for array in arrays])
        return tuple(filter(None, sizes)) if is_part and all(sizes) else None

    rooms = {stage: shape for stage in forward if (shape := room(stage)) is not None}
    reached = operations(results, lambda stage: () if stage in rooms else stage.inputs)
    used = {*results, *[x for stage in reached if stage not in rooms for x in stage.inputs]}
    whole = [state for state in body.parameters[:count] if state in used]

    def follows(stage: Operation) -> bool:
        sources = set(operations(stage.inputs))
        return all(state in whole for state in body.parameters[:count] if state.op in sources)

    parts = [stage for stage in reached if stage in rooms and not follows(stage)]
    return {x: x.shape for x in whole} | {x: rooms[stage] for stage in parts for x in stage.outputs if x in used}


def _bound(size: Expr, index: Var, lengths: Sequence[Expr]) -> Expr | None:
    if index not in size.free:
        return size
    facts = Facts().assuming(make.all_of([make.le(0, length) for length in lengths]))
    return next((length for length in lengths if facts.prove(make.le(size, length))), None)
