"""Arrays as compiled code needs them: what counts as one, how it lies in memory, and whether it overlaps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tecomp.ops.operands import is_array, view_array

if TYPE_CHECKING:
    from tecomp.lowering.arguments import Layout

Array = np.ndarray[Any, np.dtype[Any]]

ALIGNMENT = 64  # a cache line, and the widest vector
LARGE_BYTES = 4096  # aligning takes a second array object, which a smaller output would not repay
OVERLAP_EFFORT = 100_000  # steps of NumPy's exact search, past which the elements' offsets are compared instead


def as_array(value: Any) -> Array | None:
    """A plain ndarray on the memory of any array or NumPy scalar; None for anything else."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.generic):
        return np.asarray(value)
    return np.asarray(view_array(value)) if is_array(value) else None


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    try:
        base = np.empty(math.prod(shape) + ALIGNMENT // dtype.itemsize, dtype)
        return np.ndarray(shape, dtype, base.view(np.uint8), -base.ctypes.data % ALIGNMENT)
    except ValueError:  # NumPy's error for a number of bytes that no address could hold
        raise MemoryError(f"cannot allocate an array of shape {tuple(shape)} and dtype {dtype}") from None


def aligned_copy(array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    copy = aligned_empty(array.shape, array.dtype if dtype is None else dtype)
    copy[...] = array
    return copy


def new_output(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    small = math.prod([size or 1 for size in shape]) * dtype.itemsize < LARGE_BYTES
    return np.empty(shape, dtype) if small else aligned_empty(shape, dtype)


def element_strides(array: Array) -> list[int]:
    """An axis that is never stepped along has stride 0, whatever NumPy says."""
    return [
        stride // array.itemsize if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)
    ]


def is_addressable(array: Array) -> bool:
    """Whether compiled code can use the array where it lies."""
    if not (array.dtype.isnative and array.flags.aligned):
        return False
    steps = [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1]
    return array.flags.c_contiguous or not any(stride % array.itemsize for stride in steps)


def layout_of(array: Array) -> Layout:
    """entry.ll's `read_array` makes the same choice. Naming one unit stride at most keeps the variants few."""
    if array.flags.c_contiguous:
        return "dense"
    return tuple([axis for axis, stride in enumerate(element_strides(array)) if stride == 1][-1:])


def overlap(first: Array, second: Array) -> bool:
    """Whether two arrays, neither of which overlaps itself, have a byte in common."""
    try:
        return bool(np.shares_memory(first, second, max_work=OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return _collide([first, second])


def may_overlap(first: Array, second: Array) -> bool:
    """Never wrongly false, and quick."""
    return bool(np.may_share_memory(first, second, max_work=OVERLAP_EFFORT))  # type: ignore[arg-type]


def same(first: Array, second: Array) -> bool:
    """Whether two arrays of one dtype have the same elements in the same places."""
    places = [(array.ctypes.data, array.shape, element_strides(array)) for array in (first, second)]
    return places[0] == places[1]


def overlaps_itself(array: Array) -> bool:
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return False
    axes = sorted([(abs(stride), size) for size, stride in zip(array.shape, array.strides, strict=True) if size > 1])
    span, nested = array.itemsize, True
    for stride, size in axes:
        nested = nested and stride >= span
        span += stride * (size - 1)
    return not nested and (array.nbytes > span or _collide([array]))


def _collide(arrays: Sequence[Array]) -> bool:
    """Whether any two elements share a byte, by sorting all their addresses."""
    starts = np.concatenate([_addresses(array) for array in arrays])
    ends = starts + np.repeat([array.itemsize for array in arrays], [array.size for array in arrays])
    order = np.argsort(starts)
    return bool(np.any(ends[order[:-1]] > starts[order[1:]]))


def _addresses(array: Array) -> Array:
    addresses = np.array([array.ctypes.data], np.int64)
    for size, stride in zip(array.shape, array.strides, strict=True):
        addresses = np.add.outer(addresses, np.arange(size) * stride).ravel()
    return addresses
