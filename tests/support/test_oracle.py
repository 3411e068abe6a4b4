"""The oracle against worked values, on graphs built without the user's language."""

import numpy as np
import pytest

from tecomp.errors import BoundsError, ShapeError
from tecomp.ir import graph, make
from tecomp.ir.expr import TRUE, Call, Cast, Const, Range, Read, Reduce, Reducer, Select, Var
from tecomp.ir.reducers import builtin_reducer
from tests.support.oracle import evaluate, predict

n, i, k = Var("n"), Var("i"), Var("k")
A = graph.Placeholder("A", [n], "float32").outputs[0]
IDS = graph.Placeholder("ids", [n], "int64").outputs[0]
a = np.array([1, 8, 2, 8], "float32")


def stage(body, size=n):
    return graph.Compute("B", [make.expr(size)], [i], [body]).outputs[0]


def over_prefix(reducer, *sources, where=None, index=0):
    return stage(Reduce(reducer, sources, [Range(k, Const(0), i)], where, index=index))


def test_reductions_over_ranges_that_depend_on_the_index():
    element = Read(A, [k])
    total = over_prefix(builtin_reducer("sum", "float32"), element, where=make.ne(k, 1))
    assert evaluate(total, {A: a}).tolist() == [0, 1, 1, 3]
    assert evaluate(over_prefix(builtin_reducer("max", "float32"), element), {A: a}).tolist() == [-np.inf, 1, 8, 8]
    position = over_prefix(builtin_reducer("argmax", "float32"), element, k, index=1)
    assert evaluate(position, {A: np.array([1, 1, np.nan, 9], "float32")}).tolist() == [-1, 0, 0, 2]
    x, y = Var("x"), Var("y")
    bits = Reducer("custom", "or", (x,), (y,), (Call("or", x, y),), (Const(0),))
    assert evaluate(over_prefix(bits, Read(IDS, [k])), {IDS: np.array([1, 4, 5, 2])}).tolist() == [0, 1, 5, 5]


def test_only_the_chosen_branch_reads():
    shifted = Read(A, [make.sub(i, 1)])
    assert evaluate(stage(Select(make.lt(0, i), shifted, Const(0, "float32"))), {A: a}).tolist() == [0, 1, 8, 2]
    with pytest.raises(BoundsError):
        evaluate(stage(shifted), {A: a})


def test_an_unread_bad_index_counts_unless_it_comes_from_data():
    first = lambda tensor: stage(Read(tensor, [i]), 1)  # noqa: E731
    assert predict(first(stage(Read(A, [make.add(i, 1)]))), {A: a}).refused
    gather, arrays = stage(Read(A, [Read(IDS, [i])])), {A: a, IDS: np.array([0, 1, 9, 3])}
    assert predict(gather, arrays).refused
    unread = predict(first(gather), arrays)
    assert (unread.refused, unread.errors) == (False, (BoundsError,))


def test_zero_divisors_and_negative_sizes():
    assert evaluate(stage(Call("floordiv", i, Const(0))), {}, {n: 2}).tolist() == [0, 0]
    for bad in (stage(Read(A, [Call("floordiv", i, Const(0))])), stage(Read(A, [i]), make.sub(n, 5))):
        with pytest.raises(ShapeError):
            evaluate(bad, {A: a})


def test_scan_and_scatter():
    state = graph.Placeholder("state", [n], "float32").outputs[0]
    update = stage(Call("add", Read(state, [make.sub(i, 1)]), Read(A, [i])))
    scan = graph.Scan("scan", [stage(Read(A, [i]), 1)], [update], [state])
    assert evaluate(scan.outputs[0], {A: a}).tolist() == [1, 9, 11, 19]
    scatter = graph.Scatter("H", [Const(3)], [n], [i], [Read(IDS, [i])], Read(A, [i]), TRUE)
    assert evaluate(scatter.outputs[0], {A: a, IDS: np.array([2, 0, 2, 0])}).tolist() == [16, 0, 3]


def test_casts_to_integers_saturate():
    x = np.array([np.nan, 1e30, -1e30, -2.9], "float32")
    assert evaluate(stage(Cast(Read(A, [i]), "int64")), {A: x}).tolist() == [0, 2**63 - 1, -(2**63), -2]


def test_slack_admits_rounding_and_nothing_more():
    prediction = predict(stage(Call("exp", Read(A, [i]))), {A: a})
    right = np.exp(a.astype("float64")).astype("float32")
    prediction.compare(right + 3 * np.spacing(right))
    with pytest.raises(AssertionError):
        prediction.compare(right + 8 * np.spacing(right))
    with pytest.raises(AssertionError):
        predict(stage(Call("neg", Read(A, [i]))), {A: a}).compare(np.nextafter(-a, 0))


def test_the_sign_of_a_zero_stays_in_doubt_through_a_cast():
    zeros = {A: np.array([0.0], "float32")}
    predict(stage(Cast(Call("max", Read(A, [i]), Const(-0.0, "float32")), "float16")), zeros).compare(
        -np.zeros(1, "f2")
    )
    with pytest.raises(AssertionError):
        predict(stage(Cast(Read(A, [i]), "float16")), zeros).compare(-np.zeros(1, "f2"))
