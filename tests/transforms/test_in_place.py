"""Updates of inputs, and writes that take the memory of what they replace."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import tecomp
from tecomp import ArgumentError, DefinitionError, ShapeError, ops, te
from tecomp.ir.printer import format_shape
from tecomp.ops.scatter import scatter
from tests.support import guard
from tests.transforms.updating import check_random_program, program_of, set_row, updating

m, n, row = te.var("m"), te.var("n"), te.var("row")
X, V = te.placeholder((m, n), name="X"), te.placeholder((n,), name="V")


def grid(rows=4, columns=5):
    return np.arange(rows * columns, dtype="float32").reshape(rows, columns)


def costs(kernel):
    """The number of whole copies that a call makes, and the shapes of its temporaries."""
    program = program_of(kernel)
    return sum(step.is_copy for step in program.steps), [format_shape(buffer.shape) for buffer in program.scratch]


def adam(w, mean, square, g, sqrt):
    new_mean, new_square = 0.9 * mean + 0.1 * g, 0.99 * square + 0.01 * (g - mean) ** 2
    return w - 0.1 * new_mean / (sqrt(new_square) + 1e-3 + square), new_mean + 1e-3 * w, new_square


@pytest.mark.parametrize("as_updates", [True, False])
def test_arrays_that_are_updated_from_each_other_need_no_copy(as_updates):
    tensors = [te.placeholder((n,), name=name) for name in "wmvg"]
    results = adam(*tensors, ops.sqrt)
    arrays = list(np.random.default_rng(0).random((4, 100_003), "float32"))
    expected = adam(*adam(*arrays, np.sqrt), arrays[3], np.sqrt)
    kernel = (
        updating(tensors, zip(tensors, results, strict=False)) if as_updates else updating([*tensors, *results], [])
    )
    arguments = arrays if as_updates else arrays + arrays[:3]
    assert kernel(*arguments) is None
    tracemalloc.start()
    assert kernel._attempt(*arguments) is None
    assert tracemalloc.get_traced_memory()[1] < 10_000
    tracemalloc.stop()
    assert_allclose(arrays[:3], expected, atol=1e-5)
    assert (len(program_of(kernel).steps), costs(kernel), "scratch: none" in kernel.explain()) == (1, (0, []), True)


@pytest.mark.parametrize("as_updates", [True, False])
def test_writing_a_row_touches_no_other(as_updates):
    """The array reaches into a page that may not be touched."""
    new = set_row(X, row, lambda j: V[j] + X[row, j])
    kernel = updating([X, V, row], [(X, new)]) if as_updates else tecomp.build([X, V, row, new])
    rows = guard.guarded(grid(2, 8), "end", "C")
    x = as_strided(rows, (10, 8))
    for _ in range(2):
        kernel(x, np.ones(8, "float32"), 1, *[x] * (not as_updates))
    assert_array_equal(rows, grid(2, 8) + np.array([[0], [2]]))


def swapped_rows(through_views):
    first = X[0]
    half = set_row(X, 0, lambda j: X[1, j])
    return set_row(half, 1, lambda j: first[j] if through_views else X[0, j])


@pytest.mark.parametrize(
    ("new", "expected", "temporaries"),
    [
        (lambda: set_row(X, 0, lambda j: X[1, j]), lambda x: x[[1, 1, 2, 3]], []),
        (lambda: set_row(X, 0, lambda j: X[0, n - 1 - j]), lambda x: np.vstack([x[0, ::-1], x[1:]]), ["(n,)"]),
        (lambda: swapped_rows(False), lambda x: x[[1, 0, 2, 3]], ["(n,)"]),
        (lambda: swapped_rows(True), lambda x: x[[1, 0, 2, 3]], ["(n,)"]),
        (lambda: set_row(X * 2, 0, lambda j: te.const(0, "float32")) + 1, lambda x: 2 * x * (x > 4) + 1, []),
    ],
)
def test_a_write_needs_at_most_a_temporary_of_its_own_size(new, expected, temporaries):
    kernel, x = updating([X], [(X, new())]), grid()
    kernel(x)
    assert_array_equal(x, expected(grid()))
    assert costs(kernel) == (0, temporaries)


def test_the_readers_of_an_array_run_before_its_update():
    kernel, x = updating([X, X.sum(), X @ X.T], [(X, X + 1)]), grid()
    total, product = kernel(x)
    assert (total, costs(kernel)) == (grid().sum(), (0, []))
    assert_array_equal(product, grid() @ grid().T)
    assert_array_equal(x, grid() + 1)


@pytest.mark.parametrize("auto", [True, False])
def test_an_update_that_reads_other_positions_sees_the_old_values(auto):
    Y = te.placeholder((m, n), name="Y")
    x, y = grid(), -grid()
    updating([X, Y], [(X, Y), (Y, X[::-1])], auto)(x, y)
    assert_array_equal([x, y], [-grid(), grid()[::-1]])


def test_a_hidden_input_can_be_updated():
    counts = np.zeros(3, "float32")
    hidden = ops.asarray(counts)
    kernel = updating([V], [(hidden, hidden + V[:3])])
    for _ in range(3):
        kernel(np.ones(3, "float32"))
    kernel(counts)
    assert counts.tolist() == [6, 6, 6]


@pytest.mark.parametrize("dtype", ["complex64", "float16", "bool"])
def test_an_elementwise_result_takes_its_inputs_array_in_any_layout(dtype):
    A = te.placeholder((m, n), dtype)
    formula = (lambda a: ~a) if dtype == "bool" else (lambda a: a * a + (1j if dtype == "complex64" else 1))
    kernel, values = tecomp.build([A, formula(A)]), (grid(7, 19) % 3).astype(dtype)
    kernel(values, values.copy())
    for layout in guard.LAYOUTS:
        a = guard.guarded(values, "end", layout)
        assert kernel._attempt(a, a) is None
        assert_array_equal(a, formula(values))


def test_only_the_very_same_array_is_overwritten_without_a_copy():
    kernel, x = tecomp.build([X, X + 1]), grid(5, 5)
    kernel(x, x.copy())
    assert kernel._attempt(x, x.T) is kernel._attempt(x[1:], x[:-1]) is NotImplemented
    kernel(x, x.T)
    assert_array_equal(x, grid(5, 5).T + 1)


def test_a_refused_update_changes_nothing():
    kernel, x = updating([X, V], [(X, X + V)]), grid()
    kernel(grid(), np.ones(5, "float32"))
    frozen, repeated = np.broadcast_to(x, x.shape), as_strided(x, (4, 5), (0, 4))
    v = np.ones(5, "float32")
    for arguments in [(frozen, v), (repeated, v), (x, x[0]), (x, v[:4]), (x.astype(float), v), (x[0], v)]:
        assert kernel._attempt(*arguments) is NotImplemented
    with pytest.raises(ArgumentError, match=r"updated input X .* is read-only"):
        kernel(frozen, v)
    with pytest.raises(ArgumentError, match="overlaps itself"):
        kernel(repeated, v)
    with pytest.raises(ShapeError):
        kernel(x, v[:4])
    assert_array_equal(x, grid())
    kernel(x, x[0])
    assert_array_equal(x, grid() + grid()[0])


def test_an_update_must_fit_its_array():
    with pytest.raises(DefinitionError, match="dtype and rank of X"):
        updating([X], [(X, X.sum(0))])
    with pytest.raises(DefinitionError, match="is not an input"):
        updating([X], [(X + 1, X * 2)])
    with pytest.raises(DefinitionError, match="updated twice"):
        updating([X], [(X, X + 1), (X, X * 2)])
    with pytest.raises(ShapeError, match="must be that of X"):
        updating([X], [(X, X.T)])(grid())


def test_a_bad_index_in_a_later_function_is_reported_as_its_own():
    ids, more = te.placeholder((m,), "int64", name="ids"), te.placeholder((m,), "int64", name="more")
    first = scatter(V, (m,), lambda i: [ids[i]], lambda i: V[0])
    kernel = tecomp.build([V, ids, more, scatter(first, (m,), lambda i: [more[i]], lambda i: V[0])])
    with pytest.raises(tecomp.BoundsError, match=r"more.* 77"):
        kernel(np.ones(3, "float32"), np.array([1]), np.array([77]))


@pytest.mark.parametrize("seed", range(12))
def test_random_reads_and_writes_agree_with_numpy(seed):
    check_random_program(seed)


def test_an_update_may_be_returned_too():
    new = set_row(X, 1, lambda j: V[j])
    x = grid()
    result = updating([X, V, new], [(X, new)])(x, np.zeros(5, "float32"))
    assert_array_equal([x, result], [grid() * (np.arange(4) != 1)[:, None]] * 2)


@pytest.mark.parametrize("suffix", ["pickle", "tar"])
def test_a_stored_kernel_keeps_its_updates(suffix, tmp_path):
    kernel, x = updating([X, V], [(X, set_row(X, 1, lambda j: V[j]))]), grid()
    if suffix == "tar":
        kernel.export_library(tmp_path / "step.tar")
    stored = tecomp.load_module(tmp_path / "step.tar") if suffix == "tar" else pickle.loads(pickle.dumps(kernel))
    assert stored(x, np.zeros(5, "float32")) is None
    assert_array_equal(x, grid() * (np.arange(4) != 1)[:, None])
