import numpy as np
import pytest

from tecomp import DefinitionError, te
from tecomp.ir import limits
from tecomp.ir.expr import Reduce
from tecomp.ir.traverse import walk
from tests.support.oracle import evaluate


def reduced(formula, values, dtype="float32", start=0):
    A, k = te.placeholder((len(values),), dtype), te.reduce_axis((start, start + len(values)), "k")
    return evaluate(te.compute((), lambda: formula(A[k - start], k)), {A: np.array(values, dtype)})


@pytest.mark.parametrize(
    ("dtype", "total"),
    [("bool", "int64"), ("int8", "int64"), ("uint16", "uint64"), ("int32", "int32"), ("float16", "float16")],
)
def test_only_sums_and_products_of_narrow_integers_widen(dtype, total):
    assert reduced(te.sum, [1, 1], dtype).dtype == reduced(te.prod, [1, 1], dtype).dtype == total
    assert reduced(te.min, [1, 1], dtype).dtype == reduced(te.max, [1, 1], dtype).dtype == dtype


def test_half_floats_accumulate_in_float32():
    assert reduced(te.sum, [1] * 5000, "float16") == 5000


def test_an_empty_range_gives_the_identity():
    got = [reduced(kind, []) for kind in (te.sum, te.prod, te.min, te.max, te.argmin, te.argmax)]
    assert got == [0, 1, np.inf, -np.inf, -1, -1]
    assert reduced(te.max, [], "int8") == -128


def test_where_filters_and_init_starts():
    assert reduced(lambda x, k: te.sum(x, axis=k, where=k < 2), [1, 2, 4, 8]) == 3
    assert reduced(lambda x, k: te.sum(x, k, x > 1, 100), [1, 2, 4, 8]) == 114
    assert reduced(lambda x, k: te.max(x, k, k < 3, 0), [-1, 2, 4, 8]) == 4
    assert reduced(lambda x, k: te.min(x, axis=[k], init=-0.5), [1, 2]) == -0.5


def test_argmax_gives_the_axis_value_of_the_first_nan_or_maximum():
    assert reduced(te.argmax, [1, 5, 5, 2], start=-3) == -2
    assert reduced(te.argmin, [1, 0, np.nan, np.nan], start=10) == 12
    assert reduced(lambda x, k: te.argmax(x, k, where=x > 9), [1, 5], start=10) == -1
    assert [reduced(lambda x, k, least=least: te.argmax(x, k, init=least), [1, 5]) for least in (5, 6)] == [1, -1]


def test_a_sum_of_weak_values_stays_weak():
    got = reduced(lambda x, k: te.sum(x, k) / te.sum(1, k), [1, 2, 6])
    assert (got.dtype, got) == ("float32", 3)


def test_reductions_nest_and_may_share_an_axis():
    values = [1, 2, 4, 9]
    assert reduced(lambda x, k: te.sum((x - te.sum(x, k) / 4) ** 2, k) / 4, values) == np.var(values)


def test_an_inner_reduction_never_binds_the_index_of_an_outer_one():
    A, k = te.placeholder((4,)), te.reduce_axis((0, 4))
    formula = te.sum(A[k] - te.max(A[k] * te.min(A[k], k), k), k).node
    bound = [node.ranges[0].var for node in walk(formula) if isinstance(node, Reduce)]
    assert len(set(bound)) == 3 and bound[-1] is k.node


def test_a_bound_may_use_another_axis_listed_after_it():
    j = te.reduce_axis((0, 4))
    k = te.reduce_axis((0, j))
    assert evaluate(te.compute((), lambda: te.sum(1, axis=(k, j)))) == 6


def test_no_axes_reduce_one_value():
    assert evaluate(te.compute((3,), lambda i: te.sum(i, axis=[], where=i != 1, init=10))).tolist() == [10, 10, 12]


def test_bounds_may_come_from_data():
    starts, values = te.placeholder((4,), "int32"), te.placeholder((5,))

    def row(i):
        e = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[e], axis=e)

    arrays = {starts: np.array([0, 2, 2, 5], "int32"), values: np.arange(5, dtype="float32")}
    assert evaluate(te.compute((3,), row), arrays).tolist() == [1, 0, 9]


def test_max_of_values_is_elementwise():
    assert evaluate(te.compute((3, 2), lambda i, j: te.max(i, j, 1) * te.min(i, 1))).tolist() == [
        [0, 0],
        [1, 1],
        [2, 2],
    ]


def test_a_users_reducer_takes_one_value_or_a_tuple():
    product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype))
    assert reduced(lambda x, k: product(x, axis=k, where=k > 0, init=2), [9, 3, 4], "float16") == 24

    def combine(a, b):
        return te.if_then_else(a[1] >= b[1], a[0], b[0]), te.max(a[1], b[1])

    best = te.comm_reducer(combine, lambda index, value: (te.const(-1, "int32"), te.min_value(value)))
    position, value = reduced(lambda x, k: best((k.var, x), axis=k), [3, 8, 1])
    assert (position.dtype, position, value.dtype, value) == ("int64", 1, "float32", 8)


A, r = te.placeholder((4,), "int32", name="A"), te.reduce_axis((0, 4), "r")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda i: te.reduce_axis(4), r"a pair \(lo, hi\)"),
        (lambda i: te.reduce_axis((0, 4.0)), "a bound of r must be an integer"),
        (lambda i: te.sum(A[r], axis=0), "must come from te.reduce_axis"),
        (lambda i: te.max(A[i], axis=i), "must come from te.reduce_axis"),
        (lambda i: te.max(A[r]), "must come from te.reduce_axis"),
        (lambda i: te.max(A[r], r, axis=r), "either"),
        (lambda i: te.sum(A, axis=r), "A is a whole tensor"),
        (lambda i: te.sum(A[r], axis=[r, r]), "an axis twice"),
        (lambda i: te.argmax(A[r], axis=[r, te.reduce_axis((0, 2))]), "takes one axis"),
        (lambda i: te.sum(A[r], axis=r, init=0.5), "the reduction is over int32"),
        (lambda i: te.sum(A[r], axis=r, init=A[r]), "uses the index r"),
        (lambda i: te.comm_reducer(lambda a, b: (a + b) / 2, lambda t: 0)(A[r], r), "the reduction is over int32"),
        (lambda i: te.comm_reducer(lambda a, b: a + b + A[0], lambda t: 0)(A[r], r), "may not read tensors"),
        (lambda i: te.comm_reducer(lambda a, b: a[0], lambda s, t: (0, 0))((r, r), r), "has 1 values"),
        (lambda i: te.comm_reducer(lambda a, b: a, lambda: 0)(A[r], r), "must take 1 argument"),
    ],
)
def test_a_senseless_reduction_says_what_is_wrong(formula, message):
    with pytest.raises(DefinitionError, match=message):
        te.compute((4,), formula)


def test_nesting_is_limited():
    value = A(0)
    for _ in range(limits.MAX_REDUCTION_NESTING):
        value = te.sum(value, r)
    with pytest.raises(DefinitionError, match=f"more than {limits.MAX_REDUCTION_NESTING} reductions"):
        te.sum(value, r)
