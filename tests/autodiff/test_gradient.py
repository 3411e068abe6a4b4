"""What `te.gradient` takes, gives and refuses."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.autodiff.checks import check, compiled, gradient_values, real, stages

n, other = te.var("n"), te.var("other")
X, Y = real(n), real(n, name="Y")


def test_each_gradient_is_an_output_of_its_own():
    head = real(n, name="head")
    gradients = te.gradient(X + Y, [X, Y, X], head)
    results = compiled(gradients, {X: np.zeros(2), Y: np.zeros(2), head: np.array([1.0, 2])})
    np.testing.assert_array_equal(results, [[1, 2]] * 3)


def test_one_input_needs_no_list_and_may_be_the_output():
    np.testing.assert_array_equal(compiled(te.gradient(X, X), {X: np.zeros(2)}), [[1, 1]])


def test_an_unused_input_has_a_gradient_of_zeros():
    np.testing.assert_array_equal(gradient_values(X * 3, {X: [1, 2], Y: [1, 2]}), [[3, 3], [0, 0]])


def test_an_input_may_be_a_stage_between_the_others_and_the_output():
    middle = X * X
    results = compiled(te.gradient(middle * 5, [middle, X]), {X: np.array([1.0, 2])})
    np.testing.assert_array_equal(results, [[5, 5], [10, 20]])


def test_a_compute_with_several_outputs():
    first, second = te.compute((n,), lambda i: (te.exp(X[i]) * Y[i], te.exp(X[i])))
    check(first * second, [X, Y], {n: 3})
    check(second, [X, Y], {n: 3})


def test_the_forward_shape_checks_stay_though_no_value_is_read():
    longer = real(other)
    with pytest.raises(tecomp.ShapeError, match="broadcast"):
        gradient_values(X + longer, {X: [1, 2], longer: [1, 2, 3]})


def test_the_head_must_have_the_shape_of_the_output():
    with pytest.raises(tecomp.ShapeError, match="head"):
        te.gradient(X * X, [X], real(n, 1))
    head = real(other)
    with pytest.raises(tecomp.ShapeError, match="head"):
        compiled(te.gradient(X * X, [X], head), {X: np.ones(2), head: np.ones(3)})


def test_a_callback_has_no_gradient_unless_none_is_needed():
    ordered = te.callback((n,), [X], np.sort, name="ordered")
    with pytest.raises(tecomp.GradientError, match=r"ordered \(test_gradient.py:\d+\) has no gradient"):
        te.gradient(ordered * Y, [X])
    np.testing.assert_array_equal(compiled(te.gradient(ordered * Y, [Y]), {X: np.array([2.0, 1])}), [[1, 2]])
    order = te.callback((n,), [X], np.argsort, dtype="int64")
    np.testing.assert_array_equal(gradient_values(X[order][0], {X: [2, 1]}), [[0, 1]])


def test_complex_values_have_no_gradient():
    with pytest.raises(tecomp.GradientError, match="complex"):
        te.gradient(ops.abs(X * 1j), [X])
    waves = te.placeholder((n,), "complex128")
    np.testing.assert_array_equal(gradient_values(ops.abs(waves) * X, {X: [1], waves: [3 + 4j]}), [[5]])


@pytest.mark.parametrize("dtype", ["int32", "bool", "complex64"])
def test_only_real_floats_are_differentiated(dtype):
    tensor = te.placeholder((n,), dtype)
    for output, source in ((X * ops.abs(tensor), tensor), (tensor, X)):
        with pytest.raises(tecomp.GradientError, match=dtype):
            te.gradient(output, [source])


@pytest.mark.parametrize("arguments", [(3.0, [X]), ([X], [X]), (X, [n]), (X, None), (X, [X], "ones")])
def test_what_is_not_a_tensor_is_refused(arguments):
    with pytest.raises(tecomp.DefinitionError):
        te.gradient(*arguments)


def test_a_long_chain_has_a_gradient_of_like_length():
    output = X
    for _ in range(1000):
        output = te.compute((n,), lambda i, last=output: last[i] * last[n - 1 - i])
    assert len(stages(te.gradient(output, [X]))) <= 4 * 1000 + 2


def test_a_users_tag_is_only_a_label():
    tagged = te.compute(X.shape, lambda i: 3 * X[i], tag="stop_gradient")
    np.testing.assert_array_equal(compiled(te.gradient(tagged, [X]), {X: np.zeros(2)}), [[3, 3]])
