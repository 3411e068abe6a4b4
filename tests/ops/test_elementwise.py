import math
import operator

import numpy as np
import pytest
from hypothesis import strategies as st

import tecomp
from tecomp import te
from tests.ops.agreement import ALL, REAL, agrees, arrays, filled, for_all, shapes

UNARY = (
    "exp expm1 log log1p log2 log10 sqrt sin cos tan arcsin arccos arctan asin acos atan sinh cosh tanh floor ceil "
    "trunc round negative abs absolute sign real imag conj conjugate isnan isinf isfinite logical_not invert"
).split()
BINARY = (
    "add subtract multiply divide true_divide power floor_divide remainder mod fmod arctan2 atan2 minimum maximum "
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or "
    "bitwise_xor left_shift right_shift"
).split()
NOT_IN_NUMPY = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
}
OPERATORS = "add sub mul truediv floordiv mod lt le gt ge eq ne and_ or_ xor".split()


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_tensor(name):
    for dtype in ALL:
        x = filled((2, 7), dtype)
        x = x + 0.25j if "complex" in dtype else x  # off the branch cuts and poles
        agrees(lambda xp, a: getattr(xp, name)(a), x, modes=["variable"])


@pytest.mark.parametrize("name", NOT_IN_NUMPY)
def test_a_function_that_numpy_lacks(name):
    for dtype in ("float32", "float64"):
        agrees(lambda xp, a: getattr(xp, name)(a), filled((2, 7), dtype), reference=NOT_IN_NUMPY[name])


@pytest.mark.parametrize("name", BINARY)
@for_all(arrays(st.just((3, 4))), arrays(st.just((4,))), examples=10)
def test_a_function_of_two_tensors(name, x, y):
    y = np.minimum(abs(y), 5).astype(y.dtype) if name == "power" and y.dtype.kind in "iu" else y
    agrees(lambda xp, a, b: getattr(xp, name)(a, b), x, y, modes=["variable"])


@for_all(arrays(shapes(), REAL), arrays(shapes(), REAL), arrays(shapes(0, 1)))
def test_broadcasting(x, y, condition):
    agrees(lambda xp, a, b: a * b, x, y)
    agrees(lambda xp, c, a, b: xp.where(c, a, b), condition, x, y)


@for_all(arrays(choices=REAL), st.sampled_from(OPERATORS), st.sampled_from([2, 3, 0.5]))
def test_numbers_are_weak_and_numpy_scalars_are_not(x, name, number):
    function = getattr(operator, name)
    agrees(lambda xp, a, k: function(a, k), x, number)
    agrees(lambda xp, a, k: function(k, a), x, number)
    agrees(lambda xp, a: function(np.array(number)[()], a), x, modes=["variable"])


def test_numbers_alone_have_numpys_dtypes():
    agrees(lambda xp: xp.add(1, 0.1))
    agrees(lambda xp, a: xp.where(a > 0, 0.1, 0), filled((5,)))


def test_a_size_is_a_weak_operand():
    agrees(lambda xp, a: a / a.shape[0] + a.size, filled((5, 2)))


def test_a_slice_of_one_row_broadcasts():
    for shape in [(4, 3), (1, 3), (0, 3)]:
        agrees(lambda xp, a: a - a[:1] + a[:, -1:], filled(shape))


def test_symbolic_sizes_must_be_equal_at_the_call():
    A, B = te.placeholder((te.var("m"),)), te.placeholder((te.var("n"),))
    with pytest.raises(tecomp.ShapeError, match="broadcast"):
        tecomp.build([A, B, A + B])(filled((3,)), filled((1,)))


@for_all(arrays(choices=REAL[1:]), st.sampled_from([None, 1, 0.5, -1000]), st.sampled_from([None, 2, 1.5, 1000]))
def test_clip(x, low, high):
    agrees(lambda xp, a: xp.clip(a, low, high), x)


@pytest.mark.parametrize("bound", [1000.5, -1000.5, np.int16([1000, -1000]), np.float32([1000, -1000])])
def test_clip_by_one_bound_beyond_an_integers_range(bound):
    agrees(lambda xp, a: xp.clip(a, bound, None), np.int8([1, 2]))
    agrees(lambda xp, a: xp.clip(a, None, bound), np.int8([1, 2]))


def test_the_square_of_a_bool_is_int8():
    agrees(lambda xp, a: np.square(a), np.array([True, False]))


@pytest.mark.parametrize(("number", "dtype"), [(300, "int8"), (127, "int8"), (2**64 - 1, "uint64"), (300, "bool")])
def test_a_literal_that_fills_a_tensor_must_fit_its_dtype(number, dtype):
    x = np.ones(2, dtype)
    agrees(lambda xp, a: xp.full(a.shape, number, dtype), x)
    agrees(lambda xp, a: xp.asarray(number, dtype), x)


@pytest.mark.parametrize("decimals", [-1, 1, 2])
@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_round_to_decimals(decimals, dtype):
    agrees(lambda xp, a: xp.round(a, decimals), np.array([1.234, -15.678, 25, 35, 0.25]).astype(dtype))


@for_all(arrays(), st.sampled_from(ALL))
def test_astype(x, dtype):
    agrees(lambda xp, a: xp.astype(a, dtype), np.asarray(abs(x)).astype(x.dtype), modes=["variable"])


@pytest.mark.parametrize("pair", [("int8", "uint8"), ("uint16", "int8"), ("int16", "uint16"), ("bool", "int8")])
def test_each_integer_operand_of_arctan2_finds_its_own_float(pair):
    agrees(lambda xp, a, b: xp.arctan2(a, b), *[filled((3,), dtype) for dtype in pair])
