"""Corners of reductions and their scratch."""

import numpy as np

import tecomp
from tecomp import te


def test_a_float32_scatter_of_many_terms_keeps_its_accuracy():
    n = te.var("n")
    bins, values = te.placeholder((n,), "int32"), te.placeholder((n,))
    kernel = tecomp.build([bins, values, te.scatter_add((2,), (n,), lambda i: bins[i], lambda i: values[i])])
    totals = kernel(np.zeros(10**7, "int32"), np.full(10**7, 0.1, "float32"))
    np.testing.assert_allclose(totals, [1e6, 0], rtol=1e-6)


def test_an_operand_may_hold_a_part_that_the_other_axis_shares():
    n = te.var("n")
    A, B, flags = te.placeholder((n, n)), te.placeholder((n, n)), te.placeholder((n,))
    r = te.reduce_axis((0, n))

    def term(i, j):
        return te.if_then_else(te.any(flags[r] > 0, r == 2), A[i, r], 0.0) + B[r, j]

    kernel = tecomp.build([A, B, flags, te.compute((n, n), lambda i, j: te.max(term(i, j), axis=r))])
    a, b = np.random.default_rng(0).standard_normal((2, 21, 21), "float32")
    kept = np.where((b[0] > 0) | (np.arange(21) == 2), a, 0)
    np.testing.assert_array_equal(kernel(a, b, b[0]), (kept[:, :, None] + b).max(1))


def test_a_stage_inside_an_empty_loop_needs_no_memory():
    A = te.placeholder((te.var("n"),))
    r = te.reduce_axis((0, A.shape[0]))
    total = te.compute((), lambda: te.sum(A[r], axis=r))
    s = te.create_schedule(total.op)
    parts = s.rfactor(total, r)
    outer, inner = s[total].split(s[total].op.reduce_axis[0], factor=3)
    s[total].reorder(inner, outer)
    s[parts].compute_at(s[total], inner)
    kernel = tecomp.build(s, [A, total])
    assert [kernel(np.ones(n, "float32")) for n in (0, 1, 7)] == [0, 1, 7]
