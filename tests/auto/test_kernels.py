"""Automatically scheduled kernels against NumPy: at awkward sizes, on guard pages, at each vector width."""

import functools
import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tecomp
from benchmarks import formulas
from benchmarks.contestants import with_numpy
from benchmarks.workloads import RACE, Workload
from tecomp import ArgumentError, BoundsError, ShapeError, ops, te
from tests.support import guard
from tests.support.data import random_array
from tests.support.oracle import evaluate
from tests.support.targets import WIDTHS
from tests.support.trial import threads

DTYPES = ["float32", "float64", "int32", "int64"]
# Every size up to 18 covers the rows of any register tile; then come vector tiles, cache blocks and primes.
TILES = (24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024)
EDGES = sorted({*range(19), 37, 101, 769, *(tile + step for tile in TILES for step in (-1, 0, 1))})
each_width = pytest.mark.parametrize("target", WIDTHS)
m, n, k = te.var("m"), te.var("n"), te.var("k")


def awkward_sizes(count, others, edges=EDGES):
    """Each of `count` sizes takes every edge in turn, while the rest stay at each of `others`."""
    for place, edge, other in itertools.product(range(count), edges, others):
        yield (*[other] * place, edge, *[other] * (count - place - 1))


def check(kernel, arrays, expected, *scalars, tolerance=0):
    """With the arrays against a guard page at either end. The data's sums are exact, so order cannot matter."""
    for end in guard.ENDS:
        output = guard.guarded_empty(expected.shape, arrays[0].dtype, end)
        kernel(*[guard.guarded(array, end) for array in arrays], output, *scalars)
        if not np.array_equal(output, expected):
            assert_allclose(output, expected, tolerance, tolerance, err_msg=f"{[array.shape for array in arrays]}")
        guard.blank(output)
        assert guard.is_blank(output)


def data(dtype, *shapes, style="coarse"):
    rng = np.random.default_rng(0)
    return [random_array(rng, shape, dtype, style) for shape in shapes]


