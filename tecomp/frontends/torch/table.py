"""The table of ATen's operators.

An entry is a function of a `Call`, then the operator's arguments as its schema has them, with defaults filled in.
PyTorch has checked those, and worked out each result's shape and dtype. A `DefinitionError` leaves the call to PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tecomp.lang.tensor import Tensor
from tecomp.ops.sizes import Shape

F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}
# These arguments only describe the result.
IMPLIED = frozenset("dtype layout device pin_memory memory_format non_blocking".split())


@dataclass(frozen=True)
class Call:
    name: str
    shapes: Sequence[Shape]  # of each result
    dtypes: Sequence[str]
    promoted: Callable[[], str]  # the dtype in which the first two arguments meet
    seed: Callable[[], Tensor]  # an int64 that each call draws from PyTorch's generator

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def dtype(self) -> str:
        return self.dtypes[0]


def operator(names: str) -> Callable[[F], F]:
    """Enter a function under each of the `names`. `sum` is the default overload, and `sum.*` any."""

    def enter(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def formula_of(target: Any) -> Callable[..., Any] | None:
    if getattr(target, "namespace", None) not in ("aten", "prims") or not hasattr(target, "_schema"):
        return None
    name = str(target).removeprefix("aten.")
    found = OPERATORS.get(name.removesuffix(".default")) or OPERATORS.get(f"{name.rpartition('.')[0]}.*")
    return None if target._schema.is_mutable else found
