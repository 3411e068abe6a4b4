"""Casts to and from float16 and bfloat16 round once, to the nearest, ties to even."""

import bisect
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.support.elementwise import MATH_TARGETS, assert_same, elementwise

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("half", HALVES),
    pytest.mark.parametrize("target", MATH_TARGETS),
]


def every_value(half):
    return np.arange(2**16, dtype="uint16").view(HALVES[half])


def ladder(half):
    """Each value from 0 up, in the order of its bits, with the next power of two standing for infinity."""
    values = every_value(half)[: 2**15].astype("float64")
    return np.append(values[np.isfinite(values)], 2.0 ** ml_dtypes.finfo(HALVES[half]).maxexp)


def test_every_value_widens_exactly(half, target):
    x = every_value(half)
    other = next(name for name in HALVES if name != half)
    dtypes = ["float32", "float64", "bool", other]
    results = elementwise([lambda v, dtype=dtype: v.astype(dtype) for dtype in dtypes], x, target=target)
    for dtype, got in zip(dtypes, results, strict=True):
        assert_same(got, x.astype("float32").astype(dtype), dtype)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_every_tie_and_both_its_neighbours_round_rightly(source, half, target):
    steps = ladder(half)
    ties, below = ((steps[:-1] + steps[1:]) / 2).astype(source), np.arange(len(steps) - 1)
    x = np.concatenate([steps[:-1].astype(source), np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    bits = np.concatenate([below, below, below + below % 2, below + 1]).astype("uint16")
    got = elementwise(lambda v: v.astype(half), np.concatenate([x, -x]), target=target)
    np.testing.assert_array_equal(got.view("uint16"), np.concatenate([bits, bits | 0x8000]))


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_nan_stays_one_whatever_its_payload(source, half, target):
    info = np.finfo(source)
    infinity = np.array(np.inf, source).view(f"uint{info.bits}")
    nans = (infinity + np.array([1, 2 ** (info.nmant - 1), 2**info.nmant - 1], infinity.dtype)).view(source)
    x = np.concatenate([nans, np.array([np.inf, info.max, info.smallest_subnormal], source)])
    wanted = np.array([np.nan, np.nan, np.nan, np.inf, np.inf, 0])
    got = elementwise(lambda v: v.astype(half), np.concatenate([x, -x]), target=target)
    assert_same(got, np.concatenate([wanted, -wanted]).astype(half))


@pytest.mark.parametrize("source", ["int16", "int32", "uint32", "int64", "uint64"])
def test_an_integer_rounds_once(source, half, target):
    steps, limits = [Fraction(step) for step in ladder(half)], np.iinfo(source)
    near = [
        (tie << shift) + nudge for tie in (257, 259, 2049, 2051, 4095) for shift in range(56) for nudge in (-1, 0, 1)
    ]
    numbers = [k for k in (0, limits.min, limits.max, *near, *[-k for k in near]) if limits.min <= k <= limits.max]

    def nearest(k):
        above = min(bisect.bisect_right(steps, abs(k)), len(steps) - 1)
        return min(above - 1, above, key=lambda bits: (abs(steps[bits] - abs(k)), bits % 2)) | (k < 0) << 15

    got = elementwise(lambda v: v.astype(half), np.array(numbers, source), target=target)
    assert got.view("uint16").tolist() == [nearest(k) for k in numbers]


def test_a_cast_there_and_back_is_not_dropped(half, target):
    x = np.tile(np.array([2049, 65520], "float32"), 40)
    got = elementwise(lambda v: v.astype(half).astype("float32"), x, target=target)
    assert got.tolist() == [2048, np.inf if half == "float16" else 65536] * 40
