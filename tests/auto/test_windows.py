"""A variant made for one size of window serves no other."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tecomp
from tecomp import te

m, n, p, q = te.var("m"), te.var("n"), te.var("p"), te.var("q")


def small_integers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype("float32")


def test_a_filter_of_any_shape():
    A, W, r, s = te.placeholder((m, n)), te.placeholder((p, q)), te.reduce_axis((0, p)), te.reduce_axis((0, q))
    B = te.compute((m - p + 1, n - q + 1), lambda i, j: te.sum(A[i + r, j + s] * W[r, s], [r, s]))
    kernel = tecomp.build([A, W, B])
    a = small_integers(23, 71)
    for shape in [(3, 3), (3, 4), (4, 3), (7, 2), (1, 5), (0, 3), (3, 3)]:
        w = small_integers(*shape)
        assert_array_equal(kernel(a, w), (sliding_window_view(a, shape) * w).sum((2, 3)))


def test_a_width_given_as_a_scalar_is_also_a_value():
    A, r = te.placeholder((n,)), te.reduce_axis((0, p))
    kernel = tecomp.build([A, p, te.compute((n - p + 1,), lambda i: te.max(A[i + r], axis=r) * p)])
    a = small_integers(101)
    for width in (3, 4, 1, 2, 7, 3):
        assert_array_equal(kernel(a, width), sliding_window_view(a, width).max(1) * width)
