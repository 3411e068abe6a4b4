import random

import numpy as np
import pytest

import tecomp
from tests.python.alike import assert_same, counted, trace_count

generator, legacy = np.random.default_rng(), np.random.RandomState()


def seed():
    generator.bit_generator.state = np.random.default_rng(1).bit_generator.state
    legacy.seed(2), np.random.seed(3), random.seed(4)


def shuffled(x):
    generator.shuffle(x)
    return x


def reseeded(x):
    np.random.seed(0)
    return x + np.random.rand(len(x)) + generator.random()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.rand(2).sum(),
        lambda x: x + np.random.randn(*x.shape),
        lambda x: x * (generator.random(x.shape) < 0.5) + generator.normal(),
        lambda x: [generator.random(), x + generator.random()][1],
        lambda x: x + legacy.uniform(0, 1, len(x)),
        lambda x: x + random.random() * random.randint(1, 9),
        lambda x: x[generator.integers(0, len(x), 4)],
        lambda x: generator.permutation(x),
        lambda x: x[generator.random(len(x)) < 0.15],
        lambda x: generator.choice(x, 4),
        lambda x: x + np.random.default_rng(5).random(len(x)) + generator.random(),
        shuffled,
        reseeded,
    ],
)
def test_draws_are_new_at_each_call_and_the_plain_functions(function):
    traced, results = tecomp.jit(function), []
    for each in (function, traced):
        seed()
        results.append([each(counted(n)) for n in (9, 9, 9, 12)] + [generator.random(), np.random.rand()])
    assert_same(results[1], results[0])
    assert not np.array_equal(results[1][0], results[1][1])
    assert trace_count(traced) == 1


def walk(x):
    for i in range(len(x)):
        if x[i] > 2 and generator.random() < 0.5:
            x[i] = np.random.normal(x[i])
    return x + generator.random(len(x)) + random.random()


def test_draws_in_a_loop_are_made_in_turn():
    traced, results = tecomp.jit(walk), []
    with pytest.warns(tecomp.PerformanceWarning, match="random draw"):
        for each in (walk, traced):
            seed()
            results.append([each(counted(n)) for n in (9, 9, 300)] + [generator.random(), np.random.rand()])
    assert_same(results[1], results[0])
    assert trace_count(traced) == 1


def test_a_draw_of_an_abandoned_trace_is_not_taken_for_another():
    def f(x):
        return generator.random(len(x[1::2].squeeze()))

    seed()
    with pytest.raises(tecomp.DefinitionError, match="other arguments"):
        tecomp.jit(f)(counted(2, 6))


def test_a_generator_as_an_argument():
    f = tecomp.jit(lambda x, rng: x + rng.random(x.shape))
    for start in range(2):
        assert_same(f(counted(3), np.random.default_rng(start)), counted(3) + np.random.default_rng(start).random(3))


def test_a_branch_on_a_draw_is_traced_at_each_call():
    def f(x):
        return x if generator.random() < 0.5 else -x

    seed()
    wanted, traced = [f(counted(2)) for _ in range(6)], tecomp.jit(f)
    seed()
    with pytest.warns(tecomp.PerformanceWarning, match="each call"):
        assert_same([traced(counted(2)) for _ in range(6)], wanted)


def test_an_iterator_advances_once_a_call():
    source = iter(range(10))
    f = tecomp.jit(lambda x: x * next(source))
    assert [f(counted(2))[0] for _ in range(4)] == [0, 1, 2, 3]
