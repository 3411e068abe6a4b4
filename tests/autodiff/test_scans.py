"""Gradients of recurrences."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tests.autodiff.checks import check, real

steps, n = te.var("steps"), te.var("n")
X, W, first = real(steps, n), real(n, n, name="W"), real(1, n, name="first")
state, second = real(steps, n, name="state"), real(steps, n, name="second")
k = te.reduce_axis((0, n), name="k")
SIZES = {steps: 5, n: 3}


def step(formula):
    return te.compute((steps, n), formula)


def history(t, i):
    earlier = te.reduce_axis((0, t))
    return te.sum(state[earlier, i] * X[t - earlier, i], axis=earlier) / t


UPDATES = {
    "cumulative sum": lambda t, i: state[t - 1, i] + X[t, i],
    "recurrent layer": lambda t, i: te.tanh(te.sum(state[t - 1, k] * W[k, i], axis=k) - X[t, i]),
    "best path": lambda t, i: te.max(state[t - 1, k] + W[k, i], axis=k) + X[t, i],
    "two reductions": lambda t, i: te.sum(state[t - 1, k] * W[k, i], axis=k) / te.sum(state[t - 1, k], axis=k),
    "product": lambda t, i: te.prod(te.sin(state[t - 1, k] + W[k, i]), axis=k),
    "stencil": lambda t, i: state[t - 1, (i + 1) % n] * X[t, i] - state[t - 1, te.maximum(i - 1, 0)],
    "first step": lambda t, i: te.sin(te.sum(state[0, k], axis=k)) * state[t // 2, i],
    "guarded lag": lambda t, i: state[t - 1, i] * te.if_then_else(t >= 3, state[t - 3, i], X[t, i]),
    "whole history": history,
    "no state": lambda t, i: X[t, i] * X[t - 1, i],
}


@pytest.mark.parametrize("name", UPDATES)
def test_recurrence(name):
    check(te.scan(first, step(UPDATES[name]), state), [X, W, first], SIZES)


@pytest.mark.parametrize("count", [1, 2])
def test_few_steps(count):
    check(te.scan(first, step(UPDATES["recurrent layer"]), state), [X, W, first], {steps: count, n: 2})


def test_a_second_derivative():
    output = te.scan(first, step(UPDATES["recurrent layer"]), state)
    check(te.gradient(output, [W])[0], [W], SIZES, {X: np.eye(5, 3), first: [[0.1, -0.2, 0.3]]})


def test_an_init_of_two_steps():
    init = te.compute((2, n), lambda t, i: X[t, i] * first[0, i])
    check(te.scan(init, step(lambda t, i: state[t - 1, i] * X[t, i] - state[t - 2, i]), state), [X, first], SIZES)


def test_a_cell_of_several_stages_and_states():
    mixed = step(lambda t, i: te.sum(state[t - 1, k] * W[k, i], axis=k) + X[t, i])
    memory = step(lambda t, i: te.sigmoid(mixed[t, i]) * second[t - 1, i] + te.tanh(mixed[t, i] - 2))
    shown = step(lambda t, i: te.tanh(memory[t, i]) * te.sigmoid(mixed[t, n - 1 - i]))
    hidden, cells = te.scan([first, first * 2], [shown, memory], [state, second])
    check(hidden[-1], [X, W, first], SIZES)
    check(hidden * cells, [X, W, first], SIZES)


def test_an_integer_state_and_indices_from_data():
    best = te.placeholder((steps, n), "int64", name="best")
    choice = step(lambda t, i: te.argmax(state[t - 1, k] * W[k, i], axis=k))
    update = step(lambda t, i: state[t - 1, choice[t, i]] * X[t, best[t - 1, i]])
    scores, _ = te.scan([first, ops.zeros((1, n), "int64")], [update, choice], [state, best])
    check(scores, [X, first], SIZES, {W: np.random.default_rng(1).random((3, 3))})


@pytest.mark.parametrize("count", [0, 1, 6])
def test_cumsum(count):
    check(ops.cumsum(X * X, axis=0) * ops.cumsum(X, axis=1), [X], {steps: count, n: 3})


def test_a_stage_inside_the_cell_has_no_gradient():
    inner = step(lambda t, i: state[t - 1, i] * 2)
    output = te.scan(first, step(lambda t, i: inner[t, i] + 1), state)
    for hidden in (inner, state):
        with pytest.raises(tecomp.GradientError, match="one step at a time"):
            te.gradient(output, [hidden])
