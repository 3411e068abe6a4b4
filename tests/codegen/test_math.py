"""Real math functions: accuracy, special values, and the exact results that programs rely on."""

import re

import numpy as np
import pytest

import tecomp
from scripts.measure_ulp import DTYPES, FUNCTIONS, PROMISE, arguments, compiled, errors, special_values, worst_error
from tecomp import te
from tests.support.elementwise import MATH_TARGETS, assert_same, elementwise, pairs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
everywhere = pytest.mark.parametrize(
    ("dtype", "target"), [(dtype, target) for dtype in DTYPES for target in MATH_TARGETS]
)


@everywhere
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_error_bound_and_numpys_special_values(name, dtype, target):
    error, at = worst_error(name, dtype, target, 40_000)
    assert error <= PROMISE, at


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin", "power"])
def test_a_value_does_not_depend_on_its_lane_or_its_neighbours(name, dtype):
    inputs = arguments(name, dtype, 800)
    order = np.random.default_rng(0).permutation(len(inputs[0]))
    shuffled = elementwise(getattr(te, name), *[values[order] for values in inputs])
    assert_same(shuffled, compiled(name, dtype, "llvm")(*inputs)[order])


@everywhere
def test_a_constant_power_keeps_the_error_bound_and_numpys_special_values(dtype, target):
    exponents = [5, 6, 7, 12, 63, -2, -3, -4, -7, -64, -0.5, 1.5, -1.5, 2.5, -3.5, 31.5]
    x = np.concatenate(
        [arguments("log", dtype, 20_000)[0], special_values(dtype), np.linspace(-4, 4, 20_001, dtype=dtype)]
    )
    results = elementwise([lambda value, y=y: value**y for y in exponents], x, target=target)
    for exponent, result in zip(exponents, results, strict=True):
        exact = np.power(x.astype("float64"), np.full(len(x), exponent, "float64"))
        assert errors(result, exact).max() <= PROMISE, exponent


def test_tanh_at_the_edges():
    x = np.array([np.nan, 50, -50, 1e-8], "float32")
    assert_same(elementwise(te.tanh, np.tile(x, 20)), np.tile(np.array([np.nan, 1, -1, 1e-8], "float32"), 20))


@everywhere
def test_bounded_functions_reach_their_limits_and_never_pass_them(dtype, target):
    x = np.concatenate([np.linspace(-45, 45, 400_001), [-np.inf, -1e30, 1e30, np.inf]]).astype(dtype)
    tanh, erf, sigmoid, sin, cos = elementwise([te.tanh, te.erf, te.sigmoid, te.sin, te.cos], x, target=target)
    for odd in (tanh, erf):
        assert np.abs(odd).max() == 1
        assert odd[-4:].tolist() == [-1, -1, 1, 1]
    assert (sigmoid.min(), sigmoid.max()) == (0, 1)
    assert sigmoid[-4:].tolist() == [0, 0, 1, 1]
    assert np.nanmax(np.abs([sin, cos])) <= 1


@everywhere
def test_values_at_zero_are_exact(dtype, target):
    results = elementwise([te.exp, te.cos, te.cosh, te.sigmoid], np.zeros(1, dtype), target=target)
    assert np.concatenate(results).tolist() == [1, 1, 1, 0.5]


@everywhere
def test_logarithms_of_powers_of_their_base_are_whole(dtype, target):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(-int(np.log10(info.max)) + 1, int(np.log10(info.max)) + 1)
    assert_same(compiled("log2", dtype, target)(np.ldexp(1.0, twos).astype(dtype)), twos.astype(dtype))
    assert_same(compiled("log10", dtype, target)(np.array([f"1e{k}" for k in tens], dtype)), tens.astype(dtype))


@everywhere
def test_a_power_that_can_be_exact_is(dtype, target):
    cases = [(x, y) for x in range(-100, 101) for y in range(54) if abs(x**y) * np.finfo(dtype).eps <= 2]
    x, y = np.array(cases, dtype).T.copy()
    power = compiled("power", dtype, target)
    assert_same(power(x, y), np.array([a**b for a, b in cases], dtype))
    assert_same(power(x * x, np.full_like(x, 0.5)), np.abs(x))


@everywhere
def test_rounding_and_sign_equal_numpys(dtype, target):
    ties = np.concatenate([np.arange(-9, 9, 0.25), 1 / np.finfo(dtype).eps + np.arange(-4, 4, 0.5)]).astype(dtype)
    x = np.concatenate([ties, -ties, *arguments("exp", dtype, 4000)])
    names = ["floor", "ceil", "trunc", "round", "sign"]
    for name, got in zip(names, elementwise([getattr(te, name) for name in names], x, target=target), strict=True):
        assert_same(got, getattr(np, name)(x), name)


@everywhere
def test_float_division_with_a_remainder_equals_numpys(dtype, target):
    tenths = pairs((np.arange(-30, 31) / 10).astype(dtype))  # quotients that round up to a whole number
    a, b = map(np.concatenate, zip(arguments("atan2", dtype, 40_000), tenths, strict=True))
    quotient, modulo, fmod = elementwise([te.floordiv, te.floormod, te.fmod], a, b, target=target)
    assert_same(quotient, a // b)
    assert_same(modulo, a % b)
    assert_same(fmod, np.fmod(a, b))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_powers_wrap_as_in_numpy(dtype):
    top = np.iinfo(dtype).max
    x, y = pairs(np.array([*range(70), top // 2, top // 2 + 1, top - 2, top], dtype))
    x[::3] = -x[::3]
    assert_same(elementwise(te.power, x, y), x**y)


def test_a_negative_integer_power_is_truncated():
    x, y = np.array([[1, -1, -1, 2, -2, 0, -(2**31)], [-5, -3, -4, -1, -2, -1, -1]], "int32")
    assert elementwise(te.power, x, y).tolist() == [1, -1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_operand_is_rounded_before_a_function_sees_it(dtype):
    x = np.concatenate([special_values(dtype), np.linspace(-9, 9, 999, dtype=dtype)])
    formulas = [te.exp, te.log1p, te.acos, te.round]
    inlined = elementwise([lambda v, f=f: f(v * v) for f in formulas], x)
    for got, wanted in zip(inlined, elementwise(formulas, x * x), strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("target", ["llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"])
def test_common_functions_call_no_library(target):
    n = te.var("n")
    A = te.placeholder((n,))
    B = te.compute(
        (n,), lambda i: te.erf(te.tanh(te.log(te.floor(te.sigmoid(te.exp(A[i])) ** A[i])))).astype("float16")
    )
    assembly = tecomp.build([A, B], target=target).get_source("asm")
    assert not re.findall(r"\b(?:erf|tanh|log|floor|exp|pow|fma|roundeven)f\b|__trunc\w+", assembly)
