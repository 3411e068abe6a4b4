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


@pytest.mark.parametrize("call", [lambda: tvm.device("cuda"), lambda: tvm.cpu(1), lambda: tvm.context(2)])
def test_there_is_no_other_device(call):
    with pytest.raises(tvm.LibraryError, match="device"):
        call()
