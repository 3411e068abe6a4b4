"""The cheaper steps of packed reductions give way wherever a NaN or an infinity would show the difference."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import te
from tests.support.trial import threads

m, k, n = te.var("m"), te.var("k"), te.var("n")
SPECIAL = (1, np.nan, np.inf, -np.inf)
PAIRINGS = {
    "min of sums": ("min", lambda a, b: a + b),
    "max of sums": ("max", lambda a, b: a + b),
    "max of distances": ("max", lambda a, b: abs(a - b)),
    "min of negated sums": ("min", lambda a, b: -(a + b)),
    "max of products": ("max", lambda a, b: a * b),
    "max of minima": ("max", np.minimum),
}


def small_integers(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype("float32") for shape in shapes]


@pytest.mark.parametrize(("name", "pair"), PAIRINGS.values(), ids=PAIRINGS)
def test_tropical_products_keep_every_nan(name, pair):
    A, B, r = te.placeholder((m, k)), te.placeholder((k, n)), te.reduce_axis((0, k))
    kernel = tecomp.build([A, B, te.compute((m, n), lambda i, j: getattr(te, name)(pair(A[i, r], B[r, j]), axis=r))])
    assert "is_safe" in kernel.get_source("loops")
    for left, right, (i, step, j) in itertools.product(SPECIAL, SPECIAL, [(0, 0, 0), (66, 130, 82), (20, 64, 41)]):
        a, b = small_integers((67, 131), (131, 83))
        a[i, step], b[step, j] = left, right
        with np.errstate(invalid="ignore"):
            assert_array_equal(kernel(a, b), getattr(pair(a[:, :, None], b), name)(axis=1))


def test_zero_cotangents_pass_infinities_in_a_packed_product():
    A, B, G = te.placeholder((m, k)), te.placeholder((k, n)), te.placeholder((m, n))
    kernel = tecomp.build([A, B, G, *te.gradient(A @ B, [A, B], head=G)])
    for special, (i, step, j) in itertools.product(SPECIAL, [(0, 0, 0), (66, 130, 82)]):
        a, b, g = small_integers((67, 131), (131, 83), (67, 83))
        a[i, step] = b[step, j] = special
        with np.errstate(invalid="ignore"):
            spread = g[:, None, :]
            expected = [np.where(spread == 0, 0, spread * x).sum(axis) for x, axis in ((b, 2), (a[:, :, None], 0))]
        for result, wanted in zip(kernel(a, b, g), expected, strict=True):
            assert_array_equal(result, wanted)


@pytest.mark.parametrize("reduce", [te.min, te.max])
def test_the_zero_that_wins_does_not_depend_on_the_threads(reduce):
    A, B, r = te.placeholder((m, k)), te.placeholder((k, n)), te.reduce_axis((0, k))
    kernel = tecomp.build([A, B, te.compute((m, n), lambda i, j: reduce(A[i, r] * B[r, j], axis=r))])
    a, b = np.random.default_rng(0).choice(np.float32([1, -1]), (64, 300)), np.zeros((300, 700), "float32")
    b[3, 3] = np.inf
    results = set()
    for count in (1, 3, 5):
        with threads(count):
            results.add(kernel(a, b).tobytes())
    assert len(results) == 1


def test_a_product_under_a_condition_is_rounded_before_a_reader_sums_it():
    X, Y, r = te.placeholder((n,)), te.placeholder((n,)), te.reduce_axis((0, n))
    products = te.compute((n + 1,), lambda i: te.if_then_else(i < n, X[i] * Y[i], 0))
    x = np.zeros(1000, "float32")
    x[[0, 512]] = 1.1, -1.1
    assert tecomp.build([X, Y, te.compute((), lambda: te.sum(products[r], axis=r))])(x, np.full_like(x, 1.3)) == 0
