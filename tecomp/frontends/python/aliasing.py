"""Inputs that share memory, when one of them is written."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tecomp.errors import ArgumentError
from tecomp.frontends.python.capture import at_line, current, refusal
from tecomp.frontends.python.inputs import new_input
from tecomp.frontends.python.memory import Memory, View, restated, restrided, strided
from tecomp.frontends.python.numbers import formula, from_step
from tecomp.frontends.python.steps import Step, itself
from tecomp.ops.sizes import Size
from tecomp.runtime import arrays
from tecomp.runtime.arrays import Array


def _source(root: View) -> Step:
    source = root.root_memory.source
    assert source is not None
    return source


class _ReadOnly(ArgumentError, ValueError):
    """NumPy raises a `ValueError`, unless it sees that the write would change nothing."""


def read_only() -> ArgumentError:
    return _ReadOnly(at_line("assignment destination is read-only; write to a copy"))


def check_writable(root: View) -> None:
    array = _source(root).value
    if not array.flags.writeable:
        root.readonly = True
        raise read_only()
    if arrays.overlaps_itself(array):
        raise refusal("this array's elements share memory with each other, so it cannot be written under jit")


def are_apart(written: Sequence[Array], others: Sequence[Array]) -> bool:
    """What a kernel that writes to its inputs needs of them."""
    if not all(array.flags.writeable and not arrays.overlaps_itself(array) for array in written):
        return False
    every = [*written, *others]
    return not any(_meet(array, other) for at, array in enumerate(written) for other in every[at + 1 :])


def _meet(a: Array, b: Array) -> bool:
    """Arrays that interleave count, if one array could span them both."""
    return np.may_share_memory(a, b) and (_on_one_grid([a, b]) or arrays.may_overlap(a, b))


def _on_one_grid(group: Sequence[Array]) -> bool:
    first = group[0]
    offsets = [step for array in group for step in (array.ctypes.data - first.ctypes.data, *array.strides)]
    return all(array.dtype == first.dtype for array in group) and not any(step % first.itemsize for step in offsets)


def overlapping(root: View) -> list[View]:
    """The inputs that must become one with `root`, which comes first."""
    if root.root_memory.source is None:
        return [root]
    group, rest = [root], [other for other in current().inputs if other.memory is not None and other is not root]
    for member in group:
        near = [other for other in rest if _meet(_source(member).value, _source(other).value)]
        group += near
        rest = [other for other in rest if other not in near]
    return group


def join(members: Sequence[View]) -> Memory:
    """One memory for all. Their own placeholders, which earlier stages have read, are from now on given copies."""
    capture, sources = current(), [_source(member) for member in members]
    if not _on_one_grid([source.value for source in sources]):
        raise refusal("this array is written, and shares memory with one of another dtype or alignment; pass a copy")
    steps = [member.root_memory.step for member in members]
    exact = not any(member.root_memory.is_written for member in members)
    data = not exact or any(step is not None and step.data for step in steps)
    if capture.fix(Step(_coincide, *sources)):
        whole = next((member for member in members if member.root_memory.is_written), members[0])
        for member in members:
            if member is not whole:
                _retire(member, whole, functools.partial(restated, shape=member.tensor.shape), itself)
    else:
        span = Step(_span, *sources)
        whole = new_input(span, "shared", symbolic=True, data=data)
        for member, source in zip(members, sources, strict=True):
            _place(member, whole, source, span)
    memory = whole.root_memory
    assert memory.step is not None
    memory.step = memory.step.marked(data=data)
    capture.writes += 1
    return memory


def _place(member: View, whole: View, source: Step, span: Step) -> None:
    steps = current().fix(Step(arrays.element_strides, source))
    distance = Step(_distance, source, span)
    offset: Size = formula(from_step(Step(operator.floordiv, distance, source.value.itemsize), "offset"))
    select = functools.partial(strided, shape=member.tensor.shape, offset=offset, steps=steps)
    shape, strides = Step(getattr, source, "shape"), Step(getattr, source, "strides")
    _retire(member, whole, select, lambda base: Step(restrided, base, shape, distance, strides))


def _retire(member: View, whole: View, select: Any, replay: Any) -> None:
    memory, source = member.root_memory, _source(member)
    remote = memory.given if current().options.on_gpu else None  # Python cannot copy it, so the call does
    current().retired.append((memory, remote or Step(np.copy, source)))
    current().inputs.remove(member)
    member.readonly = not current().fix(Step(_is_writeable, source))
    member.attach(whole, select, replay)


def _is_writeable(array: Array) -> bool:
    return array.flags.writeable


def _coincide(*group: Array) -> bool:
    return len({(x.ctypes.data, x.shape, x.strides, x.dtype, x.flags.writeable) for x in group}) == 1


def _distance(array: Array, span: Array) -> int:
    return array.ctypes.data - span.ctypes.data


def _span(*group: Array) -> Array:
    """All the memory from their first element to their last. Only memory with no gap between them is known to exist."""
    bounds = sorted(map(byte_bounds, group))
    low, high = bounds[0]
    for start, stop in bounds[1:]:
        if start >= high:
            raise ValueError("the arrays do not overlap")
        high = max(high, stop)
    if not _on_one_grid(group):
        raise ValueError("the arrays' elements do not line up")
    return np.asarray(_Span(group, low, high)).view(group[0].dtype)


class _Span:
    def __init__(self, owners: Sequence[Array], low: int, high: int) -> None:
        self._owners = owners
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "data": (low, False), "shape": (high - low,)}
