"""Programs in the manner of TVM's classic tutorials, with only the import changed."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import tecomp as tvm
from tecomp import te, topi
from tests.support.data import random_array
from tests.support.guard import guarded
from tests.support.targets import WIDTHS


def data(*shapes):
    """Arrays whose sums of products are exact, each ending at a guard page."""
    rng = np.random.default_rng(0)
    return [guarded(random_array(rng, shape, "float32")) for shape in shapes]


def vector_add(n):
    A, B = te.placeholder((n,), name="a"), te.placeholder((n,), name="b")
    return A, B, te.compute(A.shape, lambda i: A[i] + B[i], name="c")


def matmul(m, n, depth):
    k = te.reduce_axis((0, depth), name="k")
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    return A, B, te.compute((m, n), lambda x, y: te.sum(A[x, k] * B[k, y], axis=k), name="C")


def padding(X, rows, columns, value=0):
    height, width = X.shape[-2:]

    def element(*i):
        outside = te.any(i[-2] < rows, i[-2] >= height + rows, i[-1] < columns, i[-1] >= width + columns)
        return te.if_then_else(outside, value, X[i[:-2] + (i[-2] - rows, i[-1] - columns)])  # noqa: RUF005

    shape = (*X.shape[:-2], height + 2 * rows, width + 2 * columns)
    return te.compute(shape, element, name="Padded") if rows or columns else X


def windows(x, size, pad, stride=1, value=0):
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad)], constant_values=value)
    return sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]


def test_the_first_tutorial():
    A, B, C = vector_add(te.var(name="n"))
    s = te.create_schedule(C.op)
    module = tvm.build(s, (A, B, C), "llvm", name="add")
    a, b = (tvm.nd.array(x, tvm.cpu(0)) for x in data((100,), (100,)))
    c = tvm.nd.array(np.zeros(100, "float32"), ctx=tvm.context("llvm", 0))
    module(a, b, c)
    assert_array_equal(c.asnumpy(), a.numpy() + b.numpy())
    assert module.time_evaluator(module.entry_name, ctx=tvm.cpu(), number=2)(a, b, c).mean > 0
    with pytest.raises(tvm.TVMError):
        module(a, b, tvm.nd.empty((99,)))


def test_lower_shows_an_output_that_is_left_out_of_the_list():
    A, B, C = vector_add(100)
    text = str(tvm.lower(te.create_schedule(C.op), [A, B], simple_mode=True))
    assert re.search(r"for .*100.*\n.*c\[.*\] = .*a\[.*\] \+ b\[", text)


def test_unnamed_and_equally_named_things_and_a_shared_reduce_axis():
    A = te.placeholder((te.var(), te.var()))
    k = te.reduce_axis((0, A.shape[1]))
    total = te.compute(A.shape[:1], lambda i: te.sum(A[i, k], axis=[k]), name="T")
    top = te.compute(A.shape[:1], lambda i: te.max(A[i, k], axis=(k,)), name="T")
    result = te.compute(A.shape[:1], lambda i: total[i] - top[i], name="T")
    s = te.create_schedule(result.op)
    s[total].split(k, factor=4)
    s[top].split(k, nparts=3)
    (a,) = data((5, 23))
    assert_array_equal(tvm.build(s, [A, result])(a), a.sum(1) - a.max(1))


def test_rank_zero():
    A, scale = te.placeholder((te.var("n"), te.var("m"))), te.placeholder(())
    i, j = (te.reduce_axis((0, size)) for size in A.shape)
    B = te.compute((), lambda: te.sum(A[i, j] * scale(), axis=(i, j)))
    s = te.create_schedule(B.op)
    s[B].split(s[B].fuse(i, j), factor=5)
    (a,), b = data((3, 4)), tvm.nd.array(np.zeros((), "float32"))
    tvm.build(s, [A, scale, B])(tvm.nd.array(a), tvm.nd.array(np.array(2, "float32")), b)
    assert b.asnumpy() == 2 * a.sum()


def test_arithmetic_on_whole_tensors_broadcasts():
    A, B = te.placeholder((3, 1)), te.placeholder((1, 4))
    C = topi.sqrt(A * A + 1) / (B - 9)
    a, b = data((3, 1), (1, 4))
    assert_allclose(tvm.build(te.create_schedule(C.op), [A, B, C])(a, b), np.sqrt(a * a + 1) / (b - 9), rtol=1e-6)


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize(("size", "stride"), [(28, 1), (8192, 1), (None, 1), (28, 3), (None, 2)])
def test_a_whole_axis_of_any_length_or_stride_stays_vector(size, stride, target):
    n = size or te.var("n")
    A = te.placeholder((stride * n,))
    B = te.compute((n,), lambda i: A[stride * i] * 3)
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    kernel = tvm.build(s, [A, B], target)
    assert re.search(r"fmul[a-z ]*<\d+ x float>", kernel.get_source())
    for length in [size] if size else [0, 1, 28, 131]:
        (a,) = data((stride * length,))
        assert_array_equal(kernel(a), a[::stride] * 3)


@pytest.mark.parametrize("length", [64, 200])
def test_an_unroll_of_64(length):
    A, B, C = vector_add(length)
    s = te.create_schedule(C.op)
    s[C].unroll(s[C].split(s[C].op.axis[0], factor=64)[1])
    a, b = data((length,), (length,))
    assert_array_equal(tvm.build(s, [A, B, C])(a, b), a + b)


def reordered(s, A, B, C):
    (x, y), (k,) = C.op.axis, C.op.reduce_axis
    s[C].reorder(k, y)
    s[C].vectorize(y)
    s[C].parallel(x)


def blocked(s, A, B, C):
    xo, yo, xi, yi = s[C].tile(*C.op.axis, 32, 32)
    ko, ki = s[C].split(C.op.reduce_axis[0], factor=4)
    s[C].parallel(s[C].fuse(xo, yo))
    s[C].reorder(ko, xi, ki, yi)
    s[C].vectorize(yi)


def with_a_write_cache(s, A, B, C):
    cache = s.cache_write(C, "local")
    assert (len(s[C].op.reduce_axis), len(s[cache].op.reduce_axis)) == (0, 1)
    xo, yo, _, _ = s[C].tile(*C.op.axis, 32, 32)
    block = s[C].fuse(xo, yo)
    s[C].parallel(block)
    s[cache].compute_at(s[C], block)
    x, y = s[cache].op.axis
    ko, ki = s[cache].split(cache.op.reduce_axis[0], factor=4)
    s[cache].reorder(ko, x, ki, y)
    s[cache].unroll(ki)
    s[cache].vectorize(y)


def with_read_caches(s, A, B, C):
    rows, panel = s.cache_read(A, "local", [C]), s.cache_read(B, "local", [C])
    xo, yo, xi, yi = s[C].tile(*s[C].op.axis, 4, 16)
    ko, ki = s[C].split(s[C].op.reduce_axis[0], factor=16)
    s[C].reorder(yo, ko, xo, ki, xi, yi)
    s[panel].compute_at(s[C], ko)
    s[rows].compute_at(s[C], xo)
    s[panel].vectorize(s[panel].op.axis[1])
    s[C].vectorize(yi)


def with_partial_sums(s, A, B, C):
    part, _ = s[C].split(C.op.reduce_axis[0], nparts=3)
    partial = s.rfactor(C, part)
    s[partial].parallel(s[partial].op.axis[0])


@pytest.mark.parametrize("directives", [reordered, blocked, with_a_write_cache, with_read_caches, with_partial_sums])
@pytest.mark.parametrize("constant", [True, False], ids=["constant", "symbolic"])
def test_matmul_schedules(directives, constant):
    sizes = [(64, 96, 32)] if constant else [(64, 96, 32), (37, 71, 23), (1, 1, 1), (5, 3, 0)]
    A, B, C = matmul(*(sizes[0] if constant else map(te.var, "mnk")))
    s = te.create_schedule(C.op)
    directives(s, A, B, C)
    kernel = tvm.build(s, [A, B, C])
    for m, n, depth in sizes:
        a, b = data((m, depth), (depth, n))
        assert_array_equal(kernel(a, b), a @ b)


def test_a_stage_computed_at_a_vectorized_axis():
    A, B, C = vector_add(te.var("n"))
    D = te.compute(C.shape, lambda i: C[i] * C[i])
    s = te.create_schedule(D.op)
    _, lanes = s[D].split(D.op.axis[0], factor=8)
    s[D].vectorize(lanes)
    s[C].compute_at(s[D], lanes)
    a, b = data((29,), (29,))
    assert_array_equal(tvm.build(s, [A, B, D])(a, b), (a + b) ** 2)


@pytest.mark.parametrize(("pad", "stride"), [(0, 1), (1, 1), (1, 2)])
def test_a_convolution_with_its_padding_inlined(pad, stride):
    X, K = te.placeholder((5, 13, 13)), te.placeholder((6, 5, 3, 3))
    Padded, side = padding(X, pad, pad), (13 + 2 * pad - 3) // stride + 1
    c, dy, dx = window = [te.reduce_axis((0, size)) for size in K.shape[1:]]
    Y = te.compute(
        (6, side, side), lambda f, y, x: te.sum(Padded[c, y * stride + dy, x * stride + dx] * K[f, c, dy, dx], window)
    )
    s = te.create_schedule(Y.op)
    if Padded != X:
        s[Padded].compute_inline()
    cache = s.cache_write(Y, "local")
    f, y, x = Y.op.axis
    xo, _ = s[Y].split(x, factor=8)
    s[Y].parallel(s[Y].fuse(f, y))
    s[cache].compute_at(s[Y], xo)
    s[cache].reorder(*cache.op.reduce_axis, cache.op.axis[2])
    s[cache].unroll(cache.op.reduce_axis[2])
    s[cache].vectorize(cache.op.axis[2])
    image, filters = data(X.shape, K.shape)
    expected = np.einsum("cyxuv,fcuv->fyx", windows(image, 3, pad, stride), filters)
    assert_array_equal(tvm.build(s, [X, K, Y])(image, filters), expected)


@pytest.mark.parametrize("target", WIDTHS)
def test_a_convolution_with_packed_channels(target):
    channels, side, pack = 16, 14, 8
    X, K = te.placeholder((channels, side, side)), te.placeholder((channels, channels, 3, 3))
    Padded, packs = padding(X, 1, 1), channels // pack
    PackedX = te.compute((packs, side + 2, side + 2, pack), lambda co, y, x, ci: Padded[co * pack + ci, y, x])
    PackedK = te.compute(
        (packs, packs, 3, 3, pack, pack), lambda fo, co, u, v, ci, fi: K[fo * pack + fi, co * pack + ci, u, v]
    )
    co, u, v, ci = window = [te.reduce_axis((0, size)) for size in (packs, 3, 3, pack)]
    PackedY = te.compute(
        (packs, side, side, pack),
        lambda fo, y, x, fi: te.sum(PackedX[co, y + u, x + v, ci] * PackedK[fo, co, u, v, ci, fi], axis=window),
    )
    Y = te.compute(X.shape, lambda f, y, x: PackedY[f // pack, y, x, f % pack])
    s = te.create_schedule(Y.op)
    cache = s.cache_write(PackedY, "local")
    fo, y, x, fi = s[PackedY].op.axis
    xo, _ = s[PackedY].split(x, factor=4)
    s[PackedY].parallel(s[PackedY].fuse(fo, y))
    s[PackedY].vectorize(fi)
    s[cache].compute_at(s[PackedY], xo)
    _, _, x, fi = s[cache].op.axis
    s[cache].reorder(*s[cache].op.reduce_axis, x, fi)
    s[cache].unroll(x)
    s[cache].vectorize(fi)
    s[Padded].compute_inline()
    for stage in (PackedX, PackedK, Y):
        s[stage].parallel(s[stage].fuse(*stage.op.axis[:2]))
        s[stage].unroll(stage.op.axis[-1])
    image, filters = data(X.shape, K.shape)
    expected = np.einsum("cyxuv,fcuv->fyx", windows(image, 3, 1), filters)
    assert_array_equal(tvm.build(s, [X, K, Y], target)(image, filters), expected)


def test_a_depthwise_convolution():
    X, K = te.placeholder((6, 28, 28)), te.placeholder((6, 1, 3, 3))
    Padded, u, v = padding(X, 1, 1), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    Y = te.compute(X.shape, lambda c, y, x: te.sum(Padded[c, y + u, x + v] * K[c, 0, u, v], axis=[u, v]))
    s = te.create_schedule(Y.op)
    c, y, x = Y.op.axis
    row = s[Y].fuse(c, y)
    s[Y].parallel(row)
    s[Y].reorder(u, v, x)
    s[Y].vectorize(x)
    s[Padded].compute_at(s[Y], row)
    image, filters = data(X.shape, K.shape)
    expected = np.einsum("cyxuv,cuv->cyx", windows(image, 3, 1), filters[:, 0])
    assert_array_equal(tvm.build(s, [X, K, Y])(image, filters), expected)


def test_max_pooling():
    X = te.placeholder((4, 13, 13))
    Padded, u, v = padding(X, 1, 1, te.min_value(X.dtype)), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    Y = te.compute((4, 7, 7), lambda c, y, x: te.max(Padded[c, 2 * y + u, 2 * x + v], axis=[u, v]))
    s = te.create_schedule(Y.op)
    te.schedule.AutoInlineInjective(s)
    s[Y].parallel(s[Y].fuse(*Y.op.axis[:2]))
    s[Y].vectorize(Y.op.axis[2])
    (image,) = data(X.shape)
    assert_array_equal(tvm.build(s, [X, Y])(image), windows(image, 3, 1, 2, -np.inf).max(axis=(3, 4)))


def test_average_pooling_with_the_sum_computed_at_the_vector():
    X = te.placeholder((4, 13, 13))
    Padded, u, v = padding(X, 1, 1), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    total = te.compute(X.shape, lambda c, y, x: te.sum(Padded[c, y + u, x + v], axis=[u, v]))
    Y = te.compute(X.shape, lambda c, y, x: total[c, y, x] / 9)
    s = te.create_schedule(Y.op)
    te.schedule.AutoInlineInjective(s)
    s[Y].parallel(s[Y].fuse(*Y.op.axis[:2]))
    s[Y].vectorize(Y.op.axis[2])
    s[Y.op.input_tensors[0]].compute_at(s[Y], Y.op.axis[2])
    (image,) = data(X.shape)
    assert_array_equal(tvm.build(s, [X, Y])(image), windows(image, 3, 1).sum(axis=(3, 4)) / 9)


def test_batch_norm():
    X = te.placeholder((5, 28, 28))
    Mean, Var, Gamma, Beta = statistics = [te.placeholder((5, 1, 1)) for _ in range(4)]
    Y = (X - Mean) / topi.sqrt(Var + 1e-5) * Gamma + Beta
    s = te.create_schedule(Y.op)
    te.schedule.AutoInlineInjective(s)
    s[Y].parallel(s[Y].fuse(*Y.op.axis[:2]))
    s[Y].vectorize(Y.op.axis[2])
    x, mean, root, gamma, beta = data(X.shape, *[Mean.shape] * 4)
    result = tvm.build(s, [X, *statistics, Y])(x, mean, root**2 + 1, gamma, beta)
    assert_allclose(result, (x - mean) / np.sqrt(root**2 + 1 + 1e-5) * gamma + beta, atol=1e-5)


def test_a_scan_with_a_scheduled_update():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n)), te.placeholder((m, n))
    first = te.compute((1, n), lambda _, i: X[0, i])
    update = te.compute((m, n), lambda t, i: state[t - 1, i] + X[t, i])
    sums = te.scan(first, update, state, inputs=[X])
    s = te.create_schedule(sums.op)
    outer, inner = s[update].split(update.op.axis[1], factor=8)
    s[update].parallel(outer)
    s[update].vectorize(inner)
    (x,) = data((7, 29))
    assert_array_equal(tvm.build(s, [X, sums])(x), x.cumsum(axis=0))
