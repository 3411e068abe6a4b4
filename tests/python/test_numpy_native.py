"""The algorithms behind NumPy's functions, compiled, at sizes that take each of their paths; and their gradients."""

import numpy as np
import pytest
from scipy import special

import tecomp
from tests.python.alike import alike, assert_same, floats, trace_count
from tests.python.expressions import agree, arguments, evaluated, function_of, rows  # noqa: F401


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "float64"])
def test_rows_of_any_length_are_sorted_stably(dtype):
    def drawn(*shape):
        """Any bits, so floats of every kind, and with repeats."""
        rng = np.random.default_rng(shape)
        return (rng.choice(np.frombuffer(rng.bytes(8 * 300), dtype), shape),)

    calls = [drawn(3, length) for length in (2, 96, 97, 9000)] + [(np.ones((2, 200), dtype),)]
    for crowd in (15, 16, 17, 18):  # the values that share a cell, which the one far away makes wide
        far = np.full(100, 100 if dtype == "int8" else 2**60)
        calls += [(np.stack([np.r_[np.arange(crowd)[::-1], far], np.r_[far, 1:crowd, 0]]).astype(dtype),)]
    calls += [(np.random.default_rng(0).normal(60, 9, (2, 20000)).astype(dtype),)]
    assert trace_count(alike(lambda x: np.argsort(x, stable=True), *calls)) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ends", [(0, 1), (-3, 7), (1000, 1001), (0, 1e-35)])
def test_a_histogram_of_many_values_beside_its_edges_is_numpys(dtype, ends):
    edges = np.linspace(*ends, 1001, dtype=dtype)
    near = np.concatenate([edges, np.nextafter(edges[1:], -np.inf), np.nextafter(edges[:-1], np.inf)])
    x = np.concatenate([near, np.random.default_rng(0).uniform(*ends, 100_003).astype(dtype)])
    counts = tecomp.jit(lambda x, bins: np.histogram(x, bins)[0])(x, 1000)
    np.testing.assert_array_equal(counts, np.histogram(x, 1000)[0])


def test_a_histogram_counts_values_on_its_edges_as_numpy_does():
    calls = [(np.arange(-n, 3 * n) / 10, bins) for n, bins in [(25, 33), (250, 999), (2500, 101)]]
    alike(lambda x, bins: np.histogram(x, bins), *calls, *[(x.astype("float32"), bins) for x, bins in calls])


def test_searches_and_windows_when_compiled():
    agree("np.searchsorted(g, a)", "np.interp(a, g, w)", 'np.convolve(i, k, "same")', sizes=[(2, 2), (64, 5), (301, 7)])


def test_elimination_pivots():
    swapped = floats([0, 2, 0], [1e-20, 1, 1], [1, 1, 0])
    batch = np.random.default_rng(0).normal(size=(37, 16, 16)) + 9 * np.eye(16)[::-1]
    traced = alike(lambda a: (np.linalg.solve(a, a[0, 0]), np.linalg.det(a / 9)), (np.stack([swapped] * 2),), (batch,))
    assert trace_count(traced) == 2
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        traced(np.stack([np.eye(3), floats([1, 2, 0], [2, 4, 0], [0, 0, 1])]))


def test_large_matrices_are_left_to_lapack():
    with pytest.raises(tecomp.DefinitionError, match="1 to 16 rows"):
        tecomp.jit(np.linalg.cholesky, strict=True)(np.eye(17))


@pytest.mark.usefixtures("evaluated")
def test_the_least_bfloat16_is_no_nan():
    x = np.array([2, np.nan, 1], pytest.importorskip("ml_dtypes").bfloat16)
    assert_same(tecomp.jit(np.nanmin, strict=True)(x), x[2])


def test_special_functions():
    def values(x):
        ordered = [special.jv(2, x), special.yn(1, x), special.iv(0.0, x), special.kv(3, x), special.polygamma(1, x)]
        odds = [special.logit(x / 4), special.log_expit(x), special.ndtr(x), special.xlogy(x - 0.5, x - 0.5)]
        return *ordered, *odds, special.loggamma(x - 1), np.i0(x), special.logsumexp(x), special.log_softmax(x)

    alike(values, (floats(0.5, 2.0000001, 3.25),))
    agree("math.gamma(w[0])", "math.lgamma(w[0])", "math.erfc(v[0])", "math.asinh(v[0])", "math.cbrt(v[0])")


DIFFERENTIABLE = """
np.sort(v) ; np.median(v) ; np.cumprod(v) ; np.interp(v, np.sort(v * v), v) ; np.convolve(v, v[1:]) ; np.gradient(v, w)
np.hypot(v, w) + np.logaddexp(v, v[::-1]) + np.copysign(w, v) + np.ldexp(v, i) ; np.cov(v, w) ; np.nanstd(v)
la.norm(v, 3) ; np.histogram(w, 3, weights=v)[0] ; np.linspace(v[0], v[1], 4) ; np.repeat(v, 2) ; la.det(np.diag(v) + 1)
la.solve(np.diag(v) + w, v) ; la.cholesky(np.outer(v, v) + np.eye(5)) ; la.inv(v[:4].reshape(2, 2))
la.solve(np.diag(v[:3]) + w[2:], v[2:]) ; la.cholesky(np.outer(v[:3], v[:3]) + np.eye(3))
"""


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize("expression", rows(DIFFERENTIABLE))
def test_gradients_match_differences(expression):
    loss, names = function_of(f"np.sin({expression}).cumsum().sum()", probe=False)
    v, *rest = [arguments()[name] for name in names]
    wanted = [(loss(v + step, *rest)[0] - loss(v - step, *rest)[0]) / 2e-6 for step in np.eye(len(v)) * 1e-6]
    np.testing.assert_allclose(tecomp.grad(lambda *given: loss(*given)[0])(v, *rest), wanted, rtol=1e-6, atol=1e-6)
