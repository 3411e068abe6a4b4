"""Comparisons keep NumPy's values when data or a parameter is near the ends of int64."""

import numpy as np
import pytest

import tecomp
from tecomp import te

LEAST, GREATEST = -(2**63), 2**63 - 1
VALUES = (LEAST, LEAST + 1, -7, 0, 41, 2**31, GREATEST - 20, GREATEST)
CONDITIONS = {
    "below": lambda v, i: v < i,
    "above": lambda v, i: i - 3 < v,
    "sum": lambda v, i: v + i < 50,
    "difference": lambda v, i: v - i >= 0,
    "cancelling": lambda v, i: v + i > v,
    "overflow test": lambda v, i: (v + 1 > v) & (i >= 0),
    "product": lambda v, i: v * i * v <= 900,
}
SOURCES = {
    "data": lambda data, scalar: data[()],
    "parameter": lambda data, scalar: scalar,
    "inlined": lambda data, scalar: te.compute((), lambda: scalar * 1 + 0)[()],
    "cast": lambda data, scalar: scalar.astype("uint64").astype("int64"),
}


def kernel_of(source, formula):
    X, data, scalar = te.placeholder((te.var("n"),), "int64"), te.placeholder((), "int64"), te.var("scalar")
    kernel = tecomp.build([X, data, scalar, formula(X, SOURCES[source](data, scalar))])
    return lambda x, value: kernel(x, np.array(value), value)


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_condition_wraps(source, condition):
    def formula(X, v):
        r = te.reduce_axis((0, X.shape[0]))
        total = te.compute((), lambda: te.sum(X[r], axis=r, where=condition(v, r)))
        return te.compute(X.shape, lambda i: te.if_then_else(condition(v, i), X[i], -1) + total[()])

    kernel, x = kernel_of(source, formula), np.arange(100)
    for value in VALUES:
        holds = condition(np.full(100, value), x)
        np.testing.assert_array_equal(kernel(x, value), np.where(holds, x, -1) + x[holds].sum(), err_msg=str(value))


@pytest.mark.parametrize("source", SOURCES)
def test_a_subscript_may_be_clamped_or_chosen_by_a_huge_value(source):
    def formula(X, v):
        return te.compute(X.shape, lambda i: X[te.max(te.min(i, v), 0)] + 1000 * X[te.if_then_else(v < i, i, 0)])

    kernel, x = kernel_of(source, formula), np.arange(100)
    for value in VALUES:
        expected = np.maximum(np.minimum(x, value), 0) + 1000 * np.where(value < x, x, 0)
        np.testing.assert_array_equal(kernel(x, value), expected, err_msg=str(value))


@pytest.mark.parametrize("source", SOURCES)
def test_a_huge_limit_still_guards_a_read(source):
    def formula(X, v):
        return te.compute((100,), lambda i: te.if_then_else(i < v, X[i], -1))

    np.testing.assert_array_equal(kernel_of(source, formula)(np.arange(0), LEAST), np.full(100, -1))


@pytest.mark.parametrize("source", SOURCES)
def test_a_reduce_axis_may_start_at_a_huge_value(source):
    def formula(X, v):
        r = te.reduce_axis((v, te.min(v + 40, X.shape[0])))
        return te.compute((), lambda: te.sum(te.if_then_else(r >= 1, X[r - 1], 100), axis=r))

    kernel = kernel_of(source, formula)
    assert [kernel(np.arange(1, 51), start) for start in (LEAST, -2, 30)] == [4000, 300 + 703, 790]


@pytest.mark.parametrize("constant", [LEAST, GREATEST, GREATEST - 20])
@pytest.mark.parametrize("condition", ["below", "above", "sum", "difference"])
def test_a_huge_constant_wraps(condition, constant):
    X = te.placeholder((te.var("n"),), "int64")
    Y = te.compute(X.shape, lambda i: te.if_then_else(CONDITIONS[condition](constant, i), X[i], -1))
    x = np.arange(100)
    expected = np.where(CONDITIONS[condition](np.full(100, constant), x), x, -1)
    np.testing.assert_array_equal(tecomp.build([X, Y])(x), expected)
