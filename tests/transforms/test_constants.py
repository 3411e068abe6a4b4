"""Work on constants is done once, and weights are packed once."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.support.targets import TARGETS


def floats(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def kept(kernel):
    """The arrays that a kernel holds."""
    return [tensor.op.array for tensor in kernel._contract.hidden]


def test_a_constant_is_a_copy():
    source, X = np.float32([1, 2]), te.placeholder((2,))
    W = tecomp.constant(source)
    source[:] = 7
    assert tecomp.build([X, X * W])(np.float32([3, 3])).tolist() == [3, 6]
    assert tecomp.constant(W) is W


@pytest.mark.parametrize(
    "value", [2.5, np.int8(3), [[1, 2]], np.arange(6, dtype=">i4")[::-2], np.zeros((0, 3)), np.array([1j])]
)
def test_any_array_or_number_can_be_a_constant(value):
    np.testing.assert_array_equal(tecomp.build([tecomp.constant(value) * 2])(), np.asarray(value) * 2)


@pytest.mark.parametrize("value", [None, "a", [[1], [1, 2]], np.array(["a"]), te.placeholder((2,)), np.ma.ones(2)])
def test_what_is_no_array_of_numbers_is_refused(value):
    with pytest.raises(tecomp.TecompError):
        tecomp.constant(value)


def test_a_constant_is_no_argument():
    W = tecomp.constant([1, 2])
    with pytest.raises(tecomp.DefinitionError, match="is a constant"):
        tecomp.build([W, W + 1])


def test_work_on_constants_is_not_in_the_kernel():
    w, x, X = floats(5, 4), floats(4), te.placeholder((4,))
    kernel = tecomp.build([X, X + ops.cumsum(ops.exp(tecomp.constant(w)).sum(0))])
    assert [array.shape for array in kept(kernel)] == [(4,)] and "exp" not in kernel.get_source("loops")
    np.testing.assert_allclose(kernel(x), x + np.cumsum(np.exp(w).sum(0)), rtol=1e-5)


def test_a_hidden_input_is_still_read_at_each_call():
    gain = np.float32([1, 1])
    kernel = tecomp.build([tecomp.constant(np.float32([1, 2])) * 2 * gain])
    gain[:] = 5
    assert kernel().tolist() == [10, 20]


def test_a_stage_that_spreads_a_constant_is_not_stored():
    X, v = te.placeholder((300, 300)), tecomp.constant(floats(300))
    kernel = tecomp.build([X, X + (ops.exp(v)[:, None] + v[None]) * 2])
    assert max(array.size for array in kept(kernel)) == 300


def test_a_bad_constant_index_is_an_error_only_where_it_is_read():
    picked = ops.take(tecomp.constant([1.0, 2.0]), tecomp.constant([0, 9]))
    n = te.var("n")
    X = te.placeholder((n,), "float64")
    kernel = tecomp.build([X, te.compute((n,), lambda i: X[i] + picked[i])])
    assert kernel(np.zeros(1)).tolist() == [1]
    with pytest.raises(tecomp.BoundsError):
        kernel(np.zeros(2))


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(("columns", "dtype"), [(3, "float32"), (16, "float32"), (150, "float32"), (70, "float64")])
def test_one_packed_copy_of_the_weights_serves_every_size(columns, dtype, target):
    w, b, X = floats(columns, 600, dtype=dtype), floats(columns, dtype=dtype), te.placeholder((te.var("n"), 600), dtype)
    kernel = tecomp.build([X, X @ tecomp.constant(w).T + tecomp.constant(b)], target=target)
    assert sorted(array.ndim for array in kept(kernel)) == [1, 3]
    assert "packed" not in kernel.explain() or columns == 3
    for rows in (0, 1, 5, 131):
        x = floats(rows, 600, dtype=dtype)
        np.testing.assert_allclose(kernel(x), x @ w.T + b, rtol=1e-4, atol=1e-4)


def test_weights_with_a_batch_axis_and_a_second_use():
    w, x, X = floats(3, 20, 70), floats(3, 9, 20), te.placeholder((3, te.var("n"), 20))
    W = tecomp.constant(w)
    got = tecomp.build([X, X @ W + W[:, :1]])(x)
    np.testing.assert_allclose(got, x @ w + w[:, :1], rtol=1e-4, atol=1e-4)


def test_kernels_share_packed_weights_until_the_last_is_gone():
    W, X = tecomp.constant(floats(40, 100)), te.placeholder((te.var("n"), 40))
    first, second = tecomp.build([X, X @ W]), tecomp.build([X, ops.exp(X @ W)])
    assert kept(first)[0] is kept(second)[0]
    assert kept(tecomp.build([X, X @ tecomp.constant(floats(40, 100))]))[0] is not kept(first)[0]
    panels = weakref.ref(kept(first)[0])
    del first, second
    gc.collect()
    assert panels() is None


def network(x, wrap):
    y = ops.nn.relu(ops.nn.conv2d(x, wrap(floats(16, 3, 3, 3)), wrap(floats(16)), padding=1))
    y = ops.nn.max_pool2d(y, 2)
    y = y + ops.nn.conv2d(y, wrap(floats(16, 1, 3, 3)), padding=1, groups=16)
    return [y, ops.nn.conv2d(ops.concatenate([y, -y], 1), wrap(floats(72, 16, 1, 1)), groups=2).reshape(x.shape[0], -1)]


def test_convolutions_keep_their_channels_last_between_the_arguments():
    X, x = te.placeholder((te.var("n"), 3, 10, 12)), floats(2, 3, 10, 12)
    kernel = tecomp.build([X, *network(X, tecomp.constant)])
    assert any(op.outputs[0].shape[-1].value == 16 for op in kernel._contract.operations if op.name == "max_pool2d")
    for got, expected in zip(kernel(x), tecomp.build([X, *network(X, ops.asarray)])(x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-3)


def test_a_scan_reads_constants_in_its_start_and_its_steps():
    w, first, n = floats(20, 20) / 5, floats(1, 2, 20), te.var("n")
    W, k, state = tecomp.constant(w) * 0.5, te.reduce_axis((0, 20)), te.placeholder((n, 2, 20))
    step = te.compute((n, 2, 20), lambda t, i, j: te.sum(state[t - 1, i, k] * W[k, j], axis=k))
    got = tecomp.build([n, te.scan(-tecomp.constant(first), step, state)])(3)
    np.testing.assert_allclose(got[2], -first[0] @ w @ w / 4, rtol=1e-4, atol=1e-6)


def test_a_stored_kernel_holds_the_folded_values():
    w, x, X = floats(30, 100), floats(4, 30), te.placeholder((te.var("n"), 30))
    kernel = pickle.loads(pickle.dumps(tecomp.build([X, X @ ops.tanh(tecomp.constant(w))])))
    assert "tanh(" not in kernel.get_source("loops")
    np.testing.assert_allclose(kernel(x), x @ np.tanh(w), rtol=1e-4, atol=1e-5)


def test_a_constant_under_jit_and_grad():
    w, x = floats(30, 100), floats(4, 30)
    W = tecomp.constant(w)
    np.testing.assert_allclose(tecomp.jit(lambda x: x @ W)(x), x @ w, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(tecomp.grad(lambda x: (x @ W).sum())(x), np.tile(w.sum(1), (4, 1)), atol=1e-4)


def test_each_panel_serves_a_block_of_rows_while_the_next_is_fetched():
    w, X = floats(700, 300), te.placeholder((700, te.var("n")))
    kernel = tecomp.build([X, ops.tanh((X.T + 1) @ tecomp.constant(w) / 50)])
    assert "llvm.prefetch" in kernel.get_source()
    for x in (floats(700, 13), floats(700, 1100)):
        np.testing.assert_allclose(kernel(x), np.tanh((x.T + 1) @ w / 50), atol=1e-4)
