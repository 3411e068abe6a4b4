"""Complex values: each function against NumPy, and each place where a program can hold one."""

import operator

import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.ir.expr import Const, Load, Var
from tecomp.ir.loops import Buffer, Procedure, Store
from tecomp.lowering.split_complex import split_complex
from tests.support.data import random_array
from tests.support.elementwise import assert_same, elementwise, pairs
from tests.support.targets import WIDTHS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_widths = pytest.mark.parametrize("dtype", ["complex64", "complex128"])
TOLERANCE = 8  # times the dtype's epsilon and the result's modulus
EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -3, np.inf, -np.inf, np.nan]


def joined(real, imag, dtype):
    z = np.empty(len(real), dtype)
    z.real, z.imag = real, imag
    return z


def normal(count, dtype, seed=0):
    return random_array(np.random.default_rng(seed), (count,), dtype, "fine")


def assert_close(got, wanted, floor=0, growth=1):
    """Finite parts are close beside the modulus; the others, and the signs of zeros, are the same."""
    assert got.dtype == wanted.dtype
    info = np.finfo(got.dtype)
    size = np.maximum(*[np.abs(np.nan_to_num(part, posinf=0, neginf=0)) for part in (wanted.real, wanted.imag)])
    allowed = TOLERANCE * growth * info.eps * np.maximum(size, max(floor, info.smallest_normal))
    for a, b in ((got.real, wanted.real), (got.imag, wanted.imag)):
        finite = np.isfinite(b)
        np.testing.assert_array_equal(a[~finite], b[~finite])
        assert (np.abs(a - b) <= allowed)[finite].all()
        zeros = (a == 0) & (b == 0) & np.isfinite(wanted) & (size > 0)
        np.testing.assert_array_equal(np.signbit(a[zeros]), np.signbit(b[zeros]))


@both_widths
@pytest.mark.parametrize("name", "abs sqrt exp log log2 log10 sin cos tan sinh cosh tanh asin acos atan".split())
def test_a_function_follows_numpy_over_the_whole_plane(name, dtype):
    info = np.finfo(dtype)
    far = np.array([info.max, info.smallest_normal, info.smallest_subnormal, np.log(info.max) + 0.3, 1e4])
    scales = 10.0 ** np.random.default_rng(0).choice([0, 0, 0, 1, -1, -4, 8, -20, 20], (2, 2000))
    z = normal(2000, dtype)
    z = np.concatenate([joined(*pairs([*EDGES, *far, *-far]), dtype), joined(*scales * [z.real, z.imag], dtype)])
    assert_close(elementwise(getattr(te, name), z), getattr(np, name)(z))


@both_widths
def test_the_derived_functions_follow_their_definitions(dtype):
    z = np.concatenate([normal(500, dtype), np.array([1e-9 + 2e-9j, -40 + 1j, 40 - 1j], dtype)])
    expm1, log1p, rsqrt, sigmoid = elementwise([te.expm1, te.log1p, te.rsqrt, te.sigmoid], z)
    assert_close(expm1, np.expm1(z))
    assert_close(log1p, np.log1p(z), floor=1)
    assert_close(rsqrt, 1 / np.sqrt(z))
    wanted = (1 / (1 + np.exp(-z.astype("complex128")))).astype(dtype)
    assert_close(sigmoid, wanted, growth=1 + np.abs(wanted))


@both_widths
def test_parts_and_sign(dtype):
    z = np.concatenate([joined(*pairs(EDGES), dtype), normal(100, dtype)])
    real, imag, conj, sign = elementwise([te.real, te.imag, te.conj, te.sign], z)
    assert_same(real, z.real)
    assert_same(imag, z.imag)
    assert_same(conj, z.conj())
    assert_close(sign, np.sign(z))


@both_widths
def test_arithmetic_and_order_follow_numpy_at_every_special_value(dtype):
    a, b = pairs(np.concatenate([joined(*pairs(EDGES), dtype), normal(9, dtype)]))
    exact = [operator.lt, operator.le, operator.eq, np.minimum, np.maximum]
    product, quotient, *results = elementwise([operator.mul, operator.truediv, *exact], a, b)
    assert_close(product, a * b)
    assert_close(quotient, a / b)
    for function, got in zip(exact, results, strict=True):
        assert_same(got, function(a, b), function.__name__)


