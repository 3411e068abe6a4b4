"""A stencil that writes into the array that it reads takes turns with a second array, and copies nothing."""

import numpy as np
import pytest

from tests.python.alike import alike


def fixed_margins(u, steps):
    for t in range(steps):
        u[1:-1, 2:] = (u[:-2, 2:] + u[2:, :-2]) / 2 + t


def changing_margins(u, steps):
    for _ in range(steps):
        old = u.copy()
        u[2:-1, 1:-1] += (old[:-3, :-2] - old[3:, 2:]) / 2
        u[:, 0] = old[:, -2] + old[:, 0]
        u[1] = u[2] - u[1]
        u[-1, -1] = u[0, 0]


def until_it_settles(u, steps):
    for t in range(steps):
        old = u.copy()
        u[1:] = (u[:-1] + u[1:]) / 2
        if abs(u - old).max() < 0.2:
            return t
    return -1


def two_fields(u, steps):
    v = u * 2
    for _ in range(steps):
        u[1:-1] = u[2:] - v[:-2] / 4
        v[:, 1:] = v[:, :-1] / 2 + u[:, 1:]
    return v


def grid(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize("function", [fixed_margins, changing_margins, until_it_settles, two_fields])
def test_any_number_of_sweeps_is_right(function):
    alike(function, *[(grid(9, 11), steps) for steps in (4, 0, 1, 7)], (grid(3, 2), 2))


def test_a_sweep_is_one_pass_over_the_array():
    profile = alike(fixed_margins).profile(grid(40, 40), 100)
    assert 100 <= sum(group.calls for group in profile.groups) < 105
