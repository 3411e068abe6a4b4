"""Operators and functions have NumPy's dtypes and values. The graph is run by the tests' own evaluator."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import tecomp
from tecomp import DefinitionError, te
from tests.support.oracle import evaluate

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le gt ge eq ne".split()
FUNCTIONS = (
    "exp expm1 log log1p log2 log10 sqrt sin cos tan arcsin arccos arctan sinh cosh tanh absolute sign floor ceil "
    "trunc isnan isinf isfinite negative invert logical_not real imag"
).split()


def mapped(formula, *arrays, variables=()):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    output = te.compute(arrays[0].shape, lambda i: formula(*[tensor[i] for tensor in inputs]))
    return evaluate(output, dict(zip(inputs, arrays, strict=True)), variables)


def check_like_numpy(formula, *arrays):
    try:
        with np.errstate(all="ignore"):
            wanted = formula(*arrays)
    except (TypeError, OverflowError):
        with pytest.raises(DefinitionError):
            mapped(formula, *arrays)
        return
    got = mapped(formula, *arrays)
    assert got.dtype == wanted.dtype, [array.dtype for array in arrays]
    if got.dtype.kind in "fc":
        np.testing.assert_allclose(got, wanted, rtol=8 * np.finfo(got.dtype).eps, atol=0)
    else:
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", OPERATORS)
def test_two_elements_meet_as_in_numpy(name):
    for left, right in itertools.product(DTYPES, repeat=2):
        a, b = np.array([7, -3, 1, 100]).astype(left), np.array([2, 3, 1, 1]).astype(right)
        check_like_numpy(getattr(operator, name), a, b)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_python_number_is_weak(name):
    function = getattr(operator, name)
    for dtype, number in itertools.product(DTYPES, [True, 3, 300, 2.5, 1 + 2j]):
        array = np.array([1, 2, 3]).astype(dtype)
        if name != "pow" or number != 300:
            check_like_numpy(lambda x, number=number: function(x, number), array)
        check_like_numpy(lambda x, number=number: function(number, x), array)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_functions_take_elements(name):
    for dtype in DTYPES:
        check_like_numpy(getattr(np, name), np.array([0.75, 1, 2.5, 3]).astype(dtype))


def test_bfloat16_promotes_as_in_ml_dtypes():
    a = np.array([1.5, 2], ml_dtypes.bfloat16)
    for other, wanted in [("int8", "bfloat16"), ("int32", "float64"), ("float16", "float32"), ("float32", "float32")]:
        got = mapped(operator.add, a, np.array([1, 2], other))
        assert (got.dtype.name, got.tolist()) == (wanted, [2.5, 4])
    assert mapped(lambda x: x * 0.5, a).dtype == a.dtype


def test_a_variable_is_weak():
    n, alpha = te.var("n"), te.var("alpha", "float64")
    got = mapped(lambda x: x / n * alpha, np.array([6], "float32"), variables={n: 4, alpha: 2.0})
    assert (got.dtype, got[0]) == ("float32", 3)
    assert mapped(lambda x: x + n, np.array([6], "uint8"), variables={n: 257})[0] == 7


def test_a_float_literal_keeps_all_its_digits_on_float64():
    assert mapped(lambda x: x * 0.1, np.array([1.0]))[0] == 0.1


def test_weak_arithmetic_runs_in_float64_and_is_stored_as_float32():
    got = evaluate(te.compute((3,), lambda i: (i + 1e9) - 1e9))
    assert (got.dtype, got.tolist()) == ("float32", [0, 1, 2])
    assert te.compute((3,), lambda i: i * 2).dtype == "int64"
    assert te.compute((3,), lambda i: te.exp(i > 1)).dtype == "float32"


def test_a_numpy_scalar_and_a_typed_constant_are_elements():
    a = np.ones(1, "float32")
    assert mapped(lambda x: np.float64(2) * x, a).dtype == mapped(lambda x: x * te.const(2, "float64"), a).dtype == "f8"


def test_comparisons_are_exact():
    n = te.var("n")
    assert mapped(lambda x: x < n, np.array([200], "uint8"), variables={n: 256})[0]
    assert mapped(lambda x: x > -1, np.array([0], "uint64"))[0]
    assert not mapped(operator.eq, np.array([2**63], "uint64"), np.array([2**63 - 1]))[0]
    assert not mapped(lambda x: x == n, np.array([2**24], "float32"), variables={n: 2**24 + 1})[0]


def test_a_literal_that_does_not_fit_is_refused():
    with pytest.raises(DefinitionError, match="300 does not fit uint8"):
        mapped(lambda x: x + 300, np.ones(1, "uint8"))
    with pytest.raises(DefinitionError, match="does not fit int8"):
        te.const(128, "int8")


def test_a_narrow_element_widens_in_a_subscript_and_wraps_elsewhere():
    col, data = te.placeholder((1,), "uint16"), te.placeholder((90_000,), "int32")

    def both(e):
        position = col[e] * 300 + 5
        return data[position], position

    got = evaluate(te.compute((1,), both), {col: np.array([299], "uint16"), data: np.arange(90_000, dtype="int32")})
    assert [got[0][0], got[1][0]] == [89_705, 89_705 - 65_536]


def test_a_literal_too_large_for_an_element_is_fine_in_a_subscript():
    ids, data = te.placeholder((1,), "uint8"), te.placeholder((2000,), "int64")
    out = te.compute((1,), lambda i: data[ids[i] * 1000 + 1])
    assert evaluate(out, {ids: np.ones(1, "uint8"), data: np.arange(2000)})[0] == 1001


def test_a_subscript_stays_widened_through_floats():
    pixels, table, n = te.placeholder((1,), "uint8"), te.placeholder((16,), "int64"), te.var("n")
    out = te.compute((1,), lambda i: table[(pixels[i] * n / 256).astype("int32")])
    assert evaluate(out, {pixels: np.array([255], "uint8"), table: np.arange(16)}, {n: 16})[0] == 15


def test_half_floats_round_once_in_a_formula_and_at_every_cast():
    a = np.array([2048], "float16")
    assert mapped(lambda x: x + 1 + 1, a)[0] == 2050
    assert mapped(lambda x: (x + 1).astype("float16") + 1, a)[0] == 2048


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (te.floordiv, [3, -4, -4, 3]), (te.floormod, [1, 1, -1, -1]), (te.indexdiv, [3, -4, -4, 3]),
        (te.indexmod, [1, 1, -1, -1]), (te.truncdiv, [3, -3, -3, 3]), (te.div, [3, -3, -3, 3]),
        (te.truncmod, [1, -1, 1, -1]), (te.fmod, [1, -1, 1, -1]), (te.ceildiv, [4, -3, -3, 4]),
        (te.minimum, [2, -7, -2, -7]), (te.max, [7, 2, 7, -2]),
    ],
)  # fmt: skip
def test_integer_functions_of_two_values(function, wanted):
    got = mapped(function, np.array([7, -7, 7, -7], "int32"), np.array([2, 2, -2, -2], "int32"))
    assert (got.dtype, got.tolist()) == ("int32", wanted)


def test_ceildiv_of_sizes_and_of_unsigned_elements():
    n, d = te.var("n"), te.var("d")
    got = evaluate(te.compute((9,), lambda i: (te.ceildiv(i - 4, 3), te.ceildiv(i - n, d))), variables={n: 4, d: 3})
    assert got[0].tolist() == got[1].tolist() == [-1, -1, 0, 0, 0, 1, 1, 1, 2]
    assert mapped(lambda x: te.ceildiv(x, 2), np.array([255, 0], "uint8")).tolist() == [128, 0]


def test_clip_ignores_missing_bounds_and_those_beyond_the_dtype():
    a = np.array([0, 100, 255], "uint8")
    assert mapped(lambda x: te.clip(x, -5, 300), a).tolist() == [0, 100, 255]
    assert mapped(lambda x: te.clip(x, None, 300), a).tolist() == [0, 100, 255]
    assert mapped(lambda x: te.clip(x, 50, None), a).tolist() == [50, 100, 255]


def test_a_float_cast_to_an_integer_saturates():
    assert mapped(lambda x: x.astype("int8"), np.array([1e9, -1e9, np.nan, -2.9])).tolist() == [127, -128, 0, -2]
    assert int(te.const(1e9, "int8")) == 127


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint64"])
def test_the_extreme_constants_are_finite(dtype):
    info = ml_dtypes.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    low, high = evaluate(te.compute((), lambda: (te.min_value(dtype), te.max_value(dtype))))
    assert (low.dtype.name, low, high) == (dtype, info.min, info.max)


@pytest.mark.parametrize("shift", [16, 50])
def test_a_bfloat16_constant_rounds_once(shift):
    """Rounded first to a wider float, it would become a tie and go down."""
    constant = te.compute((), lambda: te.const((257 << shift) + 1, "bfloat16"))
    assert float(tecomp.build([constant])()) == 258 << shift
