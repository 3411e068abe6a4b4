"""`explain`, `profile` and `kernel` of jit functions, and `Kernel.profile`. No test here judges a time."""

import pickle
from xml.dom import minidom

import numpy as np
import pytest

import tecomp
from tecomp import te

WEIGHTS = np.arange(12.0).reshape(3, 4)


def texts(row):
    return [line.text for line in row.lines]


def diffuse(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += 2 * rate * (u[:-2] - 2 * u[1:-1] + u[2:])


def test_a_profile_counts_the_work_of_a_matmul():
    (row,) = tecomp.jit(lambda a, b: a @ b).profile(np.ones((40, 50)), np.ones((50, 60))).groups
    assert row.calls == 1 and row.seconds > 0
    assert row.gflop_per_s * 1e9 * row.seconds == pytest.approx(2 * 40 * 50 * 60)
    assert row.gb_per_s * 1e9 * row.seconds == pytest.approx(8 * (40 * 50 + 50 * 60 + 40 * 60))
    assert row.limit in ("arithmetic", "memory") and 0 < row.efficiency <= 1


def test_a_profile_counts_only_the_part_of_an_array_that_is_touched():
    def scale_row(x):
        x[3] = x[5] * 2

    rows = tecomp.jit(scale_row).profile(np.ones((100, 70))).groups
    assert sum(row.gb_per_s * 1e9 * row.seconds for row in rows) == pytest.approx(2 * 8 * 70)


def test_a_profile_names_the_lines_of_each_group_and_counts_its_calls():
    def iterate(a, x, steps):
        for _ in range(steps):
            x = np.tanh(a @ x)
        return x.sum()

    found = tecomp.jit(iterate).profile(np.eye(64), np.ones((64, 64)), 7)
    assert [row.seconds for row in found.groups] == sorted([row.seconds for row in found.groups], reverse=True)
    assert found.seconds == sum(row.seconds for row in found.groups)
    assert sum(row.calls for row in found.groups if "x = np.tanh(a @ x)" in texts(row)) >= 7
    assert [row.calls for row in found.groups if texts(row) == ["return x.sum()"]] == [1]
    assert "x = np.tanh(a @ x)" in repr(found)


def test_small_steps_are_one_group_with_their_loop():
    def smooth(x):
        for i in range(1, len(x)):
            x[i] = 0.5 * (x[i] + x[i - 1])

    found = tecomp.jit(smooth).profile(np.ones(1001))
    (row,) = found.groups
    assert row.name == "loop" and texts(row) == ["for i in range(1, len(x)):", "x[i] = 0.5 * (x[i] + x[i - 1])"]
    assert row.gflop_per_s * 1e9 * row.seconds == pytest.approx(2000)
    (note,) = found.notes
    assert note.startswith(f"{row.lines[0]}: this loop is sequential") and note.endswith(f"at {row.lines[1]}")


def test_a_loop_that_becomes_an_axis_has_no_note():
    def double(x, y):
        for i in range(len(x)):
            y[i] = 2 * x[i]

    assert "sequential" not in tecomp.jit(double).explain(np.ones(5), np.ones(5))


def test_a_loop_that_a_condition_ends_says_so():
    def halve(x):
        while x.sum() > 1:
            x = x / 2
        return x

    assert "this loop is sequential, since a condition ends it" in tecomp.jit(halve).explain(np.ones(5))


def test_looking_at_a_function_changes_nothing():
    state = {"calls": 0.0}

    def step(u):
        diffuse(u, 0.1, 3)
        state["calls"] = state["calls"] + u[0]

    f, u = tecomp.jit(step), np.arange(1.0, 7) ** 2
    for _ in range(2):  # the second time, a trace is there
        f.profile(u), f.explain(u)
    assert u.tolist() == [1, 4, 9, 16, 25, 36] and state == {"calls": 0}
    f(u)
    assert state == {"calls": 1}


def test_a_stage_in_python_is_shown():
    f = tecomp.jit(lambda x: np.fft.fft(x * 2).real)
    with pytest.warns(tecomp.PerformanceWarning):
        found = f.profile(np.ones(8))
    assert "np.fft.fft, in Python" in [row.name for row in found.groups]
    assert "np.fft.fft has no formula" in found.notes[0] and found.notes[0] in f.explain(np.ones(8))


def test_a_profile_raises_what_the_call_would():
    with pytest.raises(tecomp.BoundsError):
        tecomp.jit(lambda x, at: x[at]).profile(np.ones(4), np.array([1, 9]))
    with pytest.raises(tecomp.ShapeError):
        tecomp.jit(lambda x, y: x + y).profile(np.ones(4), np.ones(5))
    with pytest.raises(tecomp.ArgumentError, match="real arrays"):
        tecomp.jit(lambda x: x).profile(te.placeholder((3,)))


def test_a_size_of_one_that_must_broadcast_has_its_own_profile():
    assert tecomp.jit(lambda x, y: x[1:] + y).profile(np.ones(2), np.ones(5)).groups


def test_a_kernel_takes_any_layout_and_leaves_its_output_alone():
    a = te.placeholder((te.var("m"), te.var("n")), name="<a>")
    kernel = tecomp.build([a, te.compute(a.shape, lambda i, j: a[i, j] + 1, name="<b>")])
    out = np.zeros((30, 20), "float32")
    found = kernel.profile(np.ones((20, 60), "float32")[:, ::2].T, out)
    assert [row.name for row in found.groups] == ["<b>"] and not out.any()
    assert "&lt;b&gt;" in found._repr_html_() and minidom.parseString(found._repr_html_())


def test_an_explanation_is_text_with_a_view():
    found = tecomp.jit(diffuse).explain(np.ones(9), 0.1, 3)
    assert isinstance(found, str) and repr(found) == found and "<svg" in found._repr_html_()
    assert pickle.loads(pickle.dumps(found)) == found


def test_a_kernel_takes_the_arguments_in_order_and_survives_a_pickle_and_an_export(tmp_path):
    kernel = tecomp.jit(diffuse).kernel(np.ones(9), 0.1, 3)
    kernel.export_library(tmp_path / "diffuse.tar")
    for each in (kernel, pickle.loads(pickle.dumps(kernel)), tecomp.load_module(tmp_path / "diffuse.tar")):
        got, expected = np.arange(20.0) ** 3, np.arange(20.0) ** 3
        each(got, 0.05, 7), diffuse(expected, 0.05, 7)
        np.testing.assert_allclose(got, expected)


def test_a_kernel_holds_what_was_captured_or_static():
    def layer(batch, axis, scale):
        return {"sum": (batch["x"] @ WEIGHTS).sum(axis) * scale, "same": batch["x"]}

    kernel = tecomp.jit(layer, static="axis").kernel({"x": np.ones((5, 3))}, 1, np.float64(2))
    x = np.arange(3.0).reshape(1, 3)
    total, same = pickle.loads(pickle.dumps(kernel))(x, np.float64(3))
    assert total.tolist() == ((x @ WEIGHTS).sum(1) * 3).tolist() and same.tolist() == x.tolist()


def positive(x):
    if x[0] < 0:
        raise ValueError("negative {start}")
    return x * 2


@pytest.mark.parametrize("route", ["kernel", "tensors"])
def test_an_exception_that_data_causes_is_not_lost_in_a_kernel(route):
    f, x = tecomp.jit(positive), te.placeholder((te.var("n"),), "float64")
    kernel = f.kernel(np.ones(3)) if route == "kernel" else tecomp.build([x, f(x)])
    assert kernel(np.array([1.0, -2])).tolist() == [2, -4]
    with pytest.raises(tecomp.ShapeError, match=r"raises ValueError: negative \{start\}"):
        kernel(np.array([-1.0, 2]))


def test_what_needs_python_has_no_kernel():
    rng, seen = np.random.default_rng(0), {}

    def remember(x):
        seen["x"] = x + 1

    with pytest.raises(tecomp.DefinitionError, match="draws random numbers"):
        tecomp.jit(lambda x: x + rng.random(3)).kernel(np.ones(3))
    with pytest.raises(tecomp.DefinitionError, match="assigns to"):
        tecomp.jit(remember).kernel(np.ones(3))
    assert not seen
