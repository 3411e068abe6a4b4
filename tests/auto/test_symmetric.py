"""Contractions of an array with itself, of which half is computed."""

import numpy as np
import pytest

import tecomp
from tests.support.trial import threads

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "is_symmetric"),
    [
        (lambda a: a.T @ a, True),
        (lambda a: (a.T @ a) * np.arange(a.shape[1]), True),
        (lambda a: np.abs(a.T[:, None] - a.T[None]).sum(-1), True),
        (lambda a: (a.T[:, None] - a.T[None]).max(-1), False),
        (lambda a: a.T @ a[::-1], False),
    ],
)
def test_half_is_computed_only_where_the_other_half_is_the_same(function, is_symmetric):
    compiled = tecomp.jit(function)
    for shape in [(5, 3), (70, 401), (300, 530)]:
        a = RNG.integers(-9, 9, shape).astype("float64")
        with threads(3):
            np.testing.assert_array_equal(compiled(a), function(a))
    assert (".half" in compiled.explain(a)) == is_symmetric
