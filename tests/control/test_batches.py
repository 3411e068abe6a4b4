"""Products of a steady matrix and a trip's vector are computed for many trips at once."""

import numpy as np
import pytest

from tecomp import BoundsError
from tecomp.transforms.axes import batches
from tests.control.programs import check, compiled
from tests.control.test_axes import each
from tests.control.test_loops import random


def recurrence(f, h, x, w):
    return [each(f, x.shape[0], h, lambda t, h: 0.5 * h + w @ x[t] + h @ w / 100)]


def backwards(f, h, x, w):
    return [each(f, -1, h, lambda t, h: h * 0.9 + ((w - x[t]) ** 2).sum(1), x.shape[0] - 1, -1)]


def upper_triangle(f, c, x, w):
    def row(i, c):
        products = x[:, i] @ x[:, i + 1 :] / 3
        return f.put(f.put(c, np.s_[i, i + 1 :], products), np.s_[i + 1 :, i], products)

    return [each(f, c.shape[0], c, row)]


def lower_triangle(f, c, x, w):
    return [each(f, 0, c, lambda i, c: f.put(c, np.s_[i, :i], w[:i] @ x[i] + c[i - 1, :i]), c.shape[0] - 1, -1)]


def band(f, h, x, w):
    return [each(f, w.shape[0] - 3, h, lambda i, h: f.put(h, np.s_[:4], h[:4] / 2 + w[i : i + 4] @ x[i - 1]), 1)]


def changing_matrix(f, c, x, w):
    return [each(f, c.shape[0], c, lambda i, c: f.put(c, i, c @ x[i] / 50))]


def two_moving_operands(f, h, x, w):
    return [each(f, w.shape[0] - 3, h, lambda i, h: f.put(h, np.s_[:4], h[:4] / 2 + (w[i : i + 4] * x[:4]) @ x[i]))]


CASES = {  # the rank of the carried array, and whether there are batches
    recurrence: (1, True),
    backwards: (1, True),
    upper_triangle: (2, True),
    lower_triangle: (2, True),
    band: (1, True),
    changing_matrix: (2, False),
    two_moving_operands: (1, False),
}


def has_batches(kernel, *arguments):
    return ".batch" in str(kernel.profile(*arguments))


@pytest.fixture
def small_batches(monkeypatch):
    for name, value in {"_BATCH": 3, "_LEAST_TERMS": 2, "_LEAST_TRIPS": 2}.items():
        monkeypatch.setattr(batches, name, value)


@pytest.mark.parametrize("program", CASES, ids=lambda program: program.__name__)
def test_every_trip_gets_its_own_product(program, small_batches):
    (rank, batched), kernel = CASES[program], None
    for n in (4, 11):
        arguments = random(*[n] * rank), random(n, n), random(n, n) - 0.5
        kernel = check(program, *arguments, kernel=kernel, in_place=1)
    assert has_batches(kernel, *arguments) == batched


def test_only_long_loops_of_long_products_take_batches():
    kernel = compiled(recurrence, random(2), random(2, 2), random(2, 2), in_place=1)
    for trips, n, batched in [(200, 40, True), (3, 40, False), (200, 5, False), (0, 40, False)]:
        arguments = random(n), random(trips, n), random(n, n)
        assert has_batches(check(recurrence, *arguments, kernel=kernel, in_place=1), *arguments) == batched


def test_a_trip_that_is_out_of_bounds_fails_after_those_before_it(small_batches):
    def program(f, y, x, w):
        return [each(f, y.shape[0], y, lambda i, y: f.put(y, i, y[i - 1] + (w @ x[i]).max()))]

    y, x, w = np.zeros(7), np.ones((5, 3)), np.ones((2, 3))
    with pytest.raises(BoundsError, match="i=5"):
        compiled(program, y, x, w, in_place=1)(y, x, w)
    assert y.tolist() == [3, 6, 9, 12, 15, 0, 0]
