"""Faults that tensor compilers are known for, each with a worked value.

Short inputs are repeated to a prime length, so that every value passes through the vector body and through the tail.
"""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import BoundsError, DefinitionError, ShapeError, ops, te
from tecomp.contract import derive_contract
from tests.support.guard import ENDS, guarded
from tests.support.targets import WIDTHS
from tests.support.trial import threads

LENGTH = 523
INF, NAN = np.inf, np.nan
m, n = te.var("m"), te.var("n")
each_width = pytest.mark.parametrize("target", WIDTHS)


def check_map(formula, inputs, expected, target):
    """`formula` of elements of the `inputs` gives `expected`, at their own length and repeated."""
    tensors = [te.placeholder((n,), array.dtype) for array in inputs]
    result = te.compute((n,), lambda i: formula(*[tensor[i] for tensor in tensors]))
    kernel = tecomp.build([*tensors, result], target=target)
    for length in (len(expected), LENGTH):
        assert_array_equal(kernel(*[guarded(np.resize(x, length)) for x in inputs]), np.resize(expected, length))


def reduction(reducer, dtype, target="llvm", where=None):
    A, k = te.placeholder((n,), dtype), te.reduce_axis((0, n))
    total = te.compute((), lambda: reducer(A[k], axis=k, where=where and where(k)))
    return tecomp.build([A, total], target=target)


def of_indices(formula, length, target):
    return tecomp.build([te.compute((n,), formula)], target=target)(n=length)


def floats(*values):
    return np.array(values, "float32")


@each_width
def test_nested_modulo(target):
    assert_array_equal(of_indices(lambda i: (2 * (i % 3)) % 8, LENGTH, target), np.resize([0, 2, 4], LENGTH))


