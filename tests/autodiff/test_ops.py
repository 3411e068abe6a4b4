"""Gradients of the whole-tensor ops, and of random programs made of them."""

import numpy as np
import pytest

from tecomp import ops, te
from tests.autodiff.checks import check, real

m, n, k = map(te.var, "mnk")
X, Y, Z, V = real(m, n), real(m, n, name="Y"), real(n, m, name="Z"), real(n, name="V")
IDS = np.array([[2, 0, -1, 2], [1, 1, 3, 0], [0, -4, 2, 2]])
OPS = {
    "reshape": lambda: X.reshape(2, -1) * ops.ravel(Z).reshape(2, -1),
    "axes": lambda: ops.squeeze(ops.swapaxes(ops.expand_dims(X, 0), 0, 2), 2) * Z + ops.transpose(Y),
    "broadcast_to": lambda: ops.broadcast_to(V, (2, m, n)) * X[:1] * Y[:, None, :1][0],
    "concatenate": lambda: ops.concatenate([X, Z.T, X * Y], axis=1),
    "stack": lambda: ops.stack([X, Y, X], axis=1),
    "flip and roll": lambda: ops.flip(X, 1) * ops.roll(Y, (1, -6), (0, 1)) + ops.roll(X, 5),
    "tile": lambda: ops.tile(X, (2, 3)),
    "pad": lambda: sum(ops.pad(X, ((1, 2), (5, 0)), mode) for mode in ("constant", "edge", "reflect", "wrap")),
    "take": lambda: ops.take(X, IDS, axis=1) + V[ops.asarray(IDS)],
    "take_along_axis": lambda: ops.take_along_axis(X, IDS, axis=1),
    "triangles": lambda: ops.tril(X) + ops.triu(Y, 1),
    "slices": lambda: X[1:, ::-2] * ops.strided_slice(Y, [0, 1], [2, 4], [1, 2]) + Z[-1, 0],
    "variable step": lambda: X[:, ::k] + X[:, ::-k],
    "where and clip": lambda: ops.where(X > Y, X * V, ops.clip(Y, 0.5, V)),
    "sums": lambda: X.sum(0) * Y.mean(axis=0) + X.sum(),
    "spreads": lambda: X.var(axis=1, keepdims=True) * Y.std(axis=0),
    "extremes": lambda: X.max(axis=0) * Y.min() + X.prod(axis=0),
    "logsumexp": lambda: ops.logsumexp(X, axis=1),
    "matmul": lambda: ops.matmul(X, Y, transpose_a=True) @ V + (ops.stack([X, Y]) @ Z)[1, 0, 0],
    "einsum": lambda: ops.einsum("ij,jk,kj->i", X, Z, Y) + ops.einsum("ii->i", X @ Z),
    "tensordot and outer": lambda: ops.outer(V, V) * ops.tensordot(X, Y),
    "activations": lambda: ops.nn.relu(X - Y) + ops.nn.gelu(X - 1) + ops.nn.gelu(Y - 1, approximate="tanh"),
    "softmax": lambda: ops.nn.softmax(X) + ops.nn.log_softmax(Y, axis=0),
    "layer_norm": lambda: ops.nn.layer_norm(X, V, Y[0]),
    "attention": lambda: ops.nn.attention(X, Y, Z.T, causal=True),
    "masked attention": lambda: ops.nn.attention(X, Y, Z.T, mask=np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]], bool)),
    "cross_entropy": lambda: ops.nn.cross_entropy(X, np.array([3, -100, 0])) + ops.nn.cross_entropy(X, Y),
}
images, filters, bias = real(2, 4, m, n), real(6, 4, 3, 2, name="filters"), real(6, name="bias")
WINDOWS = {
    "conv2d": lambda: ops.nn.conv2d(images, filters, bias, padding=1),
    "stride 2": lambda: ops.nn.conv2d(images, filters, stride=2, padding=1),
    "stride 4 by 3": lambda: ops.nn.conv2d(images, filters, stride=(4, 3), padding=2),
    "variable stride": lambda: ops.nn.conv2d(images, filters, stride=k),
    "dilation": lambda: ops.nn.conv2d(images, filters, stride=(2, 1), dilation=2),
    "groups": lambda: ops.nn.conv2d(images, filters[:, :2], bias, stride=(1, 2), groups=2),
    "max_pool2d": lambda: ops.nn.max_pool2d(images, 2),
    "overlapping max_pool2d": lambda: ops.nn.max_pool2d(images, 3, stride=2, padding=1),
    "avg_pool2d": lambda: ops.nn.avg_pool2d(images, 3, stride=(1, 2), padding=1),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    check(OPS[name](), [X, Y, Z, V], {m: 3, n: 4, k: 3})


@pytest.mark.parametrize("name", WINDOWS)
def test_window(name):
    check(WINDOWS[name](), [images, filters, bias], {m: 7, n: 6, k: 2})


def test_softmax_has_a_second_derivative():
    check(ops.nn.softmax(X), [X], {m: 2, n: 3}, order=2)


def random_stage(rng, tensors):
    """A square tensor from earlier ones, read through random index maps."""
    r = te.reduce_axis((0, n))

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def element(*axes):
        def index():
            a, b, c = pick(*axes), pick(*axes), int(rng.integers(1, 4))
            return pick(a, a, a, c - 1, n - 1 - a, a // c, (c * a + b) % n, te.minimum(a + c, n - 1), a * c - b, a + c)

        row, column = index(), index()
        inside = te.all(row >= 0, row < n, column >= 0, column < n)
        return te.if_then_else(inside, pick(*tensors)[row, column], 0.5)

    def value(depth, *axes):
        if not depth:
            return element(*axes)
        a = value(depth - 1, *axes)
        return pick(
            lambda: te.sin(a) * value(depth - 1, *axes),
            lambda: a / (2 + te.tanh(value(depth - 1, *axes))),
            lambda: te.if_then_else(pick(*axes) % 2 == 0, a, a * element(*axes)),
            lambda: a + pick(te.sum, te.max, te.prod)(te.cos(value(depth - 1, *axes, r)), axis=r, where=r != axes[0]),
        )()

    return te.compute((n, n), lambda i, j: value(2, i, j))


@pytest.mark.parametrize("seed", range(5))
def test_a_random_program(seed):
    rng, inputs = np.random.default_rng(seed), [real(n, n), real(n, n, name="Y")]
    tensors = list(inputs)
    for _ in range(2):
        tensors.append(random_stage(rng, tensors))
    check(tensors[-1] + tensors[-2], inputs, {n: int(rng.integers(3, 7))}, seed=seed)
