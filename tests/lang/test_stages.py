"""Placeholders, computes, scatters and callbacks, and the tensors that they give."""

import functools
import operator

import numpy as np
import pytest

from tecomp import BoundsError, DefinitionError, ShapeError, te
from tecomp.ir import limits
from tests.support.oracle import evaluate

A = te.placeholder((3, 4), name="A")
a = np.arange(12, dtype="float32").reshape(3, 4)


def test_an_element_has_three_spellings():
    outputs = te.compute((4, 3), lambda i, j: (A[j, i], A[j][i], A(j, i)))
    assert isinstance(outputs, tuple)
    for got in evaluate(outputs, {A: a}):
        np.testing.assert_array_equal(got, a.T)


def test_only_a_negative_literal_counts_from_the_end():
    np.testing.assert_array_equal(
        evaluate(te.compute((4,), lambda j: A[-1, j] + A[np.int8(-3)][-2]), {A: a}), a[-1] + 2
    )
    for formula in (lambda j: A[j * 0 - 1, j], lambda j: A[-4, j]):
        with pytest.raises(BoundsError):
            evaluate(te.compute((4,), formula), {A: a})


def test_a_formula_may_take_its_indices_in_any_python_way():
    formulas = [
        lambda *i: A[i] * 2,
        lambda i, *rest: A[(i, *rest)] * 2,
        lambda *i: A[i[:-1] + (i[-1],)] * 2,  # noqa: RUF005
        lambda i, j, scale=2: A[i, j] * scale,
        functools.partial(lambda scale, i, j: A[i, j] * scale, 2),
    ]
    for formula in formulas:
        np.testing.assert_array_equal(evaluate(te.compute(A.shape, formula), {A: a}), 2 * a)


def test_a_tensor_of_rank_0_stands_for_its_element_in_a_formula():
    S = te.placeholder(())
    out = te.compute((3,), lambda i: S * A[i, 0] + te.sqrt(S) + S[()] - np.maximum(S, A[i, 0]))
    assert evaluate(out, {A: a, S: np.float32(4)}).tolist() == [2, 18, 30]


def test_a_condition_mixes_an_integer_with_floats_and_guards_its_read():
    out = te.compute((6,), lambda j: te.if_then_else(te.any(j < 1, j > 4), 0, A[1, j - 1]))
    got = evaluate(out, {A: a})
    assert (got.dtype, got.tolist()) == ("float32", [0, 4, 5, 6, 7, 0])


def test_all_and_any_guard_their_later_operands():
    outputs = te.compute((5,), lambda j: (te.all(j < 4, A[0, j] > 1), te.any(j >= 4, A[0, j] > 2)))
    assert [got.tolist() for got in evaluate(outputs, {A: a})] == [[0, 0, 1, 1, 0], [0, 0, 0, 1, 1]]


def test_an_operation_shows_its_axes_and_inputs():
    k = te.reduce_axis((1, 4), name="k")
    B = te.compute((3,), lambda row: te.sqrt(te.sum(A[row, k], axis=k)), name="B", tag="norm")
    assert (B.op.name, B.op.tag, B.op.input_tensors, B.op.num_outputs) == ("B", "norm", [A], 1)
    assert B.op is B.op and B.op.output(0) is B and B.op.reduce_axis[0] is k
    assert [(axis.var.name, axis.dom.min, axis.dom.extent) for axis in (*B.op.axis, k)] == [("row", 0, 3), ("k", 1, 3)]


def test_the_truth_of_equal_tensors_is_identity():
    other = te.placeholder((5,), name="A")
    assert other != A and A == A and not (A != A)  # noqa: SIM202
    assert [other, None, "A", A].index(A) == 3
    assert {A: 1, other: 2}[other] == 2


def test_equal_tensors_are_elementwise_when_used():
    B = te.placeholder((3, 4))
    same = A == B
    assert same.op.output(0) is same
    np.testing.assert_array_equal(evaluate(same, {A: a, B: a % 5}), a < 5)
    mismatched = te.placeholder((5,)) == A
    with pytest.raises(ShapeError):
        evaluate(mismatched)


def test_scalar_functions_apply_to_whole_tensors():
    np.testing.assert_allclose(evaluate(te.maximum(te.sqrt(A), 2), {A: a}), np.maximum(np.sqrt(a), 2))


