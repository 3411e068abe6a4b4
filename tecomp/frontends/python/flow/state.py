"""The Python state that a recorded body can change: variables, items, attributes, and places outside the function."""

from __future__ import annotations

import collections
import functools
import gc
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecomp.frontends.python import libraries
from tecomp.frontends.python.capture import current, refusal
from tecomp.frontends.python.flow.choices import UNBOUND, Choice
from tecomp.frontends.python.places import Places
from tecomp.frontends.python.trees import flatten
from tecomp.frontends.python.watched import Watched, subject_of


class Place:
    """A cell, an item of a list or a dict, or one of the `Places` outside."""

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder, self.key = holder, key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.holder is other.holder and self.key == other.key

    @property
    def is_variable(self) -> bool:
        return type(self.holder) is types.CellType

    def is_within(self, value: Any) -> bool:
        """Whether it may be a part of `value`."""
        parts: list[Any] = []
        flatten(value, lambda part: parts.append(part) or part)  # type: ignore[func-returns-value]
        is_inner = not self.is_variable and self.holder is not current().status
        return any(part is self.holder or (is_inner and isinstance(part, Watched)) for part in parts)

    def get(self) -> Any:
        if not self.is_variable:
            return self.holder[self.key]
        try:
            return self.holder.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        if not self.is_variable:
            self.holder[self.key] = value
        elif value is not UNBOUND:
            self.holder.cell_contents = value
        elif self.get() is not UNBOUND:
            del self.holder.cell_contents


class Site(NamedTuple):
    """A branch or a loop in the source. `roots` are the functions that it runs, or the values that it is given."""

    key: Hashable  # None for one of ours, which always tells arrays apart
    roots: Sequence[Any]
    rebound: Sequence[Place] = ()
    updated: Sequence[Place] = ()  # only by `+=` and its kin, which leave an array's name alone
    dead: Sequence[Place] = ()  # assigned, and not read afterwards

    @property
    def is_exact(self) -> bool:
        return self.key is None or self.key in current().options.exact


def site_of(parts: Sequence[Callable[..., Any]], variables: Sequence[Callable[[], Any]] = ()) -> Site:
    """`variables` are the lambdas of `syntax.outlining`."""
    return Site(parts[0].__code__, parts, *map(variables_of, variables))


def variables_of(function: Callable[..., Any]) -> list[Place]:
    return [Place(cell) for cell in function.__closure__ or () if not current().scopes.stands_in(cell)]


class Snapshot:
    """All that can be reached from `roots`, as it is now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        capture = current()
        capture.scopes.flush()
        self._places, self._rearrangements = capture.places, capture.places.rearrangements
        self._outside = {key: store.value for key, store in capture.places.stores.items()}
        self._values: dict[Place, Any] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._others: list[tuple[Any, Any]] = []
        self._seen: dict[int, Any] = {}
        pending = [*roots, capture.status, *self._outside.values(), *capture.places.copies.values()]
        while pending:
            if id(value := pending.pop()) not in self._seen and type(value) not in (int, float, str):
                pending += self._take(value)

    def _take(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if issubclass(kind, tuple):
            return tuple(value)
        if kind is Choice:
            return [each for _, each in value.cases]
        if kind in (functools.partial, types.MethodType):
            return gc.get_referents(value)
        if issubclass(kind, Watched):
            target, step = subject_of(value)[:2]
            return [target] if step is None and libraries.is_followed(type(target)) else []
        if current().is_own_function(value):
            self._seen[id(value)] = value
            found = {place: place.get() for place in variables_of(value)}
            self._values |= found
            return [*found.values(), value.__defaults__, value.__kwdefaults__]
        is_instance = kind is types.SimpleNamespace or libraries.is_followed(kind)
        if not (is_instance or issubclass(kind, list | dict | set | collections.deque | np.ndarray | Iterator)):
            return []
        self._seen[id(value)] = value
        attributes = [vars(value)] if is_instance and kind.__dictoffset__ else []
        if issubclass(kind, list | dict):
            self._containers[id(value)] = value, (contents := _contents(value))
            return [*contents.values(), *attributes]
        self._others.append((value, parts := _parts(value)))
        return [*parts, *attributes]

    def holds(self, value: Any) -> bool:
        """Whether it is one of the mutable objects that were there."""
        if isinstance(value, Watched):
            return subject_of(value).step is not None or id(subject_of(value).target) in self._seen
        return id(value) in self._seen

    def before(self, place: Place) -> Any:
        if place.is_variable:
            return self._values[place]
        if isinstance(place.holder, Places):
            return self._outside[place.key] if place.key in self._outside else self._places.original(place.key)
        return self._containers[id(place.holder)][1][place.key]

    def release(self, place: Place) -> None:
        """Let go of a variable's value, so that an array which only it holds is seen to be unshared."""
        if place.is_variable:
            place.set(UNBOUND)
            self._values[place] = UNBOUND

    def undo(self) -> dict[Place, Any]:
        """Put every place back. Gives the `changes`."""
        for place in (changes := self.changes()):
            place.set(self.before(place))
        return changes

    def changes(self) -> dict[Place, Any]:
        current().scopes.flush()
        self._check_forms()
        places = [*self._values, *[Place(self._places, key) for key in {**self._outside, **self._places.stores}]]
        for container, old in self._containers.values():
            places += [Place(container, key) for key, value in _contents(container).items() if value is not old[key]]
        return {place: value for place in places if (value := place.get()) is not self.before(place)}

    def _check_forms(self) -> None:
        grown = [x for x, old in self._containers.values() if list(old) != list(_contents(x))]
        changed = [x for x, old in self._others if not _are_same(old, _parts(x))]
        for value in (*grown, *changed, *[list[Any]()] * (self._rearrangements != self._places.rearrangements)):
            raise refusal(
                f"a compiled loop or branch cannot add to, take from or advance a {type(value).__name__}; "
                "keep the values in an array that is made before it, as in `out[i] = value`"
            )


def _contents(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _parts(value: Any) -> list[Any]:
    """What tells whether it has changed. An iterator that cannot show its position is taken to have."""
    if isinstance(value, np.ndarray):
        return [value.tobytes()]
    if isinstance(value, Iterator):
        return [left if (left := operator.length_hint(value, -1)) >= 0 else object()]
    return [each for each in gc.get_referents(value) if not isinstance(each, type)]


def _are_same(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(
        a is b or (type(a) is type(b) and type(a) in (int, bytes) and a == b) for a, b in zip(old, new, strict=True)
    )
