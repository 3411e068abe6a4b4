"""Scans that a map carries: along any axis, in any layout, and into whatever reads them."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.support.trial import Trial, threads

RNG = np.random.default_rng(0)
SHAPES = [(2, 3, 2), (5, 1, 9), (3, 70, 33), (37, 5, 2100), (1030, 7, 3)]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_sums_have_numpys_bits(axis, order):
    compiled = tecomp.jit(lambda x: np.cumsum(x, axis))
    for shape in SHAPES:
        x = RNG.standard_normal(shape, "float32").copy(order)
        with threads(3):
            np.testing.assert_array_equal(compiled(x), np.cumsum(x, axis))
    assert "a loop over steps" not in compiled.explain(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.cumsum(x, 1) * x + 1,
        lambda x: np.cumsum(x[:, ::-1], 1)[:, ::-1],
        lambda x: np.cumsum(x, 1)[:, ::2],
        lambda x: np.cumsum(x, 1)[:, 2:],
        lambda x: np.cumsum(x, 1)[:, -1],
        lambda x: np.cumsum(x, 0).T,
        lambda x: np.cumsum(np.cumsum(x, 0), 1),
        lambda x: np.cumsum(x, 0) - np.cumsum(x, 1),
        lambda x: (total := np.cumsum(x, 1)) // (abs(total[:, -1:]) + 1),
        lambda x: np.where(x > 0, np.cumsum(x, 1), 0),
        lambda x: np.cumsum(x, 1) @ x.T,
        lambda x: np.maximum.accumulate(x, 1),
        lambda x: np.cumprod(np.sign(x) | 1, 0),
    ],
)
def test_whatever_reads_a_scan_sees_its_values(function):
    compiled = tecomp.jit(function)
    for shape in [(3, 4), (21, 37)]:
        x = RNG.integers(-9, 9, shape)
        np.testing.assert_array_equal(compiled(x), function(x))


def test_a_recurrence_that_is_the_output_is_carried_too():
    steps, width = te.size_var("steps"), te.size_var("width")
    X, state = te.placeholder((steps + 1, width), name="X"), te.placeholder((steps + 1, width))
    first = te.compute((1, width), lambda _, i: X[0, i])
    smooth = te.scan(first, te.compute(X.shape, lambda t, i: state[t - 1, i] / 2 + X[t, i]), state, name="smooth")
    assert "carry()" in str(tecomp.auto_schedule([X, smooth]))
    trial = Trial([smooth])
    for sizes in [(0, 3), (4, 0), (6, 5), (9, 70)]:
        assert trial.check(dict(zip((steps, width), sizes, strict=True))) is None


def test_the_gradient_of_running_sums_is_one_pass():
    gradient = tecomp.grad(lambda x, w: (ops.cumsum(x, 1) * w).sum())
    x, w = RNG.integers(-9, 9, (2, 11, 23)).astype("float64")
    np.testing.assert_array_equal(gradient(x, w), np.cumsum(w[:, ::-1], 1)[:, ::-1])
    assert "scratch: none" in gradient.explain(x, w)


def test_the_first_sum_keeps_the_sign_of_its_zeros():
    z = np.array([complex(-0.0, -0.0), 1j])
    assert tecomp.jit(np.cumsum)(z).tobytes() == np.cumsum(z).tobytes()


def test_steps_cannot_be_split_or_carried_by_a_reduction():
    X = te.placeholder((8, 8), name="X")
    sums = ops.cumsum(X, 1)
    s = te.create_schedule(sums.op)
    s[sums].experimental.carry()
    s[sums].split(sums.op.axis[1], 2)
    with pytest.raises(tecomp.ScheduleError, match="follow each other"):
        tecomp.lower(s, [X, sums])
    total = sums.sum()
    with pytest.raises(tecomp.ScheduleError, match="cannot carry"):
        te.create_schedule(total.op)[total].experimental.carry()
