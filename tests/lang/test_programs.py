"""The language's constructs, compiled and run."""

import ml_dtypes
import numpy as np
import pytest

import tecomp
from tecomp import te

m, n = te.var("m"), te.var("n")
A = te.placeholder((m, n), name="A")
k = te.reduce_axis((0, n), "k")
a = np.random.default_rng(0).standard_normal((5, 37)).astype("float32")

best = te.comm_reducer(
    lambda u, v: (te.if_then_else(u[1] >= v[1], u[0], v[0]), te.max(u[1], v[1])),
    lambda index, value: (te.const(-1, index), te.min_value(value)),
)
tail = te.reduce_axis((3, n))

ROW_FORMULAS = {
    "nested on one axis": (lambda i: te.sum((A[i, k] - te.sum(A[i, k], k) / n) ** 2, k) / n, a.var(1)),
    "filtered, with a start": (
        lambda i: te.sum(A[i, k], k, where=A[i, k] > 0, init=A[i, -1]),
        np.maximum(a, 0).sum(1) + a[:, -1],
    ),
    "argmax from an offset": (lambda i: te.argmax(A[i, tail], tail), a[:, 3:].argmax(1) + 3),
    "argmin with a value to reach": (
        lambda i: te.argmin(A[i, k], k, init=-2),
        np.where(a.min(1) <= -2, a.argmin(1), -1),
    ),
    "a reduction as a subscript": (lambda i: A[i, te.argmax(abs(A[i, k]), k)], a[range(5), abs(a).argmax(1)]),
    "a reducer of tuples": (lambda i: best((k, A[i, k]), k)[0], a.argmax(1)),
    "a count": (lambda i: te.sum(A[i, k] > 0, k), (a > 0).sum(1)),
    "weak terms": (
        lambda i: te.sum(1 / (k + i + 1), k),
        np.float32([sum(1 / np.arange(i, i + 37)) for i in range(1, 6)]),
    ),
    "no axes": (lambda i: te.max(A[i, 0], [], init=0), np.maximum(a[:, 0], 0)),
}


@pytest.mark.parametrize("auto", [True, False])
@pytest.mark.parametrize(("formula", "wanted"), ROW_FORMULAS.values(), ids=ROW_FORMULAS)
def test_a_formula_of_each_row(formula, wanted, auto):
    got = tecomp.build([A, te.compute((m,), formula)], auto=auto)(a)
    assert got.dtype == wanted.dtype
    np.testing.assert_allclose(got, wanted, rtol=1e-5)


def test_sizes_and_scalars_of_narrow_dtypes():
    count, scale = te.size_var("count", "int32"), te.var("scale", "float32")
    X = te.placeholder((count,))
    kernel = tecomp.build([X, scale, te.compute((2 * count,), lambda i: X[i // 2] * scale)])
    np.testing.assert_array_equal(kernel(a[0], 0.5), a[0].repeat(2) / 2)


def test_a_cast_to_bfloat16_rounds_once():
    X = te.placeholder((1,), "int32")
    kernel = tecomp.build([X, te.compute((1,), lambda i: X[i].astype(ml_dtypes.bfloat16))])
    assert float(kernel(np.int32([(257 << 16) + 1]))[0]) == 258 << 16


def test_an_array_times_a_variable_is_a_tensor():
    np.testing.assert_allclose(tecomp.build([A, A - a * n + m * a])(a), a - a * 37 + 5 * a, rtol=1e-5)


def test_the_comparison_of_two_tensors_is_an_output():
    np.testing.assert_array_equal(tecomp.build([A, A.max() == A])(a), a == a.max())


@pytest.mark.parametrize("name", ["exp", "a b", "<b>é", "", 'x"\\\n*/'])
def test_any_string_is_a_name(name):
    size = te.var(name)
    X = te.placeholder((size,), name=name)
    kernel = tecomp.build([X, te.compute((size,), lambda i: te.exp(X[i]), name=name)])
    np.testing.assert_allclose(kernel(a[0]), np.exp(a[0]), rtol=1e-6)
