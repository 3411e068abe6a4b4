"""`to_torch`."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te

torch = pytest.importorskip("torch")


def leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, generator=generator, requires_grad=True) for shape in shapes]


def test_first_and_second_derivatives_pass_gradcheck():
    layer = tecomp.to_torch(tecomp.jit(lambda x, w: (ops.tanh(x @ w), (x * x).sum())))
    assert torch.autograd.gradcheck(layer, leaves((3, 4), (4, 2)))
    assert torch.autograd.gradgradcheck(layer, leaves((3, 4), (4, 2)), fast_mode=True, check_undefined_grad=False)


def test_an_op_takes_attributes_and_uses_its_registered_gradient():
    product = tecomp.to_torch(tecomp.get_op("MatMul"))
    assert torch.autograd.gradcheck(lambda a, b: product(a, b, transpose_b=True), leaves((3, 4), (2, 4)))
    snap = tecomp.register_op("Snap", inputs=["x: float64"], outputs=["y: float64"])
    snap.kernel()(ops.round)
    tecomp.register_gradient(snap)(lambda call, grad: [2 * grad])
    (x,) = leaves((3,))
    tecomp.to_torch(snap)(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_nested_static_and_integer_arguments():
    @tecomp.jit(static="axis")
    def pick(params, ids, scale, axis):
        return {"rows": params["table"][ids].sum(axis=axis) * scale + params["bias"], "best": ids.argmax(), "tag": "a"}

    (table,), ids = leaves((4, 3)), torch.tensor([1, 3, 1])
    result = tecomp.to_torch(pick)({"table": table, "bias": torch.ones(3)}, ids, 0.5, axis=0)
    assert (result["best"].item(), result["best"].requires_grad, result["tag"]) == (1, False, "a")
    torch.testing.assert_close(result["rows"], table[ids].sum(0) * 0.5 + 1)
    result["rows"].sum().backward()
    assert table.grad[:, 0].tolist() == [0, 1, 0, 0.5]


def test_a_strided_convolution_agrees_with_pytorch():
    inputs = leaves((2, 5, 19, 21), (7, 5, 3, 3))
    ours = tecomp.to_torch(lambda x, w: ops.nn.conv2d(x, w, stride=2, padding=1))(*inputs)
    theirs = torch.nn.functional.conv2d(*inputs, stride=2, padding=1)
    torch.testing.assert_close(*[torch.autograd.grad(y.sin().sum(), inputs) for y in (ours, theirs)])


def test_bfloat16():
    x = torch.tensor([1, 2], dtype=torch.bfloat16, requires_grad=True)
    tecomp.to_torch(lambda x: x * x)(x).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.bfloat16, [2, 4])


def test_a_change_in_place_before_the_backward_pass_is_noticed():
    x = leaves((3,))[0] + 0
    y = tecomp.to_torch(lambda x: (x * x).sum())(x)
    x += 1
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_wrong_arguments_are_refused():
    with pytest.raises(tecomp.ArgumentError):
        tecomp.to_torch(lambda x, y: x + y)(torch.ones(2))
    with pytest.raises(tecomp.DefinitionError):
        tecomp.to_torch(3)


def test_a_zero_tensor_with_no_storage_is_zeros():
    triple = tecomp.to_torch(lambda x: x * 3)
    (x,) = leaves((64,))
    torch.full((64,), 7.0, dtype=torch.float64).numpy().copy()  # leaves stray values in freed memory
    triple(x).sgn().sum().backward()
    assert x.grad.tolist() == [0] * 64
    assert triple(torch._efficientzerotensor(64, dtype=torch.float64)).tolist() == [0] * 64


def test_every_thread_follows_the_callers_denormal_mode():
    A = te.placeholder((te.var("n"),), "float32")
    halve, tiny = tecomp.build([A, A * 0.5]), np.full(1 << 21, 2.0**-130, "float32")
    before = tecomp.get_num_threads()
    tecomp.set_num_threads(4)
    try:
        for flush in (False, True, False):  # the workers start before the mode changes
            if not torch.set_flush_denormal(flush):
                pytest.skip("this CPU has no such mode")
            for _ in range(5):
                assert np.count_nonzero(halve(tiny).view("uint32")) == (0 if flush else tiny.size)
    finally:
        torch.set_flush_denormal(False)
        tecomp.set_num_threads(before)


def test_a_write_to_an_argument_reaches_neither_the_tensor_nor_its_gradient():
    def square_of_double(x):
        x *= 2
        return (x * x).sum()

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    tecomp.to_torch(square_of_double)(x).backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [8, 16])


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.vmap(torch.func.grad(lambda x, w: f(x, w).sum(), argnums=1), in_dims=(0, None)),
        lambda f: torch.func.hessian(lambda x, w: f(x, w).sum()),
        lambda f: lambda x, w: torch.func.jvp(f, (x, w), (x.cos(), w.sin())),
    ],
    ids=["vmap of grad", "hessian", "jvp"],
)
def test_torch_func(transform):
    inputs = leaves((2, 3), (3, 2))
    ours, theirs = tecomp.to_torch(lambda x, w: ops.tanh(x @ w)), lambda x, w: (x @ w).tanh()
    torch.testing.assert_close(transform(ours)(*inputs), transform(theirs)(*inputs))


@pytest.mark.parametrize("backend", ["eager", tecomp.torch_backend(strict=True)])
def test_one_graph_of_torch_compile_serves_every_size(backend):
    layer = tecomp.to_torch(lambda given, scale: {"y": ops.tanh(given["x"][1:] * scale), "best": given["x"].argmax()})

    def loss(x):
        result = layer({"x": x + 1}, scale=0.5)
        return result["y"].sum(0), result["best"]

    torch.compiler.reset()
    compiled = torch.compile(loss, backend=backend, fullgraph=True, dynamic=True)
    for rows, stance in ((4, "default"), (7, "fail_on_recompile")):
        (x,) = leaves((rows, 3))
        with torch.compiler.set_stance(stance):
            got = compiled(x)
        expected = ((x + 1)[1:] * 0.5).tanh().sum(0), x.argmax()
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*[torch.autograd.grad(y[0].sum(), x) for y in (got, expected)])


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_torch_compile_does_not_follow_a_first_call_into_the_compiler():
    triple = tecomp.jit(lambda x: x * 3)
    assert torch.compile(lambda x: torch.from_numpy(triple(x + 1)), backend="eager")(torch.ones(2)).tolist() == [6, 6]
