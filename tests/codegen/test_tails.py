"""Without masked loads and stores, a partial vector is copied in pieces that stay inside the array."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import te
from tests.support import guard
from tests.support.targets import WIDTHS


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64"])
def test_every_length_of_tail(dtype, target):
    A = te.placeholder((te.var("n"),), dtype)
    B = te.compute(A.shape, lambda i: ~A[i] if dtype == "bool" else -A[i])
    schedule = te.create_schedule(B.op)
    schedule[B].vectorize(B.op.axis[0])
    kernel = tecomp.build(schedule, [A, B], target)
    for length in range(130):
        a = (np.arange(length) % 7).astype(dtype)
        for end in guard.ENDS:
            b = guard.guarded_empty(a.shape, dtype, end)
            kernel(guard.guarded(a, end), b)
            assert_array_equal(b, ~a if dtype == "bool" else -a)
            guard.blank(b)
            assert guard.is_blank(b)


@pytest.mark.parametrize("step", [3, 4])
def test_a_full_vector_with_fewer_lanes_than_its_spacing(step):
    n = te.size_var("n")
    A = te.placeholder((step * n,), "float64")
    B = te.compute((n,), lambda i: A[step * i])
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 2)[1])
    a = np.arange(7.0 * step)
    np.testing.assert_array_equal(tecomp.build(s, [A, B])(a), a[::step])


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64"])
def test_reads_on_either_side_of_a_seam_stay_inside_their_arrays(dtype, target):
    A, B = [te.placeholder((te.size_var(name),), dtype) for name in "mn"]
    joined = tecomp.ops.concatenate([tecomp.ops.roll(A, 1), B])
    thinned = te.compute((B.shape[0] + 1,), lambda i: te.if_then_else((i % 5 > 1) & (i > 0), B[i - 1], 0))
    kernel = tecomp.build([A, B, joined, thinned], target=target)
    for m, n in [(1, 0), (0, 70), (33, 1), (64, 64), (150, 97)]:
        a, b = np.arange(1, m + 1).astype(dtype), np.arange(50, 50 + n).astype(dtype)
        for end in guard.ENDS:
            first, second = kernel(guard.guarded(a, end), guard.guarded(b, end))
            assert_array_equal(first, [*np.roll(a, 1), *b])
            assert_array_equal(second, np.where(np.arange(n + 1) % 5 > 1, [0, *b], 0))
