"""A traced value answers as the real one does, or is fixed behind a guard, or raises."""

import collections.abc
import logging
import numbers

import numpy as np
import pytest

import tecomp
from tests.python.alike import alike, counted, floats

VALUES = [counted(2), counted(2, dtype="uint8"), np.array(2.0), np.float32(2), np.float64(2), 2, 2.0, 2j, True]


@pytest.mark.parametrize(
    "test",
    [
        lambda x: [isinstance(x, kind) for kind in (np.ndarray, int, float, complex, np.generic, np.floating)],
        lambda x: [isinstance(x, kind) for kind in (numbers.Number, numbers.Integral, (list, tuple))],
        lambda x: isinstance(x, collections.abc.Iterable),
        lambda x: isinstance(x, collections.abc.Sized),
        lambda x: isinstance(x, collections.abc.Hashable),
        lambda x: [type(x) is np.ndarray, type(x) is int, type(x) in (float, complex), type(x).__name__],
        lambda x: [x.__class__ is np.ndarray, x.__class__.__name__],
        lambda x: [np.isscalar(x), np.ndim(x), np.iscomplexobj(x), np.iterable(x), callable(x)],
        lambda x: [hasattr(x, name) for name in ("shape", "dtype", "__len__", "op", "name", "is_integer")],
        lambda x: [np.result_type(x, np.int8).name, np.asarray(x).dtype.name],
        lambda x: [isinstance(np.sum(x), np.ndarray), isinstance(x * 2, np.ndarray), isinstance(x * 2, float)],
    ],
)
def test_type_tests(test):
    alike(test, *[(x,) for x in VALUES])


def test_dtype_tests():
    def f(x):
        d = x.dtype
        tests = [d == np.uint8, d == "uint8", d != "float64", d in (np.uint8, np.int8), np.issubdtype(d, np.integer)]
        return (
            x / 255 if x.dtype == np.uint8 else x,
            tests,
            d.kind,
            d.itemsize,
            d.type(3),
            {np.dtype("u1"): 1}.get(d, 0),
        )

    alike(f, (np.uint8([255, 51]),), (floats(255, 51),))


def test_a_dtype_still_acts_as_the_string_that_a_tensors_is():
    f = tecomp.jit(lambda x: [x.dtype.startswith("float"), "int" in x.dtype, x.dtype == "float64"])
    assert f(floats(1, 2)) == [True, False, True]


@pytest.mark.parametrize(
    "use",
    [
        lambda k: {2: 10.0}.get(k, 1.0),
        lambda k: k in {1, 2},
        lambda k: k in [1, 2],
        lambda k: f"w{k}",
        lambda k: "%d" % k + "{:03}".format(k) + str(k) + repr(k),  # noqa: UP031, UP032
        lambda k: [5, 6, 7, 8][k],
        lambda k: "ab" * k,
        lambda k: {(k, 1): 4}[k, 1],
        lambda k: sorted([k, 2.5])[0],
    ],
)
def test_a_number_that_python_needs_is_fixed(use):
    alike(use, (2,), (3,), (2,), (np.int64(2),), (np.int64(3),))
    alike(lambda x: use(x.shape[0]), (counted(2),), (counted(3),))


def test_shapes_compare_by_value():
    alike(lambda a, b: a + b if a.shape == b.shape else a, (counted(2), counted(2)), (counted(2), counted(3)))


def test_identity():
    def f(a, b):
        return a is b, a is None, np.asarray(a) is a, a[:] is a

    alike(f, (counted(2), counted(2)), lambda: (x := counted(2), x), (counted(2), counted(2)))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: [x for x in a if x == b[0]],
        lambda a, b: {3.0: 1}.get(a.sum(), 0),
        lambda a, b: f"{a.sum()}",
        lambda a, b: str(a),
        lambda a, b: repr(a[0]),
        lambda a, b: a.tolist() == b.tolist(),
    ],
)
def test_data_is_never_taken_for_its_symbol(function):
    with pytest.raises(tecomp.DefinitionError, match=r"test_disguise\.py:\d+"):
        tecomp.jit(function, strict=True)(floats(1, 2), floats(1, 2))


def test_a_refusal_cannot_be_caught():
    def f(x):
        try:
            return x * len(set(x))
        except Exception:
            return x

    with pytest.raises(tecomp.DefinitionError):
        tecomp.jit(f, strict=True)(floats(1, 2))


def test_an_error_of_numpys_own_can_be_caught():
    def f(x):
        try:
            x += 0.5
        except TypeError:
            return x + 0.5
        return x

    alike(f, (counted(2, dtype="int32"),), (counted(2),), strict=False)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_subclass_with_other_operators_is_refused():
    f = tecomp.jit(lambda x: x * x)
    f(np.array([[1, 2], [0, 3]]))
    for x in (np.matrix([[1, 2], [0, 3]]), np.ma.array([[1, 2], [0, 3]])):
        with pytest.raises(tecomp.ArgumentError, match=r"np\.asarray|filled"):
            f(x)


def test_a_data_frame_is_refused():
    with pytest.raises(tecomp.ArgumentError, match=r"to_numpy\(\)"):
        tecomp.jit(lambda x: x + 1)(pytest.importorskip("pandas").Series([1.0, 2.0]))


def test_print_shows_what_is_known_and_fixes_nothing(capsys):
    log = logging.getLogger(__name__)

    @tecomp.jit
    def f(x, k):
        log.info(f"{x} {k}")
        log.warning("%s", x)
        print(x.shape, f"{k:.1f}", f"{x.sum():.2f}", str(x), x)

    f(counted(2), 3.0), f(counted(3), 4.0)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("(2,) 3.0 ")
