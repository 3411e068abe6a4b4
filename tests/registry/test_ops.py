"""Registering ops, calling them and differentiating them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tecomp
from tecomp import ArgumentError, DefinitionError, GradientError, LibraryError, ShapeError, ops, te

a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
x = np.array([3.0, 1.0, 2.0])


def product_shape(c):
    left, right = c.with_rank(c.input(0), 2), c.with_rank(c.input(1), 2)
    c.merge(c.dim(left, 1), c.dim(right, 0))
    c.set_output(0, c.matrix(c.dim(left, 0), c.dim(right, 1)))


@pytest.fixture
def product():
    types = {"T": ["int32", "float32", "float64"]}
    op = tecomp.register_op("Product", ["a: T", "b: T"], ["out: T"], types, {"negate": False}, product_shape)

    @op.kernel(device="cpu", T=["float32", "float64"])
    def _(a, b, *, negate):
        r = te.reduce_axis((0, a.shape[1]))
        return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r) * (1 - 2 * negate))

    return op


def unary(kernel, **options):
    op = tecomp.register_op("Unary", inputs=["x: float64"], outputs=["y: float64"], **options)
    op.kernel()(kernel)
    return op


def sort(x):
    return te.callback(x.shape, [x], np.sort)


def test_an_op_runs_on_arrays_and_joins_a_graph_of_tensors(product):
    assert_array_equal(product(a, b), a @ b)
    assert_array_equal(product(b=b, a=a, negate=True), -a @ b)
    A = te.placeholder((te.var("m"), 3), "float64")
    assert_array_equal(tecomp.build([A, product(A, b) + 1])(a), a @ b + 1)


def test_the_shape_function_is_checked_at_each_call(product):
    with pytest.raises(ShapeError, match=r"Product, on a of shape \(2, 3\) and b of shape \(4, 3\).* 3 and 4"):
        product(a, b.T)
    with pytest.raises(ShapeError, match="Product"):
        tecomp.jit(lambda a, b: product(a, b) + 1)(a, b.T)
    with pytest.raises(ShapeError, match="rank 2"):
        product(a, x)


def test_a_missing_kernel_lists_those_that_exist_and_can_be_added(product):
    whole = a.astype("int32"), b.astype("int32")
    with pytest.raises(ArgumentError, match=r"no kernel for \(cpu, T=int32\).*T=float32 or float64"):
        product(*whole)
    product.kernel()(lambda a, b, negate: a @ b + 1)
    assert_array_equal(product(*whole), a @ b + 1)
    assert_array_equal(product(a, b), a @ b)
    product.kernel(T="float64")(lambda a, b, negate: a @ b + 2)
    assert_array_equal(product(a, b), a @ b + 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op: op(a, b.astype("float32")), "b is float32, but must be float64"),
        (lambda op: op(a.astype("int8"), b), "a is int8, but must be int32 or float32 or float64"),
        (lambda op: op(a), "missing"),
        (lambda op: op(a, b, negated=True), "negated"),
        (lambda op: op(a, b, negate=1), "negate must be of type bool"),
        (lambda op: op(a, None), "b must be a tensor or an array"),
        (lambda op: op.specialize(ranks=[2]), "ranks"),
        (lambda op: op.specialize(ranks=[2, 2], other=1), "no attribute other"),
    ],
)
def test_a_wrong_call_is_refused(product, call, message):
    with pytest.raises(ArgumentError, match=message):
        call(product)


def test_attributes_may_be_required_lists_or_run_time_numbers():
    op = unary(lambda x, *, picks, scale: x[picks[0]] * scale, attrs={"picks": list, "scale": 1.0})
    assert (op(x, picks=[1]), op(x, picks=(2,), scale=2)) == (1, 4)
    assert tecomp.jit(lambda x, scale: op(x, picks=[0], scale=scale))(x, 0.5) == 1.5
    with pytest.raises(ArgumentError, match="picks"):
        op(x)


def test_a_python_number_takes_the_dtype_of_the_other_inputs():
    op = tecomp.register_op("Add", ["a: T", "b: T"], ["c: T"], {"T": ["int8", "float64"]})
    op.kernel()(ops.add)
    assert_array_equal(op(0.1, x), x + 0.1)
    assert op(np.int8(3), 4).dtype == np.int8
    with pytest.raises(ArgumentError):
        op(np.int8(3), 0.5)


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (lambda x: x[1:], ShapeError, "shape function"),
        (lambda x: x[None], ShapeError, "shape function"),
        (lambda x: x.astype("float32"), DefinitionError, "y is float32"),
        (lambda x: (x, x), DefinitionError, "gave 2"),
        (lambda x: None, DefinitionError, "None"),
    ],
)
def test_a_kernel_must_agree_with_the_declaration(kernel, error, message):
    with pytest.raises(error, match=message):
        unary(kernel, shape_fn=lambda c: c.set_output(0, c.input(0)))(x)


def test_registering_again_replaces_the_name_but_not_old_handles():
    old, new = unary(lambda x: x + 1), unary(lambda x: x + 2)
    assert tecomp.get_op("Unary") is new
    assert_array_equal([old(x), new(x)], [x + 1, x + 2])


@pytest.mark.parametrize(
    "changes",
    [
        {"name": "MatMul"},
        {"name": "two words"},
        {"inputs": "x: T"},
        {"inputs": ["x"]},
        {"inputs": ["x: U"]},
        {"inputs": ["x: T", "x: T"]},
        {"outputs": []},
        {"types": {"T": ["float128"]}},
        {"types": {"T": []}},
        {"attrs": {"x": 1}},
        {"attrs": ["scale"]},
        {"shape_fn": 3},
    ],
)
def test_a_senseless_declaration_is_refused(changes):
    with pytest.raises(DefinitionError):
        tecomp.register_op(**{"name": "Op", "inputs": ["x: T"], "outputs": ["y: T"], "types": {"T": "int8"}} | changes)


def test_unknown_names_devices_and_dtypes_are_refused(product):
    for call in (lambda: tecomp.get_op("No"), lambda: tecomp.register_gradient("No"), lambda: product.kernel("tpu")):
        with pytest.raises(LibraryError):
            call()
    for call in (
        lambda: product.kernel(T="int8"),
        lambda: product.kernel(U="int32"),
        lambda: tecomp.get_op("MatMul").kernel(),
        lambda: tecomp.register_gradient("MatMul"),
    ):
        with pytest.raises(DefinitionError):
            call()


def test_the_gradient_is_derived_unless_one_is_registered(product):
    def gradients():
        return tecomp.grad(lambda a, b: product(a, b, negate=True).sum(), argnums=(0, 1))(a, b)

    assert_array_equal(gradients()[0], -np.ones((2, 4)) @ b.T)

    @tecomp.register_gradient("Product")
    def _(call, grad):
        assert (call.attrs, call.outputs[0].ndim) == ({"negate": True}, 2)
        return [7 * grad @ call.inputs[1].T, None]

    by_a, by_b = gradients()
    assert_array_equal(by_a, 7 * np.ones((2, 4)) @ b.T)
    assert_array_equal(by_b, np.zeros((3, 4)))


def test_a_callback_needs_a_registered_gradient():
    op = unary(sort)
    with pytest.raises(GradientError, match=r"the op Unary .*register_gradient"):
        tecomp.grad(lambda x: op(x)[0])(x)

    @tecomp.register_gradient(op)
    def _(call, grad):
        return grad[te.callback(grad.shape, call.inputs, lambda x: np.argsort(np.argsort(x)), dtype="int64")]

    assert_array_equal(tecomp.grad(lambda x: op(x)[0])(x), [0, 1, 0])


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        (lambda call, grad: [grad[1:]], ShapeError),
        (lambda call, grad: [grad.sum()], ShapeError),
        (lambda call, grad: [grad, grad], DefinitionError),
        (lambda call, grad: ["grad"], DefinitionError),
        (lambda call, grad: [grad * 1j], DefinitionError),
    ],
)
def test_a_registered_gradient_is_checked(rule, error):
    op = unary(ops.exp)
    tecomp.register_gradient(op)(rule)
    with pytest.raises(error, match="gradient of Unary"):
        tecomp.grad(lambda x: op(x).sum())(x)


def test_a_registered_gradient_can_be_differentiated():
    op = unary(lambda x: te.callback(x.shape, [x], np.exp))
    tecomp.register_gradient(op)(lambda call, grad: [grad * call.outputs[0]])
    first = tecomp.grad(lambda x: op(2 * x).sum())
    assert_allclose(tecomp.grad(lambda x: first(x).sum())(x), 4 * np.exp(2 * x))


def test_a_rule_does_not_hide_a_tensor_that_the_kernel_captured():
    A, captured = te.placeholder((3,), "float64"), te.placeholder((3,), "float64", name="captured")
    op = unary(lambda x: x * captured)
    tecomp.register_gradient(op)(lambda call, grad: [grad * captured])
    with pytest.raises(GradientError, match="captured"):
        te.gradient(op(A), [captured])


def test_several_outputs_of_several_dtypes():
    op = tecomp.register_op("Peak", ["x: float64", "n: int64"], ["top: float64", "at: int64", "rest: float64"])
    op.kernel()(lambda x, n: (x.max() * n, x.argmax(), x - x.max()))
    top, at, rest = op(x, 2)
    assert (top, at, rest.tolist()) == (6, 0, [0, -2, -1])
    assert_array_equal(tecomp.grad(lambda x: op(x, 2)[0])(x), [2, 0, 0])
    tecomp.register_gradient(op)(lambda call, top, at, rest: [rest + top * 5 + at, None])
    assert_array_equal(tecomp.grad(lambda x: op(x, 2)[0])(x), [5, 5, 5])


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, "float16", "float32", "float64", "int32", "int64", "complex64", "complex128"]
)
def test_matmul_takes_each_of_its_dtypes(dtype):
    result = tecomp.get_op("MatMul")(a.T.astype(dtype), b.T.astype(dtype), transpose_a=True, transpose_b=True)
    assert result.dtype == np.dtype(dtype)
    assert_array_equal(result.astype("complex128"), a @ b)


def test_matmul_has_a_gradient():
    gradient = tecomp.grad(lambda a, b: tecomp.get_op("MatMul")(a, b, transpose_a=True).sum())
    assert_array_equal(gradient(a.T, b), b @ np.ones((4, 2)))
