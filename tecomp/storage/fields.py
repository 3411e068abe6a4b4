"""Reading JSON values that nobody vouches for: each function gives its argument back, or raises `LibraryError`."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from tecomp.errors import LibraryError, TecompError

T = TypeVar("T")


def expect(holds: object, problem: str) -> None:
    if not holds:
        raise LibraryError(problem)


def typed(value: Any, kind: type[T]) -> T:
    """Exact, so that `true` is no integer."""
    if type(value) is not kind:
        raise LibraryError(f"expected {kind.__name__}, but found {value!r:.60}")
    return value


def row(value: Any, length: int) -> list[Any]:
    expect(len(typed(value, list)) == length, f"expected a list of {length} items")
    return typed(value, list)


def record(value: Any, *names: str) -> list[Any]:
    """The fields of an object that has just these."""
    expect(typed(value, dict).keys() == set(names), f"expected an object with the fields {', '.join(names)}")
    return [value[name] for name in names]


def word(value: Any, known: Collection[str]) -> str:
    if typed(value, str) not in known:
        raise LibraryError(f"the word {value!r:.60} is unknown here")
    return typed(value, str)


def below(value: Any, count: int) -> int:
    if not 0 <= typed(value, int) < count:
        raise LibraryError(f"the number {value!r:.60} is out of range")
    return typed(value, int)


@contextlib.contextmanager
def loading(what: str) -> Iterator[None]:
    """Whatever the compiler finds wrong with a stored definition is the file's fault."""
    try:
        yield
    except TecompError as error:
        raise LibraryError(f"cannot load {what}: {error}") from None
