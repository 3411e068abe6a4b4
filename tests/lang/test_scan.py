import numpy as np
import pytest

from tecomp import DefinitionError, ShapeError, te
from tests.support.oracle import evaluate

m, n = te.var("m"), te.var("n")
X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n), name="state")
first = te.compute((1, n), lambda _, i: X[0, i], name="first")
update = te.compute((m, n), lambda t, i: state[t - 1, i] + X[t, i], name="update")
x = np.arange(12, dtype="float32").reshape(4, 3)


def test_a_cumulative_sum():
    np.testing.assert_array_equal(evaluate(te.scan(first, update, state, inputs=[X]), {X: x}), x.cumsum(0))


def test_several_states_and_stages_between_them():
    other = te.placeholder((m, n))
    doubled = te.compute((m, n), lambda t, i: 2 * other[t - 1, i])
    second = te.compute((m, n), lambda t, i: doubled[t, i] + update[t, i])
    sums, weighted = evaluate(te.scan([first, first], [update, second], [state, other]), {X: x})
    np.testing.assert_array_equal(sums, x.cumsum(0))
    assert weighted[:, 0].tolist() == [0, 3, 15, 48]


def test_an_update_may_read_any_earlier_step():
    steps = te.placeholder((8,), "int64")
    fibonacci = te.scan(te.compute((2,), lambda t: t), te.compute((8,), lambda t: steps[t - 1] + steps[t - 2]), steps)
    assert evaluate(fibonacci).tolist() == [0, 1, 1, 2, 3, 5, 8, 13]


def step(formula, shape=(m, n)):
    return te.compute(shape, formula, name="step")


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        ((first, [update, update], state), DefinitionError, "one init and one update for each"),
        (([first] * 2, [update] * 2, [state] * 2), DefinitionError, "twice"),
        ((x, update, state), DefinitionError, "the init of scan must be a tensor"),
        ((first, update, update), DefinitionError, "must come from te.placeholder"),
        ((first, te.placeholder((m, n)), state), DefinitionError, "must be a te.compute"),
        ((step(lambda t, i: 0, (1, n)), update, state), DefinitionError, "is int64 of rank 2, but its state"),
        ((step(lambda t, i: state[0, i], (1, n)), update, state), DefinitionError, "the init of scan depends on state"),
        ((first, step(lambda t, i: state[t, i]), state), DefinitionError, "only earlier steps"),
        ((first, step(lambda t, i: update[t - 1, i]), state), DefinitionError, "only its step t"),
        ((first, step(lambda t, i: state[t - 1, i], (m - 1, n)), state), ShapeError, "its state's shape"),
        ((step(lambda t, i: 0.0, (m + 1, n)), update, state), ShapeError, "the first steps"),
    ],
)
def test_a_senseless_scan_says_what_is_wrong(parts, error, message):
    with pytest.raises(error, match=message):
        te.scan(*parts)
