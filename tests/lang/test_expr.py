"""What Python may and may not do with a symbolic scalar."""

import math
import traceback

import numpy as np
import pytest

from tecomp import DefinitionError, te
from tecomp.ir import limits

A = te.placeholder((4, 4), name="A")


@pytest.mark.parametrize(
    "formula",
    [
        lambda i, j: 1 if i == j else 0,
        lambda i, j: i == 0 and j == 0,
        lambda i, j: i != j or j > 1,
        lambda i, j: not i,
        lambda i, j: 0 < i < 3,
        lambda i, j: max(A[i, j], 0),
        lambda i, j: 1 if A[i, j] == A[i, j] else 0,
        lambda i, j: i in (1, 2),
    ],
)
def test_python_cannot_branch_on_a_symbolic_condition(formula):
    with pytest.raises(DefinitionError, match=r"te\.if_then_else.*te\.all.*te\.maximum"):
        te.compute((4, 4), formula)


@pytest.mark.parametrize("use", [int, float, complex, range, list, math.exp, np.float32, lambda x: [1, 2][x]])
def test_a_symbolic_value_is_no_python_number(use):
    with pytest.raises(DefinitionError, match="symbolic"):
        use(te.var("n"))


def test_equal_shapes_compare_equal():
    n = te.var("n", "int32")
    first, second = te.placeholder((n, 2 * n + 1, 3)), te.placeholder([n, 2 * n + 1, np.int8(3)])
    assert first.shape == second.shape == (n, 2 * n + 1, 3)
    assert first.shape[0] is n
    assert type(second.shape[2]) is int


def test_a_size_cast_from_a_float_stays_an_integer():
    assert te.placeholder((te.var("x", "float32").astype("int64"),)).shape[0].dtype == "int64"


def test_variables_of_one_name_are_distinct_keys():
    first, second = te.var("n"), te.var("n")
    assert {first: 3, second: 5}[first] == 3
    assert first not in (None, "n")


def test_numpy_multiplies_the_sizes_of_a_shape():
    m, n = te.var("m"), te.var("n")
    assert np.prod((m, n)) == math.prod((m, n)) == m * n


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda i: A[i], "A has rank 2, but is given 1 index"),
        (lambda i: A[i] + 1, "A has rank 2, but is given 1 index"),
        (lambda i: A[i, 0, 0], "A has rank 2, but is given 3 indices"),
        (lambda i: A[i][0][0], "A has rank 2, but is given 3 indices"),
        (lambda i: A[i / 2, 0], "an index of A must be an integer.*divide with //"),
        (lambda i: A[i, i > 1], "an index of A must be an integer"),
        (lambda i: A[i, :], "an index of A must be an integer"),
        (lambda i: A[i, 2**63], "must fit int64"),
        (lambda i: A + i, "A is a whole tensor"),
        (lambda i: i + np.ones(3), "ops.asarray"),
        (lambda i: i + "1", "expected a number or a symbolic scalar"),
        (lambda i: A[i, i] << 1, "<< does not take float32"),
        (lambda i: np.spacing(A[i, i]), "np.spacing does not take a symbolic scalar"),
        (lambda i: np.exp(A[i, i], dtype="float64"), "no options"),
        (lambda i: i.astype("float128x"), "not a dtype"),
        (lambda i: round(A[i, i], 2), "no digits"),
    ],
)
def test_a_senseless_formula_says_what_is_wrong(formula, message):
    with pytest.raises(DefinitionError, match=message):
        te.compute((4,), formula)


def test_a_traceback_holds_only_the_users_frames():
    with pytest.raises(DefinitionError) as caught:
        te.compute((4,), lambda i: A[i, 0] if i > 0 else 0)
    assert {frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)} == {__file__}


def test_depth_is_limited_without_a_recursion_error():
    def chain(count):
        return lambda i: sum([A[i, 0]] * count)

    assert te.compute((4,), chain(limits.MAX_DEPTH - 10)).dtype == "float32"
    with pytest.raises(DefinitionError, match=f"more than {limits.MAX_DEPTH} operations"):
        te.compute((4,), chain(limits.MAX_DEPTH + 10))


def test_a_formula_that_doubles_at_each_step_prints_at_once():
    x = te.var("x", "float64")
    for _ in range(200):
        x = x * x
    assert len(repr(x)) < 3000