@each_width
def test_division_of_negatives_floors(target):
    quotients, remainders = (of_indices(f, LENGTH, target) for f in (lambda i: (i - 3) // 4, lambda i: (i - 3) % 4))
    assert (quotients[:6].tolist(), remainders[:6].tolist()) == ([-1, -1, -1, 0, 0, 0], [1, 2, 3, 0, 1, 2])
    assert_array_equal((quotients, remainders), np.divmod(np.arange(LENGTH) - 3, 4))


@each_width
def test_integer_division_never_traps(target):
    operands = [np.array([-(2**31), 7, -(2**31), 7], "int32"), np.array([-1, -1, 0, 0], "int32")]
    check_map(lambda x, y: x // y, operands, [-(2**31), -7, 0, 0], target)
    check_map(lambda x, y: x % y, operands, [0, 0, 0, 0], target)


@each_width
def test_an_inlined_sum_still_wraps(target):
    A = te.placeholder((n,), "uint8")
    doubled = te.compute((n,), lambda i: A[i] + A[i])
    kernel = tecomp.build([A, te.compute((n,), lambda i: doubled[i].astype("int16"))], target=target)
    assert_array_equal(kernel(np.full(LENGTH, 128, "uint8")), np.zeros(LENGTH, "int16"), strict=True)


@each_width
@pytest.mark.parametrize("formula", [lambda x: x * 0, lambda x: x - x], ids=["times zero", "minus itself"])
def test_integer_rules_are_not_applied_to_floats(formula, target):
    check_map(formula, [floats(INF, NAN, 1)], [NAN, NAN, 0], target)


@each_width
def test_a_cast_there_and_back_rounds(target):
    check_map(lambda x: x.astype("float16").astype("float32"), [floats(2049, 65520)], [2048, INF], target)


@each_width
def test_max_finds_a_nan_anywhere(target):
    kernel = reduction(te.max, "float32", target)
    for length in (3, LENGTH):
        rows = np.where(np.eye(length), NAN, np.arange(length)).astype("float32")
        assert np.isnan([kernel(row) for row in rows]).all()


@each_width
def test_reductions_start_from_the_true_identity(target):
    kernel = reduction(te.max, "float32", target)
    assert [kernel(np.full(length, -INF, "float32")) for length in (2, LENGTH)] == [-INF, -INF]
    k = te.var("k")
    A, B, r = te.placeholder((m, k)), te.placeholder((k, n)), te.reduce_axis((0, k))
    matmul = tecomp.build([A, B, te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r))], target=target)
    for size in (2, 131):
        product = np.ones((size, size), "float32")
        matmul(np.ones((size, 0), "float32"), np.ones((0, size), "float32"), product)
        assert not product.any()


@each_width
def test_idle_lanes_take_no_part(target):
    kernel = reduction(te.max, "int8", target)
    assert [kernel(guarded(np.full(length, -5, "int8"))) for length in (19, LENGTH)] == [-5, -5]


def test_a_mean_of_halves_accumulates_in_more_bits():
    assert_array_equal(tecomp.jit(ops.mean)(np.ones(100_000, "float16")), np.float16(1), strict=True)


@each_width
def test_a_filter_is_obeyed(target):
    kernel = reduction(te.sum, "float32", target, where=lambda k: k < 2)
    assert [kernel(np.resize(floats(1, 2, 4, 8), length)) for length in (4, LENGTH)] == [3, 3]


@each_width
def test_tanh_at_its_edges(target):
    check_map(te.tanh, [floats(NAN, 50, -50, 1e-8)], floats(NAN, 1, -1, 1e-8), target)


def test_a_reshape_may_read_less_than_its_input_but_never_more():
    p, q, A = te.var("p"), te.var("q"), te.placeholder((m, n))
    reshape = tecomp.build([A, te.compute((p, q), lambda i, j: A[(i * q + j) // n, (i * q + j) % n])])
    a = guarded(np.arange(12, dtype="float32").reshape(3, 4))
    # The first refusal comes before any code is compiled, and the second after.
    for _ in range(2):
        output = np.full((5, 4), -1, "float32")
        with pytest.raises(BoundsError):
            reshape(a, output)
        assert (output == -1).all()
        assert reshape(a, p=2, q=2).tolist() == [[0, 1], [2, 3]]


def test_a_size_inside_an_expression_is_solved():
    A = te.placeholder((8 * m,))
    kernel = tecomp.build([A, te.compute((m,), lambda i: A[8 * i])])
    assert kernel(np.arange(24, dtype="float32")).tolist() == [0, 8, 16]
    with pytest.raises(ShapeError):
        kernel(np.arange(25, dtype="float32"))


def test_a_negative_size_is_refused():
    A, k = te.placeholder((n,)), te.reduce_axis((0, 5))
    windows = tecomp.build([A, te.compute((n - 4,), lambda i: te.sum(A[i + k], axis=k))])
    assert windows(np.ones(6, "float32")).tolist() == [5, 5]
    with pytest.raises(ShapeError):
        windows(np.ones(3, "float32"))


def stepped_rows():
    begin, step, A = te.var("begin"), te.var("step"), te.placeholder((m, n))
    return tecomp.build([A, te.compute(((m - begin) // step, n), lambda i, j: A[begin + i * step, j]), begin, step])


def test_a_slice_has_numpys_length_and_a_formula_its_own():
    a = np.arange(6, dtype="float32").reshape(3, 2)
    assert tecomp.jit(lambda x: x[0::2])(a).tolist() == [[0, 1], [4, 5]]
    assert stepped_rows()(a, 0, 2).tolist() == [[0, 1]]


def test_a_step_of_zero_is_refused():
    kernel, a = stepped_rows(), np.ones((3, 2), "float32")
    for _ in range(2):
        with pytest.raises(ShapeError):
            kernel(a, 0, 0)
        assert_array_equal(kernel(a, 0, 1), a)


@each_width
def test_a_guarded_read_needs_no_check_and_touches_nothing_outside(target):
    A = te.placeholder((n,))
    padded = te.compute((n + 2,), lambda i: te.if_then_else(te.any(i < 1, i > n), 0, A[i - 1]))
    kernel = tecomp.build([A, padded], target=target)
    assert not derive_contract([A.node, padded.node], "pad").body.checked
    for length in (0, 1, 8, LENGTH):
        a = np.arange(1, length + 1, dtype="float32")
        for end in ENDS:
            assert_array_equal(kernel(guarded(a, end)), np.pad(a, 1))


@each_width
@pytest.mark.parametrize("bad", [10**9, -1])
def test_a_bad_gather_is_reported_with_its_index(bad, target):
    A, ids = te.placeholder((m,)), te.placeholder((n,), "int64")
    gather = tecomp.build([A, ids, te.compute((n,), lambda i: A[ids[i]])], target=target)
    for place in (0, 37, LENGTH - 1):
        with pytest.raises(BoundsError, match=rf"(?<!\d){bad}\b"):
            gather(guarded(np.ones(7, "float32"), "start"), np.where(np.arange(LENGTH) == place, bad, 3))


def test_addresses_have_64_bits():
    A = te.placeholder((m, n), "int8")
    a = np.zeros((65536, 32769), "int8")  # only the pages that are written take memory
    a[-1, -1] = 7
    assert tecomp.build([A, te.compute((), lambda: A[m - 1, n - 1])])(a) == 7
    assert tecomp.build([A, te.compute((67,), lambda i: A[m - 67 + i, n - 1])])(a).tolist() == [0] * 66 + [7]


@pytest.mark.parametrize("size", [3, 131])
def test_a_transpose_into_its_own_input(size):
    A, a = te.placeholder((n, n)), np.arange(size * size, dtype="float32").reshape(size, size)
    kernel, expected = tecomp.build([A, te.compute((n, n), lambda i, j: A[j, i])]), a.T.copy()
    assert_array_equal(kernel(a), expected)
    kernel(a, a)
    assert_array_equal(a, expected)


@pytest.mark.parametrize("columns", [4, LENGTH])
def test_views_are_read_as_numpy_reads_them(columns):
    A, x = te.placeholder((m, n)), np.arange(6 * columns, dtype="float32")
    kernel = tecomp.build([A, te.compute((m, n), lambda i, j: A[i, j] + 1)])
    records = np.zeros((6, columns), [("flag", "int8"), ("value", "float32")])
    records["value"] = x.reshape(6, columns)
    for view in (x.reshape(3, columns, 2)[::-1, :, 0], records["value"]):
        assert_array_equal(kernel(view), view + 1)


@pytest.mark.parametrize("name", ["exp", "a b", "<b>é"])
def test_names_are_only_labels(name):
    A, B = (te.placeholder((te.var("n"),), name=name) for _ in range(2))
    outer = te.compute((*A.shape, *B.shape), lambda i, j: te.exp(A[i]) * B[j], name=name)
    result = tecomp.build([A, B, outer], name=name)(np.zeros(3, "float32"), np.arange(5, dtype="float32"))
    assert result.tolist() == [[0, 1, 2, 3, 4]] * 3


@pytest.mark.parametrize("formula", [lambda i, j: 1 if i == j else 0, lambda i, j: i == 0 and j == 0])
def test_python_control_flow_is_refused(formula):
    with pytest.raises(DefinitionError, match=r"te\.(if_then_else|all)"):
        te.compute((m, n), formula)


@pytest.mark.parametrize("size", [129, n], ids=["constant", "symbolic"])
def test_a_second_split_keeps_the_tail_guard(size):
    A, k = te.placeholder((size,)), te.reduce_axis((0, size))
    total = te.compute((), lambda: te.sum(A[k], axis=k))
    for part in (0, 1):
        s = te.create_schedule(total.op)
        s[total].split(s[total].split(k, factor=8)[part], factor=2)
        assert tecomp.build(s, [A, total])(guarded(np.ones(129, "float32"))) == 129


def test_tensors_compare_by_element():
    accuracy = tecomp.jit(lambda predicted, labels: (predicted == labels).mean())
    for repeats in (1, 131):
        assert accuracy(np.tile([1, 2, 3, 4], repeats), np.tile([1, 0, 3, 4], repeats)) == 0.75


@each_width
def test_a_narrow_index_widens_in_a_subscript(target):
    count = te.var("count")
    A, columns = te.placeholder((m * n,)), te.placeholder((count,), "uint16")
    rows = te.compute((count, n), lambda e, j: A[columns[e] * n + j])
    a, picked = np.arange(3000 * 67, dtype="float32"), np.array([2999, 0, 1000], "uint16")
    assert_array_equal(tecomp.build([A, columns, rows], target=target)(a, picked, n=67), a.reshape(-1, 67)[picked])


@pytest.mark.parametrize("length", [3, 67])
def test_the_gradient_of_a_repeated_index(length):
    A, head = te.placeholder((n, n)), te.placeholder((n,))
    (gradient,) = te.gradient(te.compute((n,), lambda i: A[i, i]), [A], head)
    weights = np.resize(floats(2, 3, 5), length)
    result = tecomp.build([A, head, gradient])(np.ones((length, length), "float32"), weights)
    assert_array_equal(result, np.diag(weights))


@pytest.mark.parametrize("length", [2, LENGTH])
def test_an_untaken_branch_adds_nothing_to_the_gradient(length):
    gradient = tecomp.grad(lambda x: ops.where(x > 0, ops.log(x), 0).sum())
    assert_array_equal(gradient(np.resize(floats(0, 2), length)), np.resize([0, 0.5], length))


def test_a_threaded_kernel_runs_again_after_fork():
    kernel, x = tecomp.jit(ops.tanh), np.linspace(-3, 3, 1 << 21, dtype="float32")
    with threads(2):
        expected = kernel(x)
        child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(kernel(x), expected))
        child.start()
        child.join(timeout=300)
        child.kill()
    assert child.exitcode == 0


FACTORY = """
import numpy as np, tecomp
from tecomp import te

def make(formula):
    A = te.placeholder((te.var("n"),), name="A")
    return tecomp.build([A, te.compute(A.shape, lambda i: formula(A[i]), name="B")])

print(*[make(formula)(np.full(1, 5, "float32"))[0] for formula in (lambda a: a + 1, lambda a: a * 2)])
"""


def test_a_warm_cache_tells_apart_kernels_from_one_factory(tmp_path):
    env = {**os.environ, "TECOMP_CACHE": "1", "TECOMP_CACHE_DIR": str(tmp_path)}
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "-c", FACTORY], env=env, text=True).split() == ["6.0", "10.0"]
        assert any(path.is_file() for path in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    ("stages", "step", "expected"),
    [
        (1000, lambda last, i: last[i] + 1, 1001),
        (40, lambda last, i: last[i] + last[i], 2**40),
        (40, lambda last, i: last[i] + last[(i + 1) % n], 2**40),
    ],
    ids=["adding one", "reading an element twice", "reading two elements"],
)
def test_long_chains(stages, step, expected):
    A = last = te.placeholder((n,))
    for _ in range(stages):
        last = te.compute((n,), lambda i: step(last, i))  # noqa: B023  (it is called at once)
    assert_array_equal(tecomp.build([A, last])(np.ones(LENGTH, "float32")), np.full(LENGTH, expected))
