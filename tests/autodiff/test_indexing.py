"""Gradients through index maps: inverted where that can be proved, and scattered elsewhere."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tecomp.ir import graph
from tecomp.ir.expr import TRUE
from tests.autodiff.checks import check, compiled, gradient_values, real, stages, terms

m, n, p, q, s = map(te.var, "mnpqs")
V, M, W = real(n, name="V"), real(m, n, name="M"), real(p, name="W")
r = te.reduce_axis((0, p), name="r")


def pad(i):
    return te.if_then_else(te.any(i < 2, i >= n + 2), 0, V[i - 2])


INVERTED = {
    "transpose": lambda: te.compute((n, m), lambda j, i: M[i, j]),
    "broadcast": lambda: te.compute((m, n, p), lambda i, j, k: V[j] * W[k]),
    "reverse": lambda: te.compute((n,), lambda i: V[n - 1 - i] * V[i]),
    "constant index": lambda: te.compute((n,), lambda j: M[0, j] * M[-1, 2]),
    "diagonal": lambda: te.compute((m,), lambda i: M[i, i + 1]),
    "skewed": lambda: te.compute((m, n - m), lambda i, j: M[i, i + j]),
    "both axes mixed": lambda: te.compute((2, 2), lambda i, j: M[i + j, i - j + 1]),
    "stride": lambda: te.compute((n // 3,), lambda i: V[3 * i + 1]),
    "negative stride": lambda: te.compute((n // 2,), lambda i: V[n - 1 - 2 * i]),
    "positive variable stride": lambda: te.compute((3,), lambda i: V[i * s], requires=[s > 0]),
    "blocks": lambda: te.compute((2, q), lambda i, j: V[i * q + j]),
    "flatten": lambda: te.compute((m * n,), lambda t: M[t // n, t % n]),
    "part of a reshape": lambda: te.compute((p, q), lambda i, j: M[(i * q + j) // n, (i * q + j) % n]),
    "repeat": lambda: te.compute((3 * n,), lambda i: V[i // 3]),
    "tile": lambda: te.compute((2 * n + 3,), lambda i: V[i % n]),
    "roll": lambda: te.compute((n,), lambda i: V[(i - 7 * s) % n]),
    "nested division": lambda: te.compute((m * n,), lambda i: V[(i // 2) % 5] * V[(i % 7) // 2]),
    "padding": lambda: te.compute((n + 4,), pad),
    "correlation": lambda: te.compute((n - p + 1,), lambda i: te.sum(V[i + r] * W[r], axis=r)),
    "convolution": lambda: te.compute((n - p + 1,), lambda i: te.sum(V[i + p - 1 - r] * W[r], axis=r)),
    "padded window": lambda: te.compute((n,), lambda i: te.sum(pad(i + r) * W[r], axis=r)),
    "strided window": lambda: te.compute(((n + 4 - p) // 2 + 1,), lambda i: te.sum(pad(2 * i + r) * W[r], axis=r)),
    "wide stride": lambda: te.compute((2,), lambda i: te.sum(pad(10 * i + r) * W[r], axis=r)),
    "dilated window": lambda: te.compute((n - 2 * p,), lambda i: te.sum(V[i + 2 * r] * W[r], axis=r)),
    "stride and dilation": lambda: te.compute((3,), lambda i: te.sum(V[2 * i + 3 * r] * V[2 * i + 2 * r], axis=r)),
    "variable window stride": lambda: te.compute((4,), lambda i: te.sum(V[s * i + r] * W[r], axis=r), requires=[s > 0]),
    "square plus index": lambda: te.compute((3, 4), lambda i, j: V[i * i + j]),
}
SCATTERED = {
    "any variable stride": lambda: te.compute((3,), lambda i: V[i * s + 4]),
    "any window stride": lambda: te.compute((p, m), lambda i, j: te.sum(V[s * i + r + 4] * M[j, r], axis=r)),
    "clamp": lambda: te.compute((n + 4,), lambda i: V[te.clip(i - 2, 0, n - 1)]),
    "reflect": lambda: te.compute((n,), lambda i: V[te.abs(i - 3)]),
    "product": lambda: te.compute((3, 4), lambda i, j: V[i * j]),
}


def check_all(output, **changes):
    sizes = {m: 4, n: 11, p: 3, q: 5, s: 2} | {
        size: changes[size.name] for size in (m, n, p, q, s) if size.name in changes
    }
    return check(output, [V, M, W], sizes)


@pytest.mark.parametrize("name", INVERTED)
def test_an_invertible_map_is_gathered(name):
    assert not stages(check_all(INVERTED[name]()), graph.Scatter)


@pytest.mark.parametrize("name", SCATTERED)
def test_any_other_map_is_scattered(name):
    assert stages(check_all(SCATTERED[name]()), graph.Scatter)


@pytest.mark.parametrize("stride", [0, -2])
def test_a_variable_stride_may_be_zero_or_negative(stride):
    check_all(SCATTERED["any variable stride"](), s=stride)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("blocks", {"q": 0}),
        ("flatten", {"n": 0}),
        ("part of a reshape", {"n": 0, "q": 0}),
        ("roll", {"n": 0}),
        ("broadcast", {"m": 0}),
        ("strided window", {"p": 0}),
        ("strided window", {"p": 1, "n": 1}),
        ("variable window stride", {"s": 1, "p": 7}),
        ("variable window stride", {"s": 3, "p": 2}),
    ],
)
def test_small_and_empty_sizes(name, sizes):
    check_all(INVERTED[name](), **sizes)


def test_a_repeated_index_gives_a_diagonal():
    A, head = real(3, 3), ops.asarray(np.array([2.0, 3, 5]))
    (got,) = gradient_values(te.compute((3,), lambda i: A[i, i]), {A: np.ones((3, 3))}, head)
    np.testing.assert_array_equal(got, np.diag([2, 3, 5]))


def test_gathers_by_data():
    ids = te.placeholder((p,), "int32")
    k = te.reduce_axis((0, n))
    rows = te.compute((p, n), lambda i, j: M[ids[i], j] * W[i])
    dotted = te.compute((p, q), lambda i, j: te.sum(M[ids[i], k] * V[k] * (j + 1), axis=k))
    for output in (rows, dotted):
        check(output, [M, W, V], {m: 3, n: 4, p: 5, q: 2}, {ids: [2, 0, 2, 2, 1]}, order=1 + (output is rows))


def test_a_guard_keeps_a_bad_index_from_the_scatter():
    ids, k = te.placeholder((p,), "int64"), te.reduce_axis((0, m))
    outside = te.compute((p,), lambda i: te.if_then_else(ids[i] >= 0, te.sum(V[ids[i]] * M[k, 0], axis=k), 0))
    inside = te.compute((p,), lambda i: te.sum(V[ids[i]] * M[k, 0], axis=k, where=k < ids[i]))
    for output in (outside, inside):
        check(output, [V, M], {m: 3, n: 4, p: 4}, {ids: [3, -1, 0, 3]})


def test_scatter_add():
    ids = te.placeholder((m,), "int64")
    output = te.scatter_add((3, n), (m, n), lambda i, j: (ids[i], j), lambda i, j: te.sin(M[i, j]) * V[j])
    check(output, [M, V], {m: 5, n: 2}, {ids: [2, 0, 2, 2, 0]}, order=2)


def test_an_index_from_a_reduction():
    k = te.reduce_axis((0, n))
    check(te.compute((m,), lambda i: V[te.argmax(M[i, k], axis=k)] * M[i, 0]), [V, M], {m: 5, n: 4})


def test_the_gradient_of_a_read_out_of_bounds_is_refused():
    (gradient,) = te.gradient(te.compute((p,), lambda i: 2 * V[i + 1]), [V])
    np.testing.assert_array_equal(compiled([gradient], {V: np.ones(3)}, {p: 2})[0], [0, 2, 2])
    with pytest.raises(tecomp.BoundsError):
        compiled([gradient], {V: np.ones(3)}, {p: 3})


def test_a_reshape_needs_no_sum_and_no_condition():
    cube = real(m, n, p)
    (gradient,) = te.gradient(ops.reshape(cube, (q, s)), [cube], real(q, s))
    assert not any(isinstance(op, graph.Scatter) or graph.main_reduction(op) for op in stages([gradient]))


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_a_strided_convolution_wastes_no_products_but_at_the_edges(stride):
    size = te.var("size")
    images, filters = real(2, 4, m, n), real(5, 4, size, size)
    output = ops.nn.conv2d(images, filters, stride=stride)
    sizes = {m: 200, n: 200, size: 5}
    for gradient in te.gradient(output, [images, filters], real(*output.shape)):
        assert terms([gradient], sizes) < 1.06 * terms([output], sizes)
        assert all(node.where is TRUE for node in filter(None, map(graph.main_reduction, stages([gradient]))))
