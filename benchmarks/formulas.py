"""The formulas of the `race` suite, with symbolic sizes and no schedule.

Each takes a `te` module, tecomp's or TVM's, and a dtype, and returns the arguments with the output last. They keep
to what TVM accepts: a reduction is a whole stage, with an axis of its own.
"""

import math


def _sizes(te, names):
    return [te.var(name) for name in names]


def _inputs(te, dtype, **shapes):
    return [te.placeholder(shape, dtype, name) for name, shape in shapes.items()]


def _reduction(te, name, shape, reducer, length, term):
    """The stage whose element at `index` reduces `term(*index, r)` over r in [0, length)."""
    r = te.reduce_axis((0, length), "r")
    return te.compute(shape, lambda *index: reducer(term(*index, r), axis=r), name)


def matmul(te, dtype):
    m, k, n = _sizes(te, "mkn")
    A, B = _inputs(te, dtype, A=(m, k), B=(k, n))
    return [A, B, _reduction(te, "C", (m, n), te.sum, k, lambda i, j, r: A[i, r] * B[r, j])]


def matvec(te, dtype):
    m, k = _sizes(te, "mk")
    A, X = _inputs(te, dtype, A=(m, k), X=(k,))
    return [A, X, _reduction(te, "Y", (m,), te.sum, k, lambda i, r: A[i, r] * X[r])]


def batched(te, dtype):
    b, m, k, n = _sizes(te, "bmkn")
    A, B = _inputs(te, dtype, A=(b, m, k), B=(b, k, n))
    return [A, B, _reduction(te, "C", (b, m, n), te.sum, k, lambda t, i, j, r: A[t, i, r] * B[t, r, j])]


def dense_relu(te, dtype):
    m, k, n = _sizes(te, "mkn")
    X, W, bias = _inputs(te, dtype, X=(m, k), W=(n, k), bias=(n,))
    product = _reduction(te, "product", (m, n), te.sum, k, lambda i, j, r: X[i, r] * W[j, r])

    def activation(i, j):
        total = product[i, j] + bias[j]
        return te.if_then_else(total > 0, total, 0.0)

    return [X, W, bias, te.compute((m, n), activation, "Y")]


def l1_distances(te, dtype):
    m, k, n = _sizes(te, "mkn")
    X, Y = _inputs(te, dtype, X=(m, k), Y=(n, k))
    return [X, Y, _reduction(te, "D", (m, n), te.sum, k, lambda i, j, r: te.abs(X[i, r] - Y[j, r]))]


def min_plus(te, dtype):
    m, k, n = _sizes(te, "mkn")
    A, B = _inputs(te, dtype, A=(m, k), B=(k, n))
    return [A, B, _reduction(te, "C", (m, n), te.min, k, lambda i, j, r: A[i, r] + B[r, j])]


def convolution(te, dtype):
    b, c, h, w, o = _sizes(te, "bchwo")
    X, W = _inputs(te, dtype, X=(b, c, h, w), W=(o, c, 3, 3))

    def pad(t, z, y, x):
        return te.if_then_else(te.all(y >= 1, y < h + 1, x >= 1, x < w + 1), X[t, z, y - 1, x - 1], 0.0)

    padded = te.compute((b, c, h + 2, w + 2), pad, "padded")
    z, dy, dx = window = [te.reduce_axis((0, size), name) for name, size in {"z": c, "dy": 3, "dx": 3}.items()]

    def convolve(t, f, y, x):
        return te.sum(padded[t, z, y + dy, x + dx] * W[f, z, dy, dx], axis=window)

    return [X, W, te.compute((b, o, h, w), convolve, "Y")]


def attention(te, dtype):
    """Scores are scaled by 1/8, which is the usual scale for 64 features."""
    b, n, d = _sizes(te, "bnd")
    Q, K, V = _inputs(te, dtype, Q=(b, n, d), K=(b, n, d), V=(b, n, d))
    scores = _reduction(te, "scores", (b, n, n), te.sum, d, lambda t, i, j, r: Q[t, i, r] * K[t, j, r])
    top = _reduction(te, "top", (b, n), te.max, n, lambda t, i, r: scores[t, i, r])
    weights = te.compute((b, n, n), lambda t, i, j: te.exp((scores[t, i, j] - top[t, i]) * 0.125), "weights")
    total = _reduction(te, "total", (b, n), te.sum, n, lambda t, i, r: weights[t, i, r])
    mixed = _reduction(te, "mixed", (b, n, d), te.sum, n, lambda t, i, j, r: weights[t, i, r] * V[t, r, j])
    return [Q, K, V, te.compute((b, n, d), lambda t, i, j: mixed[t, i, j] / total[t, i], "O")]


def _matrix(te, dtype):
    m, n = _sizes(te, "mn")
    return te.placeholder((m, n), dtype, "A"), m, n


def flatten(te, dtype):
    A, m, n = _matrix(te, dtype)
    return [A, te.compute((m * n,), lambda i: A[i // n, i % n], "B")]


def strided_slice(te, dtype):
    A, m, n = _matrix(te, dtype)
    return [A, te.compute((m // 2, n // 2), lambda i, j: A[2 * i + 1, 2 * j + 1], "B")]


def transpose(te, dtype):
    A, m, n = _matrix(te, dtype)
    return [A, te.compute((n, m), lambda i, j: A[j, i], "B")]


def tanh_gelu(xp, x):
    return 0.5 * x * (1.0 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def gelu(te, dtype):
    A, m, n = _matrix(te, dtype)
    return [A, te.compute((m, n), lambda i, j: tanh_gelu(te, A[i, j]), "B")]


def stencil(te, dtype):
    A, m, n = _matrix(te, dtype)

    def average(i, j):
        return 0.2 * (A[i + 1, j + 1] + A[i, j + 1] + A[i + 2, j + 1] + A[i + 1, j] + A[i + 1, j + 2])

    return [A, te.compute((m - 2, n - 2), average, "B")]


def row_sums(te, dtype):
    A, m, n = _matrix(te, dtype)
    return [A, _reduction(te, "B", (m,), te.sum, n, lambda i, r: A[i, r])]


def column_sums(te, dtype):
    A, m, n = _matrix(te, dtype)
    return [A, _reduction(te, "B", (n,), te.sum, m, lambda j, r: A[r, j])]


def softmax(te, dtype):
    A, m, n = _matrix(te, dtype)
    top = _reduction(te, "top", (m,), te.max, n, lambda i, r: A[i, r])
    weights = te.compute((m, n), lambda i, j: te.exp(A[i, j] - top[i]), "weights")
    total = _reduction(te, "total", (m,), te.sum, n, lambda i, r: weights[i, r])
    return [A, te.compute((m, n), lambda i, j: weights[i, j] / total[i], "B")]


def layer_norm(te, dtype):
    A, m, n = _matrix(te, dtype)
    count = n.astype(dtype)
    total = _reduction(te, "total", (m,), te.sum, n, lambda i, r: A[i, r])
    centered = te.compute((m, n), lambda i, j: A[i, j] - total[i] / count, "centered")
    squares = _reduction(te, "squares", (m,), te.sum, n, lambda i, r: centered[i, r] * centered[i, r])
    return [A, te.compute((m, n), lambda i, j: centered[i, j] / te.sqrt(squares[i] / count + 1e-5), "B")]