@pytest.mark.parametrize("use", [bool, float, list, np.asarray, lambda x: bool(x > 0), lambda x: bool(x == 0)])
def test_a_tensor_has_no_values_for_python(use):
    with pytest.raises(DefinitionError, match="symbolic"):
        use(A)


def test_requires_takes_one_condition_or_several():
    n = te.var("n")
    for requires in (n % 2 == 0, [n > 0, n % 2 == 0]):
        out = te.compute((n,), lambda i: i, requires=requires)
        assert evaluate(out, variables={n: 2}).tolist() == [0, 1]
        with pytest.raises(ShapeError):
            evaluate(out, variables={n: 3})


def test_scatter_add_counts_repeated_indices():
    ids = te.placeholder((5,), "uint8")
    arrays = {ids: np.array([1, 3, 1, 1, 0], "uint8")}
    assert evaluate(te.scatter_add((4,), (5,), lambda i: ids[i], lambda i: 1), arrays).tolist() == [1, 3, 0, 1]
    seen = evaluate(te.scatter_add((1, 4), (5,), lambda i: (-1, ids[i]), lambda i: i > 0), arrays)
    assert (seen.dtype, seen.tolist()) == ("bool", [[True, True, False, True]])


def test_a_callback_has_its_inputs_dtype_unless_told():
    ids = te.placeholder((3,), "int16")
    assert evaluate(te.callback((3,), ids, np.sort), {ids: np.array([3, 1, 2], "int16")}).tolist() == [1, 2, 3]
    assert te.callback((3,), [ids], np.argsort, dtype=np.int64).dtype == "int64"


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: te.placeholder((2.5,)), "a size of placeholder must be an integer"),
        (lambda: te.placeholder(None), "must be an integer, but got None"),
        (lambda: te.placeholder((2,), "A"), "'A' is not a dtype"),
        (lambda: te.placeholder((2,), name=3), "a name must be a string"),
        (lambda: te.placeholder((A(0, 0).astype("int32"),)), "uses a tensor's elements"),
        (lambda: te.placeholder((te.reduce_axis((0, 3)),)), "uses a loop index"),
        (lambda: te.placeholder((1,) * (limits.MAX_RANK + 1)), f"the limit is {limits.MAX_RANK}"),
        (lambda: te.size_var("n", "float32"), "a size_var is an integer"),
        (lambda: te.compute((3, 4), lambda i: 0, name="B"), r"B must take 2 arguments.*\(i\)"),
        (lambda: te.compute((3,), 7), "must be a function"),
        (lambda: te.compute((3,), lambda i: None), "returned None"),
        (lambda: te.compute((3,), lambda i: ()), "returned no values"),
        (lambda: te.compute((3,), lambda i: A[i, te.reduce_axis((0, 4), "k")]), r"te.sum\(\.\.\., axis=k\)"),
        (lambda: te.compute((3,), lambda i: te.compute((4,), lambda j: A[i, j])[0]), "uses the index i"),
        (lambda: te.compute((3,), lambda i: i, requires=[te.var("n")]), "not a condition"),
        (lambda: te.compute((3,), lambda i: i, requires=[A(0, 0) > 0]), "uses a tensor's elements"),
        (lambda: te.scatter_add((2, 2), (3,), lambda i: i, lambda i: 1), "has rank 2, but is given 1 index"),
        (lambda: te.scatter_add((2,), (3,), lambda i: i, 1), "must be a function"),
        (lambda: te.callback((2,), [a], np.sort), "must be a tensor or a list of tensors"),
        (lambda: te.maximum(A, "1"), "expected tensors, arrays and numbers"),
        (lambda: operator.setitem(A, 0, 1), "cannot be changed"),
        (lambda: len(te.placeholder((te.var("n"),))), "no constant length"),
        (lambda: A.op.output(1), "has outputs 0 to 0"),
    ],
)
def test_a_senseless_definition_says_what_is_wrong(define, message):
    with pytest.raises(DefinitionError, match=message):
        define()


def test_a_negative_constant_size_is_refused():
    with pytest.raises(ShapeError, match=r"windows has shape \(-1,\)"):
        te.compute((3 - 5 + 1,), lambda i: i, name="windows")


def test_the_size_of_a_formula_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 100)
    with pytest.raises(DefinitionError, match="more than 100 operations"):
        te.compute((3,), lambda i: sum(A[i, 0] * term for term in range(50)))
