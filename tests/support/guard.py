"""Arrays that touch an inaccessible page, so that a stray access kills the process."""

import ctypes
import mmap

import numpy as np

ENDS = ("start", "end")
LAYOUTS = ("C", "F", "reversed", "stepped", "padded")
BLANK = 0xA5

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_PROT_NONE = 0


def layout_strides(shape, layout):
    """Strides in elements: row-major, column-major, backwards, every second element, or with gaps between rows."""
    strides, stride = [], 2 if layout == "stepped" else 1
    for size in shape if layout == "F" else shape[::-1]:
        strides.append(-stride if layout == "reversed" else stride)
        stride *= max(size, 1) + (3 if layout == "padded" else 0)
    return tuple(strides if layout == "F" else strides[::-1])


def guarded_empty(shape, dtype, end="end", strides="C"):
    """An array whose lowest (`end="start"`) or highest byte lies next to an inaccessible page.

    `strides` is one of `LAYOUTS`, or any strides in elements. Every byte around the elements is `BLANK`.
    """
    dtype, page = np.dtype(dtype), mmap.PAGESIZE
    steps = layout_strides(shape, strides) if isinstance(strides, str) else strides
    steps = [step * dtype.itemsize for step in steps]
    reaches = [step * (size - 1) for step, size in zip(steps, shape, strict=True)] if all(shape) else []
    span = sum(map(abs, reaches)) + dtype.itemsize if all(shape) else 0
    usable = -(-span // page) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), "uint8")
    memory[page : page + usable] = BLANK
    for offset in (0, page + usable):
        if _mprotect(memory.ctypes.data + offset, page, _PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    lowest = page if end == "start" else page + usable - span
    return np.ndarray(shape, dtype, memory, lowest - sum(reach for reach in reaches if reach < 0), steps)


def guarded(array, end="end", strides="C"):
    """A copy of `array` in a `guarded_empty`."""
    array = np.asarray(array)
    copy = guarded_empty(array.shape, array.dtype, end, strides)
    copy[...] = array
    return copy


def is_blank(array):
    """Whether all the memory of a `guarded_empty`, between its elements too, is as it was made."""
    return bool((array.base[mmap.PAGESIZE : -mmap.PAGESIZE] == BLANK).all())


def blank(array):
    """Give the elements of a `guarded_empty` their first bytes again."""
    array.view(f"V{array.itemsize}")[...] = np.void(bytes([BLANK] * array.itemsize))
