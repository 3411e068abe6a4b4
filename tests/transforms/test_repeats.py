"""What a program asks for twice is computed once, and what only looks the same is not."""

import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.ir.graph import main_reduction, operations

X = np.random.default_rng(0).random((9, 9))


def sums(function):
    compiled = tecomp.jit(function)
    np.testing.assert_allclose(compiled(X), function(X), rtol=1e-12)
    stages = operations(compiled.kernel(X)._contract.body.results)
    return sum(main_reduction(op) is not None for op in stages)


def test_equal_reductions_of_equal_maps_are_merged():
    assert sums(lambda x: (x * 2).sum(0) * x + (x * 2).sum(0) ** 2) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0) * x + x.sum(1),
        lambda x: (x * 2).sum(0) * x + (x * 3).sum(0),
        lambda x: x[1:].sum() * x + x[:-1].sum(),
        lambda x: x @ x.T - x.T @ x,
    ],
)
def test_reductions_that_differ_are_kept(function):
    assert sums(function) == 2


def test_equal_results_are_arrays_of_their_own():
    first, second = tecomp.jit(lambda x: (x.sum(0), x.sum(0)))(X)
    first += 1
    np.testing.assert_allclose(second, X.sum(0))


def test_a_write_to_one_of_two_equal_arrays_leaves_the_other():
    def function(x):
        first, second = x.sum(0), x.sum(0)
        first[0] = -1
        return first * second

    np.testing.assert_allclose(tecomp.jit(function)(X), function(X))


def test_the_order_of_axes_counts():
    n = te.var("n")
    A, r = te.placeholder((n, n), "float64"), te.reduce_axis((0, n))
    P = te.compute((n, n), lambda i, j: te.sum(A[i, r] * A[r, j], axis=r))
    Q = te.compute((n, n), lambda j, i: te.sum(A[i, r] * A[r, j], axis=r))
    np.testing.assert_allclose(tecomp.build([A, P - Q])(X), X @ X - (X @ X).T, atol=1e-14)
