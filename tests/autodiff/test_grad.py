"""`grad` and `value_and_grad`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tecomp
from tecomp import ops

x = np.array([1.0, 2.0, 3.0])


def cubes(x):
    return (x**3).sum()


def test_one_function_serves_every_size():
    gradient = tecomp.grad(cubes)
    for array in (x, np.arange(40.0), np.ones(1), np.ones(0), np.ones((2, 3), "float32")):
        assert gradient(array).dtype == array.dtype
        assert_allclose(gradient(array), 3 * array**2)


def test_gradients_are_nested_like_their_arguments():
    def loss(params, scale):
        return (params["w"] @ params["rest"][0]).sum() * scale

    params = {"w": np.ones((2, 3)), "rest": (x, None, [x])}
    value, (by_params, by_scale) = tecomp.value_and_grad(loss, argnums=(0, -1))(params, np.float64(2))
    assert (value, by_scale, by_params["rest"][1]) == (24, 12, None)
    assert_array_equal(by_params["w"], [2 * x, 2 * x])
    assert_array_equal([by_params["rest"][0], *by_params["rest"][2]], [[4, 4, 4], [0, 0, 0]])


def test_aux_passes_through():
    def loss(x):
        return cubes(x), {"doubled": 2 * x}

    gradient, aux = tecomp.grad(loss, has_aux=True)(x)
    (value, same_aux), same_gradient = tecomp.value_and_grad(loss, has_aux=True)(x)
    assert value == 36
    assert_array_equal([gradient, same_gradient, aux["doubled"], same_aux["doubled"]], [3 * x**2] * 2 + [2 * x] * 2)


def test_static_parameters_and_keywords_are_kept():
    @tecomp.jit(static="axis")
    def loss(x, axis, *, scale=1.0):
        return x.max(axis=axis).sum() * scale

    assert_array_equal(tecomp.grad(loss)(np.array([[1.0, 4], [3, 5]]), 0, scale=2.0), [[0, 0], [2, 2]])
    with pytest.raises(tecomp.GradientError, match="static"):
        tecomp.grad(loss, argnums=1)(x, 0)


def test_a_python_number_is_differentiated_and_stays_weak():
    assert tecomp.grad(tecomp.grad(lambda t: t**3))(2.0) == 12
    value, gradient = tecomp.value_and_grad(lambda t, x: (t * x).sum())(0.1, x.astype("float32"))
    assert (value.dtype, gradient) == (np.float32, 6)
    assert tecomp.value_and_grad(lambda t, x: (t * x).sum())(0.1, np.ones(1))[0] == 0.1


def test_other_uses_of_the_argument_do_not_count():
    @tecomp.jit
    def both(x):
        return tecomp.grad(lambda a, b: (a * b * x).sum())(x, x)

    assert_array_equal(both(x), x * x)


def test_a_hessian_vector_product():
    product = tecomp.grad(lambda x, v: (tecomp.grad(cubes)(x) * v).sum())
    assert_allclose(product(x, np.array([1.0, 0, -1])), [6, 0, -18])


def test_a_constant_function_has_gradient_zero():
    assert_array_equal(tecomp.grad(lambda x: 1.5)(x), [0, 0, 0])


def test_shapes_that_the_function_refuses_are_refused():
    with pytest.raises(tecomp.ShapeError):
        tecomp.grad(lambda a, b: (a + b).sum())(x, np.ones(4))


def test_a_gradient_function_pickles():
    assert_allclose(pickle.loads(pickle.dumps(tecomp.grad(cubes)))(x), 3 * x**2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tecomp.grad(ops.exp)(x), tecomp.ShapeError, "must return a scalar"),
        (lambda: tecomp.grad(lambda x: (x.sum(), x))(x), tecomp.DefinitionError, "has_aux=True"),
        (lambda: tecomp.grad(cubes, has_aux=True)(x), tecomp.DefinitionError, r"\(value, aux\)"),
        (lambda: tecomp.grad(cubes)(np.arange(3)), tecomp.GradientError, "x is int64"),
        (lambda: tecomp.grad(lambda p: p["a"].sum())({"a": x, "b": "text"}), tecomp.GradientError, r"p\['b'\]"),
        (lambda: tecomp.grad(lambda x: x.argmax())(x), tecomp.GradientError, "int64"),
        (lambda: tecomp.grad(cubes, argnums=1)(x), tecomp.ArgumentError, "argnums"),
        (lambda: tecomp.grad(cubes, argnums="x"), tecomp.DefinitionError, "argnums"),
        (lambda: tecomp.grad(x), tecomp.DefinitionError, "function"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
