"""Numba: loops in their best order, threaded, with `fastmath`."""

import numba
import numpy as np
from numba import prange


def matmul(a, b):
    c = np.zeros((len(a), b.shape[1]), a.dtype)
    for i in prange(len(a)):
        for r in range(len(b)):
            factor = a[i, r]
            for j in range(b.shape[1]):
                c[i, j] += factor * b[r, j]
    return c


def min_plus(a, b):
    c = np.full((len(a), b.shape[1]), np.finfo(a.dtype).max, a.dtype)
    for i in prange(len(a)):
        for r in range(len(b)):
            first = a[i, r]
            for j in range(b.shape[1]):
                c[i, j] = min(c[i, j], first + b[r, j])
    return c


def l1_distances(x, y):
    distances = np.empty((len(x), len(y)), x.dtype)
    for i in prange(len(x)):
        for j in range(len(y)):
            distance = x.dtype.type(0)
            for r in range(x.shape[1]):
                distance += abs(x[i, r] - y[j, r])
            distances[i, j] = distance
    return distances


def strided_slice(a):
    rows, columns = a.shape[0] // 2, a.shape[1] // 2
    b = np.empty((rows, columns), a.dtype)
    for i in prange(rows):
        for j in range(columns):
            b[i, j] = a[1 + 2 * i, 1 + 2 * j]
    return b


def stencil(a):
    rows, columns, fifth = a.shape[0] - 2, a.shape[1] - 2, a.dtype.type(0.2)
    b = np.empty((rows, columns), a.dtype)
    for i in prange(rows):
        for j in range(columns):
            b[i, j] = fifth * (a[i, j + 1] + a[i + 1, j] + a[i + 1, j + 1] + a[i + 1, j + 2] + a[i + 2, j + 1])
    return b


def row_sums(a):
    sums = np.empty(len(a), a.dtype)
    for i in prange(len(a)):
        running = a.dtype.type(0)
        for j in range(a.shape[1]):
            running += a[i, j]
        sums[i] = running
    return sums


def lennard_jones(x):
    forces, real = np.empty_like(x), x.dtype.type
    for i in prange(len(x)):
        east = north = up = real(0)
        for j in range(len(x)):
            a, b, c = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            inverse = real(1) / (a * a + b * b + c * c + real(0.5))
            cube = inverse * inverse * inverse
            size = (real(2) * cube * cube - cube) * inverse
            east, north, up = east + size * a, north + size * b, up + size * c
        forces[i, 0], forces[i, 1], forces[i, 2] = east, north, up
    return forces


_LOOPS = {
    loops.__name__: loops for loops in (matmul, min_plus, l1_distances, strided_slice, stencil, row_sums, lennard_jones)
}


def prepare(work, arrays, output):
    if work.kind not in _LOOPS or "float16" in work.dtype:
        return None
    function = numba.njit(_LOOPS[work.kind], parallel=True, fastmath=True, error_model="numpy")
    return lambda: function(*arrays)
