"""Joins elementwise outputs that are computed from the same arrays, as an optimizer's moments and weights are.

They then take one pass over memory, and each may overwrite an array that the others read.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence, Set
from dataclasses import dataclass

from tecomp.ir.graph import Compute, Operation, Tensor, operations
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
    """The boundaries `ends` in groups, producers first. `targets` has the input that an output is to replace.

    A map that only one group of several outputs reads is left out, so that it is computed in their loop.
    """
    wanted = set(outputs)
    if len(wanted) == 1:
        return [[op] for op in ends]
    maps = _maps_for_outputs(ends, wanted)
    groups = _join([op for op in ends if op not in maps], wanted, targets)
    stored = set(ends)
    reader = {op: group[-1] if len(group) > 1 else None for group in groups for op in group}
    for op in reversed(ends):
        for source in [each for each in _sources(op, stored) if each in maps]:
            shared = reader.get(source, reader[op]) is not reader[op]
            reader[source] = None if shared else reader[op]
    needed = [op for op in ends if op not in maps or reader[op] is None]
    return groups if len(needed) + len(maps) == len(ends) else _join(needed, wanted, targets)


def _sources(op: Operation, stored: Container[Operation]) -> list[Operation]:
    """The `stored` operations that it reads, directly or through others that are not."""
    return [
        each for each in operations(op.inputs, lambda each: () if each in stored else each.inputs) if each in stored
    ]


def _maps_for_outputs(ends: Sequence[Operation], wanted: Set[Tensor]) -> set[Operation]:
    """The elementwise boundaries that serve nothing but elementwise outputs, each at its own position."""
    stored, otherwise_read = set(ends), set[Operation]()
    maps = set()
    for op in reversed(ends):
        is_output = not wanted.isdisjoint(op.outputs)
        eligible = isinstance(op, Compute) and (is_output or op not in otherwise_read)
        sources = elementwise_sources(op, stored) if eligible else None
        if sources is None:
            otherwise_read.update(_sources(op, stored))
            continue
        otherwise_read.update([x.op for x, aligned in sources.items() if not aligned])
        if not is_output:
            maps.add(op)
    return maps


def _join(ends: Sequence[Operation], wanted: Set[Tensor], targets: Mapping[Tensor, Tensor]) -> list[list[Operation]]:
    stored = set(ends)
    group_of: dict[Operation, _Siblings] = {}
    latest: dict[Tensor, _Siblings] = {}  # the last group to have touched it
    for op in ends:
        eligible = isinstance(op, Compute) and wanted >= set(op.outputs)
        sources = elementwise_sources(op, stored) if eligible else None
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
        for source in _sources(op, stored):
            if group_of.get(source) is not group:
                _close(group_of.get(source))
    return [group_of[op].members for op in ends if group_of[op].members[-1] is op]


def _close(group: _Siblings | None) -> None:
    if group:
        group.is_open = False


def _alike(one: Operation, other: Operation) -> bool:
    return one.domain == other.domain and one.outputs[0].dtype == other.outputs[0].dtype
