"""What a function reads from outside has its value at this call."""

import dataclasses
import functools
import types

import numpy as np
import pytest

import tecomp
from tests.python.alike import alike, assert_same, counted, floats, trace_count

X = floats(1, 10)
MODULE = """
import math, types
import numpy as np
gain, W, sizes, table = 2.0, np.ones(2), (1, 2), {"k": [3.0]}
space = types.SimpleNamespace(k=1.0)
def helper(x, by=1.0): return x * gain + by
class Base:
    rate = 4.0
    def scaled(self, x): return x * self.rate
class Layer(Base):
    def __init__(self): self.k = 3.0
    @property
    def twice(self): return self.k * 2
    def scaled(self, x): return super().scaled(x) + 1
layer = Layer()
"""


@pytest.mark.parametrize(
    ("result", "change"),
    [
        ("x * gain", "gain = 7.0"),
        ("x * gain", "gain = 7"),
        ("x * math.sqrt(gain)", "gain = 9.0"),
        ("x * W", "W = np.arange(2.0)"),
        ("x * W", "W = np.arange(6, dtype='int8').reshape(3, 2)"),
        ("x * (W * 2).sum()", "W += 1"),
        ("x * float(W[0])", "W[0] = 5"),
        ("x if W[0] > 1 else -x", "W[0] = 5"),
        ("x[: sizes[0]]", "sizes = (2, 2)"),
        ("x * table['k'][0]", "table['k'][0] = 5.0"),
        ("x * table.get('new', 1)", "table['new'] = 5"),
        ("x * len(table)", "table['new'] = 5"),
        ("x * sum(table['k'])", "table['k'].append(5.0)"),
        ("x * space.k", "space.k = 5.0"),
        ("x * getattr(space, 'new', 1)", "space.new = 5.0"),
        ("helper(x)", "gain = 7.0"),
        ("helper(x)", "def helper(x): return -x"),
        ("helper(x)", "helper.__defaults__ = (5.0,)"),
        ("helper(x)", "helper.__code__ = (lambda x, by: -x).__code__"),
        ("sum(map(helper, [x, x]))", "gain = 7.0"),
        ("sum([x * gain for _ in range(2)])", "gain = 7.0"),
        ("abs(x)", "abs = np.negative"),
        ("x * layer.k", "layer.k = 5.0"),
        ("x * layer.twice", "layer.k = 5.0"),
        ("layer.scaled(x)", "Base.rate = 5.0"),
        ("layer.scaled(x)", "layer.rate = 5.0"),
        ("layer.scaled(x)", "Layer.rate = 5.0"),
        ("layer.scaled(x)", "layer = Base()"),
        ("layer.scaled(x)", "Layer.scaled = lambda self, x: -x"),
        ("Layer().scaled(x)", "Base.rate = 5.0"),
        ("x * eval('gain')", "gain = 7.0"),
        ("x * globals()['gain']", "gain = 7.0"),
        ("x * globals().get('gain')", "gain = 7.0"),
        ("x * vars(layer)['k']", "layer.k = 5.0"),
    ],
)
@pytest.mark.parametrize("has_source", [True, False])
def test_a_change_outside_is_seen(result, change, has_source, tmp_path):
    text, file, scope = f"{MODULE}def f(x): return {result}\n", tmp_path / "module.py", {"__name__": "module"}
    if has_source:
        file.write_text(text)
    exec(compile(text, str(file), "exec"), scope)
    traced = tecomp.jit(scope["f"])
    before = traced(X)
    assert_same(traced(X), scope["f"](X))
    exec(change, scope)
    assert_same(traced(X), scope["f"](X))
    assert not np.array_equal(traced(X), before)


def test_a_closure_a_default_and_a_partial():
    level, default, box = 1.0, np.ones(2), types.SimpleNamespace(k=1.0)
    f = tecomp.jit(functools.partial(lambda box, x, w=default: x * level * w * box.k, box))
    assert f(X).tolist() == [1, 10]
    level, default[:], box.k = 2.0, 3, 5.0
    assert f(X).tolist() == [30, 300]


