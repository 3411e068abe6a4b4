"""Calling kernels. Each case runs twice, since a first call passes through Python and a second need not."""

import gc
import sys
import traceback
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tecomp
from tecomp import ArgumentError, BoundsError, ShapeError, nd, ops, te
from tecomp.ir import dtypes
from tecomp.runtime import arrays, entry
from tests.support.guard import ENDS, LAYOUTS, guarded, guarded_empty

m, n = te.var("m"), te.var("n")
A, B = te.placeholder((m, n), name="A"), te.placeholder((m, n), name="B")
SUM = te.compute((m, n), lambda i, j: A[i, j] + B[i, j], name="S")
DIFFERENCE = te.compute((m, n), lambda i, j: A[i, j] - B[i, j], name="D")


def grid(rows=3, columns=5, dtype="float32"):
    return np.arange(rows * columns).reshape(rows, columns).astype(dtype)


@pytest.fixture(scope="module")
def add():
    kernel = tecomp.build([A, B, SUM], name="add")
    kernel(grid(), grid())
    kernel(grid(), grid(), grid())
    return kernel


@pytest.fixture(scope="module")
def both():
    kernel = tecomp.build([SUM, A, DIFFERENCE, B])
    kernel(grid(), grid(), grid(), grid())
    return kernel


def scaling(dtype):
    x, factor = te.placeholder((n,), "float64"), te.var("factor", dtype)
    return tecomp.build([x, factor, te.compute((n,), lambda i: x[i] * factor.astype("float64"))])


def test_a_warm_call_runs_no_python(add):
    a, out, wrapped, frames = grid(), grid(), nd.array(grid()), []
    sys.setprofile(lambda frame, event, argument: event == "call" and frames.append(frame.f_code.co_name))
    try:
        results = add(a, a), add(a, a, out), add(wrapped, a)
    finally:
        sys.setprofile(None)
    assert frames == []
    assert results[1] is None
    for result in (results[0], out, results[2]):
        assert_array_equal(result, 2 * a)


def test_outputs_may_stand_anywhere_and_come_back_as_a_tuple(both):
    a, b = grid(), np.ones((3, 5), "float32")
    for _ in range(2):
        results = both(a, b)
        assert type(results) is tuple
        assert_array_equal(results, [a + b, a - b])


@pytest.mark.parametrize("rows", [0, 1, 300, 301])
def test_new_outputs_are_plain_arrays_and_large_ones_are_aligned(add, rows):
    for _ in range(8):
        result = add(grid(rows), grid(rows))
        assert type(result) is np.ndarray and result.flags.c_contiguous and result.flags.writeable
        assert rows < 300 or result.ctypes.data % 64 == 0
        assert_array_equal(result, 2 * grid(rows))


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("strides", LAYOUTS)
def test_any_strides_are_served_natively(add, strides, end):
    for shape in [(7, 19), (1, 19), (7, 1), (0, 3)]:
        a, out = guarded(grid(*shape), end, strides), guarded_empty(shape, "float32", end, strides)
        add(a, a, out)
        out[...] = 0
        assert add._attempt(a, a, out) is None
        assert_array_equal(out, 2 * grid(*shape))


def unaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def field(values):
    records = np.zeros(values.shape, [("tag", "int8"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


class Subclass(np.ndarray):
    pass


class Producer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize(
    "kind",
    [unaligned, field, nd.array, Producer, lambda x: x.view(Subclass), lambda x: x.astype(x.dtype.newbyteorder())],
)
def test_unusual_arrays_work_as_inputs_and_outputs(add, kind):
    for _ in range(2):
        out = kind(np.zeros((3, 5), "float32"))
        add(kind(grid()), grid(), out)
        assert_array_equal(np.asarray(out), 2 * grid())
        assert type(add(kind(grid()), grid())) is np.ndarray


def test_read_only_and_broadcast_inputs(add):
    row = np.broadcast_to(np.arange(5, dtype="float32"), (3, 5))
    for _ in range(2):
        assert_array_equal(add(row, grid()), row + grid())


def test_strides_that_are_no_whole_number_of_elements():
    z = te.placeholder((n,), "complex64")
    negate = tecomp.build([z, -z])
    records = np.zeros(5, [("z", "complex64"), ("other", "float32")])
    records["z"] = np.arange(5) * (1 + 2j)
    negate(np.ones(10, "complex64")[::2])
    assert_array_equal(negate(records["z"]), -records["z"])


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_each_dtype_is_told_from_every_other(dtype):
    x = te.placeholder((n,), dtype)
    copy = tecomp.build([x, te.compute((n,), lambda i: x[i])])
    for other in sorted(dtypes.ALL, key=lambda each: each != dtype):
        values = np.ones(3, dtypes.to_numpy(other))
        if other == dtype:
            assert_array_equal(copy(values), values, strict=True)
        else:
            with pytest.raises(ArgumentError, match=f"must have dtype {dtype}, but the array has {other}"):
                copy(values)


def test_both_c_names_of_int64_are_taken():
    x = te.placeholder((n,), "int64")
    double = tecomp.build([x, x + x])
    assert double(np.ones(2, "l")).tolist() == double(np.ones(2, "q")).tolist() == [2, 2]


def test_rank_0_takes_numpy_scalars():
    x = te.placeholder(())
    double = tecomp.build([x, x + x])
    for value in (np.float32(2), np.array(2, "float32")):
        assert_array_equal(double(value), np.array(4, "float32"), strict=True)
    with pytest.raises(ArgumentError, match="must be an array"):
        double(np.float32(2), np.float32(0))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    x = te.placeholder((n,), "bfloat16", name="x")
    double = tecomp.build([x, x + x])
    out = torch.zeros(2, dtype=torch.bfloat16)
    double(torch.tensor([1.5, 0, -2], dtype=torch.bfloat16)[::2], out)
    assert out.tolist() == [3, -4]
    assert double(out).dtype == ml_dtypes.bfloat16
    for unreadable in (torch.ones(2, requires_grad=True), torch.ones(2, dtype=torch.complex64).conj().imag):
        with pytest.raises(ArgumentError, match="cannot be read in place"):
            double(unreadable)


def test_an_output_that_overlaps_an_input_sees_a_copy_of_it(add):
    transpose = tecomp.build([A, te.compute((n, m), lambda i, j: A[j, i])])
    transpose(grid(20, 20), grid(20, 20))
    for _ in range(2):
        square, rows = grid(20, 20), grid(21, 20)
        transpose(square, square)
        assert_array_equal(square, grid(20, 20).T)
        add(rows[:-1], rows[:-1], rows[1:])
        assert_array_equal(rows[1:], 2 * grid(20, 20))


def test_interleaved_outputs_do_not_overlap(both):
    a, b = grid(), np.ones((3, 5), "float32")
    for _ in range(2):
        pairs = np.zeros((3, 5, 2), "float32")
        both(pairs[..., 0], a, pairs[..., 1], b)
        assert_array_equal(pairs, np.stack([a + b, a - b], -1))


def test_an_output_may_be_woven_through_itself(add):
    out = as_strided(np.zeros(20, "float32"), (3, 2), (8, 12))  # elements 0 3, 2 5, 4 7
    for _ in range(2):
        add(grid(3, 2), grid(3, 2), out)
        assert_array_equal(out, 2 * grid(3, 2))


def test_random_views_of_one_buffer_are_copied_rightly_or_refused():
    copy = tecomp.build([A, te.compute((m, n), lambda i, j: A[i, j])], auto=False)
    random, native = np.random.default_rng(0), 0
    for _ in range(3000):
        memory, shape = np.arange(200, dtype="float32"), random.integers(0, 5, 2)
        source, target = [
            np.ndarray(shape, "float32", memory, 4 * random.integers(40, 160), 4 * random.integers(-6, 7, 2))
            for _ in range(2)
        ]
        expected = memory.copy()
        if arrays.overlaps_itself(target):
            with pytest.raises(ArgumentError, match="overlaps itself"):
                copy(source, target)
        else:
            expected[target.astype(int)] = source
            copy(source, target)
            assert_array_equal(memory, expected)
            assert copy(source).shape == copy._attempt(source).shape
            native += copy._attempt(source, target) is None
    assert native > 1500


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda out: [grid()], ArgumentError, r"add takes either 2 \(A, B\) .* or 3 \(A, B, S\) .* given 1"),
        (lambda out: [grid(), [[1.0]], out], ArgumentError, r"B \(test_calls.py:\d+\) must be an array .* not list"),
        (lambda out: [grid(), None, out], ArgumentError, "not NoneType"),
        (lambda out: [grid(), grid(dtype="float64"), out], ArgumentError, "dtype float32, but the array has float64"),
        (lambda out: [grid(), np.ma.array(grid()), out], ArgumentError, "B .*mask"),
        (lambda out: [grid(), grid()[0], out], ShapeError, "B"),
        (lambda out: [grid(), grid(3, 4), out], ShapeError, "B"),
        (lambda out: [grid(), grid(), out[:2]], ShapeError, "S"),
        (lambda out: [grid(), grid(), read_only(out.view())], ArgumentError, "output S .* is read-only"),
        (lambda out: [grid(), grid(), as_strided(out, (3, 5), (0, 4))], ArgumentError, "overlaps itself"),
        (lambda out: [grid(), grid(), as_strided(out, (3, 5), (16, 4))], ArgumentError, "overlaps itself"),
    ],
)
def test_a_refused_call_explains_itself_and_touches_nothing(add, arguments, error, message):
    add(grid(), grid(), grid(3, 6)[:, :5])
    out = np.full((3, 5), 7, "float32")
    assert add._attempt(*arguments(out)) is NotImplemented
    with pytest.raises(error, match=message) as caught:
        add(*arguments(out))
    assert (out == 7).all()
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__]


def test_outputs_that_overlap_each_other_are_refused(both):
    out = np.zeros((4, 5), "float32")
    with pytest.raises(ArgumentError, match=r"outputs S .* and D .* overlap"):
        both(out[:3], grid(), out[1:], grid())


