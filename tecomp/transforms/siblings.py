"""Joins elementwise outputs that are computed from the same arrays, as an optimizer's moments and weights are.

They then take one pass over memory, and each may overwrite an array that the others read.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tecomp.ir.graph import Compute, Operation, Placeholder, Tensor, operations
from tecomp.transforms.dependence import elementwise_sources

_MOST_JOINED = 8  # more streams of memory would defeat the prefetcher


@dataclass(eq=False)
class _Siblings:
    members: list[Operation]
    touched: set[Tensor]  # read or written, each at the position that is being computed
    is_open: bool  # until something else reads a member, they can all wait for a later one


def join_siblings(
    ends: Sequence[Operation], outputs: Sequence[Tensor], targets: Mapping[Tensor, Tensor]
) -> list[list[Operation]]:
    """The boundaries `ends` in groups, producers first. `targets` has the input that an output is to replace."""
    stored, wanted = set(ends), set(outputs)

    def is_source(op: Operation) -> bool:
        return op in stored or isinstance(op, Placeholder)

    group_of: dict[Operation, _Siblings] = {}
    latest: dict[Tensor, _Siblings] = {}  # the last group to have touched it
    for op in ends:
        eligible = len(wanted) > 1 and isinstance(op, Compute) and wanted.issuperset(op.outputs)
        sources = elementwise_sources(op, is_source) if eligible else None
        touched = [tensor for tensor, aligned in (sources or {}).items() if aligned]
        touched += [targets[tensor] for tensor in op.outputs if tensor in targets and sources is not None]
        for source in [tensor.op for tensor, aligned in (sources or {}).items() if not aligned]:
            _close(group_of.get(source))
        group = _Siblings([op], {*touched, *op.outputs}, is_open=sources is not None)
        for other in dict.fromkeys([latest[tensor] for tensor in touched if tensor in latest]):
            if other.is_open and _alike(op, other.members[0]) and len(other.members + group.members) <= _MOST_JOINED:
                group.members[:0] = other.members
                group.touched |= other.touched
        group_of.update(dict.fromkeys(group.members, group))
        latest.update(dict.fromkeys(group.touched if group.is_open else (), group))
        for source in operations(op.inputs, lambda each: () if is_source(each) else each.inputs):
            if group_of.get(source) is not group:
                _close(group_of.get(source))
    return [group_of[op].members for op in ends if group_of[op].members[-1] is op]


def _close(group: _Siblings | None) -> None:
    if group:
        group.is_open = False


def _alike(one: Operation, other: Operation) -> bool:
    return one.domain == other.domain and one.outputs[0].dtype == other.outputs[0].dtype
