"""Loops whose trips are independent become axes, and those that accumulate become reductions. No other does."""

import numpy as np
import pytest

from tecomp import BoundsError
from tecomp.ir.control import Branch, Loop
from tests.control.programs import check, compiled
from tests.control.test_loops import random


def loops_left(ops):
    """Where every trip is regular."""
    found = [op for op in ops if isinstance(op, Branch | Loop)]
    return sum(isinstance(op, Loop) + loops_left(op.regions[0].operations) for op in found)


def each(f, count, array, change, start=0, step=1):
    return f.loop(start, count, step, lambda i, array: [change(i, array)], [array])[0]


def matrix_product(f, c, a, b):
    def cell(i, j, c):
        return each(f, a.shape[1], f.put(c, (i, j), 0.0), lambda k, c: f.put(c, (i, j), c[i, j] + a[i, k] * b[k, j]))

    return [each(f, c.shape[0], c, lambda i, c: each(f, c.shape[1], c, lambda j, c: cell(i, j, c)))]


def outer_products(f, c, a, b):
    return [each(f, a.shape[1], c, lambda k, c: c - a[:, k, None] * b[k])]


def windows(f, out, image, weights):
    def cell(i, j, out):
        return f.put(out, (i, j), (image[i : i + weights.shape[0], j : j + weights.shape[1]] * weights).sum())

    return [each(f, out.shape[0], out, lambda i, out: each(f, out.shape[1], out, lambda j, out: cell(i, j, out)))]


def elimination(f, a):
    def rows(k, a):
        return each(
            f, a.shape[0], a, lambda i, a: f.put(a, np.s_[i, k:], a[i, k:] - a[i, k] / a[k, k] * a[k, k:]), k + 1
        )

    return [each(f, a.shape[0], a, rows)]


def substitution(f, x, a):
    def row(i, x):
        return each(f, i, x, lambda j, x: f.put(x, i, x[i] - a[i, j] * x[j]))

    return [each(f, x.shape[0], x, row)]


def statistics(f, y, x):
    def step(i, y, total, largest):
        square = x[i] * x[i]
        return f.put(y, i, square + y[i]), square + total + 1, f.maximum(largest, x[i - 1])

    return f.loop(x.shape[0] - 1, 0, -2, step, [y, f.value(0.5), f.value(0.0)])


def periodic(f, y, x):
    return [each(f, y.shape[0], y, lambda i, y: f.put(y, i, x[i] - x[i - 1]))]


def unread_state(f, y, x):
    def step(i, y, last, before):
        return f.put(y, i, x[i] * 2), last * x[i] + before, last

    return f.loop(0, x.shape[0], 1, step, [y, f.value(1.0), f.value(0.0)])[:1]


def prefix_sums(f, x):
    return [each(f, x.shape[0], x, lambda i, x: f.put(x, i, x[i] + x[i - 1]), 1)]


def shifted(f, x):
    return [each(f, x.shape[0] - 1, x, lambda i, x: f.put(f.put(x, i, x[i] * 2), i + 1, 1.0 - x[i + 1]))]


def transposed(f, a):
    return [each(f, a.shape[0], a, lambda i, a: f.put(a, i, a.T[i] + 1))]


def running_total(f, y, x):
    return f.loop(0, x.shape[0], 1, lambda i, y, total: [f.put(y, i, total), total + x[i]], [y, f.value(0.0)])


def horner(f, total, x):
    return [each(f, x.shape[0], total, lambda i, total: x[i] - total)]


def large_temporaries(f, y, a):
    return [each(f, y.shape[0], y, lambda i, y: f.put(y, i, ((a * y[i]) @ a).max()))]


CASES = {
    matrix_product: (0, lambda n: (random(n, n + 1), random(n, n + 2), random(n + 2, n + 1))),
    outer_products: (0, lambda n: (random(n, n + 1), random(n, n + 2), random(n + 2, n + 1))),
    windows: (0, lambda n: (random(n, n + 1), random(n + 2, n + 2), random(3, 2))),
    elimination: (1, lambda n: (random(n, n) + n * np.eye(n),)),
    substitution: (1, lambda n: (random(n), random(n, n))),
    statistics: (0, lambda n: (-random(n), random(n))),
    periodic: (0, lambda n: (-random(n), random(n))),
    unread_state: (0, lambda n: (-random(n), random(n))),
    prefix_sums: (1, lambda n: (random(n),)),
    shifted: (1, lambda n: (random(n),)),
    transposed: (1, lambda n: (random(n, n),)),
    running_total: (1, lambda n: (-random(n), random(n))),
    horner: (1, lambda n: (np.array(0.5), random(n))),
    large_temporaries: (1, lambda n: (random(n), random(3, 3))),
}


@pytest.mark.parametrize("program", CASES, ids=lambda program: program.__name__)
def test_a_loop_remains_only_where_its_trips_depend_on_each_other(program):
    (left, arguments), kernel = CASES[program], None
    for n in (19, 0, 1):
        kernel = check(program, *arguments(n), kernel=kernel, in_place=1)
    assert loops_left(kernel._contract.operations) == left


def test_three_scalar_loops_become_a_tiled_contraction():
    assert "packed" in compiled(matrix_product, *CASES[matrix_product][1](2), in_place=1).explain()


def test_a_trip_that_is_out_of_bounds_still_fails_after_those_before_it():
    kernel, y = compiled(periodic, random(3), random(3), in_place=1), np.zeros(5)
    with pytest.raises(BoundsError, match="i=3"):
        kernel(y, np.array([1.0, 2, 4]))
    assert y.tolist() == [-3, 1, 2, 0, 0]


def test_subscripts_that_wrap_and_slices_that_are_cut_short_take_the_loop():
    def program(f, y, x, shift):
        return [each(f, y.shape[0], y, lambda i, y: f.put(y, i + shift, x[i : i + 3].sum() + y[i + shift]))]

    kernel = check(program, random(5), random(7), 0, in_place=1)
    assert loops_left(kernel._contract.operations) == 0
    check(program, random(5), random(7), -2, kernel=kernel, in_place=1)
    check(program, random(5), random(4), 0, kernel=kernel, in_place=1)
