import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import te

m, n = te.var("m"), te.var("n")
A = te.placeholder((m, n), name="A")
VALUES = np.array([[3, 1, 2], [0, -1, 5]], "float32")


def through(function):
    return tecomp.build([A, te.callback((m, n), [A + 1], function, dtype="float32", name="python") * 2])


@pytest.mark.parametrize("values", [VALUES, VALUES.T, VALUES[::-1, ::2], VALUES[:0]])
def test_callbacks_run_between_compiled_stages(values):
    ordered = te.callback((m, n), [A], np.sort, dtype="float32")
    total = te.callback((), [ordered * 2, A], lambda x, y: np.complex128(x[:, :1].sum() + 1j * y.sum()), "complex128")
    kernel = tecomp.build([A, ordered, total])
    for _ in range(2):
        first, second = kernel(values)
        assert_array_equal(first, np.sort(values))
        assert second == 2 * first[:, :1].sum() + 1j * values.sum()


def test_a_function_may_keep_and_change_its_arguments():
    kept, values = [], VALUES.copy()

    def negate(x):
        kept.append(x)
        return np.negative(x, out=x)

    assert_array_equal(tecomp.build([A, te.callback((m, n), [A], negate, dtype="float32")])(values), -VALUES)
    assert_array_equal(values, VALUES)
    assert_array_equal(kept[0], -VALUES)


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), KeyboardInterrupt()])
def test_an_exception_reaches_the_caller(error):
    def fail(x):
        raise error

    with pytest.raises(type(error)) as caught:
        through(fail)(VALUES)
    assert caught.value is error


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[0], tecomp.ShapeError, r"python .* shape \(2, 3\), but gave shape \(3,\)"),
        (lambda x: x.astype("float64"), tecomp.ArgumentError, "float32, but gave one of float64"),
        (lambda x: None, tecomp.ArgumentError, "but gave NoneType"),
    ],
)
def test_a_wrong_result_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        through(function)(VALUES)


def test_a_callback_may_build_and_call_kernels():
    assert_array_equal(through(lambda x: through(np.negative)(x))(VALUES), (VALUES + 2) * -4)


def test_a_cached_kernel_runs_its_own_function():
    assert_array_equal(through(np.negative)(VALUES), (VALUES + 1) * -2)
    assert_array_equal(through(np.square)(VALUES), (VALUES + 1) ** 2 * 2)


def test_a_warm_call_with_a_callback_is_checked_natively(monkeypatch):
    kernel = through(np.negative)
    kernel(VALUES)
    monkeypatch.setattr(type(kernel._contract), "bind", None)
    assert_array_equal(kernel(VALUES[:1]), -2 * (VALUES[:1] + 1))
    out = np.empty_like(VALUES)
    monkeypatch.undo()
    assert kernel(VALUES, out) is kernel(VALUES, out) is None
    assert_array_equal(out, -2 * (VALUES + 1))
