"""Gradients of reductions, wherever they stand and whatever their ranges."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.autodiff.checks import check, gradient_values, real, terms

m, n, e = map(te.var, "mne")
A, B, V = real(m, n, name="A"), real(n, m, name="B"), real(n, name="V")
k, other, row = te.reduce_axis((0, n), name="k"), te.reduce_axis((0, n), name="l"), te.reduce_axis((0, m), name="row")
ROWS = np.random.default_rng(2).uniform(0.3, 1.3, (3, 4))
REDUCERS = [te.sum, te.prod, te.min, te.max]


def over(start, stop, term, reducer=te.sum):
    axis = te.reduce_axis((start, stop))
    return reducer(term(axis), axis=axis)


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize(
    "formula",
    [
        lambda reducer, i: reducer(A[i, k], axis=k),
        lambda reducer, i: te.sin(reducer(A[i, k] * V[k] + B[k, i], axis=k, where=k != i, init=V[0] + 1)),
        lambda reducer, i: reducer(A[row, k] * B[k, i], axis=[row, k], where=te.any(A[row, k] > 0.6, k == 0)),
        lambda reducer, i: over(i, n, lambda j: A[i, j] * V[j], reducer),
        lambda reducer, i: over(te.maximum(i - 1, 0), i + 2, lambda j: V[j], reducer),
        lambda reducer, i: reducer(te.tanh(te.sum(A[i, k] * B[k, row], axis=k) - 3), axis=row),
        lambda reducer, i: te.if_then_else(i > 0, te.exp(reducer(A[i - 1, k] / 2, axis=k)), V[i]),
    ],
    ids=["plain", "where and init", "two axes", "triangle", "window", "nested", "guarded"],
)
def test_reduction(reducer, formula):
    check(te.compute((m,), lambda i: formula(reducer, i)), [A, B, V], {m: 4, n: 5})


@pytest.mark.parametrize(
    "formula",
    [
        lambda i, j: te.sum(A[i, k] * B[k, j], axis=k),
        lambda i, j: te.sum(te.maximum(A[i, k], 0.8) * B[k, j] * V[0], axis=k),
        lambda i, j: te.sum(te.if_then_else(A[i, k] > 0.8, A[i, k], 0) * B[k, j], axis=k),
        lambda i, j: te.sqrt(te.sum((A[i, k] - B[k, j]) ** 2, axis=k)),
        lambda i, j: te.exp(A[i, j]) / te.sum(te.exp(A[i, k]), axis=k),
        lambda i, j: te.sum(A[i, k] * te.sum(V[other] * A[j, other], axis=other), axis=k) / te.sum(V[k], axis=k),
        lambda i, j: te.sum(V[k] * te.sum(A[i, k] * B[k, j], axis=k), axis=k),
        lambda i, j: over(j, i + 1, lambda a: over(a, a + 2, lambda b: A[i, a] * te.sin(V[b]))),
    ],
    ids=["matmul", "scaled", "masked", "distances", "softmax", "nested", "one axis twice", "dependent ranges"],
)
def test_first_and_second_derivatives(formula):
    output = te.compute((m, m), formula)
    check(output, [A, B, V], {m: 3, n: 4})
    check(te.gradient(output * output, [A])[0], [A], {m: 3, n: 4}, {B: ROWS.T, V: ROWS[0]})


@pytest.mark.parametrize("reducer", [te.sum, te.prod])
def test_an_empty_range(reducer):
    check(te.compute((m,), lambda i: over(3, n, lambda j: A[i, j], reducer) * A[i, 0]), [A], {m: 2, n: 1})


def test_a_reduction_that_is_never_evaluated_may_be_out_of_bounds():
    output = te.compute((m, e), lambda i, j: te.exp(te.sum(A[i + 1, k], axis=k)))
    check(output, [A], {m: 2, n: 3, e: 0})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2, 3, 4], [12, 8, 6]),
        ([2, 0, 4], [0, 8, 0]),
        ([0, 3, 0], [0, 0, 0]),
        ([2.0**-600, 2.0**-600, 2], [2.0**-599, 2.0**-599, 0]),
        ([np.inf, 2, 3], [6, np.inf, np.inf]),
    ],
)
def test_a_product_with_zeros_or_extremes(values, expected):
    np.testing.assert_array_equal(gradient_values(V.prod(), {V: values})[0], expected)


def test_the_second_derivative_of_a_product_with_zeros():
    check(V.prod(), [V], {n: 4}, {V: [0, 2, 0, 3]}, order=2)


@pytest.mark.parametrize(
    ("formula", "values", "expected"),
    [
        (lambda: te.max(V[k], axis=k), [1, 3, 3, 2], [0, 0.5, 0.5, 0]),
        (lambda: te.min(V[k], axis=k), [1, 1, 1, 1], [0.25] * 4),
        (lambda: te.max(V[k], axis=k, where=k > 0), [3, 3, 1], [0, 1, 0]),
        (lambda: te.max(V[k], axis=k, init=3), [3, 3, 3], [0.25] * 3),
        (lambda: te.max(V[k], axis=k), [1, np.nan, 2], [0, 1, 0]),
        (lambda: te.max(V[k], axis=k), [-np.inf, -np.inf], [0.5, 0.5]),
    ],
)
def test_ties_share_equally(formula, values, expected):
    np.testing.assert_array_equal(gradient_values(te.compute((), formula), {V: values})[0], expected)


def test_the_maximum_is_found_again_though_a_multiply_and_an_add_may_fuse():
    x, y = (te.placeholder((m, n)) for _ in range(2))
    data = np.random.default_rng(0).normal(size=(2, 200, 37))
    output = te.compute((m,), lambda i: te.max(x[i, k] * x[i, 0] + y[i, k], axis=k))
    np.testing.assert_array_equal(gradient_values(output, {x: data[0], y: data[1]})[1].sum(axis=1), 1)


def test_a_zero_cotangent_hides_nan_in_a_matrix_product():
    head = ops.asarray(np.array([[1.0, 0], [2, 0]]))
    got, _ = gradient_values(A @ B, {A: np.ones((2, 2)), B: [[3, np.nan], [4, np.inf]]}, head)
    np.testing.assert_array_equal(got, [[3, 4], [6, 8]])


def test_a_users_reducer_that_is_a_product():
    product = te.comm_reducer(lambda a, b: b * a, lambda dtype: te.const(1, dtype))
    check(te.compute((m,), lambda i: product(A[i, k], axis=k)), [A], {m: 2, n: 3})


def test_any_other_reducer_has_no_gradient():
    hypot = te.comm_reducer(lambda a, b: te.sqrt(a * a + b * b), lambda dtype: te.const(0, dtype), name="hypot")
    norms = te.compute((m,), lambda i: hypot(A[i, k], axis=k) * V[0], name="norms")
    with pytest.raises(tecomp.GradientError, match=r"norms .* reducer hypot"):
        te.gradient(norms, [A])
    check(norms, [V], {m: 2, n: 3}, {A: np.ones((2, 3))})


def test_a_reduction_inside_a_formula_is_computed_once():
    output = te.compute((m, n), lambda i, j: A[i, j] / te.sqrt(te.sum(A[i, k] * A[i, k], axis=k)))
    (gradient,) = te.gradient(output * V, [A])
    assert terms([gradient], {m: 10, n: 1000}) <= terms([output], {m: 10, n: 1000}) + 3 * 10 * 1000


class TestRangesFromData:
    starts, stops = (te.placeholder((m,), "int32") for _ in range(2))
    columns, values = te.placeholder((e,), "int32"), real(e, name="values")

    def segments(self, i, term, reducer=te.sum):
        return over(self.starts[i], self.stops[i], term, reducer)

    def check(self, output, starts=(0, 2, 2, 5), stops=(2, 2, 5, 6)):
        data = {self.starts: starts, self.stops: stops, self.columns: [0, 2, 1, 2, 0, 1, 99]}
        return check(output, [self.values, A, B, V], {m: 4, n: 3, e: 7}, data)

    @pytest.mark.parametrize(
        "bounds", [{}, {"starts": (4, 0, 99, 1), "stops": (6, 3, -5, 5)}], ids=["rows", "overlaps"]
    )
    def test_sparse_products(self, bounds):
        values, columns = self.values, self.columns
        self.check(te.compute((m,), lambda i: self.segments(i, lambda j: values[j] * V[columns[j]])), **bounds)
        self.check(te.compute((m, m), lambda i, c: self.segments(i, lambda j: values[j] * B[columns[j], c])), **bounds)
        self.check(te.compute((m,), lambda i: self.segments(i, lambda j: values[j] * A[i, columns[j]])), **bounds)

    @pytest.mark.parametrize("reducer", [te.prod, te.max])
    def test_other_reducers(self, reducer):
        def score(i, j):
            return self.values[j] * te.sum(A[i, k] * B[k, self.columns[j]], axis=k)

        output = te.compute((m,), lambda i: te.tanh(self.segments(i, lambda j: score(i, j), reducer) / 9))
        self.check(output)

    def test_a_range_from_zero_to_a_length(self):
        def row(i):
            first = self.starts[i]
            return over(0, self.stops[i] - first, lambda j: self.values[first + j] * A[i, j] * V[j])

        self.check(te.compute((m,), row))

    def test_an_index_that_no_size_bounds(self):
        self.check(te.compute((m,), lambda i: self.segments(i, lambda j: V[(j * j) % 3] * A[i, 0])))

    def test_the_work_is_linear(self):
        rows = 300_000  # a sum over every row, for every entry, would take minutes
        starts = np.arange(rows) * 2
        arrays = {self.values: np.ones(2 * rows), self.starts: starts, self.stops: starts + 2}
        output = te.compute((m,), lambda i: self.segments(i, lambda j: self.values[j] * i))
        np.testing.assert_array_equal(gradient_values(output, arrays)[0], np.arange(2 * rows) // 2)
