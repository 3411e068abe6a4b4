"""Places outside the function that it reads or assigns: globals, cells, attributes and items.

An assignment is not made while tracing. It is noted, later reads see it, and each call makes it after the kernel.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from tecomp.frontends.python.capture import current, refusal
from tecomp.frontends.python.numbers import is_number, weak_kind
from tecomp.frontends.python.outside import adopt
from tecomp.frontends.python.steps import Step
from tecomp.frontends.python.watched import Mode

Key: TypeAlias = tuple[int, Hashable]  # the id of what holds the place, and its name there


class Store(NamedTuple):
    """`function(owner, name, value)`. `owner` may be a step."""

    function: Callable[[Any, Any, Any], None]
    owner: Any
    name: Any
    value: Any
    cell: types.CellType | None = None  # through which the traced code sees it


class Places:
    def __init__(self) -> None:
        self.stores: dict[Key, Store] = {}
        self.copies: dict[int, Any] = {}  # of the containers that the function rearranged, by the real one's id
        self.grown: dict[int, Callable[[], None]] = {}  # those that it appended to, and how to undo that
        self.rearrangements = 0
        self.inspected: set[int] = set()  # those whose length or keys it read
        self._found: dict[Key, Any] = {}
        self._writers: dict[Key, Store] = {}
        self._guards: dict[Key, list[Step]] = {}
        self._tallied: set[Key] = set()
        self._used: set[Key] = set()

    def read(self, key: Key, step: Step, label: str, mode: Mode = Mode.CAPTURED) -> Any:
        if key in self.stores:
            return self.stores[key].value
        if key not in self._found:
            guards = current().guards
            first = len(guards)
            self._found[key] = adopt(step, label, mode)
            self._guards[key] = guards[first:]
        return self._found[key]

    def note_use(self, key: Key, is_tally: bool) -> None:
        """A tally is the read in `count += 1`."""
        (self._tallied if is_tally else self._used).add(key)

    def original(self, key: Key) -> Any:
        """What a place that was assigned held before the call."""
        if key not in self._found:
            function, owner, name = self._writers[key][:3]
            step = Step(operator.getitem if "setitem" in function.__name__ else getattr, owner, name)
            try:
                self._found[key], self._guards[key] = adopt(step, str(name), Mode.CAPTURED), []
            except (LookupError, AttributeError, ValueError):
                raise refusal(f"{name} must have a value before a compiled loop or branch assigns it") from None
        return self._found[key]

    def __getitem__(self, key: Key) -> Any:
        return self.stores[key].value if key in self.stores else self.original(key)

    def __setitem__(self, key: Key, value: Any) -> None:
        self.write(key, store := self._writers[key]._replace(value=value))
        if store.cell is not None:
            store.cell.cell_contents = value

    def write(self, key: Key, store: Store) -> None:
        self._writers[key] = store
        if key in self._found and store.value is self._found[key]:  # as at the end of `self.w -= step`
            self.stores.pop(key, None)
        else:
            self.stores[key] = store

    def settle(self) -> tuple[list[Store], list[Store]]:
        """The stores of each call, and those of this one alone.

        A counter that the function increments and never looks at is one of Python's side effects, like `print`.
        """
        capture = current()
        if self.grown.keys() & self.inspected:
            capture.cannot_repeat("it reads a container that it also appends to")
        counters = {
            key
            for key in self._tallied - self._used
            if key[0] not in self.inspected and _is_count(self._found.get(key)) and _is_count(self[key])
        }
        needless = {guard for key in counters for guard in self._guards[key]}
        capture.guards[:] = [guard for guard in capture.guards if guard not in needless]
        return (
            [store for key, store in self.stores.items() if key not in counters],
            [store for key, store in self.stores.items() if key in counters],
        )


def _is_count(value: Any) -> bool:
    return is_number(value) and weak_kind(value) is int and getattr(value, "step", True) is not None
