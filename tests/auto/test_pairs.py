"""Contractions of 8- and 16-bit integers, whose terms are taken in pairs."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tecomp.target import host_target
from tests.support.guard import guarded
from tests.support.targets import WIDTHS

RNG = np.random.default_rng(0)
PAIRS = host_target().pairs_terms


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
    assert (".pair" in kernel.explain()) == (is_narrow and PAIRS)


@pytest.mark.parametrize("side", [9, 70])
def test_a_convolution_pairs_its_channels(side):
    x, w = extremes((2, 9, side, side), "uint8"), extremes((20, 9, 3, 3), "int8")
    compiled = tecomp.jit(lambda x, w: ops.nn.conv2d(x.astype("int32"), w.astype("int32"), padding=1))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    np.testing.assert_array_equal(compiled(x, w), np.einsum("ncyxij,ocij->noyx", windows.astype("int32"), w))
    assert (".pair" in compiled.explain(x, w)) == PAIRS


def test_constant_weights_stay_narrow():
    w, X = extremes((33, 40), "int8"), te.placeholder((te.var("n"), 33), "uint8")
    kernel = tecomp.build([X, X.astype("int32") @ tecomp.constant(w).astype("int32")])
    x = extremes((50, 33), "uint8")
    np.testing.assert_array_equal(kernel(x), x.astype("int32") @ w)
    assert (".pair" in kernel.explain()) == PAIRS
