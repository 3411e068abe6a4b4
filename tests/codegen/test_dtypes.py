"""Every dtype in maps, casts, reductions and matrix products, at sizes that have a vector body and a tail."""

import operator

import numpy as np
import pytest

import tecomp
from tecomp import te
from tecomp.ir import dtypes
from tests.support.data import random_array
from tests.support.elementwise import MATH_TARGETS, assert_same, elementwise
from tests.support.oracle_values import cast, exact

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.parametrize("dtype", dtypes.ALL)]

# The operations whose results are exact, by the kinds of dtype that take them.
MAPS = {
    "biufc": [operator.add, operator.eq, operator.ne, operator.lt, operator.ge],
    "iufc": [operator.sub, lambda a, b: -a],
    "biuf": [operator.mul, lambda a, b: abs(a)],
    "iuf": [operator.floordiv, operator.mod, np.fmod, lambda a, b: np.sign(a)],
    "biu": [operator.and_, operator.or_, operator.xor, lambda a, b: ~a],
    "iu": [operator.lshift, operator.rshift, operator.truediv],
    "f": [operator.truediv],
    "fc": [lambda a, b: np.isnan(a), lambda a, b: np.isinf(a), lambda a, b: np.isfinite(a)],
}


def mixed_values(rng, dtype):
    styles = ("coarse", "fine", *["extreme"] * 12)
    return np.concatenate([random_array(rng, (43,), dtype, style) for style in styles])


def computed(array):
    return array.astype("float32") if dtypes.is_half(array.dtype.name) else array


def stored(array, dtype):
    return array.astype(dtype) if dtypes.is_half(dtype) and array.dtype == "float32" else array


def reduced(name, array, axis):
    """NumPy's reduction, except that 32-bit integers do not widen."""
    result = stored(getattr(np, name)(computed(array), axis), array.dtype.name)
    return result.astype(array.dtype) if name in ("sum", "prod") and array.dtype in ("int32", "uint32") else result


def assert_equal(got, wanted, label=""):
    """Where either zero is right."""
    np.testing.assert_array_equal(computed(got), computed(wanted), label, strict=True)
    assert got.dtype == wanted.dtype, label


@pytest.mark.parametrize("target", MATH_TARGETS)
def test_maps_equal_numpys(dtype, target):
    rng = np.random.default_rng(0)
    a, b = mixed_values(rng, dtype), mixed_values(rng, dtype)
    maps = [each for kinds, group in MAPS.items() if dtypes.kind(dtype) in kinds for each in group]
    others = [te.minimum, te.maximum, lambda a, b: te.if_then_else(a < b, a, b)]
    *results, least, greatest, chosen = elementwise(maps + others, a, b, target=target)
    for number, (each, got) in enumerate(zip(maps, results, strict=True)):
        assert_same(got, stored(each(computed(a), computed(b)), dtype), f"map {number}, {each.__name__}")
    assert_equal(least, np.minimum(a, b))
    assert_equal(greatest, np.maximum(a, b))
    assert_same(chosen, np.where(a < b, a, b))


@pytest.mark.parametrize("target", MATH_TARGETS)
def test_casts_to_every_dtype_equal_numpys_and_saturate(dtype, target):
    x = mixed_values(np.random.default_rng(1), dtype)
    results = elementwise([lambda v, to=to: v.astype(to) for to in dtypes.ALL], x, target=target)
    for to, got in zip(dtypes.ALL, results, strict=True):
        assert_same(got, cast(exact(computed(x)), to).data, to)


@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_equal_numpys(dtype, axis):
    shape = te.var("m"), te.var("n")
    A, k = te.placeholder(shape, dtype), te.reduce_axis((0, shape[axis]))
    names = ["sum", "min", "argmax"] if axis else ["sum", "max", "argmin"]

    def along(reducer):
        return te.compute((shape[1 - axis],), lambda i: reducer(A[i, k] if axis else A[k, i], axis=k))

    kernel = tecomp.build([A, *[along(getattr(te, name)) for name in names]])
    a = random_array(np.random.default_rng(2), (67, 131), dtype)
    if dtypes.kind(dtype) in "fc":
        a[-1, -1] = a[1, 2] = np.nan
    for name, got in zip(names, kernel(a), strict=True):
        assert_equal(got, reduced(name, a, axis), name)


def test_products_equal_numpys(dtype):
    m, n = te.var("m"), te.var("n")
    A, k = te.placeholder((m, n), dtype), te.reduce_axis((0, n))
    kernel = tecomp.build([A, te.compute((m,), lambda i: te.prod(A[i, k], axis=k))])
    factors = {"b": [1] * 99 + [0], "i": [1, -1, 3], "u": [1, 3], "f": [1, -1, 2, 0.5], "c": [1, -1j, 2j, 0.5]}
    a = np.random.default_rng(3).choice(factors[dtypes.kind(dtype)], (9, 131)).astype(dtype)
    assert_equal(kernel(a), reduced("prod", a, 1))


def test_matmul_equals_numpys(dtype):
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B, r = te.placeholder((m, k), dtype), te.placeholder((k, n), dtype), te.reduce_axis((0, k))
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r).astype(dtype))
    kernel, rng = tecomp.build([A, B, C]), np.random.default_rng(4)
    a, b = random_array(rng, (37, 45), dtype), random_array(rng, (45, 71), dtype)
    assert_equal(kernel(a, b), stored(computed(a) @ computed(b), dtype))
