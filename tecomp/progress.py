"""One line that says what a long compilation is doing: on a terminal and in a notebook, and never in a pipe."""

from __future__ import annotations

import contextlib
import importlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator

PATIENCE = 1.5  # seconds of compiling before anything shows
_PAUSE = 0.5  # seconds between two steps that make them two compilations
_REFRESH = 0.25

Line = Callable[[str], None]  # shows a text in place of the last one; "" removes it


def _on_terminal(text: str) -> None:
    sys.stderr.write(f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K")
    sys.stderr.flush()


class _InNotebook:
    def __init__(self) -> None:
        self._id, self._is_new = f"tecomp-{os.urandom(8).hex()}", True

    def __call__(self, text: str) -> None:
        display = importlib.import_module("IPython.display").display
        display({"text/plain": text}, raw=True, display_id=self._id, update=not self._is_new)
        self._is_new = False


def _new_line() -> Line | None:
    if os.environ.get("TECOMP_PROGRESS") == "0":
        return None
    if hasattr(getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)(), "kernel"):
        return _InNotebook()
    with contextlib.suppress(AttributeError, ValueError):  # it may be None, or closed
        return _on_terminal if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else None
    return None


class _Compilation:
    """Steps that follow each other closely. Compiled code asks for them one by one, so their number is not known."""

    def __init__(self) -> None:
        self.line, self.labels = _new_line(), list[str]()
        self.steps, self.started = 0, time.monotonic()
        self.ended = self.started

    def show_until(self, line: Line, done: threading.Event) -> None:
        if done.wait(self.started + PATIENCE - time.monotonic()):
            return
        while True:
            label = "".join(filter(str.isprintable, "".join(self.labels[-1:])))
            line(f"tecomp: {time.monotonic() - self.started:.0f} s, step {self.steps}: {label}")
            if done.wait(_REFRESH):
                return line("")


_latest: list[_Compilation] = []


@contextlib.contextmanager
def step(label: str) -> Iterator[None]:
    """Around a part of a compilation. Only the main thread reports, and the line is gone when the part ends."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if not _latest or (not _latest[0].labels and time.monotonic() - _latest[0].ended > _PAUSE):
        _latest[:] = [_Compilation()]
    compilation, done, painter = _latest[0], threading.Event(), None
    compilation.steps += 1
    compilation.labels.append(label)
    try:
        if compilation.line and len(compilation.labels) == 1:
            painter = threading.Thread(target=compilation.show_until, args=(compilation.line, done), daemon=True)
            painter.start()
        yield
    finally:
        done.set()
        compilation.labels.pop()
        compilation.ended = time.monotonic()
        if painter:
            painter.join()
