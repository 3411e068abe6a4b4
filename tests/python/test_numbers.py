"""Python's numbers keep Python's precision and rules."""

import math

import numpy as np
import pytest

import tecomp
from tests.python.alike import alike, floats, trace_count


def test_a_float_has_64_bits():
    result = tecomp.jit(lambda t: t + 1)(1700000000.25)
    assert (result.dtype, result) == ("float64", 1700000001.25)
    gradient = tecomp.grad(np.exp)(100.0)
    assert gradient.dtype == "float64" and math.isclose(gradient, math.exp(100), rel_tol=1e-15)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, k: 2**k, [3, -3, 62]),
        (lambda x, k: x / (k * k), [3, 5 * 10**9]),
        (lambda x, k: x * (k << 40 >> 41), [3, 2**40]),
        (lambda x, k: x * (k**k % 7), [3, 30]),
        (lambda x, k: x * (-7 // k + -7 % k), [2, -2]),
        (lambda x, k: x * k**0.5, [4, -4, 2.0]),
        (lambda x, k: x * round(k) * int(k) * math.floor(k), [2.5, -3.5]),
        (lambda x, k: x * math.gamma(k) / math.sqrt(k), [2.5, 4]),
        (lambda x, k: x.astype("float32") * np.sqrt(k), [2.0, 3]),
        (lambda x, k: x.astype("float32") * (k / 3), [2.0, 3]),
        (lambda x, k: x * max(k, 2) * min(k, 2.5), [1, 3]),
        (lambda x, k: np.full(2, k / 3) + np.where(x > 1, k, 0.1), [1, 0.7]),
        (lambda x, k: x.astype("uint8") < k, [2, 258, -1]),
        (lambda x, k: x.astype("float32") * float(x.sum() / k), [7]),
        (lambda x, k: x.shape[0] / k, [7]),
    ],
)
def test_the_value_is_pythons(function, values):
    alike(function, *[(floats(1, 2), k) for k in values])


@pytest.mark.parametrize(
    ("function", "good", "bad", "error"),
    [
        (lambda x, k: x.astype("uint8") // k, 2, 258, (OverflowError, tecomp.DefinitionError)),
        (lambda x, k: x.astype("uint8") + k, 2, -1, (OverflowError, tecomp.DefinitionError)),
        (lambda x, k: x * (7 // k), 2, 0, ZeroDivisionError),
        (lambda x, k: x * (7.0 / k), 2.0, 0.0, ZeroDivisionError),
        (lambda x, k: x * math.log(k), 2.0, -1.0, ValueError),
        (lambda x, k: x.astype(int) ** k, 2, -1, (ValueError, tecomp.DefinitionError)),
        (lambda x, k: 1 / float(x[0] - k), 2, 1, ZeroDivisionError),
        (lambda x, k: int(x[1]) * k, 2, 2**62, OverflowError),
        (lambda x, k: (int(x[1]) & 255) * k, 2, 2**62, OverflowError),
        (lambda x, k: (int(x[1]) & 0 | 2**62) * k, 1, 4, OverflowError),
        (lambda x, k: x.astype("uint8") + (int(x[1]) * k & 511), 2, 150, OverflowError),
    ],
)
def test_an_error_of_pythons_is_an_error(function, good, bad, error):
    traced = alike(function, (floats(1, 2), good))
    for each in (traced, tecomp.jit(function)):
        with pytest.raises(error):
            each(floats(1, 2), bad)


def test_arithmetic_on_numbers_needs_one_trace():
    f = alike(lambda x, t, k: x * math.exp(-t / k) + k**2, *[(floats(1, 2), t / 3, t + 1) for t in range(9)])
    assert trace_count(f) == 1


@pytest.mark.parametrize("value", [3, 0])
def test_a_numpy_scalar_takes_a_traced_mask(value):
    def pick(b):
        return np.float32(2)[b > 1] * np.float32(3)[()]

    np.testing.assert_array_equal(tecomp.jit(pick)(np.array(value)), pick(np.array(value)), strict=True)


def test_masked_integers_need_no_test_of_their_range():
    def mixed(x):
        return (x[0] ^ (int(x[1]) * 3 & 15)), (int(x[2]) & 0xFF) << 40

    x = np.uint8([200, 77, 255])
    assert len(alike(mixed, (x,)).kernel(x)(x)) == 2  # a test would add its verdict as a third result
