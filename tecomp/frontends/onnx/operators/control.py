"""Branches and loops. They are native where shapes stay the same, and else chosen or unrolled while translating."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx

from tecomp import ops
from tecomp.errors import DefinitionError, ShapeError
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.recurrence import first_axis_to, recurrence, row, shaped_like
from tecomp.frontends.onnx.table import operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import control
from tecomp.ops.operands import replaced
from tecomp.ops.scatter import scatter
from tecomp.ops.sizes import Size, simplified

_MOST_UNROLLED = 256  # each trip is compiled on its own

T = TypeVar("T")
Step = tuple[list[Tensor], list[Tensor]]  # the states, and the scan outputs
Trip = Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, list[Tensor], list[Tensor]]]  # first, whether to go on


def _first_that_works(*ways: Callable[[], T]) -> T:
    """The last one's error says why, if none does."""
    for way in ways[:-1]:
        with contextlib.suppress(DefinitionError, ShapeError):
            return way()
    return ways[-1]()


@operator("If")
def branch(
    node: Node, condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> list[Tensor]:
    def chosen() -> list[Tensor]:
        return node.run(then_branch if node.truth(condition) else else_branch, [])

    def native() -> list[Tensor]:
        first: list[Tensor] = []

        def then() -> list[Tensor]:
            first.extend(node.run(then_branch, []))
            return first

        def otherwise() -> list[Tensor]:
            return shaped_like(node.run(else_branch, []), first, node.holds, "a result of the branches")

        return list(control.branch(node.scalar(condition), then, otherwise))

    return _first_that_works(native, chosen) if node.evaluator.reads_data(condition.node) else chosen()


def _native_loop(
    node: Node, steps: Any, going: Tensor | None, initial: Sequence[Tensor], trip: Trip, outputs: int
) -> Step:
    """`steps` is None for no limit, and `going` if the loop cannot end early. Scan outputs are written row by row."""
    carried = [*initial, *([] if going is None else [going])]
    if outputs:
        states = [te.placeholder(x.shape, x.dtype) for x in initial]
        carried += [ops.zeros((steps, *x.shape), x.dtype) for x in trip(te.placeholder((), "int64"), states)[2]]

    def body(number: Any, *values: Tensor) -> list[Tensor]:
        states, stacks = values[: len(initial)], values[len(values) - outputs :]
        again, following, emitted = trip(ops.full((), number, "int64"), states)
        written = [
            scatter(stack, x.shape, lambda *i: (number, *i), x, distinct=True)
            for stack, x in zip(stacks, emitted, strict=True)
        ]
        flags = [] if going is None else [node.scalar(again)]
        return [*shaped_like(following, states, node.holds, "a state"), *flags, *written]

    results = control.loop(0, steps, 1, body, carried, running=None if going is None else len(initial))
    return list(results[: len(initial)]), list(results[len(results) - outputs :])


def _check_trip(trip: int) -> None:
    if trip >= _MOST_UNROLLED:
        raise DefinitionError(
            "a loop that changes a shape, or that has scan outputs and can end early, is unrolled, "
            f"and this one has more than {_MOST_UNROLLED} trips"
        )


def _stacked(trips: Sequence[Sequence[Tensor]], outputs: int) -> list[Tensor]:
    if outputs and not trips:
        raise DefinitionError("the shapes of the scan outputs of an unrolled loop with no trips are not known")
    return [ops.stack(column) for column in zip(*trips, strict=True)]


@operator("Loop")
def loop(
    node: Node, count: Tensor | None = None, condition: Tensor | None = None, *initial: Tensor, body: onnx.GraphProto
) -> list[Tensor]:
    node.check(len(body.output) > len(initial), "the body must give a condition and each carried value")
    outputs = len(body.output) - 1 - len(initial)

    def trip(number: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        again, *results = node.run(body, [number, ops.full((), True), *states])
        return again, results[: len(states)], results[len(states) :]

    def is_true(flag: Tensor | None) -> bool:
        return condition is None or flag is None or node.truth(flag)

    def limit() -> Size | None:
        return None if count is None else simplified(te.maximum(node.size(count), 0))

    def counted_trip(number: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        again, following, emitted = trip(number, states)
        if count is None or not is_true(again):
            raise DefinitionError("the loop ends early")
        return again, following, emitted

    def steps() -> Size:
        last = limit()
        return last if last is not None and is_true(condition) else 0

    def as_scan() -> Step:
        return recurrence(node.name, steps(), initial, lambda *args: counted_trip(*args)[1:], node.holds)

    def native() -> Step:
        if outputs:
            return _native_loop(node, steps(), None, initial, counted_trip, outputs)
        if count is None and condition is None:
            raise DefinitionError("the loop never ends")
        last, going = [None if x is None else node.scalar(x) for x in (count, condition)]
        return _native_loop(node, last, going, initial, trip, 0)

    def unrolled() -> Step:
        states, trips, going, last = list(initial), list[list[Tensor]](), is_true(condition), limit()
        while going and (last is None or node.holds(len(trips) < last)):
            _check_trip(len(trips))
            again, states, emitted = trip(ops.full((), len(trips), "int64"), states)
            going = is_true(again)
            trips.append(emitted)
        return states, _stacked(trips, outputs)

    # A scan does the work that no state feeds for all steps at once, but keeps every step in memory.
    states, stacked = _first_that_works(*[as_scan] * bool(outputs), native, unrolled)
    return [*states, *stacked]


@operator("Scan")
def scan(
    node: Node,
    *inputs: Tensor,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    carried = len(inputs) - num_scan_inputs
    node.check(0 <= carried < len(inputs) and len(body.output) >= carried, "the body does not match the inputs")
    outputs = len(body.output) - carried

    def each(values: Sequence[int], count: int) -> Sequence[int]:
        node.check(len(values) in (0, count), f"an attribute has {len(values)} entries for {count} tensors")
        return values or [0] * count

    sequences = []
    for x, axis, backward in zip(
        inputs[carried:],
        each(scan_input_axes, num_scan_inputs),
        each(scan_input_directions, num_scan_inputs),
        strict=True,
    ):
        along = node.axis(axis, x.ndim)
        sequences.append(ops.transpose(ops.flip(x, along) if backward else x, [along, *replaced(range(x.ndim), along)]))
    steps = sequences[0].shape[0]
    for x in sequences[1:]:
        node.check(node.holds(x.shape[0] == steps, usually=True), "the scanned inputs differ in length")

    def step(number: Tensor, states: Sequence[Tensor]) -> Step:
        results = node.run(body, [*states, *[row(x, number) for x in sequences]])
        return results[:carried], results[carried:]

    def unrolled() -> Step:
        states, trips = list(inputs[:carried]), []
        for trip in range(node.integer(steps)):
            _check_trip(trip)
            states, emitted = step(ops.full((), trip, "int64"), states)
            trips.append(emitted)
        return states, _stacked(trips, outputs)

    states, stacked = _first_that_works(
        lambda: recurrence(node.name, steps, inputs[:carried], step, node.holds),
        lambda: _native_loop(node, steps, None, inputs[:carried], lambda t, x: (t, *step(t, x)), outputs),
        unrolled,
    )
    for x, axis, backward in zip(
        stacked, each(scan_output_axes, outputs), each(scan_output_directions, outputs), strict=True
    ):
        states.append(first_axis_to(ops.flip(x, 0) if backward else x, node.axis(axis, x.ndim)))
    return states
