"""Branches, loops and functions."""

import numpy as np
import pytest

import tecomp
from tests.onnx.models import agrees, floats, loaded, parsed, run

BRANCHES = """<
    then_branch = a () => (float[n] p) { p = Neg(x) },
    else_branch = b () => (float[m] q) { q = Concat <axis = 0> (x, x) }
>"""


def test_a_branch_on_an_input():
    proto = parsed(f"(float[n] x, bool flag) => (float[k] y) {{ y = If {BRANCHES} (flag) }}")
    agrees(proto, *[{"x": floats(3), "flag": np.array(flag)} for flag in (True, False, True)])


def test_a_branch_on_a_size():
    head = "(float[n] x) => (float[k] y) <int64 three = {3}>"
    proto = parsed(f"{head} {{ n = Size(x) flag = Less(n, three) y = If {BRANCHES} (flag) }}")
    agrees(proto, *[{"x": floats(n)} for n in (2, 5, 1, 3)])


def test_a_branch_on_data_is_compiled_once_and_runs_only_the_arm_that_is_taken():
    text = """(float[n] x, int64 at) => (float[n] y) <float zero = {0}> {
        total = ReduceSum <keepdims = 0> (x) flag = Less(total, zero)
        y = If <then_branch = a () => (p) { item = Gather(x, at) p = Mul(x, item) },
                else_branch = b () => (q) { q = Exp(x) }> (flag) }"""
    feeds = [{"x": np.float32(x), "at": np.array(at)} for x, at in [([-3, 1], 1), ([1, 2, 3], 99), ([-1], 0)]]
    assert "compiled again" not in agrees(parsed(text), *feeds).explain()


def test_a_loop_that_data_ends_is_compiled_once():
    text = """(float[n] x, int64 most) => (float[n] y, int64 trips)
    <bool yes = {1}, int64 one = {1}, int64 two = {2}, float top = {50}> {
        y, trips = Loop <body = b (int64 i, bool c, float[n] s, int64 k) => (bool d, float[n] t, int64 l) {
            odd = Mod(i, two) is_odd = Equal(odd, one)
            t = If <then_branch = a () => (p) { p = Add(s, s) }, else_branch = b () => (q) { q = Abs(s) }> (is_odd)
            peak = ReduceMax <keepdims = 0> (t) d = Less(peak, top) l = Add(i, one)
        }> (most, yes, x, one) }"""
    feeds = [{"x": floats(n) * 1e-30, "most": np.array(most)} for n, most in [(3, 1000), (100, 5), (2, 0)]]
    assert "compiled again" not in agrees(parsed(text), *feeds).explain()


def test_a_branch_on_data_whose_arms_differ_in_shape_is_refused():
    head = "(float[n] x, float[a,b] data) => (float[k] y)"
    model = loaded(f"{head} {{ top = ReduceMax <keepdims = 0> (data) flag = IsNaN(top) y = If {BRANCHES} (flag) }}")
    with pytest.raises(tecomp.DefinitionError, match="depends on the data in 'data'"):
        model.run(None, {"x": floats(3), "data": floats(2, 2)})


def test_a_loop_over_a_size_is_one_scan_for_any_number_of_trips():
    text = """(float[n,2] x, float[2] first) => (float[2] last, float[n,2] all) <int64 zero = {0}, bool yes = {1}> {
        shape = Shape(x) n = Gather(shape, zero)
        last, all = Loop <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] e) {
            d = Identity(c) item = Gather(x, i) sum = Add(s, item) t = Tanh(sum) e = Mul(t, s)
        }> (n, yes, first) }"""
    model = agrees(parsed(text), *[{"x": floats(n, 2), "first": floats(2)} for n in (3, 1000, 0)])
    assert "a loop over steps" in model.explain()


GROWING = """(float[n] x, int64 stop) => (float[m] y) <bool yes = {1}> {
    y = Loop <body = b (int64 i, bool c, float[k] s) => (bool d, float[j] t) {
        d = Less(i, stop) t = Concat <axis = 0> (s, x)
    }> ("", yes, x) }"""


def test_a_loop_that_ends_early_and_changes_a_shape_is_unrolled():
    agrees(parsed(GROWING), *[{"x": floats(2), "stop": np.array(stop)} for stop in (0, 3)])


def test_a_loop_that_never_ends_is_refused():
    text = """(float[n] x) => (float[n] y) {
        y = Loop <body = b (int64 i, bool c, float[n] s) => (bool c, float[n] s) {}> ("", "", x) }"""
    with pytest.raises(tecomp.DefinitionError, match="more than 256 trips"):
        loaded(text)


@pytest.mark.parametrize("step", ["t = Add(s, item)", "sum = Add(s, item) t = CumSum(sum, zero)"])
def test_scan_with_axes_and_directions(step):
    text = f"""(float[3] first, float[3,n] x) => (float[3] last, float[3,n] all) <int64 zero = {{0}}> {{
        last, all = Scan <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
            scan_output_directions = [1], body = b (float[3] s, float[3] item) => (float[3] t, float[3] e) {{
                {step} e = Neg(s) }}> (first, x) }}"""
    agrees(parsed(text), {"first": floats(3), "x": floats(3, 4)})


def test_local_functions_take_attributes_defaults_and_absent_inputs():
    functions = """
        <domain: "local", opset_import: ["": 21]>
        Leak <slope: float = 0.5> (x, high) => (y) { t = LeakyRelu <alpha: float = @slope> (x) y = Clip(t, "", high) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <first> (x, high) => (y) { t = local.Leak <slope: float = @first> (x) y = local.Leak(t, high) }"""
    model = loaded("(float[n] x, float t) => (float[n] y) { y = local.Twice <first = 0.25> (x, t) }", 21, functions)
    assert model.run(None, {"x": np.float32([-8, 1, 9]), "t": np.float32(2)})[0].tolist() == [-1, 1, 2]


def test_an_operator_is_expanded_in_an_opset_older_than_its_function():
    y = run("(float[n] x) => (float[n] y) { y = ThresholdedRelu <alpha = 0.5> (x) }", 11, x=np.float32([-2, 2]))
    assert y.tolist() == [0, 2]
