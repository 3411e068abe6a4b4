"""The contract in compiled kernels, on arrays that end at an inaccessible page."""

import itertools

import numpy as np
import pytest

import tecomp
from tecomp import BoundsError, ShapeError, te
from tests.support.guard import guarded

m, n, k, p, q, s = map(te.var, "mnkpqs")
V, ids = te.placeholder((n,), name="V"), te.placeholder((k,), "int64", name="ids")
VALUES = np.arange(10, 50, dtype="float32")


def gather(formula):
    return tecomp.build([V, ids, te.compute((k,), formula, name="B")])


@pytest.mark.parametrize(
    ("formula", "good", "wanted", "bad", "error", "message"),
    [
        (lambda i: V[ids[i]], 39, 49, 40, BoundsError, "at index 40, but V has 40 elements"),
        (lambda i: V[ids[i] * 4], 2, 18, 2**62, BoundsError, "overflows int64"),
        (lambda i: V[(ids[i] + n) % n], -1, 49, 2**63 - 1, BoundsError, "overflows int64"),
        (lambda i: V[1 << ids[i]], 5, 42, 64, BoundsError, "overflows int64"),
        (lambda i: V[30 // ids[i]], 7, 14, 0, ShapeError, "with a divisor of 0"),
        (lambda i: te.if_then_else(ids[i] > 0, V[i + 40], 5), 0, 5, 1, BoundsError, "but V has 40 elements"),
        (lambda i: V[te.if_then_else(ids[i] != 0, 30 // ids[i], 1)], 0, 11, -1, BoundsError, "at index -30"),
    ],
)
def test_a_bad_index_from_data_is_found_at_any_position(formula, good, wanted, bad, error, message):
    kernel, values = gather(formula), guarded(VALUES)
    assert kernel(values, np.full(37, good)).tolist() == [wanted] * 37
    for position in (0, 17, 36):
        indices = np.full(37, good)
        indices[position] = bad
        with pytest.raises(error, match=message):
            kernel(values, indices)


def test_rows_whose_ends_come_from_data():
    def row(i):
        r = te.reduce_axis((ids[i], ids[i + 1]), name="r")
        return te.sum(V[r], axis=r)

    kernel, values = tecomp.build([V, ids, te.compute((k - 1,), row)]), guarded(VALUES)
    assert kernel(values, np.array([0, 2, 2, 40])).tolist() == [21, 0, VALUES[2:].sum()]
    assert kernel(values, np.array([99, -99])).tolist() == [0]
    for ends in ([0, 41], [-1, 3], [-(2**63), 5], [2**63 - 1, -5], [39, 2**63 - 1]):
        with pytest.raises(BoundsError):
            kernel(values, np.array(ends))


def test_a_scan_cannot_be_steered_to_a_later_step():
    state = te.placeholder((k,), name="state")
    update = te.compute((k,), lambda t: state[ids[t]] + 1)
    kernel = tecomp.build([ids, te.scan(te.compute((1,), lambda t: 0.0), update, state)])
    assert kernel(np.array([9, 0, 1, 0])).tolist() == [0, 1, 2, 1]
    with pytest.raises(BoundsError, match="at step 2, but a scan reads only earlier steps"):
        kernel(np.array([9, 0, 2, 0]))


def test_a_strided_slice_is_refused_exactly_when_it_leaves_its_array():
    kernel = tecomp.build([V, te.compute((m,), lambda i: V[i * s + p]), m, p, s])
    values = guarded(VALUES[:7])
    huge = [-(2**63), -(2**62), 2**62, 2**63 - 1]
    for count, start, step in itertools.product([0, 1, 3, 5], [-1, 0, 6, 7, *huge], [-3, -1, 0, 1, 3, *huge]):
        indices = [start + i * step for i in range(count)]
        if all(0 <= index < 7 for index in indices):
            assert kernel(values, count, start, step).tolist() == values[indices].tolist()
        else:
            with pytest.raises(BoundsError):
                kernel(values, count, start, step)


def test_a_warm_kernel_refuses_a_reshape_whose_size_wraps():
    A = te.placeholder((m, n), name="A")
    kernel = tecomp.build([A, te.compute((p, q), lambda i, j: A[(i * q + j) // n, (i * q + j) % n])])
    a = guarded(VALUES[:12].reshape(3, 4))
    assert kernel(a, p=2, q=6).tolist() == a.reshape(2, 6).tolist()
    for rows, columns in [(5, 4), (2**32, 2**32), (2**62 + 3, 4)]:
        with pytest.raises(BoundsError):
            kernel(a, p=rows, q=columns)


def test_a_call_that_only_the_search_accepts_runs_every_time():
    kernel = tecomp.build([V, te.compute((n,), lambda i: V[i ^ 1])])
    for size in (40, 40, 6):
        assert kernel(guarded(VALUES[:size])).tolist() == VALUES[np.arange(size) ^ 1].tolist()
    with pytest.raises(BoundsError, match="at index 7"):
        kernel(guarded(VALUES[:7]))


def total(X):
    r = te.reduce_axis((0, X.shape[0]))
    return te.sum(X[r], axis=r)


@pytest.mark.parametrize("placing", ["auto", "inline", "at"])
@pytest.mark.parametrize(
    ("length", "element", "value"),
    [
        (None, lambda X, i: X[0], 2),
        (None, lambda X, i: X[i % 1], 2),
        (None, lambda X, i: te.if_then_else(X[0] > 5, X[i], 7.0), 7),
        (1, lambda X, i: X[i] + 1, 3),
        (1, lambda X, i: total(X), 6),
    ],
)
def test_a_gather_is_checked_though_its_source_has_no_use_for_the_index(length, element, value, placing):
    X, index = te.placeholder((te.var("n"),)), te.placeholder((te.var("m"),), "int32")
    source = te.compute((length or X.shape[0],), lambda i: element(X, i))
    Y = te.compute(index.shape, lambda j: source[index[j]])
    s = te.create_schedule(Y.op)
    if placing == "inline":
        s[source].compute_inline()
    elif placing == "at":
        s[source].compute_at(s[Y], Y.op.axis[0])
    kernel, x = tecomp.build(s, [X, index, Y]), np.full(3, 2, "float32")
    assert kernel(x, np.int32([0, 0])).tolist() == [value, value]
    with pytest.raises(tecomp.BoundsError):
        kernel(x, np.int32([0, 7]))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("function", [te.imag, te.isnan, lambda x: x**0, lambda x: x * 0])
def test_a_gather_is_checked_although_its_value_does_not_matter(function, dtype):
    A, ids = te.placeholder((4,), dtype), te.placeholder((1,), "int64")
    kernel = tecomp.build([A, ids, te.compute((1,), lambda i: function(A[ids[i]]))])
    with pytest.raises(tecomp.BoundsError):
        kernel(np.ones(4, dtype), np.array([4]))
