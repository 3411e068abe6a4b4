"""What people write out of habit means what it does in Python and NumPy, or is refused with advice."""

import copy
import math

import numpy as np
import pytest

import tecomp
from tecomp import DefinitionError, te


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x * 10**-s,
        lambda x, s: x * 2 ** (-2 * s - 1),
        lambda x, s: x * 2 ** (5 - s),
        lambda x, s: x * 2 ** -(s // 2),
        lambda x, s: x[: 2**s],
        lambda x, s: x[: 2 ** -(-s // 2)],
        lambda x, s: x * math.floor(s * 1e20),
        lambda x, s: x[: math.floor(x.shape[0] * 0.8)],
        lambda x, s: x[math.ceil(s / 2) :],
        lambda x, s: x[math.trunc(-s / 2)],
        lambda x, s: x[:: round(s * 0.5)],
    ],
)
def test_arithmetic_on_numbers_is_pythons(function):
    x = np.arange(1, 12, dtype="float32")
    got, wanted = tecomp.jit(function)(x, 3), function(x, 3)
    assert got.dtype == wanted.dtype
    np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_rounding_keeps_the_dtype_of_an_element():
    A, x = te.placeholder((3,), "float32"), te.var("x", "float64")
    assert [math.floor(A(0)).dtype, round(A).dtype, round(x, 0).dtype] == ["float32", "float32", "float64"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize(("low", "high"), [(-1, 300), (-(2**40), 2**40), (5, 100), (-200, 50)])
def test_a_bound_of_clip_past_the_dtype_is_no_bound(dtype, low, high):
    x = np.array([0, 1, 50, 127, np.iinfo(dtype).min], dtype)
    got = tecomp.jit(np.clip)(x, low, high)
    np.testing.assert_array_equal(got, np.clip(x, low, high), strict=True)


def test_a_whole_float_is_a_size():
    assert te.compute((1024 / 32, 2), lambda i, j: i).shape == (32, 2)
    with pytest.raises(DefinitionError, match="must be an integer"):
        te.placeholder((2.5,))


@pytest.mark.parametrize("read", [lambda a, i: a[i], lambda a, i: a[0, i + 1]])
def test_a_numpy_array_in_a_formula_points_to_asarray(read):
    with pytest.raises(DefinitionError, match=r"index ops\.asarray\(array\)"):
        te.compute((2,), lambda i: read(np.ones((3, 3)), i))


def test_a_formulas_own_index_error_is_left_alone():
    with pytest.raises(IndexError, match="tuple index"):
        te.compute((2,), lambda *i: i[1])


def test_a_copy_of_a_definition_is_the_definition():
    n = te.var("n")
    A = te.placeholder((n,))
    held = [n, A, A.op]
    assert all(a is b is copy.copy(b) for a, b in zip(copy.deepcopy(held), held, strict=True))


def test_an_op_shows_its_formulas():
    A = te.placeholder((3,), name="A")
    assert str(te.compute((3,), lambda i: (A[i], i + 1))[0].op.body) == "[A[i], i + 1]"
    assert A.op.body == []
