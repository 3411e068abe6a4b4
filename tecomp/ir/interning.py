"""The table by which equal expressions are one object."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_LEAST_SWEPT = 1 << 14


class WeakTable(dict[Hashable, Any]):
    """Weak references by key. Dead ones stay until the table has doubled: a callback for each is several times slower.

    It takes no lock, which a forked child might inherit held.
    """

    _limit = _LEAST_SWEPT

    def claim(self, key: Hashable, value: T) -> T:
        """The live value for `key`, which is `value` unless another thread was first."""
        if len(self) > self._limit:
            for old in [old for old, reference in self.copy().items() if reference() is None]:
                weakref._remove_dead_weakref(self, old)  # type: ignore[attr-defined]
            self._limit = max(2 * len(self), _LEAST_SWEPT)
        while True:
            winner: T | None = self.setdefault(key, weakref.ref(value))()
            if winner is not None:
                return winner
            weakref._remove_dead_weakref(self, key)  # type: ignore[attr-defined]
