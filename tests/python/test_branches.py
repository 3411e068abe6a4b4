import numpy as np
import pytest

import tecomp
from tests.python.alike import alike, counted, defined, floats, trace_count

CALLS = [(floats(1, 2, 3), floats(1, 2, 3)), (floats(-1, 2, 9, 4), floats(5, 6, 7, 8)), (floats(0, 0), floats(-3, 1))]


@pytest.mark.parametrize(
    "source",
    [
        "return 1 if a.sum() == b.sum() else 0",
        "if a[0] > 0: a += b\nelif b[0] > 0: b *= 2\nelse: a[0] = b[0] = 7",
        "if a[0] > 0: return a * 2\nb += 1\nreturn b[0]",
        "c = a if a[0] > 0 else b\nc[1] = 99",
        "c = a + 1\nd = c if a[0] > 0 else b * 2\nd[1] = 99\nreturn c, d is c",
        "c = a[1:] if a[0] > 0 else b[:-1]\na[1] = 99\nreturn c",
        "c = np.zeros(2)\nif a[0] > 0: c[0] = 1\nreturn c",
        "return a[0] and b[0], a[0] or 'none', not a[0], 0 < a[0] < b[1] <= 6, bool(a[0])",
        "return max(a[0], 0), min(a[0], 0.5, b[0]), a.astype('float32') * max(a[0], 0)",
        "k = 2 if a[0] > 0 else 2.0\nreturn b.astype('int8') * k, isinstance(k, int)",
        "g = np.abs if a[0] > 0 else np.negative\nreturn g(b)",
        "if a[0] > 0: c = b * 2\nif a[0] > 0: a[:] = c",
        "i = int(b[0])\nreturn a[i] if 0 <= i < len(a) else -1.0",
        "return int(a[0]) in (0, 5), a[1] in b, a[0] not in [b[0], 0]",
        "return 1 / float(a[0]) if a[0] else 0.0",
        "with np.errstate(all='ignore'):\n  if a[0] > 0: return 1\nreturn 2",
        "try:\n  if a[0] > 0: return 1\nfinally:\n  b += 1\nreturn 2",
    ],
)
def test_one_trace_serves_both_ways(source):
    assert trace_count(alike(defined(source, "a, b"), *CALLS)) <= 2


def test_an_assertion_and_a_raise_depend_on_data():
    f = tecomp.jit(defined("assert x[0] > 0, 'first'\nif x[1] < 0:\n  raise KeyError(f'second {x}')\nreturn x"))
    assert f(floats(1, 2)).tolist() == [1, 2]
    for values, error, words in [((0, -1), AssertionError, "first"), ((1, -1), KeyError, "second")]:
        with pytest.raises(error, match=words):
            f(floats(*values))


def test_a_variable_that_one_arm_leaves_unassigned():
    f = tecomp.jit(defined("if x[0] > 0: y = x * 2\nreturn y"))
    assert f(floats(1, 2)).tolist() == [2, 4]
    with pytest.raises(UnboundLocalError):
        f(floats(0, 2))


def test_a_handler_is_never_skipped_in_silence():
    f = tecomp.jit(defined("try:\n  return 1 / float(x[0])\nexcept ZeroDivisionError:\n  return 0.0"))
    assert f(floats(2, 1)) == 0.5
    with pytest.raises(tecomp.DefinitionError, match="cannot catch"):
        f(floats(0, 1))


def test_a_recursion_on_data_is_refused():
    def descend(x, i):
        return i if x[i] > 0 else descend(x, i + 1)

    with pytest.raises(tecomp.DefinitionError, match="recursion"):
        tecomp.jit(descend)(counted(3), 0)


@pytest.mark.parametrize(
    "source",
    [
        "return x[x > 2]",
        "return x[x[:, 0] > 2, 1:] * 2",
        "return x[x > 2].sum(), x[x > 2].mean(), x[x > 2].max(), len(x[x > 2])",
        "y = x[x > 2]\ny[0] = 0\ny = y[y < 9] + 1\nx[0, : len(y[:2])] = y[:2]\nreturn y",
        "x[x > 2] = np.cumsum(x[x > 2])",
        "m = x[:, 0] > 2\nreturn x[m, np.arange(m.sum()) % 2]",
        "return x[x[0, 0] > 0], x[x[0, 0] < 0]",
        "return np.zeros(int(x[1, 1])), x[: int(x[0, 1])]",
        "for i in range(len(x)): x[i, 0] = x[x > i].mean()",
    ],
)
def test_sizes_that_data_decides(source):
    assert trace_count(alike(defined(source), (counted(3, 4),), (counted(5, 3),))) == 1


@pytest.mark.parametrize(
    "source", ["return x[x > 2].squeeze()", "for i in range(len(x)): x[i] = np.ones(i).squeeze().ndim"]
)
def test_a_rank_that_data_decides_is_an_error(source):
    with pytest.raises(tecomp.ShapeError, match="name the axes"):
        tecomp.jit(defined(source))(counted(3))


@pytest.mark.parametrize(
    "source",
    [
        "return np.fft.ifft(np.fft.fft(x * 2)).real + x",
        "return np.fft.rfft(x, axis=0)",
        "w, v = np.linalg.eigh(x @ x.T)\nreturn w[-1], abs(v[:, -1])",
        "for i in range(len(x)): x[i, : i + 2] = np.fft.fftshift(np.fft.fft(x[i, : i + 2])).real",
        "np.place(x, x > 3, [1.0, 2.0])",
        "np.arctan2.at(x, [0, 0], 2.0)",
    ],
)
def test_a_function_with_no_formula_is_a_stage(source):
    f = defined(source)
    assert trace_count(alike(f, (counted(3, 4),), (counted(5, 6),), strict=False)) == 1
    with pytest.raises(tecomp.DefinitionError, match="strict"):
        tecomp.jit(f, strict=True)(counted(3, 4))


@pytest.mark.filterwarnings("ignore::tecomp.PerformanceWarning")
@pytest.mark.parametrize("source", ["return np.trim_zeros(x)", "return x.strides", "return np.shares_memory(x, x)"])
def test_a_stage_that_would_differ_is_refused(source):
    with pytest.raises(tecomp.DefinitionError, match="outside"):
        tecomp.jit(defined(source))(floats(0, 1, 2))


@pytest.mark.filterwarnings("ignore::tecomp.PerformanceWarning")
def test_a_stage_raises_its_own_errors():
    with pytest.raises(np.linalg.LinAlgError):
        tecomp.jit(lambda x: np.linalg.tensorinv(x, 1))(np.zeros((2, 2)))
