"""The line that a long compilation shows."""

import io
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import tecomp
from tecomp import progress, te
from tecomp.lowering import pipeline


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def write(self, text):
        count = super().write(text)
        if "compiling slow" in text:
            self.written.set()
        return count


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(progress, "_latest", [])
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("TECOMP_PROGRESS", raising=False)


def compile_slowly(monkeypatch, until, factor):
    monkeypatch.setattr(pipeline, "PASSES", (lambda program, facts: (until(), program)[1], *pipeline.PASSES))
    A = te.placeholder((3,))
    tecomp.build([A, te.compute((3,), lambda i: A[i] * factor, name="slow\x1b")])(np.ones(3, "float32"))


def test_a_terminal_shows_the_stage_and_is_left_clean(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Stream(True))
    compile_slowly(monkeypatch, lambda: stream.written.wait(60), 0.4171)
    assert "compiling slow (test_progress.py" in stream.getvalue() and stream.getvalue().endswith("\r\x1b[K")


def test_a_notebook_updates_one_output_and_empties_it(monkeypatch):
    shown, seen = [], threading.Event()

    def display(data, raw, display_id, update):
        shown.append((data["text/plain"], display_id, update))
        if "compiling slow" in data["text/plain"]:
            seen.set()

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(progress, "_PAUSE", 600)
    compile_slowly(monkeypatch, lambda: seen.wait(60), 0.4172)
    texts, ids, updates = zip(*shown, strict=True)
    assert seen.is_set() and texts[-1] == "" and len(set(ids)) == 1 and updates.count(False) == 1


@pytest.mark.parametrize(("is_terminal", "patience", "setting"), [(False, 0, ""), (True, 600, ""), (True, 0, "0")])
def test_a_pipe_a_quick_compilation_and_the_switch_show_nothing(is_terminal, patience, setting, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Stream(is_terminal))
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setenv("TECOMP_PROGRESS", setting)
    with progress.step("compiling slow"):
        stream.written.wait(0.05)
    assert stream.getvalue() == ""
