"""Writes that make a new version of a tensor."""

import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.display.equations import as_text
from tecomp.ir import dtypes
from tecomp.ops.scatter import scatter
from tecomp.ops.sizes import Needs
from tecomp.schedule.schedule import Schedule
from tests.autodiff.checks import check, compiled, gradient_values, real
from tests.support.data import random_array
from tests.support.trial import Trial

m, n = te.var("m"), te.var("n")
IDS = te.placeholder((m,), "int32", name="ids")
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def at_ids(base, values, combine):
    return scatter(base, (m,), lambda i: [IDS[i]], lambda i: values[i], combine)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "complex64"])
def test_repeated_indices_combine_in_order_as_in_numpy(dtype):
    rng = np.random.default_rng(0)
    x, v, ids = random_array(rng, (5,), dtype), random_array(rng, (14,), dtype), rng.integers(4, size=14, dtype="int32")
    X, V = te.placeholder((n,), dtype), te.placeholder((m,), dtype)
    ufuncs = UFUNCS | (BITWISE if dtypes.kind(dtype) in "biu" else {})
    replaced, *results = compiled([at_ids(X, V, combine) for combine in ("set", *ufuncs)], {X: x, V: v, IDS: ids})
    assert replaced.tolist() == [dict(zip(ids, v.tolist(), strict=True)).get(at, x[at]) for at in range(5)]
    for got, ufunc in zip(results, ufuncs.values(), strict=True):
        ufunc.at(expected := x.copy(), ids, v)
        np.testing.assert_allclose(got, expected, rtol=1e-6 if dtype == "complex64" else 0, strict=True)


def test_adding_to_a_base_rounds_at_each_step():
    X, V = te.placeholder((n,)), te.placeholder((m,))
    arrays = {X: np.array([2**24], "float32"), V: np.ones(1000, "float32"), IDS: np.zeros(1000, "int32")}
    assert compiled([at_ids(X, V, "add")], arrays)[0].tolist() == [2**24]


def test_a_value_reads_the_old_version():
    X = te.placeholder((n,), "int64")
    shifted = scatter(X, [n - 2], lambda i: [i + 2], lambda i: X[i], distinct=True)
    assert compiled([shifted], {X: np.array([3, 1, 4, 1, 5, 9])})[0].tolist() == [3, 1, 3, 1, 4, 1]


def test_a_base_or_a_domain_of_rank_zero():
    X, V = real(), real(m)
    total = scatter(X, [m], lambda i: [], lambda i: V[i], "add")
    last = scatter(V, [], lambda: [-1], lambda: total())
    assert compiled([last], {X: np.array(10.0), V: np.array([1.0, 2.0])})[0].tolist() == [1, 13]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex128", "bool"])
def test_a_slice_is_threaded_and_vectorized(dtype):
    X, V = te.placeholder((m, n), dtype), te.placeholder((m - 1, n // 2), dtype)
    trial = Trial([scatter(X, V.shape, lambda i, j: [i + 1, 2 * j], lambda i, j: V[i, j], distinct=True)])
    trial.check({m: 70, n: 131})
    loops = trial.kernel.get_source("loops")
    assert loops.count("parallel") == 2
    assert "vectorized" in loops.rpartition("parallel")[2]


def test_indices_and_requirements_are_checked():
    X, V, needs = real(n), real(m), Needs("assign")
    with pytest.raises(tecomp.BoundsError, match="writes"):
        compiled([at_ids(X, V, "set")], {X: np.zeros(3), V: np.zeros(1), IDS: np.array([3], "int32")})
    needs.that(m > 1, "too few values")
    kernel = tecomp.build([X, V, scatter(X, [m], lambda i: [i], lambda i: V[i], distinct=True, needs=needs)])
    with pytest.raises(tecomp.BoundsError, match="writes"):
        kernel(np.zeros(2), np.zeros(3))
    with pytest.raises(tecomp.ShapeError, match="too few values"):
        kernel(np.zeros(2), np.zeros(1))


def test_bad_definitions_are_refused():
    with pytest.raises(tecomp.DefinitionError, match="cannot be combined by 'xor'"):
        at_ids(real(n), real(m), "xor")
    with pytest.raises(tecomp.DefinitionError, match="the values are float32"):
        at_ids(real(n), te.placeholder((m,)), "set")


def test_loops_that_may_meet_keep_their_order():
    X, V = real(n), real(m, m)
    written = scatter(X, V.shape, lambda i, j: [i + j], lambda i, j: V[i, j])
    stage = Schedule([written.node]).producers[written.node]
    with pytest.raises(tecomp.ScheduleError, match="the order matters"):
        stage.reorder(stage.leaves[::-1])


def test_it_is_shown_as_a_formula():
    written = at_ids(real(n), real(m, name="V"), "set")
    assert "last((V[i] for i in range(m) if int64(ids[i]) == p), init=X[p])" in as_text(written.node)
    assert "last" in written._repr_latex_()


@pytest.mark.parametrize("combine", ["set", "add", "min", "max"])
def test_gradient_at_repeated_indices(combine):
    X, V = real(n), real(m, name="V")
    written = scatter(X, [m], lambda i: [IDS[i]], lambda i: V[i] * X[0], combine, where=lambda i: i != 1)
    check(written * written, [X, V], {m: 6, n: 4}, {IDS: [2, 3, 2, 1, 2, 1]}, order=2)


@pytest.mark.parametrize("combine", ["set", "mul"])
def test_gradient_of_a_slice(combine):
    X = real(n)
    written = scatter(X, [n // 2], lambda i: [2 * i], lambda i: te.sin(X[i + 1]), combine, distinct=True)
    check(written, [X], {n: 7}, order=2)


def test_what_is_overwritten_gets_exactly_zero_and_ties_share():
    X, V = real(n), real(m)
    arrays = {X: [0, 4], V: [0, 4, 4], IDS: [0, 0, 1]}
    dx, dv = gradient_values(at_ids(tecomp.ops.sqrt(X), tecomp.ops.sqrt(V), "set"), arrays)
    assert (dx.tolist(), dv.tolist()) == ([0, 0], [0, 0.25, 0.25])
    dx, dv = gradient_values(at_ids(X, V, "max"), arrays)
    assert (dx.tolist(), dv.tolist()) == ([0, 0.5], [0, 1, 0.5])
    with pytest.raises(tecomp.GradientError, match="indices that may repeat"):
        te.gradient(at_ids(X, V, "mul"), [V])


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_an_axis_of_one_step_stays_among_those_whose_order_matters(target):
    base, values = te.placeholder((5, m), "int32"), te.placeholder((m, n), "int32")
    written = scatter(base, (m, n, 1), lambda j, c, i: (IDS[j], j), lambda j, c, i: values[j, c])
    kernel = tecomp.build([base, IDS, values, written], target=target)
    assert "scatter" in kernel.explain()
    if target == "llvm":
        got = kernel(np.zeros((5, 2), "int32"), np.int32([4, 0]), np.int32([[1, 2, 3], [4, 5, 6]]))
        assert got.tolist() == [[0, 6], [0, 0], [0, 0], [0, 0], [3, 0]]