def test_a_librarys_method_that_is_bound_under_another_name():
    inverse = pytest.importorskip("mpmath").erfinv
    assert_same(tecomp.jit(lambda x: x * float(inverse(0.5)))(X), X * 0.4769362762044699)


def test_a_method_reads_and_assigns_attributes():
    class Momentum:
        def __init__(self):
            self.velocity, self.steps, self.rate = np.zeros(2), 0, 0.5

        def step(self, w, g):
            self.steps += 1
            self.velocity = 0.5 * self.velocity + g
            w -= self.rate / self.steps * self.velocity

    class Traced(Momentum):
        step = tecomp.jit(Momentum.step)

    (plain, traced), (u, v) = (Momentum(), Traced()), np.ones((2, 2))
    for turn in range(6):
        plain.rate = traced.rate = 0.5 + turn // 3
        plain.step(u, X), traced.step(v, X)
        assert_same((v, vars(traced)), (u, vars(plain)))
    assert trace_count(Traced.step) <= 3


def test_a_refilled_buffer():
    buffer = np.zeros(2)

    def f(x):
        t = 0
        for k in (1, 2, 3):
            buffer[:] = k
            t = t + x * buffer
        return t

    def local(x):
        t, buffer = 0, np.zeros(2)
        for k in (1, 2, 3):
            buffer[:] = k
            t = t + x * buffer
        return t

    assert tecomp.jit(f)(X).tolist() == tecomp.jit(local)(X).tolist() == [6, 60]
    assert buffer.tolist() == [3, 3]


def test_a_number_that_keeps_changing_stops_recompiling():
    rate = 1.0
    f = tecomp.jit(lambda x: x * (1 - rate**2))
    for rate in np.linspace(0, 1, 20).tolist():
        assert_same(f(X), X * (1 - rate**2))
    assert trace_count(f) == 2


@pytest.mark.parametrize("static", [(), "c"])
def test_equal_values_of_other_types_are_told_apart(static):
    @dataclasses.dataclass(frozen=True)
    class Config:
        k: float

    f = tecomp.jit(lambda x, c: x * c.k, static=static)
    assert [f(np.int8([100]), Config(k)).tolist() for k in (2, 2.0, 2)] == [[-56], [200.0], [-56]]
    assert f(np.int8([100]), Config(2.0)).dtype == "float64"


def test_a_container_among_the_arguments_is_changed_as_python_would():
    def step(state, g):
        state["w"] = state["w"] - g
        state["history"].append(g.sum())
        state["m"] += g

    alike(step, *[({"w": counted(n), "m": counted(n), "history": []}, counted(n)) for n in (2, 3)])


def test_work_on_a_captured_array_with_no_formula_runs_at_each_call():
    matrix = np.eye(2)

    def f(x):
        return np.linalg.matrix_power(np.linalg.pinv(matrix), 2) @ x

    traced = tecomp.jit(f)
    with pytest.warns(tecomp.PerformanceWarning, match="runs in Python"):
        traced(X)
    matrix *= 2
    assert_same(traced(X), X / 4)
    with pytest.raises(tecomp.DefinitionError, match=r"test_guards\.py:\d+.*pinv.*strict"):
        tecomp.jit(f, strict=True)(X)


def test_a_function_that_is_traced_again_and_again_warns_once():
    f = tecomp.jit(lambda x, k: x * len(str(k)))
    with pytest.warns(tecomp.PerformanceWarning, match="traced") as caught:
        results = [f(X, 10**k)[0] for k in range(12)]
    assert (len(caught), results) == (1, list(range(1, 13)))


def test_a_traced_value_has_no_meaning_after_its_trace():
    kept = []
    tecomp.jit(lambda x: kept.append(x * 2))(X)
    with pytest.raises(tecomp.DefinitionError, match="return it"):
        kept[0] + 1
