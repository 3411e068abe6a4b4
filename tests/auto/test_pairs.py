"""Contractions of 8- and 16-bit numbers, whose terms are taken in pairs or fours."""

import ml_dtypes
import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tecomp.target import Target, host_target
from tests.support.guard import guarded
from tests.support.targets import WIDTHS

RNG = np.random.default_rng(0)
PAIRS = host_target().pairs_terms


def is_grouped(explanation):
    return ".pair" in explanation or ".four" in explanation


def extremes(shape, dtype):
    """Half of them at the ends of the range, where a pair's sum of products wraps."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = RNG.choice([low, high], shape)
    return np.where(RNG.random(shape) < 0.5, ends, RNG.integers(low, high, shape)).astype(dtype)


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize(
    ("left", "right", "zero", "is_narrow"),
    [
        ("int8", "int8", 0, True),
        ("uint8", "int8", 255, True),
        ("int16", "int16", 0, True),
        ("uint16", "int8", 0, False),
        ("int16", "int8", 1, False),
    ],
)
def test_a_product_of_narrow_integers_is_exact(target, left, right, zero, is_narrow):
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B = te.placeholder((m, k), left), te.placeholder((k, n), right)
    kernel = tecomp.build([A, B, (A.astype("int32") - zero) @ B.astype("int32")], target=target)
    for depth in (0, 1, 7, 601, 40):
        a, b = extremes((29, depth), left), extremes((depth, 37), right)
        np.testing.assert_array_equal(kernel(guarded(a), guarded(b)), (a.astype("int32") - zero) @ b.astype("int32"))
    assert is_grouped(kernel.explain()) == (is_narrow and PAIRS)


@pytest.mark.parametrize("side", [9, 70])
def test_a_convolution_pairs_its_channels(side):
    x, w = extremes((2, 9, side, side), "uint8"), extremes((20, 9, 3, 3), "int8")
    compiled = tecomp.jit(lambda x, w: ops.nn.conv2d(x.astype("int32"), w.astype("int32"), padding=1))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    np.testing.assert_array_equal(compiled(x, w), np.einsum("ncyxij,ocij->noyx", windows.astype("int32"), w))
    assert is_grouped(compiled.explain(x, w)) == PAIRS


def test_constant_weights_stay_narrow():
    w, X = extremes((33, 40), "int8"), te.placeholder((te.var("n"), 33), "uint8")
    kernel = tecomp.build([X, X.astype("int32") @ tecomp.constant(w).astype("int32")])
    x = extremes((50, 33), "uint8")
    np.testing.assert_array_equal(kernel(x), x.astype("int32") @ w)
    assert is_grouped(kernel.explain()) == PAIRS


@pytest.fixture
def with_vnni(monkeypatch):
    """The schedules of such a CPU. On any other, plain arithmetic stands in for the instruction."""
    monkeypatch.setattr(Target, "groups_bytes", True)
    monkeypatch.setattr(Target, "__repr__", lambda self, plain=Target.__repr__: f"{plain(self)} with VNNI")


@pytest.mark.skipif(not PAIRS, reason="only x86 has these instructions")
@pytest.mark.parametrize("left", ["int8", "uint8"])
@pytest.mark.parametrize("right", ["int8", "uint8"])
def test_bytes_of_either_sign_go_in_fours(with_vnni, left, right):
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B = te.placeholder((m, k), left), te.placeholder((k, n), right)
    kernel = tecomp.build([A, B, A.astype("int32") @ B.astype("int32") + 1], target=WIDTHS[-1])
    for rows, depth in [(29, 601), (29, 7), (29, 42), (0, 42), (29, 0)]:
        a, b = extremes((rows, depth), left), extremes((depth, 37), right)
        np.testing.assert_array_equal(kernel(guarded(a), guarded(b)), a.astype("int32") @ b + 1)
    assert ".four" in kernel.explain()
    assert ("correction" in kernel.explain()) == (left == right)


@pytest.mark.skipif(not PAIRS, reason="only x86 has these instructions")
def test_a_padded_convolution_of_signed_bytes_goes_in_fours(with_vnni):
    x, w = extremes((2, 9, 70, 70), "int8"), extremes((20, 9, 3, 3), "int8")
    compiled = tecomp.jit(lambda x, w: ops.nn.conv2d(x.astype("int32"), w.astype("int32"), padding=1))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    np.testing.assert_array_equal(compiled(x, w), np.einsum("ncyxij,ocij->noyx", windows.astype("int32"), w))
    assert ".four" in compiled.explain(x, w)


def test_a_cpu_with_vnni_gets_the_instruction():
    A, B = [te.placeholder((512, 512), "int8") for _ in range(2)]
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=znver4"
    kernel = tecomp.build([A, B, A.astype("int32") @ B.astype("int32")], target=target)
    assert kernel.get_source("asm").count("vpdpbusd") >= 24


def bfloat_product():
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B = te.placeholder((m, k), "bfloat16"), te.placeholder((k, n), "bfloat16")
    return [A, B, A.astype("float32") @ B.astype("float32")]


def test_a_product_of_bfloat16s_keeps_subnormals_and_infinities():
    kernel = tecomp.build(bfloat_product())
    for scale, depth in [(1, 601), (2.0**-70, 40), (2.0**-130, 7), (1, 0)]:
        a, b = RNG.integers(-3, 4, (70, depth)).astype("float64"), RNG.integers(-3, 4, (depth, 133)).astype("float64")
        a[-1] *= scale
        b[:, 3] *= 2.0**-70 if scale == 2.0**-70 else 1
        a[0, :1] = np.inf
        with np.errstate(invalid="ignore"):
            expected = np.einsum("ik,kj", a, b).astype("float32")
        np.testing.assert_array_equal(kernel(*[guarded(x.astype(ml_dtypes.bfloat16)) for x in (a, b)]), expected)
    assert is_grouped(kernel.explain()) == host_target().pairs_bfloat16


def test_a_tiny_bfloat16_changes_no_bit_of_the_other_totals():
    kernel = tecomp.build(bfloat_product())
    a, b = [RNG.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in [(70, 301), (301, 70)]]
    usual = kernel(a, b)
    b[5, 0] = 2.0**-100
    np.testing.assert_array_equal(kernel(a, b)[:, 1:], usual[:, 1:])


@pytest.mark.parametrize("target", WIDTHS)
def test_bfloat16s_can_be_paired_by_hand_on_any_cpu(target):
    A, B, r = *bfloat_product()[:2], te.reduce_axis((0, 9))
    C = te.compute((A.shape[0], B.shape[1]), lambda i, j: te.sum(A[i, r].astype("float32") * B[r, j], axis=r))
    schedule = te.create_schedule(C.op)
    schedule[C].experimental.pair_terms(r)
    a, b = RNG.integers(-9, 9, (5, 9)), RNG.integers(-9, 9, (9, 3))
    got = tecomp.build(schedule, [A, B, C], target)(*[x.astype(ml_dtypes.bfloat16) for x in (a, b)])
    np.testing.assert_array_equal(got, a @ b)