@both_widths
def test_powers_follow_numpy(dtype):
    a, b = pairs(np.concatenate([normal(30, dtype), np.array([0, 1, 2, -1, -3, 7, 0.5, 1j, -1 + 1j], dtype)]))
    got = elementwise(te.power, a, b)
    np.testing.assert_allclose(got, a**b, rtol=8 * TOLERANCE * np.finfo(dtype).eps)  # exp magnifies b log(a)
    assert got[(a == -1 + 1j) & (b == 7)].tolist() == [-8 - 8j]


def test_a_recurrence_reads_both_parts_of_its_last_step():
    m, n = te.var("m"), te.var("n")
    X, S = te.placeholder((m, n), "complex128"), te.placeholder((m, n), "complex128")
    first, step = te.compute((1, n), lambda _, j: X[0, j]), te.compute((m, n), lambda t, j: S[t - 1, j] * X[t, j])
    x = normal(7 * 19, "complex128").reshape(7, 19)
    np.testing.assert_allclose(tecomp.build([X, te.scan(first, step, S, inputs=[X])])(x), x.cumprod(0), rtol=1e-14)


@pytest.mark.parametrize("auto", [True, False])
def test_a_reducer_may_mix_complex_and_real_values(auto):
    n = te.var("n")
    Z, k = te.placeholder((n,), "complex64"), te.reduce_axis((0, n))
    reducer = te.comm_reducer(
        lambda a, b: (a[0] + b[0], te.maximum(a[1], b[1]), a[2] * b[2]),
        lambda *dtypes: (te.const(0, dtypes[0]), te.const(-9, dtypes[1]), te.const(1, dtypes[2])),
    )
    outputs = te.compute((), lambda: reducer((Z[k], te.imag(Z[k]), Z[k]), axis=k, where=k != 1))
    results = tecomp.build([Z, *outputs], auto=auto)(np.array([1 + 2j, 9j, 3 - 1j, 1j], "complex64"))
    assert [result.item() for result in results] == [4 + 2j, 2, -5 + 5j]


@pytest.mark.parametrize("auto", [True, False])
def test_stored_stages_strides_and_transposes(auto):
    m, n = te.var("m"), te.var("n")
    Z, k = te.placeholder((m, n), "complex64"), te.reduce_axis((0, n))
    total = te.compute((m,), lambda i: te.sum(Z[i, k], axis=k))
    kernel = tecomp.build([Z, te.compute((n, m), lambda j, i: te.conj(Z[i, j]) * 2j - total[i])], auto=auto)
    z = random_array(np.random.default_rng(0), (70, 90), "complex64")
    for view in (z, z.T, z[::-2, 1::3]):
        np.testing.assert_array_equal(kernel(view), view.T.conj() * 2j - view.sum(1))


def test_a_guarded_gather_and_a_scatter():
    n, e = te.var("n"), te.var("e")
    Z, ids = te.placeholder((n,), "complex64"), te.placeholder((e,), "int32")
    taken = te.compute((e,), lambda i: te.if_then_else(ids[i] >= 0, Z[ids[i]], 1j))
    summed = te.scatter_add((2,), (e,), lambda i: i % 2, lambda i: taken[i])
    kernel, z = tecomp.build([Z, ids, summed]), np.array([1 + 2j, 3 + 4j], "complex64")
    assert kernel(z, np.array([1, -(10**9), 0, 1], "int32")).tolist() == [4 + 6j, 3 + 5j]
    with pytest.raises(tecomp.BoundsError):
        kernel(z, np.array([2], "int32"))


def test_a_callback_sees_ordinary_complex_arrays():
    n = te.var("n")
    Z = te.placeholder((n,), "complex128")
    spectrum = te.callback((n,), [te.compute((n,), lambda i: Z[i] * 1j)], np.fft.fft, dtype="complex128")
    z = normal(21, "complex128")
    got = tecomp.build([Z, te.compute((n,), lambda i: te.conj(spectrum[i]))])(z)
    np.testing.assert_array_equal(got, np.fft.fft(z * 1j).conj())


def test_a_real_program_is_returned_as_it_is():
    i = Var("i")
    buffer = Buffer("A", "float32", (Const(4),), (Const(1),), "argument")
    program = Procedure("f", (buffer, i), (Store(buffer, (Const(0),), Load(buffer, (i,))),))
    assert split_complex(program) is program


@both_widths
@pytest.mark.parametrize("target", WIDTHS)
def test_parts_interleave_at_every_vector_width(dtype, target):
    z = normal(131, dtype)
    assert_same(elementwise(te.conj, z, target=target), z.conj())