def reshape(dtype, target="llvm"):
    p, q, A = te.var("p"), te.var("q"), te.placeholder((m, n), dtype)
    return tecomp.build([A, te.compute((p, q), lambda i, j: A[(i * q + j) // n, (i * q + j) % n])], target=target)


def strided_slice(dtype, target="llvm"):
    A, (bi, si, bj, sj) = te.placeholder((m, n), dtype), map(te.var, ["bi", "si", "bj", "sj"])
    B = te.compute(((m - bi) // si, (n - bj) // sj), lambda i, j: A[i * si + bi, j * sj + bj])
    return tecomp.build(te.create_schedule(B.op), [A, B, bi, si, bj, sj], target)


@each_width
@pytest.mark.parametrize("dtype", DTYPES)
def test_reshapes(dtype, target):
    flatten, general = tecomp.build(formulas.flatten(te, dtype), target=target), reshape(dtype, target)
    for shape in awkward_sizes(2, [1, 7]):
        (a,) = data(dtype, shape, style="fine")
        check(flatten, [a], a.ravel())
        check(general, [a], a.reshape(shape[::-1]))


def test_no_division_is_left_in_a_reshape():
    for kernel in (tecomp.build(formulas.flatten(te, "float32")), reshape("float32")):
        assert not re.search(r"\b[su](div|rem)\b", kernel.get_source("ll"))


@each_width
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_slice_with_steps_given_at_the_call(dtype, target):
    kernel, steps = strided_slice(dtype, target), itertools.cycle([(0, 1, 0, 1), (1, 2, 1, 2), (2, 1, 0, 3)])
    for (rows, columns), (bi, si, bj, sj) in zip(awkward_sizes(2, [2, 7]), steps, strict=False):
        (a,) = data(dtype, (rows * si + bi, columns * sj + bj), style="fine")
        check(kernel, [a], a[bi::si, bj::sj], bi, si, bj, sj)


# A contraction has many variants to compile, so only float32 matmul is tried at every width; the rest take turns.
MATMULS = [
    *(("float32", "", target) for target in WIDTHS),
    *zip(DTYPES[1:], itertools.repeat(""), itertools.cycle(WIDTHS)),
    *zip(itertools.repeat("float32"), ["A", "B", "AB"], itertools.cycle(WIDTHS)),
]


@pytest.mark.parametrize(("dtype", "transposed", "target"), MATMULS)
def test_matmul(dtype, transposed, target):
    step_a, step_b = (-1 if name in transposed else 1 for name in "AB")
    A, B, r = te.placeholder((m, k)[::step_a], dtype), te.placeholder((k, n)[::step_b], dtype), te.reduce_axis((0, k))
    C = te.compute((m, n), lambda i, j: te.sum(A[(i, r)[::step_a]] * B[(r, j)[::step_b]], axis=r))
    kernel = tecomp.build([A, B, C], target=target)
    for rows, depth, columns in [*awkward_sizes(3, [3, 67]), (263, 521, 541)]:
        a, b = data(dtype, (rows, depth), (depth, columns))
        expected = np.einsum("ik,kj", a, b) if rows < 100 else (a.astype("float64") @ b).astype(dtype)
        check(kernel, [a.T if step_a < 0 else a, b.T if step_b < 0 else b], expected)


@pytest.mark.parametrize(
    ("reducer", "term", "target"),
    list(zip(["sum", "min", "argmin"], [np.multiply, np.add, np.subtract], itertools.cycle(WIDTHS[::-1]))),
)
def test_a_few_columns_are_packed_for_dot_products(reducer, term, target):
    A, B, r = te.placeholder((2, m, k), name="A"), te.placeholder((2, k, n), name="B"), te.reduce_axis((0, k))
    C = te.compute((2, m, n), lambda t, i, j: getattr(te, reducer)(term(A[t, i, r], B[t, r, j]), axis=r))
    kernel = tecomp.build([A, B, C], target=target)
    for rows, depth, columns in itertools.product([9, 530], [64, 101, 4200], [1, 3, 4]):
        a, b = data("float32", (2, rows, depth), (2, depth, columns))
        a[0, -1, -1] = np.nan
        expected = getattr(np, reducer)(term(a[..., None], b[:, None]), axis=2)
        for end in guard.ENDS:
            assert_array_equal(kernel(guard.guarded(a, end), guard.guarded(b, end)), expected)


def test_bad_calls_are_refused_before_anything_is_written():
    matmul, take = tecomp.build(formulas.matmul(te, "float32")), strided_slice("float32")
    a, output = np.ones((4, 4), "float32"), guard.guarded_empty((4, 4), "float32")
    matmul(a, a)
    take(a, 0, 1, 0, 1)
    for error, kernel, args in [
        (ArgumentError, matmul, (a, a.astype("float64"), output)),
        (ShapeError, matmul, (a, a[0], output)),
        (ShapeError, matmul, (a, a[:3], output)),
        (ShapeError, take, (a, output, 0, 0, 0, 1)),
        (BoundsError, take, (a[:3], output, -1, 1, 0, 1)),
    ]:
        with pytest.raises(error):
            kernel(*args)
        assert guard.is_blank(output)


def _matrix(rows, columns):
    return [(rows, columns)]


# For each kind of formula: the shapes of its inputs from a few sizes, and how far rounding may move its results.
KINDS = {
    "matvec": (lambda m, k: [(m, k), (k,)], 0),
    "batched": (lambda m, k, n: [(3, m, k), (3, k, n)], 0),
    "dense_relu": (lambda m, k, n: [(m, k), (n, k), (n,)], 0),
    "l1_distances": (lambda m, k, n: [(m, k), (n, k)], 0),
    "min_plus": (lambda m, k, n: [(m, k), (k, n)], 0),
    "convolution": (lambda c, w, o: [(2, c, 3, w), (o, c, 3, 3)], 0),
    "attention": (lambda n, d: [(2, n, d)] * 3, 1e-4),
    "strided_slice": (_matrix, 0),
    "transpose": (_matrix, 0),
    "gelu": (_matrix, 1e-6),
    "stencil": (lambda m, n: [(m + 2, n + 2)], 1e-6),
    "row_sums": (_matrix, 0),
    "column_sums": (_matrix, 0),
    "softmax": (_matrix, 1e-6),
    "layer_norm": (_matrix, 1e-4),
}
# Sizes with work for several threads, by kind or else by the number of sizes.
THREADED = {
    2: [(701, 1009), (3, 200_003), (200_003, 3)],
    3: [(131, 523, 139), (3, 20_011, 5)],
    "attention": [(263, 67)],
    "convolution": [(37, 263, 67)],
}


def expected_of(kind, args, arrays):
    """NumPy's result, or where NumPy refuses an empty array the oracle's."""
    if not all(array.size for array in arrays):
        return evaluate(args[-1], dict(zip(args, arrays, strict=False)))
    options = RACE["conv-3x3"].options if kind == "convolution" else {}
    return with_numpy.value(Workload(kind, [], options=options), arrays)


CONTRACTIONS = ("attention", "batched", "dense_relu", "convolution", "l1_distances", "min_plus")


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        *itertools.product([kind for kind in KINDS if kind not in CONTRACTIONS], WIDTHS),
        *zip(CONTRACTIONS, itertools.cycle(WIDTHS[::-1])),
    ],
)
def test_each_kind_of_formula(kind, target):
    (shapes, tolerance), args = KINDS[kind], getattr(formulas, kind)(te, "float32")
    kernel, count = tecomp.build(args, target=target), shapes.__code__.co_argcount
    for sizes in awkward_sizes(count, [2, 35], [edge for edge in EDGES if edge < 300]):
        arrays = data("float32", *shapes(*sizes))
        check(kernel, arrays, expected_of(kind, args, arrays), tolerance=tolerance)


@pytest.mark.parametrize("kind", ["matmul", *KINDS])
def test_any_number_of_threads_gives_the_same_right_bits(kind):
    shapes, _ = KINDS["min_plus" if kind == "matmul" else kind]
    args = getattr(formulas, kind)(te, "float32")
    kernel = tecomp.build(args)
    for size in THREADED.get(kind) or THREADED[shapes.__code__.co_argcount]:
        arrays, results = data("float32", *shapes(*size), style="fine"), []
        for count in (1, 2, 3, 7):
            with threads(count):
                results.append(kernel(*arrays))
        assert len({result.tobytes() for result in results}) == 1
        expected = expected_of(kind, args, [array.astype("float64") for array in arrays])
        assert_allclose(results[0], expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(10**7, 1), (1, 10**7), (10**7 // 4, 4)])
def test_long_sums_are_blocked_along_any_axis(shape):
    tenths = np.full(shape, 0.1, "float32")
    formula = formulas.row_sums if shape[0] == 1 else formulas.column_sums
    assert_allclose(tecomp.build(formula(te, "float32"))(tenths), 0.1 * max(shape), rtol=1e-5)


@each_width
def test_min_plus_keeps_nans_and_infinities(target):
    kernel = tecomp.build(formulas.min_plus(te, "float32"), target=target)
    for special in (np.nan, np.inf, -np.inf):
        a, b = data("float32", (67, 301), (301, 131))
        a[5, 300], b[300, 130], b[0, 0] = special, np.inf, special
        with np.errstate(invalid="ignore"):
            assert_array_equal(kernel(a, b), (a[:, :, None] + b).min(axis=1))


@pytest.mark.parametrize("count", [3, 16, 40, -2])
def test_sizes_that_clamp_a_number_choose_a_variant(count):
    rng = np.random.default_rng(0)
    q, keys = rng.standard_normal((5, 4)), rng.standard_normal((16, 4))
    weights = np.exp(q @ keys[:count].T / 2)
    result = tecomp.jit(lambda q, keys, n: ops.nn.attention(q, keys[:n], keys[:n]))(q, keys, count)
    np.testing.assert_allclose(result, weights / weights.sum(1, keepdims=True) @ keys[:count], rtol=1e-12)


@pytest.mark.parametrize("cpu", ["haswell", "znver3", "skylake-avx512", "znver5"])
def test_the_totals_of_a_convolution_stay_in_registers(cpu):
    X = te.placeholder((n, 8, 14, 14))
    weights = [
        tecomp.constant(np.ones(shape, "float32")) for shape in [(256, 8, 1, 1), (256, 256, 3, 3), (8, 256, 1, 1)]
    ]
    Y = functools.reduce(lambda x, w: ops.nn.conv2d(x, w, padding=w.shape[-1] // 2), weights, X)
    assembly = tecomp.build([X, Y], target=f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}").get_source("asm")
    loops = [body for _, body in re.findall(r"(\.LBB\w+):\n((?:\t.*\n)+?)\tj\w+\t\1\n", assembly)]
    tiles = [body for body in loops if body.count("vfmadd") >= 12]
    assert tiles and not any(re.search(r"mm\d+, -?\d*\(%r[sb]p\)", body) for body in tiles)
