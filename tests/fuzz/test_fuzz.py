"""A quick run of each generator, and the machinery that a long run relies on."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.fuzz.directives import random_schedule
from tests.fuzz.functions import random_function
from tests.fuzz.programs import HEADER, random_program
from tests.fuzz.running import run_apart
from tests.fuzz.shrinking import shrink
from tests.support.pages import ROOT

COUNT = 25


def fuzz(kind):
    command = [sys.executable, "-m", "tests.fuzz", kind, f"--count={COUNT}"]
    done = subprocess.run(command, cwd=ROOT, text=True, capture_output=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return {what: int(count) for count, what in re.findall(r"(\d+) ([a-z ]+)", done.stdout.splitlines()[-1])}


def test_random_programs_agree_with_the_oracle():
    totals = fuzz("programs")
    assert totals["right"] == COUNT
    assert totals["right results"] > totals["right refusals"] > 0


def test_random_directives_are_refused_or_change_nothing():
    totals = fuzz("schedules")
    assert totals["right"] > 2 * totals["illegal"]


@pytest.mark.skipif(not shutil.which("cc"), reason="the emulator needs a C compiler")
def test_random_programs_agree_with_the_oracle_on_a_gpu():
    assert fuzz("gpu")["right"] == COUNT


@pytest.mark.parametrize("kind", ["functions", "loops", "nests"])
def test_random_functions_do_under_jit_what_they_do_without(kind):
    assert fuzz(kind)["right"] >= COUNT - 1


@pytest.mark.parametrize("generate", [random_program, random_schedule, random_function])
def test_a_seed_always_gives_the_same_program(generate):
    assert generate(7) == generate(7) != generate(8)


def test_a_child_that_dies_is_a_failure_with_its_source():
    outcome = run_apart("import os; os._exit(3)")
    assert (outcome.verdict, outcome.cause, outcome.source) == ("failed", "exit status 3", "import os; os._exit(3)")


def test_shrinking_keeps_the_cause_and_drops_the_rest():
    source = f"""{HEADER}
A0 = te.placeholder((n,), "float32")
A1 = te.placeholder((n,), "float32")
T0 = te.compute((n,), lambda i: te.exp(A0[i] + (A1[i] << A1[i]) * 2))
trial = Trial([T0], auto=False)
"""
    smaller = shrink(run_apart(source), seconds=600).source
    assert "lambda i: A1[i] << A1[i])" in smaller
    assert "A0" not in smaller
