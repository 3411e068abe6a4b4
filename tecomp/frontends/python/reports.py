"""Text that only reaches a person, as the arguments of `print` do. Making it needs no data, and adds no guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tecomp.frontends.python import libraries
from tecomp.frontends.python.bytecode import user_frame
from tecomp.frontends.python.capture import active, as_user, current

_REPORTERS = frozenset("logging warnings tqdm".split())
_DEBUGGERS = frozenset("pdb bdb traceback reprlib IPython pytest debugpy pydevd_bundle stack_data".split())


def is_reporter(function: Any) -> bool:
    if isinstance(function, type) and issubclass(function, Exception):  # no handler sees one that data raises
        return bool(current().regions)
    return function is print or libraries.package_of(function) in _REPORTERS


def begin(function: Callable[..., Any]) -> Callable[..., Any]:
    """The user's code has named a reporter, and now evaluates its arguments. Gives what it must then call."""
    capture, before = current(), current().reporting
    capture.reporting = user_frame()

    def report(*args: Any, **options: Any) -> Any:
        try:
            return as_user(function, *args, **options)
        finally:
            capture.reporting = before

    return report


def is_reporting() -> bool:
    capture, frame = active(), user_frame()
    package = frame.f_globals.get("__name__", "").partition(".")[0].lstrip("_")
    return capture is None or frame is capture.reporting or package in _REPORTERS | _DEBUGGERS
