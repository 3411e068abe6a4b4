"""A bounded table that forgets what was used least recently."""

from __future__ import annotations

from collections import OrderedDict
from typing import Generic, TypeVar

V = TypeVar("V")


class Recent(Generic[V]):
    """It takes no lock, so a fork cannot leave it locked. A race between threads at worst forgets an entry."""

    def __init__(self, max_entries: int, max_bytes: int) -> None:
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._entries: OrderedDict[bytes, tuple[V, int]] = OrderedDict()

    def get(self, key: bytes) -> V | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: bytes, value: V, size: int) -> None:
        """The newest entry stays, whatever its size."""
        self._entries.pop(key, None)
        total = size
        for count, (other, (_, other_size)) in enumerate(reversed(list(self._entries.items())), 2):
            total += other_size
            if count > self._max_entries or total > self._max_bytes:
                self._entries.pop(other, None)
        self._entries[key] = (value, size)

    def clear(self) -> None:
        self._entries.clear()
