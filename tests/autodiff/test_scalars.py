"""Gradients of elementwise formulas."""

import ml_dtypes
import numpy as np
import pytest

from tecomp import ops, te
from tests.autodiff.checks import check, compiled, gradient_values, real

n = te.var("n")
X, Y = real(n), real(n, name="Y")
UNARY = "exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh sigmoid erf abs".split()
BINARY = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "square": lambda a, b: -(a * a) * b,
    "remainder": lambda a, b: (5 * a - 4) % b,
    "fmod": lambda a, b: te.fmod(5 * a - 4, b),
    "power": lambda a, b: a**b,
    "constant powers": lambda a, b: a**0 + a**1 + a**2 + (-a) ** 3 + b**-1.5 + 2**b,
    "atan2": lambda a, b: te.atan2(a - 0.8, b - 0.8),
    "minimum": te.minimum,
    "maximum": te.maximum,
    "clip": lambda a, b: te.clip(a, 0.5 * b, b),
    "steps": lambda a, b: (
        (te.floor(4 * a) + te.ceil(4 * a) + te.round(4 * b) + te.trunc(4 * b) + te.sign(a) + a // b) * a
    ),
    "through integers": lambda a, b: (4 * a).astype("int32") * b + (a > b) * a,
    "branches": lambda a, b: te.if_then_else(te.any(a > 1, b < 0.5), te.exp(a) * b, te.exp(a) / b),
}


def elementwise(formula, *tensors):
    return te.compute(tensors[0].shape, lambda i: formula(*[tensor[i] for tensor in tensors]))


@pytest.mark.parametrize("name", UNARY)
def test_math_function(name):
    shift = 0 if name.startswith("log") or name.endswith("sqrt") else 0.8
    check(elementwise(lambda x: getattr(te, name)(x - shift), X), [X], {n: 9}, order=2)


@pytest.mark.parametrize("name", BINARY)
def test_operator(name):
    check(elementwise(BINARY[name], X, Y), [X, Y], {n: 19})


@pytest.mark.parametrize(
    ("formula", "points", "expected"),
    [
        (lambda x: te.if_then_else(x > 0, te.log(x), 0), [0, 2], [0, 0.5]),
        (lambda x: te.if_then_else(x == 0, 0, x * te.log(x)), [0, 1], [0, 1]),
        (te.abs, [-2, 0, 3], [-1, 0, 1]),
        (lambda x: te.maximum(x, 1), [0, 1, 2, np.nan], [0, 0.5, 1, 1]),
        (lambda x: te.minimum(1, x), [0, 1, 2, np.nan], [1, 0.5, 0, 1]),
        (lambda x: te.maximum(x, x), [1, np.nan], [1, 1]),
        (lambda x: te.maximum(te.sqrt(x), 1), [0, 4], [0, 0.25]),
        (lambda x: x**0, [0, 1], [0, 0]),
        (lambda x: x ** (x - x), [0, 2], [0, 0]),
        (lambda x: te.const(0, "float64") ** x, [0, 2], [0, 0]),
        (te.sqrt, [0, 4], [np.inf, 0.25]),
    ],
)
def test_value_at_an_edge(formula, points, expected):
    (got,) = gradient_values(elementwise(formula, X), {X: points})
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda x: ops.log1p(ops.exp(x)), 800),
        (lambda x: ops.log(ops.exp(x).sum()), 800),
        (lambda x: ops.log(ops.exp(x) @ ops.ones((2, 3))), 800),
        (lambda x: ops.sqrt(x * x), 1e200),
        (lambda x: ops.exp(x) ** 0.25, 800),
        (lambda x: ops.sqrt(x) ** 2, 0),
        (lambda x: elementwise(lambda v: te.cos(te.sqrt(v)), x), 0),
        (lambda x: ops.exp(ops.log(x)[:1]), 0),
        (lambda x: 1 / (1 / x), 0),
        (lambda x: (ops.sqrt(x)[:, None] * ops.sqrt(x)[:1]).mean(), 0),
        (lambda x: ops.where(x < 1, ops.sqrt(x) ** 2, 0), 0),
    ],
)
def test_zero_times_infinity_is_not_passed_off_as_zero(function, point):
    assert np.isnan(gradient_values(function(X), {X: [point, 1]})[0][0])


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda x: ops.where(x > 0, ops.sqrt(x) ** 2, 0), 0),
        (lambda x: ops.where(x < 9, ops.log1p(ops.exp(x)), 0), 800),
        (lambda x: (ops.sqrt(x) ** 2)[1:], 0),
        (lambda x: ops.sqrt(x) ** 2 * (x > 0), 0),
        (lambda x: (ops.sqrt(x) ** 2).max(), 0),
        (lambda x: 1 / (1 + ops.exp(-x)), -800),
        (lambda x: te.gradient(ops.where(x > 0, ops.log(x) ** 2, 0), [x])[0], 0),
    ],
)
def test_a_zero_that_holds_nearby_too_stays_zero(function, point):
    assert gradient_values(function(X), {X: [point, 1]})[0][0] == 0


def test_the_deviation_of_equal_values_has_gradient_zero():
    rows = real(n, 3)
    (got,) = gradient_values(ops.std(rows, axis=1), {rows: [[2, 2, 2], [0.1, 0.1, 0.1], [1, 2, 3]]})
    np.testing.assert_allclose(got, [[0, 0, 0], [0, 0, 0], np.array([-1, 0, 1]) / 6**0.5], atol=1e-15)


def test_an_untaken_branch_in_another_stage_gives_zero():
    (got,) = gradient_values(ops.where(X > 0, ops.log(X), 0).sum(), {X: [0, 2]})
    np.testing.assert_array_equal(got, [0, 0.5])


def test_relu_has_gradient_zero_at_zero():
    np.testing.assert_array_equal(gradient_values(ops.nn.relu(X), {X: [-1, 0, 1]})[0], [0, 0, 1])


def test_a_zero_cotangent_gives_zero_through_any_derivative():
    (gradient,) = te.gradient(ops.sqrt(X), [X], Y)
    (got,) = compiled([gradient], {X: np.array([0, -1, np.nan, 4]), Y: np.array([0, 0, 0, 2.0])})
    np.testing.assert_array_equal(got, [0, 0, 0, 0.5])


def test_a_second_derivative_is_right_where_the_cotangent_is_zero():
    (first,) = te.gradient(ops.sin(X) ** 2, [X])
    np.testing.assert_array_equal(gradient_values(first, {X: [0.0]})[0], [2])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_gradient_has_the_dtype_of_its_input(dtype):
    narrow = te.placeholder((n,), dtype)
    first, second = gradient_values(narrow * narrow * Y, {narrow: [1, 2, 3], Y: [1, 0.5, 2]})
    assert (first.dtype, second.dtype) == (np.dtype(getattr(ml_dtypes, dtype, dtype)), np.float64)
    np.testing.assert_array_equal(first.astype("float64"), [2, 2, 12])
    np.testing.assert_array_equal(second, [1, 4, 9])


def test_parts_of_a_half_gradient_add_up_in_float32():
    scale = te.placeholder((1,), "float16")
    (got,) = gradient_values(ops.take(scale, ops.zeros((3000,), "int32")), {scale: [1]})
    np.testing.assert_array_equal(got, [3000])


def test_a_chain_of_branches_on_one_value_does_not_explode():
    def formula(x):
        for _ in range(30):
            x = te.if_then_else(x > 0, -2 * x, -x)
        return x

    np.testing.assert_array_equal(gradient_values(elementwise(formula, X), {X: [1, -3]})[0], [2**15, 2**15])
