"""Branches and loops. A branch is chosen while translating, and a loop becomes a scan or is unrolled."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import onnx

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.recurrence import first_axis_to, recurrence, row
from tecomp.frontends.onnx.table import operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced
from tecomp.ops.sizes import simplified

_MOST_UNROLLED = 256  # each trip is compiled on its own

Step = tuple[list[Tensor], list[Tensor]]


@operator("If")
def branch(
    node: Node, condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> list[Tensor]:
    return node.run(then_branch if node.truth(condition) else else_branch, [])


def _check_trip(trip: int) -> None:
    if trip >= _MOST_UNROLLED:
        raise DefinitionError(
            "a loop that can end early, changes a shape, or holds a scan or a scatter is unrolled, "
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
    limit = None if count is None else simplified(te.maximum(node.size(count), 0))
    going = condition is None or node.truth(condition)

    def trip(number: Tensor, states: Sequence[Tensor]) -> tuple[bool, list[Tensor], list[Tensor]]:
        again, *results = node.run(body, [number, ops.full((), True), *states])
        return condition is None or node.truth(again), results[: len(states)], results[len(states) :]

    def step(number: Tensor, states: list[Tensor]) -> Step:
        again, following, emitted = trip(number, states)
        if not again:
            raise DefinitionError("the loop ends early")
        return following, emitted

    if limit is not None or not going:
        with contextlib.suppress(DefinitionError):  # it is no scan, and unrolling says why if that fails too
            last, stacked = recurrence(
                node.name, limit if going and limit is not None else 0, initial, step, node.holds
            )
            return [*last, *stacked]
    states, trips = list(initial), list[list[Tensor]]()
    while going and (limit is None or node.holds(len(trips) < limit)):
        _check_trip(len(trips))
        going, states, emitted = trip(ops.full((), len(trips), "int64"), states)
        trips.append(emitted)
    return [*states, *_stacked(trips, len(body.output) - 1 - len(initial))]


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

    def step(number: Tensor, states: list[Tensor]) -> Step:
        results = node.run(body, [*states, *[row(x, number) for x in sequences]])
        return results[:carried], results[carried:]

    try:
        states, stacked = recurrence(node.name, steps, inputs[:carried], step, node.holds)
    except DefinitionError:
        states, trips = list(inputs[:carried]), []
        for trip in range(node.integer(steps)):
            _check_trip(trip)
            states, emitted = step(ops.full((), trip, "int64"), states)
            trips.append(emitted)
        stacked = _stacked(trips, outputs)
    for x, axis, backward in zip(
        stacked, each(scan_output_axes, outputs), each(scan_output_directions, outputs), strict=True
    ):
        states.append(first_axis_to(ops.flip(x, 0) if backward else x, node.axis(axis, x.ndim)))
    return states
