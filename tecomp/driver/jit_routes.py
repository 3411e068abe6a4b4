"""The way from a warm call to a kernel's native entry, which checks dtypes, ranks and sizes itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeAlias

import numpy as np

from tecomp.driver.jit_symbols import FIXED_TYPES, fixed_kind
from tecomp.driver.jit_trees import Structure, flatten, unflatten

# Native entries, the latest first. Each gives NotImplemented for the arguments of any other.
Attempts: TypeAlias = tuple[Callable[..., Any], ...]

_MOST_ATTEMPTS = 8  # more spare rarer signatures the slow path, and delay every miss


def flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Structure]:
    return flatten([args, kwargs] if kwargs else args)


class Route:
    """Serves the calls whose arguments have one structure, and whose leaves have the same types."""

    def __init__(
        self, signature: inspect.Signature, static: Collection[str], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        leaves, structure = flatten_call(args, kwargs)
        numbered = unflatten(structure, range(len(leaves)))
        bound = signature.bind(*numbered[0], **numbered[1]) if kwargs else signature.bind(*numbered)
        self._fixed: list[int] = []
        self._inputs: list[int] = []  # in the order of the parameters, which is the kernel's
        for name, tree in bound.arguments.items():
            for place in flatten(tree)[0]:
                is_fixed = name in static or isinstance(leaves[place], FIXED_TYPES)
                (self._fixed if is_fixed else self._inputs).append(place)
        self._boxed = [place for place in self._inputs if isinstance(leaves[place], np.generic | complex)]
        self._attempts: dict[Hashable, Attempts] = {}
        self.is_direct = not self._boxed and numbered == tuple(self._inputs)  # the arguments are the kernel's

    def _key(self, leaves: list[Any]) -> Hashable:
        return tuple([fixed_kind(leaves[place]) for place in self._fixed]) if self._fixed else ()

    def remember(self, leaves: list[Any], attempt: Callable[..., Any]) -> Attempts:
        key = self._key(leaves)
        others = [known for known in self._attempts.get(key, ()) if known is not attempt]
        self._attempts[key] = attempts = (attempt, *others[: _MOST_ATTEMPTS - 1])
        return attempts

    def attempt(self, leaves: list[Any]) -> Any:
        """The function's result, or NotImplemented. Scalars among `leaves` may become arrays."""
        for place in self._boxed:
            leaves[place] = np.array(leaves[place])
        values = [leaves[place] for place in self._inputs]
        for attempt in self._attempts.get(self._key(leaves), ()):
            result = attempt(*values)
            if result is not NotImplemented:
                return result
        return NotImplemented
