"""Sliding windows. A variant made for one size of window serves no other."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tecomp
from benchmarks.contestants import with_numpy, with_ops
from benchmarks.measure import check_close
from benchmarks.workloads import convolution
from tecomp import ops, te
from tecomp.auto import fusion
from tests.support.guard import guarded
from tests.support.targets import WIDTHS

m, n, p, q = te.var("m"), te.var("n"), te.var("p"), te.var("q")


def small_integers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype("float32")


def test_a_filter_of_any_shape():
    A, W, r, s = te.placeholder((m, n)), te.placeholder((p, q)), te.reduce_axis((0, p)), te.reduce_axis((0, q))
    B = te.compute((m - p + 1, n - q + 1), lambda i, j: te.sum(A[i + r, j + s] * W[r, s], [r, s]))
    kernel = tecomp.build([A, W, B])
    a = small_integers(23, 71)
    for shape in [(3, 3), (3, 4), (4, 3), (7, 2), (1, 5), (0, 3), (3, 3)]:
        w = small_integers(*shape)
        assert_array_equal(kernel(a, w), (sliding_window_view(a, shape) * w).sum((2, 3)))


def test_a_width_given_as_a_scalar_is_also_a_value():
    A, r = te.placeholder((n,)), te.reduce_axis((0, p))
    kernel = tecomp.build([A, p, te.compute((n - p + 1,), lambda i: te.max(A[i + r], axis=r) * p)])
    a = small_integers(101)
    for width in (3, 4, 1, 2, 7, 3):
        assert_array_equal(kernel(a, width), sliding_window_view(a, width).max(1) * width)


def convolves_rightly(images, filters, **options):
    work = convolution(images, filters, **options)
    x, w = small_integers(*images), small_integers(*filters)
    got = tecomp.jit(lambda x, w: ops.nn.conv2d(x, w, **work.options))(guarded(x), guarded(w))
    assert_array_equal(got, with_numpy.value(work, [x, w]))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("images", [(2, 70, 9, 11), (1, 3, 140, 131), (3, 2, 300, 2), (40, 5, 12, 12)])
def test_padding_computed_for_each_block_of_a_convolution(monkeypatch, images, stride):
    monkeypatch.setattr(fusion, "_HALO_VOLUME", 1)
    convolves_rightly(images, (19, images[1], 3, 3), stride=stride)


@pytest.mark.parametrize("images", [(2, 3, 37, 30), (1, 70, 9, 130), (2, 2, 2, 1100)])
def test_totals_transposed_for_each_block_of_a_convolution(images):
    convolves_rightly(images, (83, images[1], 3, 3))


@pytest.mark.parametrize(("order", "target"), list(zip("CFC", WIDTHS, strict=False)))
def test_transposed_totals_of_any_reducer_meet_their_epilogue(order, target):
    A, W, R = te.placeholder((n,)), te.placeholder((m, 9)), te.placeholder((m, n - 8), "int64")
    r = te.reduce_axis((0, 9))
    B = te.compute(R.shape, lambda f, i: te.argmax(A[i + r] + W[f, r], axis=r) * 2 + R[f, i])
    a, w, residual = small_integers(1300), small_integers(70, 9), small_integers(70, 1292).astype("int64")
    got = np.empty_like(residual, order=order)
    tecomp.build([A, W, R, B], target=target)(guarded(a), guarded(w), guarded(residual), got)
    assert_array_equal(got, (sliding_window_view(a, 9) + w[:, None]).argmax(2) * 2 + residual)


@pytest.mark.parametrize("cpu", ["haswell", "skylake-avx512"])
def test_a_large_convolution_holds_only_some_padded_rows(cpu):
    X, W = te.placeholder((1, 64, 1000, 1000)), te.placeholder((32, 64, 3, 3))
    kernel = tecomp.build([X, W, ops.nn.conv2d(X, W, padding=1)], target=f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}")
    assert "pad (1, 64, 3, " in kernel.explain()


@pytest.mark.parametrize("multiplier", [1, 3])
@pytest.mark.parametrize("images", [(2, 5, 9, 21), (1, 16, 70, 3), (1, 3, 6, 131)])
def test_depthwise_convolution(images, multiplier):
    convolves_rightly(images, (images[1] * multiplier, 1, 3, 3), groups=images[1])


def test_only_cheap_padding_is_made_again_for_each_filter_of_a_group():
    X, W = te.placeholder((m, 8, p, q)), te.placeholder((n, 1, 3, 3))

    def story(images):
        return tecomp.build([X, W, ops.nn.conv2d(images, W, padding=1, groups=8)]).explain()

    assert "pad: fused into conv2d at i0.i1" in story(X)
    assert "sum: fused into conv2d at i0.i1" not in story(X - X.sum(-1, keepdims=True))
    assert "fused into conv2d at i0.i1" not in story(ops.exp(X))


@pytest.mark.parametrize(
    "work",
    [
        convolution((3, 40, 9, 9), (5, 40, 3, 3), stride=2),
        convolution((1, 31, 40, 70), (3, 31, 3, 3)),
        convolution((2, 1, 35, 67), (9, 1, 5, 5), padding=2),
        convolution((3, 2, 9, 11), (70, 2, 3, 3)),
    ],
    ids=["few filters, short rows", "few filters, long rows", "shallow", "shallow, small planes"],
)
def test_convolutions_that_do_not_fill_the_usual_tile(work):
    arrays = work.arrays()
    check_close(with_ops.prepare(work, arrays, None)(), with_numpy.value(work, arrays))
