import numpy as np
import pytest

import tecomp as tvm
from tecomp import te, topi
from tests.ops.agreement import agrees, filled
from tests.ops.test_nn import conv2d

X = filled((3, 4))
TOPI = {
    "sum": (lambda x: topi.sum(x, 1, True), lambda x: x.sum(1, keepdims=True)),
    "argmax": (lambda x: topi.argmax(data=x, axis=0), lambda x: x.argmax(0)),
    "argmax of axes": (
        lambda x: topi.argmax(x.reshape(3, 2, 2), [2, 0], True),
        lambda x: x.reshape(3, 2, 2).transpose(1, 0, 2).reshape(2, 6).argmax(1)[None, :, None],
    ),
    "last argmin": (lambda x: topi.argmin(x * 0, 1, select_last_index=True), lambda x: np.full(3, 3)),
    "cumsum": (lambda x: topi.cumsum(data=x, axis=1, exclusive=True), lambda x: x.cumsum(1) - x),
    "slice axes": (
        lambda x: topi.strided_slice(a=x, begin=[3], end=[0], strides=[-2], axes=[-1]),
        lambda x: x[:, 3:0:-2],
    ),
    "slice sizes": (lambda x: topi.strided_slice(x, [1, 1], [-1, 2], slice_mode="size"), lambda x: x[1:, 1:3]),
    "take wrap": (lambda x: topi.take(x, [-1, 5], 1, 0, "wrap"), lambda x: x[:, [3, 1]]),
    "take batches": (
        lambda x: topi.take(x, [[0], [9], [2]], 1, batch_dims=1),
        lambda x: x[[0, 1, 2], [0, 3, 2]][:, None],
    ),
    "dense out_dtype": (
        lambda x: topi.nn.dense(*[topi.cast(x * 20, "int8")] * 2, out_dtype="int32"),
        lambda x: (x * 20).astype("int32") @ (x * 20).astype("int32").T,
    ),
    "conv2d_nhwc": (
        lambda x: topi.nn.conv2d_nhwc(x.reshape(1, 3, 2, 2), x.reshape(2, 1, 2, 3), stride=1, padding=0, dilation=1),
        lambda x: conv2d(
            x.reshape(1, 3, 2, 2).transpose(0, 3, 1, 2), x.reshape(2, 1, 2, 3).transpose(3, 2, 0, 1)
        ).transpose(0, 2, 3, 1),
    ),
    "conv2d out_dtype": (
        lambda x: topi.nn.conv2d_nchw(x[None, None], x[None, None], 1, 0, 1, "float64"),
        lambda x: conv2d(*[x[None, None].astype("float64")] * 2),
    ),
    "identity": (topi.identity, np.copy),
    "reshape": (lambda x: topi.reshape(x, newshape=[2, 6]), lambda x: x.reshape(2, 6)),
    "expand_dims": (lambda x: topi.expand_dims(x, -2, 2), lambda x: x[:, None, None]),
    "concatenate": (lambda x: topi.concatenate((x, x), 1), lambda x: np.hstack([x, x])),
    "flip": (topi.flip, lambda x: x[::-1]),
    "take": (lambda x: topi.take(x, [-1, 1, 99], 1), lambda x: x[:, [0, 1, 3]]),
    "full": (lambda x: topi.full(x.shape, "int8", 3) + topi.full_like(x, 2), lambda x: x * 0 + 5),
    "arange": (lambda x: topi.arange(x.shape[1]), lambda x: np.arange(4, dtype="float32")),
    "matmul": (lambda x: topi.matmul(x, x, transp_a=True), lambda x: x.T @ x),
    "cast": (lambda x: topi.bitwise_not(topi.cast(x, "int32")), lambda x: ~x.astype("int32")),
    "mod": (lambda x: topi.mod(x, 2) + topi.floor_mod(x, 2) * 4, lambda x: np.fmod(x, 2) + x % 2 * 4),
    "dense": (lambda x: topi.nn.dense(x, x, x[:, 0]), lambda x: x @ x.T + x[:, 0]),
    "pad": (lambda x: topi.nn.pad(x, [0, 1], [2, 0], 9), lambda x: np.pad(x, [(0, 2), (1, 0)], constant_values=9)),
    "conv2d": (
        lambda x: topi.nn.conv2d_nchw(x[None, None], x[None, None, :2, :2], 1, (1, 0, 0, 2), 1),
        lambda x: conv2d(np.pad(x, [(1, 0), (0, 2)])[None, None], x[None, None, :2, :2]),
    ),
    "conv2d SAME": (
        lambda x: topi.nn.conv2d(x[None, None], x[None, None, :2, :3], 2, "SAME", 1),
        lambda x: conv2d(np.pad(x, [(1, 0), (1, 1)])[None, None], x[None, None, :2, :3])[..., ::2, ::2],
    ),
    "conv2d VALID": (
        lambda x: topi.nn.conv2d(x[None, None], x[None, None, :2, :2], 1, "VALID", 1),
        lambda x: conv2d(x[None, None], x[None, None, :2, :2]),
    ),
}


