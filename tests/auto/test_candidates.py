"""The scheduler's choice among candidates. Each must be right at every size, whichever the estimates favour."""

import numpy as np
import pytest

import tecomp
from benchmarks import formulas
from benchmarks.suites import regret
from benchmarks.suites.races import reference
from benchmarks.workloads import Workload, convolution, matmul
from tecomp import te
from tecomp.auto.contractions.dots import Dots
from tecomp.auto.contractions.tiles import Tiles
from tests.support.guard import guarded

WORKLOADS = [
    matmul(13, 37, 19, orders="CF"),
    matmul(7, 70, 131, "int32"),
    convolution((2, 3, 9, 11), (10, 3, 2, 2), stride=2, padding=0),
    Workload("max_pool", [(40, 3, 7, 11)], options={"size": 3, "stride": 3}),
    Workload("argmax", [(13, 11)], options={"axis": 1}),
    Workload("permute", [(21, 3, 5, 19)], "int8", options={"order": (3, 2, 0, 1)}),
    Workload("add", [(9, 11, 5), (9, 1, 5)], orders="FC"),
]


@pytest.mark.parametrize("work", WORKLOADS, ids=lambda work: work.kind)
def test_every_candidate_is_right_and_stays_in_bounds(work):
    arrays = [np.rint(4 * x).astype(x.dtype) for x in work.arrays()]
    arrays = [guarded(x, "end", "F" if x.flags.fnc else "C") for x in arrays]
    _, candidates, _ = regret.choice_of(work, arrays, "llvm")
    for at in range(len(candidates)):
        call = regret.run_with(lambda loops, found, contenders, at=at: found[at], work, arrays, "llvm")
        np.testing.assert_array_equal(call(), reference(work, arrays), err_msg=f"candidate {at}")


def picked(work):
    _, candidates, pick = regret.choice_of(work, work.arrays(), "llvm")
    return candidates[pick]


def test_the_choice_follows_the_sizes():
    assert isinstance(picked(matmul(300, 900, 2, orders="CF")), Dots)
    few_rows, square = picked(matmul(4, 256, 512)), picked(matmul(600, 600, 600))
    assert isinstance(few_rows, Tiles)
    assert (few_rows.packs, square.packs) == (False, True)


def test_a_result_does_not_depend_on_the_sizes_that_came_before():
    rng, shapes = np.random.default_rng(0), [(3, 90, 40), (30, 90, 3), (30, 90, 40), (5, 90, 24)]
    pairs = [(rng.standard_normal((m, k), "float32"), rng.standard_normal((k, n), "float32")) for m, k, n in shapes]
    results = []
    for order in (pairs, pairs[::-1]):
        with regret.afresh():
            kernel = tecomp.build(formulas.matmul(te, "float32"))
            results.append([kernel(a, b).tobytes() for a, b in order])
    assert results[0] == results[1][::-1]


def test_a_slice_of_a_product_computes_only_its_part():
    corner = tecomp.jit(lambda a, b: (a @ b)[2:, -1] + 1)
    a, b = np.arange(70.0).reshape(10, 7), np.arange(63.0).reshape(7, 9)
    np.testing.assert_array_equal(corner(a, b), (a @ b)[2:, -1] + 1)
    assert "matmul" in corner.explain(a, b).split("inlined:")[1].splitlines()[0]


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_upsampling_is_right_at_every_edge(factor):
    rows, n = te.size_var("rows"), te.size_var("n")
    X, Y = te.placeholder((rows, (n + factor - 1) // factor)), te.placeholder((rows, n))
    kernel = tecomp.build([X, Y, te.compute(Y.shape, lambda i, j: X[i, j // factor] + Y[i, j])])
    for length in (1, 5, 24, 25, 47, 101):
        x, y = [np.arange(3 * size, dtype="float32").reshape(3, size) for size in (-(-length // factor), length)]
        got = kernel(guarded(x, "end", "C"), guarded(y, "end", "C"))
        np.testing.assert_array_equal(got, x.repeat(factor, 1)[:, :length] + y)
