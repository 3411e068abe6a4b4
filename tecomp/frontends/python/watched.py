"""A stand-in for an object that the function did not make, so that every use of the object is seen."""

from __future__ import annotations

import collections.abc
import enum
import functools
from typing import Any, NamedTuple

from tecomp.errors import public
from tecomp.frontends.python.capture import Capture, active, asked_by_tecomp, current
from tecomp.frontends.python.steps import Step

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()
_SPECIAL_METHODS = [
    f"__{name}__"
    for name in (
        *"call getitem setitem delitem len iter next reversed contains bool int float complex index hash".split(),
        *"eq ne lt le gt ge neg pos abs invert round floor ceil trunc str repr format enter exit fspath".split(),
        *"setattr delattr instancecheck subclasscheck".split(),
        *[f"{side}{name}" for name in _OPERATORS for side in ("", "r", "i")],
    )
]


class Mode(enum.Enum):
    """Where a value comes from, which decides what a trace assumes of it."""

    ARGUMENT = enum.auto()  # sizes and numbers are run-time values
    STATIC = enum.auto()  # numbers are fixed
    CAPTURED = enum.auto()  # sizes are fixed, and so is a number until it is seen to change
    RESULT = enum.auto()  # of a step: sizes are fixed, and numbers are not
    SIZED_RESULT = enum.auto()  # of a step that was given a size: neither is fixed


class Subject(NamedTuple):
    """`step` gives the object at each call. It is None if all calls share the object, or the function made it."""

    target: Any
    step: Step | None
    label: str
    mode: Mode
    capture: Capture
    is_opaque: bool = False  # its class is a library's, so Python runs its methods at each call


class Watched:
    __slots__ = ("__weakref__", "_subject")

    def __getattribute__(self, name: str) -> Any:
        subject = subject_of(self)
        if name == "__class__":
            return type(self) if asked_by_tecomp() else type(subject.target)
        if name == "__mro_entries__" and isinstance(subject.target, type):
            return lambda bases: (subject.target,)
        if subject.capture is not active():
            return getattr(subject.target, name)
        return public(subject.capture.python.get_attribute)(self, name)


def subject_of(watched: Watched) -> Subject:
    subject: Subject = object.__getattribute__(watched, "_subject")
    return subject


def target_of(value: Any) -> Any:
    return subject_of(value).target if isinstance(value, Watched) else value


def _special(name: str) -> Any:
    def method(self: Watched, /, *args: Any, **options: Any) -> Any:
        subject = subject_of(self)
        if subject.capture is active():
            return subject.capture.python.call_special(self, name, args, options)
        return getattr(type(subject.target), name)(subject.target, *args, **options)

    return public(method)


@functools.lru_cache(maxsize=1024)
def _class_for(names: tuple[str, ...], pattern: type | None) -> type:
    members = {name: _special(name) for name in (*names, "__copy__", "__deepcopy__")}
    # NumPy's arrays and scalars then leave an operator to the object.
    kind = type("Watched", (Watched,), {"__slots__": (), "__array_priority__": 1.0, **members})
    if pattern is not None:
        pattern.register(kind)  # type: ignore[attr-defined]
    return kind


def watch(target: Any, step: Step | None, label: str, mode: Mode = Mode.CAPTURED, is_opaque: bool = False) -> Watched:
    """The one stand-in for `target` in this trace."""
    capture = current()
    if id(target) not in capture.watched:
        kind = type(target)
        members = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
        names = tuple([name for name in _SPECIAL_METHODS if members.get(name) is not None])
        patterns = [each for each in (collections.abc.Sequence, collections.abc.Mapping) if issubclass(kind, each)]
        watched: Watched = object.__new__(_class_for(names, patterns[0] if patterns else None))
        object.__setattr__(watched, "_subject", Subject(target, step, label, mode, capture, is_opaque))
        capture.watched[id(target)] = watched
    return capture.watched[id(target)]
