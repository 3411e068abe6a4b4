"""Arrays whose axes follow each other in memory in any order, and transpositions with short sides."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import ops, te
from tecomp.compiler import variants
from tests.support.guard import ENDS, guarded
from tests.support.targets import WIDTHS


def numbers(*shape):
    return np.random.default_rng(0).integers(-99, 99, shape).astype("float32")


def placeholder(rank):
    return te.placeholder([te.var(f"n{axis}") for axis in range(rank)])


def test_code_for_dense_axes_is_not_used_where_they_have_gaps():
    A = placeholder(3)
    kernel = tecomp.build([A, ops.sum(A), A + 1])
    whole = numbers(5, 6, 7)
    for order, cut in itertools.product([(2, 1, 0), (1, 2, 0), (1, 0, 2)], [np.s_[:], np.s_[:, :4], np.s_[..., :3]]):
        a = guarded(whole)[cut].transpose(order)
        total, result = kernel(a)
        assert total == a.sum()
        assert_array_equal(result, a + 1)


def test_the_loops_over_a_fortran_array_merge_at_every_size(monkeypatch):
    plans, plan = [], variants.plan
    monkeypatch.setattr(variants, "cached_variant", lambda *args: args[-1]())
    monkeypatch.setattr(variants, "plan", lambda *args: plans.append(plan(*args)) or plans[-1])
    A = placeholder(2)
    kernel = tecomp.build([A, ops.min(A)])
    for shape in [(3, 501), (7, 303), (5, 401)]:
        a = guarded(numbers(*shape), strides="F")
        assert kernel(a) == a.min()
    (only,) = plans
    assert "fuse" in [step.directive for step in only.schedule.steps]


@pytest.mark.parametrize("target", WIDTHS)
def test_a_fortran_array_with_short_ends_is_transposed(target):
    A = placeholder(4)
    B = te.placeholder((A.shape[3],))
    kernel = tecomp.build([A, B, A + B], target=target)
    for shape, end in zip([(2, 73, 4, 5), (5, 47, 3, 69), (70, 25, 3, 2)], itertools.cycle(ENDS)):
        a, b = numbers(*shape), numbers(shape[3])
        assert_array_equal(kernel(guarded(a, end, "F"), guarded(b, end)), a + b)
