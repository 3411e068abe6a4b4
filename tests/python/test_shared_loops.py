"""Loops that threads share, and loops with branches that become axes."""

import numpy as np
import pytest

import tecomp
from tests.support.trial import threads

RNG = np.random.default_rng(0)


def escape_times(points, times):
    stayed = 0
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            z, count = 0j, 0
            while count < 20 and abs(z) < 2:
                z, count = z * z + points[i, j], count + 1
            times[i, j] = count
            if count == 20:
                stayed += 1
    return stayed


def sparse_product(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


def triangle(x):
    total = 0.5
    for i in range(len(x)):
        for j in range(i):
            total += x[i] * x[j]
    return total


def filtered_rows(x):
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            x[i, j] += 0.5 * x[i, j - 1] + x[0, j]


def needs_the_row_before(x):
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            x[i, j] += 0.5 * x[i, j - 1] + 0.25 * x[i - 1, j]


def reads_its_total(x, y):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            total += x[j]
        y[i] = total
    return total


def writes_both_ways(x):
    for i in range(len(x)):
        for j in range(i):
            x[i, j] += x[j, i]
            x[j, i] = x[i, j] * x[j, j] + x[i, j - 1]


def adds_and_scales(x):
    total = 1.0
    for i in range(len(x)):
        for j in range(i):
            total += x[j]
        total *= 0.5
    return total


def sparse_arguments(rows=700):
    starts = np.concatenate([[0], np.cumsum(RNG.integers(0, 40, rows))])
    return [starts, RNG.integers(0, 50, starts[-1]), RNG.random(starts[-1]), RNG.random(50)]


def both(function, args):
    """The results and the arguments afterwards: on three threads, on one, and with no `jit`."""
    compiled, found = tecomp.jit(function), []
    for count, run in ((3, compiled), (1, compiled), (1, function)):
        copies = [x.copy() for x in args]
        with threads(count):
            found.append([x for x in (run(*copies), *copies) if x is not None])
    for many, one, plain in zip(*found, strict=True):
        assert np.asarray(many).tobytes() == np.asarray(one).tobytes()
        np.testing.assert_allclose(many, plain, rtol=1e-11)
    return compiled.explain(*args)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (escape_times, [RNG.integers(-8, 8, (300, 9, 2)) @ [0.25, 0.25j], np.zeros((300, 9), int)]),
        (sparse_product, sparse_arguments()),
        (triangle, [RNG.random(600)]),
        (triangle, [RNG.random(5)]),
        (filtered_rows, [RNG.random((513, 70))]),
    ],
)
def test_independent_trips_are_shared_and_give_the_same_bits_on_any_threads(function, args):
    assert "has threads but no vectors" in both(function, args)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (needs_the_row_before, [RNG.random((200, 70))]),
        (reads_its_total, [RNG.random(200), np.zeros(200)]),
        (writes_both_ways, [RNG.random((70, 70)) / 2]),
        (adds_and_scales, [RNG.random(200)]),
    ],
)
def test_a_trip_that_needs_an_earlier_one_stays_in_order(function, args):
    assert "has threads" not in both(function, args)


@pytest.mark.parametrize("place", [0, 5000, -1])
def test_a_bad_index_in_any_thread_names_its_own_value(place):
    args = sparse_arguments()
    args[1][place] = 77
    with threads(3), pytest.raises(tecomp.BoundsError, match="77"):
        tecomp.jit(sparse_product)(*args)


def smoothed_rows(x, y):
    for j in range(1, x.shape[1]):
        y[:, j] = 0.5 * y[:, j - 1] + x[:, j]


def leans_on_the_next_row(x, y):
    for j in range(1, x.shape[1]):
        y[:-1, j] = 0.5 * y[1:, j - 1] + x[1:, j]


@pytest.mark.parametrize("rows", [2, 15, 16, 17, 200])
@pytest.mark.parametrize("function", [smoothed_rows, leans_on_the_next_row])
def test_a_sweep_along_rows_is_cut_into_strips_only_if_rows_keep_apart(function, rows):
    explained = both(function, [RNG.random((rows, 40)), RNG.random((rows, 40))])
    assert ("has threads" in explained) == (function is smoothed_rows)


def piecewise(x, y):
    positive = 0.0
    for i in range(len(x)):
        if x[i] > 0.5:
            y[i] = x[i] * 2
            positive += x[i]
        elif i + 1 < len(x):
            y[i] = x[i + 1]
    return positive


def survey(x):
    total, above, is_sorted = 0, 0, True
    for i in range(1, x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] > 0.5:
                total += x[i, j]
                above += 1
            if x[i, j] < x[i - 1, j]:
                is_sorted = False
    return np.array([total, above, is_sorted])


def gathers_where_it_may(x, at, y):
    for i in range(len(at)):
        if at[i] < len(x):
            y[i] += x[at[i]]


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (piecewise, [RNG.random(99), np.ones(99)]),
        (gathers_where_it_may, [RNG.random(9), np.arange(20), np.ones(20)]),
        (survey, [RNG.random((9, 30))]),
        (survey, [np.zeros((9, 30))]),
    ],
)
def test_a_loop_with_small_branches_becomes_an_axis(function, args):
    assert "this loop" not in both(function, args)


def test_an_arm_that_is_not_taken_is_not_out_of_bounds():
    y = np.ones(3)
    tecomp.jit(gathers_where_it_may)(np.ones(2), np.array([1, 0, 5, 5, 5]), y)
    assert y.tolist() == [2, 2, 1]


def test_a_count_that_doubles_is_still_checked():
    def doubling(x):
        count = 1
        for i in range(len(x)):
            count = count + count if x[i] > 0 else count + 1
        return count

    assert tecomp.jit(doubling)(np.ones(62)) == 2**62
    with pytest.raises(OverflowError):
        tecomp.jit(doubling)(np.ones(64))
