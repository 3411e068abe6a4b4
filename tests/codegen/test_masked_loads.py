"""LLVM 22 folds a masked AVX-512 load into an instruction with the same mask, and may unfold it with no mask."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import te
from tests.support import guard


def dot_products(dtype, length, target):
    """Four rows share each load of the vector, and their sums take one masked step. The last row comes first."""
    A, X = te.placeholder((4, length), dtype), te.placeholder((te.var("n"), length), dtype)
    r = te.reduce_axis((0, length))
    C = te.compute((X.shape[0], 4), lambda t, i: te.sum(X[t, r] * A[3 - i, r], axis=r))
    s = te.create_schedule(C.op)
    s[C].reorder(r, C.op.axis[1])
    s[C].unroll(C.op.axis[1])
    s[C].vectorize(r)
    return tecomp.build(s, [X, A, C], target)


@pytest.mark.parametrize(("dtype", "length"), [("float32", 3), ("float32", 13), ("float64", 7), ("int32", 5)])
def test_the_last_row_is_read_no_further_than_its_end(dtype, length):
    a = np.arange(4 * length, dtype=dtype).reshape(4, length)
    kernel = dot_products(dtype, length, "llvm")
    for end in guard.ENDS:
        assert_array_equal(kernel(guard.guarded(a[:2], end), guard.guarded(a, end)), a[:2] @ a[::-1].T)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int64"])
def test_each_masked_load_stays_one(dtype):
    code = dot_products(dtype, 3, "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512").get_source("asm")
    assert len(re.findall(r"vmov\w+\s+\d*\(%r\w+[^)]*\), %[xyz]mm\d+ \{%k", code)) == 5
