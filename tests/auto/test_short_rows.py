"""Work that would leave most lanes idle: short rows, tiny matrices, borders, and recurrences on scalars."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tecomp
from tecomp import ops, te
from tests.support import guard
from tests.support.data import random_array
from tests.support.targets import WIDTHS

m, n = te.var("m"), te.var("n")
MAPS = {
    "reverse": lambda xp, x: x[:, ::-1],
    "offset": lambda xp, x: x * x[:1],
    "planes": lambda xp, x: x.T,
    "rows-of-planes": lambda xp, x: x.reshape(x.shape[::-1]).T,
    "stack": lambda xp, x: xp.stack([x[:, 0], x[::-1, -1], x[:, -1]], -1),
}
DTYPES = ["float32", "uint8", "float64", "bool", "complex64"]


@pytest.mark.parametrize(
    ("name", "dtype", "target"), list(zip([*MAPS] * 2, sorted(DTYPES * 2), itertools.cycle(WIDTHS)))
)
def test_maps(name, dtype, target):
    X = te.placeholder((m, n), dtype)
    kernel = tecomp.build([X, MAPS[name](ops, X)], target=target)
    for shape, end in itertools.product([(4096, 2), (4099, 3), (9001, 4), (5000, 1)], guard.ENDS):
        x = random_array(np.random.default_rng(0), shape, dtype, "coarse")
        expected = MAPS[name](np, x)
        output = guard.guarded_empty(expected.shape, dtype, end)
        kernel(guard.guarded(x, end), output)
        assert_array_equal(output, expected)


@pytest.mark.parametrize(
    ("left", "right", "target"),
    [
        (left, right, target)
        for (left, right), target in zip(
            [
                ((4099, 3), (3, 4)),
                ((1500, 3, 3), (1500, 3, 3)),
                ((2, 700, 4, 2), (700, 2, 4)),
                ((2100, 2, 4), (2100, 4, 1)),
            ],
            itertools.cycle(WIDTHS),
        )
    ],
)
def test_many_tiny_products(left, right, target):
    A, B = [te.placeholder([te.var() for _ in shape]) for shape in (left, right)]
    kernel = tecomp.build([A, B, A @ B], target=target)
    a, b = [random_array(np.random.default_rng(0), shape, "float32", "coarse") for shape in (left, right)]
    for end in guard.ENDS:
        output = guard.guarded_empty((a @ b).shape, "float32", end)
        kernel(guard.guarded(a, end), guard.guarded(b, end), output)
        assert_array_equal(output, a @ b)


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_a_border_that_also_reads_leaves_the_interior_to_whole_vectors(mode):
    padded = tecomp.jit(lambda x: ops.pad(x, 3, mode))
    for shape, end in itertools.product([(2, 2), (5, 61), (9, 200)], guard.ENDS):
        x = random_array(np.random.default_rng(0), shape, "float32", "fine")
        assert_array_equal(padded(guard.guarded(x, end)), np.pad(x, 3, mode))


def test_a_map_in_place():
    X = te.placeholder((m, n))
    x = np.arange(3 * 5001, dtype="float32").reshape(-1, 3)
    expected = x * 2
    tecomp.build([X, X * 2])(x, x)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("length", [3, 8, 10, 40, 41, 128, 129])
def test_reductions_and_the_maps_fused_with_them(length):
    x = random_array(np.random.default_rng(0), (4101, length), "float32", "coarse")
    x[5, -1] = np.nan
    assert_array_equal(tecomp.jit(lambda x: x.argmax(1))(guard.guarded(x, guard.ENDS[0])), x.argmax(1))
    centered = tecomp.jit(lambda x: x - x.mean(1, keepdims=True))(guard.guarded(x, guard.ENDS[1]))
    assert_allclose(centered, x - x.mean(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("dtype", ["int64", "complex128"])
def test_coupled_recurrences_each_see_the_step_before(dtype):
    X, a, b = [te.placeholder((n,), dtype) for _ in range(3)]
    inits = [te.compute((1,), lambda t: X[0]), te.compute((1,), lambda t: X[0] + 1)]
    updates = [te.compute((n,), lambda t: b[t - 1] - a[t - 1]), te.compute((n,), lambda t: a[t - 1] + X[t])]
    kernel = tecomp.build([X, *te.scan(inits, updates, [a, b])])
    for length, end in itertools.product([1, 2, 30], guard.ENDS):
        x = np.arange(3, 3 + length).astype(dtype)
        expected = [(x[0], x[0] + 1)]
        for term in x[1:]:
            expected.append((expected[-1][1] - expected[-1][0], expected[-1][0] + term))
        assert_array_equal(kernel(guard.guarded(x, end)), np.transpose(expected))


def test_a_jit_function_that_ends_in_a_scan_tells_its_signatures_apart():
    running = tecomp.jit(lambda x, y: ops.cumsum(x + y))
    for x, y in [
        (np.ones(5), np.arange(5.0)),
        (np.ones(1), np.ones(1)),
        (np.ones(1), np.arange(3.0)),
        (np.ones(0),) * 2,
    ]:
        assert_array_equal(running(x, y), np.cumsum(x + y), strict=True)


@pytest.mark.parametrize("target", WIDTHS)
def test_softmax_over_many_rows_around_the_length_of_a_vector(target):
    x = te.placeholder((m, n))
    kernel = tecomp.build([x, ops.nn.softmax(x)], target=target)
    for length in (7, 5, 8, 9, 16, 17, 0):
        rows = np.random.default_rng(length).standard_normal((4099, length), "float32")
        weights = np.exp(rows.astype("float64"))
        np.testing.assert_allclose(kernel(rows), weights / weights.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("count", [5, 36])
def test_formulas_that_share_terms_are_stacked_along_the_last_axis(count):
    def formulas(xp, x, y):
        shared = xp.exp(-x * y)
        return xp.stack([shared * (x + at) - y / (at + 1) for at in range(count)], -1)

    inputs = [te.placeholder((te.var(),), "float64") for _ in "xy"]
    kernel = tecomp.build([*inputs, formulas(ops, *inputs)])
    x, y = np.random.default_rng(0).standard_normal((2, 1003))
    assert_allclose(kernel(x, y), formulas(np, x, y), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(("reducer", "target"), list(zip(["argmax", "sum", "min"], itertools.cycle(WIDTHS[::-1]))))
def test_a_reduction_down_a_few_columns(reducer, target):
    A = te.placeholder((m, n))
    kernel = tecomp.build([A, getattr(ops, reducer)(A, axis=0)], target=target)
    for shape in [(40_003, 2), (4099, 3), (4099, 5)]:
        a = np.random.default_rng(0).integers(-99, 99, shape).astype("float32")
        a[-2, -1] = np.nan
        for end in guard.ENDS:
            assert_array_equal(kernel(guard.guarded(a, end)), getattr(a, reducer)(axis=0))


def test_each_usual_step_of_a_large_slice():
    A, step = te.placeholder((m, n)), te.var("step")
    kernel, a = tecomp.build([A, step, A[:, ::step]]), np.arange(301 * 1103, dtype="float32").reshape(301, 1103)
    for value, end in zip([2, 3, -1, 5, 1], itertools.cycle(guard.ENDS)):
        assert_array_equal(kernel(guard.guarded(a, end), value), a[:, ::value])
