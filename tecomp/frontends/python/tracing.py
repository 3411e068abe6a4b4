"""Starts and ends a capture."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tecomp.frontends.python import attributes, calls, dispatch, outside
from tecomp.frontends.python.capture import Capture, History, Options, current
from tecomp.frontends.python.places import Places, Store
from tecomp.frontends.python.rewriting import CALLEE
from tecomp.frontends.python.scopes import Scopes
from tecomp.frontends.python.steps import Step, as_step
from tecomp.frontends.python.watched import Mode, subject_of


class _Python:
    call_numpy = staticmethod(dispatch.call_numpy)
    call = staticmethod(calls.call)
    get_attribute = staticmethod(attributes.get)
    call_special = staticmethod(attributes.call_special)


@contextlib.contextmanager
def capturing(history: History, options: Options) -> Iterator[Capture]:
    capture = Capture(history, options, _Python(), Places(), Scopes({CALLEE: calls.callee}))
    try:
        with capture.running():
            yield capture
    finally:
        capture.scopes.close()


def call_function(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call the function that `jit` or `grad` was given. It may be a method or an object, whose state is guarded."""
    result = calls.call(outside.adopt(as_step(function), "self", Mode.CAPTURED), args, options)
    if (refused := current().refused) is not None:
        raise refused
    return result


def finish() -> tuple[list[Store], list[Store]]:
    """Adds the last guards, and gives the stores as `Places.settle` does."""
    capture = current()
    capture.scopes.flush()
    stores, once = capture.places.settle()
    objects = [step for each in capture.watched.values() if (step := subject_of(each).step) and not step.drawn]
    if capture.compares_identity:
        objects += [step for _, step in capture.array_objects.values() if not step.drawn]
    if len(objects) > 1 and (stores or capture.compares_identity):
        capture.require(Step(_are_distinct, *objects))
    return stores, once


def _are_distinct(*objects: Any) -> bool:
    return len(set(map(id, objects))) == len(objects)