def test_variables_by_name():
    p, q = te.var("p"), te.var("self")
    reshape = tecomp.build([A, te.compute((p, q), lambda i, j: A[(i * q + j) // n, (i * q + j) % n])])
    for _ in range(2):
        assert_array_equal(reshape(grid(3, 4), p=2, self=6), grid(2, 6))
        assert_array_equal(reshape(grid(3, 4), self=2, p=6), grid(6, 2))
        assert_array_equal(reshape(grid(3, 4), **{"".join("self"): np.int8(3), "p": 4, "m": 3}), grid(4, 3))
    assert_array_equal(reshape._attempt(grid(3, 4), p=1, self=12), grid(1, 12))
    with pytest.raises(BoundsError):
        reshape(grid(3, 4), p=5, self=4)
    with pytest.raises(ShapeError):
        reshape(grid(3, 4), self=3, p=4, m=2)
    with pytest.raises(ShapeError, match="self"):
        reshape(grid(3, 4), p=2)
    with pytest.raises(ArgumentError, match="no variable named 'r'"):
        reshape(grid(3, 4), p=2, r=6)


def test_a_listed_variable_that_is_also_named_must_agree():
    scale = scaling("int64")
    assert scale(np.ones(1), 3, factor=3) == 3
    with pytest.raises(ShapeError, match="as 3, and by name as 4"):
        scale(np.ones(1), 3, factor=4)


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("int64", [-(2**63), np.int8(3), np.array(4), True], [2**63, 10**5000, 1.0, "1", None, np.ones(1, int)]),
        ("int8", [-128, 127], [128, -129]),
        ("uint64", [1, 2**64 - 2048], [-1, 2**64]),
        ("bool", [True, 0, np.True_], [2]),
        ("float64", [0.1, 3, np.float32(0.5), np.inf], [1j, "1", 10**400]),
        ("float32", [0.1, -np.inf, 3e38], [1e39]),
        ("float16", [0.1, 65504.0], [65520.0]),
        ("bfloat16", [0.1, 3e38], [3.4e38]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scalars_take_their_variables_dtype_or_are_refused(dtype, good, bad):
    scale = scaling(dtype)
    for value in good * 2:
        assert scale(np.ones(1), value)[0] == float(np.array(value).astype(dtype))
    for value in bad:
        with pytest.raises(ArgumentError, match="factor"):
            scale(np.ones(1), value)


def test_a_hidden_input_is_read_afresh_and_checked():
    weights = np.ones(4, "float32").view(Subclass)
    x = te.placeholder((4,))
    weigh = tecomp.build([x, x * ops.asarray(weights)])
    weigh(np.ones(4, "float32"))
    weights[:] = [1, 2, 3, 4]
    assert weigh._attempt(np.ones(4, "float32")).tolist() == [1, 2, 3, 4]
    weigh(weights[::-1].copy(), weights)
    assert weights.tolist() == [4, 6, 6, 4]


def test_a_bad_index_in_data_is_reported_with_its_value():
    table, ids = te.placeholder((n,), name="table"), te.placeholder((m,), "int64")
    gather = tecomp.build([table, ids, te.compute((m,), lambda i: table[ids[i]])])
    for count in (3, 3, 500_000):
        indices = np.zeros(count, "int64")
        indices[-1] = 10**9
        with pytest.raises(BoundsError, match=r"table.*1000000000") as caught:
            gather(np.ones(4, "float32"), indices)
        assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__]


@pytest.mark.parametrize("size", [2**50, 2**59])
def test_memory_that_cannot_be_had_raises_memory_error(size):
    x = te.placeholder((1,))
    spread = te.compute((n,), lambda i: x[0] + i)
    output = tecomp.build([x, n, spread])
    scratch = tecomp.build([x, n, te.compute((1,), lambda i: spread[n - 1])], auto=False)
    for kernel in (output, scratch):
        kernel(np.ones(1, "float32"), 1_000_000)
        with pytest.raises(MemoryError):
            kernel(np.ones(1, "float32"), size)


def test_calls_leak_no_references(add, both):
    a, large = grid(), grid(300)
    watched = (a, large, a.dtype, NotImplemented)

    def work():
        for _ in range(100):
            add(a, a), add(large, large), both(a, a), add._attempt(a, large)
        gc.collect()
        return list(map(sys.getrefcount, watched))

    assert work() == work()
    results = [weakref.ref(array) for array in (add(a, a), add(large, large).base, *both(a, a))]
    assert [result() for result in results] == [None] * 4


def test_python_alone_serves_an_interpreter_that_the_entry_does_not_know(monkeypatch):
    monkeypatch.setattr(entry, "_method", lambda: None)
    kernel = tecomp.build([A, B, SUM])
    for _ in range(2):
        assert_array_equal(kernel(grid(), grid(5, 3).T), grid() + grid(5, 3).T)
    assert kernel._attempt(grid(), grid()) is NotImplemented
