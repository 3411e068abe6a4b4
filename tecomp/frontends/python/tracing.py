"""Starts and ends a capture."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tecomp.errors import DefinitionError, GradientError
from tecomp.frontends.python import attributes, calls, dispatch, failures, outside
from tecomp.frontends.python.capture import Capture, History, Options, Retrace, current, refusal
from tecomp.frontends.python.flow import distribution, hooks
from tecomp.frontends.python.places import Places, Store
from tecomp.frontends.python.scopes import Scopes
from tecomp.frontends.python.steps import Step, as_step
from tecomp.frontends.python.syntax import nodes
from tecomp.frontends.python.watched import Mode, subject_of

T = TypeVar("T")


class _Python:
    call_numpy = staticmethod(dispatch.call_numpy)
    call = staticmethod(calls.call)
    callee = staticmethod(calls.callee)
    on_cases = staticmethod(distribution.on_cases)
    plain_type = staticmethod(attributes.plain_type)
    fail = staticmethod(failures.fail)
    get_attribute = staticmethod(attributes.get)
    call_special = staticmethod(attributes.call_special)


def captured(history: History, options: Options, run: Callable[[Capture], T]) -> T:
    """`run` in a new capture, and again as long as that shows which options it needs."""
    while True:
        capture = Capture(history, options, _Python(), Places(), Scopes({nodes.HOOKS: hooks.HOOKS}))
        try:
            with capture.running():
                return run(capture)
        except Retrace as again:
            options = again.options
        except (DefinitionError, GradientError):
            if not capture.unrollable:
                raise
            options = options._replace(unrolled=options.unrolled | capture.unrollable)
        finally:
            capture.scopes.close()
        for undo in capture.places.grown.values():
            undo()
        drawn = tuple([step for step in capture.effects if step.has_run])
        options = options._replace(drawn=max(drawn, options.drawn, key=len))


def call_function(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call the function that `jit` or `grad` was given. It may be a method or an object, whose state is guarded."""
    result = calls.call(outside.adopt(as_step(function), "self", Mode.CAPTURED), args, options)
    if (refused := current().refused) is not None:
        raise refused
    return result


def finish() -> tuple[list[Store], list[Store]]:
    """Adds the last guards, and gives the stores as `Places.settle` does."""
    capture = current()
    if len(capture.effects) < len(capture.options.drawn):
        raise refusal("a branch decides which array this function draws for; draw before the branch")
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
