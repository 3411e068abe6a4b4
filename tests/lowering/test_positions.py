"""`argmin` and `argmax` give NumPy's position, wherever the lanes, tiles and blocks fall."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import te
from tests.support.targets import WIDTHS

m, n = te.var("m"), te.var("n")


def along_rows(name, dtype, target="llvm", start=0, filtered=False):
    A, Keep = te.placeholder((m, n), dtype), te.placeholder((m, n), "bool")
    r = te.reduce_axis((start, n))
    B = te.compute((m,), lambda i: getattr(te, name)(A[i, r], axis=r, where=Keep[i, r] if filtered else None))
    return tecomp.build([A, Keep, B] if filtered else [A, B], target=target)


def awkward_rows(dtype, length):
    """Ties, rows of each extreme value alone, and for floats one NaN or several."""
    rng = np.random.default_rng(length)
    rows = rng.integers(0, 4 + length // 8, (37, length)).astype(dtype)
    floating = np.dtype(dtype).kind == "f"
    rows[0], rows[1] = (-np.inf, np.inf) if floating else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rows[2:4] = rows[:2]
    rows[2:4, -1] = 1
    if floating:
        rows[4], rows[5, -1], rows[6, 0] = np.nan, np.nan, np.nan
        rows[7:20][rng.random((13, length)) < 3 / length] = np.nan
    return rows


@pytest.mark.parametrize(
    ("name", "dtype", "target"),
    [
        *[("argmax", "float32", target) for target in WIDTHS],
        ("argmin", "float64", "llvm"),
        ("argmin", "float16", "llvm"),
        ("argmax", "int8", "llvm"),
        ("argmin", "uint64", "llvm"),
    ],
)
def test_the_first_nan_or_else_the_first_extreme_wins(name, dtype, target):
    kernel = along_rows(name, dtype, target)
    for length in (67, 257, 1031):
        rows = awkward_rows(dtype, length)
        for array in (rows, np.asfortranarray(rows)):
            assert_array_equal(kernel(array), getattr(rows, name)(axis=1))


def test_a_filter_skips_positions_and_may_leave_none():
    kernel = along_rows("argmax", "float32", start=3, filtered=True)
    for length in (9, 300):
        rows = awkward_rows("float32", length)
        keep = np.random.default_rng(0).random(rows.shape) < 0.3
        keep[9] = False
        kept = [np.flatnonzero(mask[3:]) + 3 for mask in keep]
        expected = [at[row[at].argmax()] if at.size else -1 for row, at in zip(rows, kept, strict=True)]
        assert_array_equal(kernel(rows, keep), expected)


def test_positions_in_later_blocks_of_a_long_row():
    kernel, length = along_rows("argmax", "float32"), 2**21 + 77
    for first in (0, 2**20 - 1, 2**20, 2**20 + 33, length - 1):
        for background, winner in ((0, 1), (np.inf, np.nan)):
            row = np.full((1, length), background, "float32")
            row[0, first::4099] = winner
            assert kernel(row) == [first]
    assert kernel(np.full((1, length), -np.inf, "float32")) == [0]