@pytest.mark.parametrize("name", TOPI)
def test_topi_keeps_tvms_arguments(name):
    function, reference = TOPI[name]
    agrees(lambda xp, x: function(x), X, reference=reference)


def test_a_classic_program():
    n = te.var("n")
    A, B = te.placeholder((n, 4), name="A"), te.placeholder((1, 4), name="B")
    C = te.compute(A.shape, lambda i, j: tvm.tir.Select(tvm.tir.all(i > 0, j > 0), A[i, j], tvm.tir.const(0, A.dtype)))
    D = topi.sqrt(C * C + B * B)
    s = te.create_schedule(D.op)
    te.schedule.AutoInlineInjective(s)
    s[D].parallel(s[D].fuse(*D.op.axis))
    f, ctx = tvm.build(s, (A, B, D), "llvm"), tvm.context("llvm", 0)
    arrays = [tvm.nd.array(X, ctx=ctx), tvm.nd.array(X[:1], tvm.cpu()), tvm.nd.empty((3, 4), "float32", ctx)]
    f(*arrays)
    np.testing.assert_allclose(arrays[2].asnumpy(), np.hypot(np.pad(X[1:, 1:], (1, 0)), X[:1]), rtol=1e-6)
    assert f.time_evaluator(f.entry_name, ctx=ctx, number=1)(*arrays).mean > 0
    with pytest.raises(tvm.TVMError):
        f(arrays[1], arrays[0], arrays[2])


def test_runtime_loads_a_module(tmp_path):
    A = te.placeholder((3, 4))
    tvm.build([A, A * 2]).export_library(tmp_path / "f.tar")
    np.testing.assert_array_equal(tvm.runtime.load_module(tmp_path / "f.tar")(X), X * 2)


@pytest.mark.parametrize("name", ["cpu", "llvm", "llvm -mcpu=skylake"])
def test_every_name_of_the_cpu_is_one_device(name):
    assert tvm.device(name, 0) == tvm.context(name) == tvm.cpu(0)


@pytest.mark.parametrize("call", [lambda: tvm.device("metal"), lambda: tvm.cpu(1), lambda: tvm.context(2)])
def test_there_is_no_other_device(call):
    with pytest.raises(tvm.LibraryError, match="device"):
        call()


def test_names_and_hints_are_taken():
    A = te.placeholder((4,))
    B = te.compute((4,), lambda i: A[i] + 1, attrs={"layout_free_placeholders": [A]})
    assert topi.nn.pad(B, [1], name="PadInput").op.name == "PadInput"
    lowered = tvm.lower(te.create_schedule(B.op), [A, B], name="increment")
    assert tvm.build(lowered, target=None).entry_name == "increment"
    assert tvm.build(lowered, name="other").entry_name == "other"


def test_the_meanings_that_the_manual_lists_as_ours():
    A = te.placeholder((2,), "int")
    assert (A.dtype, te.placeholder((), "float").dtype) == ("int64", "float64")
    halves = topi.divide(A, 2)
    kernel = tvm.build([A, halves, topi.round(halves), te.div(A, 2)], None, "llvm", "fourth")
    assert [x.tolist() for x in kernel(np.array([5, -7]))] == [[2.5, -3.5], [2, -4], [2, -3]]
    assert kernel.entry_name == "fourth"
    assert te.gradient(halves * 2, [halves])[0].shape == (2,)
