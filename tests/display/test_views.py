"""What IPython makes of each kind of value."""

from xml.etree import ElementTree

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import tecomp
from tecomp import te
from tecomp.api.timing import Timing

NAME = "<script>é&$"
n = te.var("n")
A = te.placeholder((n,), name=NAME)
doubled = te.compute((n,), lambda i: A[i] * 2, name="doubled")
B = te.compute((n,), lambda i: doubled[i] + 1, name="B", requires=n % 2 == 0)


def shown(value):
    return DisplayFormatter().format(value)[0]


def text_of(value):
    """The visible text of its HTML, which must be well formed."""
    root = ElementTree.fromstring(shown(value)["text/html"])
    assert not list(root.iter("script"))
    return "".join(root.itertext())


def test_a_tensor_shows_its_formula_alone_and_its_name_in_a_list():
    assert shown(B)["text/latex"].count("&=") == 2
    assert shown(B)["text/plain"].endswith("B[i] = doubled[i] + 1.0  # float32 (n,)")
    assert shown([B])["text/plain"] == "[Tensor(B: float32 (n,))]"


def test_an_operation_shows_its_graph():
    assert NAME in text_of(B.op)
    assert shown(B.op)["text/plain"].endswith("B: float32 (n,) <- doubled")


def test_a_loop_program_shows_its_text_highlighted():
    program = te.create_prim_func([A, B])
    assert text_of(program) == shown(program)["text/plain"] == str(program).rstrip("\n")
    assert '">for</span>' in shown(program)["text/html"]


def test_a_schedule_shows_its_directives():
    schedule = te.create_schedule(B.op)
    schedule[B].split(B.op.axis[0], factor=8)
    assert text_of(schedule) == str(schedule).rstrip("\n")


def test_a_kernel_shows_its_arguments_checks_plan_and_fused_stages():
    kernel = tecomp.build([A, B], name=NAME)
    text = text_of(kernel)
    assert all(part in text for part in (f"input{NAME}float32(n,)", "outputB", "n % 2 == 0", "vector", "fused"))
    assert shown(kernel)["text/plain"] == kernel.explain()


def test_a_kernel_with_no_name_and_no_conditions_says_what_it_still_checks():
    text = text_of(tecomp.build([A, doubled]))
    assert text.startswith("kernelinput")
    assert "dtypes, shapes and overlap" in text


@pytest.mark.parametrize(
    ("timing", "parts"),
    [
        (Timing((0.002, 0.001, 0.004), 4e6, 10**6), ["2 ms", "1 ms to 4 ms", "2 GFLOP/s", "4 FLOP", "0.5 GB/s"]),
        (Timing((1e-6,), None, 0), ["1 us", "1 repeat", "0 GB/s"]),
    ],
)
def test_a_timing_shows_its_rates(timing, parts):
    assert [part for part in parts if part not in text_of(timing)] == []


def test_a_measured_timing_has_a_view():
    assert "GB/s" in text_of(tecomp.build([A, B]).time_evaluator(number=1)(np.ones(4, "float32")))
