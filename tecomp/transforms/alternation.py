"""Takes several trips at a time of a loop that would else copy a carried array at the end of each.

After `a, b = b, a`, or `u = stencil(u)`, the new value lies in another buffer than the one that carries it. Some trips
later it is back in its own. The trips that are left over run in the loop as it was.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tecomp.autodiff.rebuild import rebuild
from tecomp.ir import make
from tecomp.ir.control import Control, Loop, all_operations
from tecomp.ir.expr import TRUE
from tecomp.ir.graph import Compute, Tensor, copy_of
from tecomp.ir.regions import branch_of, loop_of, map_controls, map_regions, transplanted
from tecomp.transforms.dependence import elementwise_sources
from tecomp.transforms.sweeps import with_twins

_LONGEST_PERIOD = 3  # each trip more is another copy of the body to compile
_MOST_STAGES = 128  # beside more, one copy costs little
_SMALL = 256  # elements, which are copied in no time


def alternate_buffers(roots: Sequence[Tensor]) -> list[Tensor]:
    def change(op: Control) -> Sequence[Tensor]:
        op = map_regions(op, alternate_buffers)
        if isinstance(op, Loop) and len(all_operations([op])) <= _MOST_STAGES:
            loop = with_twins(op)
            if 1 < (period := _period(loop)) <= _LONGEST_PERIOD:
                return _the_rest(op, period, _in_rounds(loop, period)[: len(op.outputs)])
        return op.outputs

    return map_controls(roots, change)


def _period(loop: Loop) -> int:
    """After how many trips every large array can be in its own buffer again."""
    body, periods = loop.body, [1]
    origins = {k: body.origin(result) for k, result in enumerate(body.results)}
    for k, (state, result) in enumerate(zip(body.parameters, body.results, strict=False)):
        if math.prod([make.constant(size) or _SMALL + 1 for size in state.shape]) <= _SMALL:
            continue
        chain = [k]
        while (earlier := origins[chain[-1]]) in origins and earlier is not None and earlier not in chain:
            chain.append(earlier)
        sources = elementwise_sources(result.op) if isinstance(result.op, Compute) else None
        periods.append(2 if sources and sources.get(state) is False else len(chain))
    return max(periods)


def _in_rounds(loop: Loop, period: int) -> list[Tensor]:
    body, count = loop.body, len(loop.outputs)

    def trip(offset: int, states: Sequence[Tensor]) -> list[Tensor]:
        shifted = {loop.index: make.add(loop.index, offset * loop.step)} if offset else {}
        tensors = rebuild([*body.parameters, *body.results], {}, shifted)
        parameters, results = tensors[: len(body.parameters)], tensors[len(body.parameters) :]
        return transplanted(results, dict(zip(parameters, [*states, *loop.arguments[count:]], strict=True)))

    def trips_from(offset: int, states: Sequence[Tensor]) -> list[Tensor]:
        def onward() -> list[Tensor]:
            results = trip(offset, states)
            return results if offset + 1 == period else trips_from(offset + 1, results)

        def ended() -> list[Tensor]:
            """Copies, so that the other arm alone decides which buffers the results take."""
            return [copy_of(state, state.name).outputs[0] for state in states]

        if loop.flag is None or not offset:
            return onward()
        return branch_of(TRUE, states[loop.flag], onward, ended, loop.location)

    stride = period * loop.step
    whole = loop.start, make.sub(loop.stop, stride - loop.step), stride
    return loop_of(loop.index, whole, lambda *now: trips_from(0, now), loop.arguments[:count], loop.location, loop.flag)


def _the_rest(loop: Loop, period: int, states: Sequence[Tensor]) -> list[Tensor]:
    start = make.add(loop.start, make.mul(make.floordiv(make.maximum(loop.trips, 0), period), period * loop.step))
    arguments = [*states, *loop.arguments[len(states) :]]
    last = Loop(loop.name, arguments, loop.body, loop.index, start, loop.stop, loop.step, loop.flag, loop.location)
    last.requires = loop.requires
    for output, original in zip(last.outputs, loop.outputs, strict=True):
        output.name = original.name
    return list(last.outputs)
