"""`jit`, gradients, ops and models on a GPU's arrays."""

import numpy as np
import pytest

import tecomp
from tecomp import nd, te

RNG = np.random.default_rng(0)
WEIGHTS = RNG.random((12, 10))


def relax(u, tolerance):
    for sweep in range(1000):
        old = u.copy()
        u[1:-1] = (old[:-2] + old[2:]) / 2
        if abs(u - old).max() < tolerance:
            return sweep
    raise ValueError("no convergence")


def substitute(lower, x):
    for i in range(len(x)):
        x[i] = (x[i] - lower[i, :i] @ x[:i]) / lower[i, i]


def count(at, values):
    totals = np.zeros(5)
    np.add.at(totals, at, values)
    return totals, values[values > 0.5].sum(), np.sort(values)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (relax, [np.array([0.0, 0, 0, 0, 4]), 1e-3]),
        (substitute, [RNG.random((6, 6)) + 1, RNG.random(6)]),
        (count, [RNG.integers(0, 5, 40), RNG.random(40)]),
        (lambda x, scale: {"y": np.tanh(x @ WEIGHTS) * scale**2}, [RNG.random((11, 12)), 3]),
        (tecomp.grad(lambda x: (np.tanh(x @ WEIGHTS) ** 2).sum()), [RNG.random((11, 12))]),
        (tecomp.vmap(tecomp.jacobian(lambda x: np.sin(x) * x[0])), [RNG.random((4, 3))]),
    ],
)
def test_a_function_does_on_a_gpu_what_it_does_on_the_cpu(gpu, function, args):
    compiled, flatten = tecomp.jit(function), tecomp.frontends.python.trees.flatten
    for _ in range(2):  # the second call finds the trace
        here = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
        there = [nd.array(x, gpu) if isinstance(x, np.ndarray) else x for x in args]
        got, expected = [flatten(pair)[0] for pair in ((compiled(*there), there), (function(*here), here))]
        for mine, theirs in [pair for pair in zip(got, expected, strict=True) if pair[1] is not None]:
            assert not np.ndim(theirs) or mine.device == gpu
            np.testing.assert_allclose(np.asarray(mine), theirs, rtol=1e-12)


def test_an_exception_that_data_causes_is_raised(gpu):
    with pytest.raises(ValueError, match="no convergence"):
        tecomp.jit(relax)(nd.array(np.array([0.0, 0, 4]), gpu), -1.0)


def test_a_stage_in_python_gets_copies(gpu):
    with pytest.warns(tecomp.PerformanceWarning):
        got = tecomp.jit(lambda x: np.fft.fft(x * 2) + 1)(nd.array(WEIGHTS, gpu))
    np.testing.assert_allclose(got.numpy(), np.fft.fft(WEIGHTS * 2) + 1)


def test_one_array_given_twice_is_written_as_in_numpy_or_refused(gpu):
    def shift(a, b):
        a[1:] += b[:-1]

    x = nd.array(np.arange(5), gpu)
    tecomp.jit(shift)(x, x)
    with pytest.raises(tecomp.ArgumentError, match="on a GPU"):
        tecomp.jit(shift)(x, type(x)(x._remote._replace(outline=x._array[::-1])))
    assert x.numpy().tolist() == [0, 1, 3, 5, 7]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x,
        lambda x, y: (x[1:], x.T, y),
        lambda x, y: np.array(x).copy(),
        lambda x, y: x * float(x[1, 1]) + int(y[1]),
        lambda x, y: x + 1 if y.sum() > 0 else x,
        lambda x, y: x[x > 2].sum() + sum(y),
        lambda x, y: np.fft.fft(x).real,
        lambda x, y: np.linalg.eigvalsh(x @ x.T) + max(y),
    ],
)
@pytest.mark.filterwarnings("ignore::tecomp.PerformanceWarning")
def test_python_never_takes_the_zeros_of_a_trace_for_an_arguments_values(gpu, function):
    x, y = np.arange(6.0).reshape(2, 3), np.arange(1.0, 4)
    got, expected = tecomp.jit(function)(nd.array(x, gpu), nd.array(y, gpu)), function(x, y)
    for mine, theirs in zip(*[each if isinstance(each, tuple) else [each] for each in (got, expected)], strict=True):
        np.testing.assert_allclose(mine if isinstance(mine, np.ndarray) else mine.numpy(), theirs, atol=1e-12)


def test_an_assignment_to_an_outer_name_is_refused(gpu):
    kept = {}
    with pytest.raises(tecomp.DefinitionError, match="on a GPU"):
        tecomp.jit(lambda x: kept.update(x=x))(nd.array(WEIGHTS, gpu))
    assert not kept


def test_explain_and_kernel_are_for_the_arguments_device(gpu):
    f, x = tecomp.jit(lambda x: x + 1), nd.array(WEIGHTS, gpu)
    assert "threadIdx.x" in f.explain(x) and "threadIdx.x" not in f.explain(WEIGHTS)
    assert f.kernel(x)(x).device == gpu
    with pytest.raises(tecomp.LibraryError, match="time_evaluator"):
        f.profile(x)


def test_an_op_takes_the_kernel_of_the_device_and_the_dtype(gpu):
    where = tecomp.register_op(
        "WhereItRuns", inputs=["x: T"], outputs=["y: T"], types={"T": ["int32", "int64", "int8"]}
    )
    where.kernel(T=["int32", "int64"])(lambda x: x + 1)
    where.kernel(device="gpu", T=["int64", "int8"])(lambda x: x + 2)
    assert [where(np.zeros(1, dtype))[0] for dtype in ("int32", "int64")] == [1, 1]
    assert [where(nd.array(np.zeros(1, dtype), gpu)).numpy()[0] for dtype in ("int32", "int64", "int8")] == [1, 2, 2]
    with pytest.raises(tecomp.ArgumentError, match=r"no kernel for \(cpu, T=int8\)"):
        where(np.zeros(1, "int8"))
    x = te.placeholder((1,), "int64")
    results = [tecomp.build([x, where(x) * 10], target=target)(np.zeros(1, "int64")) for target in ("llvm", "cuda")]
    assert [each[0] for each in results] == [10, 20]


def test_a_model_runs_where_its_feed_is(gpu):
    parser = pytest.importorskip("onnx.parser")
    text = """<ir_version: 10, opset_import: ["": 21]>
    layer (float[batch, 2] x, int64[2] shape) => (float[a, b] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
        z = MatMul(x, w)
        p = Softmax(z)
        y = Reshape(p, shape)
    }"""
    model = tecomp.onnx.load(parser.parse_model(text))
    feed = {"x": RNG.random((40, 2), "float32"), "shape": np.array([6, 20])}
    (got,) = model.run(None, {name: nd.array(x, gpu) for name, x in feed.items()})
    assert got.device == gpu
    np.testing.assert_allclose(got.numpy(), model.run(None, feed)[0], rtol=1e-5)
