"""NumPy, which is also the reference for everyone's results."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.workloads import GENERIC, MOVES


def _windows(x, size, stride):
    return sliding_window_view(x, size, axis=(2, 3))[:, :, ::stride, ::stride]


def _convolution(x, w, stride, padding, groups):
    windows = _windows(np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)]), w.shape[2:], stride)
    if groups == 1:
        return np.einsum("bcyxuv,fcuv->bfyx", windows, w, optimize=True)
    windows, w = windows.reshape(len(x), groups, -1, *windows.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    return np.einsum("bgcyxuv,gfcuv->bgfyx", windows, w).reshape(len(x), -1, *windows.shape[3:5])


def _pool(combine, x, size, stride):
    windows = _windows(x, (size, size), stride)
    return functools.reduce(combine, (windows[..., u, v] for u, v in np.ndindex(size, size)))


# A row at a time, the pairwise kinds keep their temporaries in cache.
_OWN = {
    "average_pool": lambda x, size, stride: _pool(np.add, x, size, stride) / size**2,
    "convolution": _convolution,
    "correlate": np.correlate,
    "l1_distances": lambda x, y: np.array([np.abs(y - row).sum(axis=1) for row in x]),
    "max_pool": functools.partial(_pool, np.maximum),
    "min_plus": lambda a, b: np.array([(b + row[:, None]).min(axis=0) for row in a]),
}


def _call(work, arrays):
    function = _OWN.get(work.kind) or functools.partial(GENERIC[work.kind], np)
    call = functools.partial(function, *arrays, *work.numbers, **work.options)
    return (lambda: call().copy()) if work.kind in MOVES else call


def value(work, arrays):
    return _call(work, arrays)()


def prepare(work, arrays, output):
    return None if work.gradient else _call(work, arrays)
