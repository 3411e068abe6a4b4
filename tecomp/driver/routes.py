"""The way from a warm call's arguments to a trace, which takes one value for each parameter."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

from tecomp.frontends.python.steps import Script, gathered, parameter

# The latest first. Each gives NotImplemented for the calls of any other.
Attempts: TypeAlias = tuple[Callable[..., Any], ...]

_MOST_ATTEMPTS = 16  # more spare rarer calls the slow path, and delay every miss


def with_attempt(attempts: Attempts, attempt: Callable[..., Any]) -> Attempts:
    return (attempt, *[known for known in attempts if known is not attempt][: _MOST_ATTEMPTS - 1])


class Route:
    """Serves the calls with the same keywords, whose arguments have the same types."""

    def __init__(self, signature: inspect.Signature, count: int, keywords: tuple[str, ...]) -> None:
        steps = [parameter(None) for _ in range(count + len(keywords))]
        values = list(
            signature.bind(*steps[:count], **dict(zip(keywords, steps[count:], strict=True))).arguments.values()
        )
        self.is_direct = not keywords and values == steps
        self.attempts: Attempts = ()
        self._arranged = Script(steps).finish(gathered(tuple(values)))

    @staticmethod
    def key(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Hashable:
        return (*map(type, args), *kwargs, *map(type, kwargs.values()))

    def attempt(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        values = self._arranged(*args, *kwargs.values())
        for attempt in self.attempts:
            result = attempt(*values)
            if result is not NotImplemented:
                return result
        return NotImplemented
