"""Delays each step that could overwrite an array until the others that read that array have run.

Runs before `plan_buffers`, which writes in place only over what is dead.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from dataclasses import replace

from tecomp.ir.graph import Placeholder, Tensor
from tecomp.ir.program import Program, Step
from tecomp.transforms.dependence import overwritable


def order_steps(program: Program) -> Program:
    steps = program.steps
    wanted = _wanted(program)
    readers: defaultdict[Tensor, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        for tensor in step.reads:
            readers[tensor].append(position)
    unread = Counter({tensor: len(found) for tensor, found in readers.items()})
    missing = [sum([not isinstance(tensor.op, Placeholder) for tensor in step.reads]) for step in steps]
    ready = [position for position, count in enumerate(missing) if not count]
    delayed: list[int] = []
    waiting: defaultdict[Tensor, list[int]] = defaultdict(list)
    done: dict[int, None] = {}
    while ready or delayed:
        patient = bool(ready)  # steps may wait for one another, and then the first goes ahead
        position = heapq.heappop(ready or delayed)
        if position in done:
            continue
        step = steps[position]
        if patient and (busy := [x for x in wanted[position] if unread[x] > (x in step.reads)]):
            waiting[busy[0]].append(position)
            heapq.heappush(delayed, position)
            continue
        done[position] = None
        unread.subtract(step.reads)
        woken = [other for tensor in step.reads if unread[tensor] <= 1 for other in waiting.pop(tensor, ())]
        for reader in [reader for tensor in step.writes for reader in readers[tensor]]:
            missing[reader] -= 1
            woken += [reader] * (not missing[reader])
        for other in woken:
            heapq.heappush(ready, other)
    return replace(program, steps=tuple([steps[position] for position in done]))


def _wanted(program: Program) -> list[list[Tensor]]:
    """For each step, the tensors whose memory it would take."""
    targets, outputs = {new: old for old, new in program.updates.items()}, set(program.outputs)

    def of(step: Step) -> list[Tensor]:
        found = [targets[tensor] for tensor in step.writes if tensor in targets]
        if step.in_place:
            found += [step.arrays[base] for base in step.in_place.values()]
        elif not outputs.isdisjoint(step.writes):  # the caller may give one array as an input and as an output
            inputs = overwritable(step)[step.writes[0]]
            found += [x for x in inputs if isinstance(x.op, Placeholder) and x not in program.updates]
        return found

    return [of(step) for step in program.steps]
