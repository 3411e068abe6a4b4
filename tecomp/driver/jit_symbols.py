"""The symbols that stand for a `jit` function's arguments while it is traced."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tecomp.errors import ArgumentError
from tecomp.ir import dtypes, graph, make
from tecomp.ir.expr import Var
from tecomp.lang import te
from tecomp.lang.expr import Expr, describe, wrap
from tecomp.lang.tensor import Tensor

PLURAL = 2  # stands for every size but 0 and 1
FIXED_TYPES = (str, bool, type(None))  # no symbol stands for these, so their values are part of a signature


class ArrayKind(NamedTuple):
    """What a trace may assume of an array."""

    dtype: np.dtype[Any]
    sizes: tuple[int, ...]


def fixed_kind(value: Any) -> tuple[type, Hashable]:
    """A value as part of a signature. Python takes 1, 1.0 and True for equal, and 0.0 and -0.0; formulas do not."""
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(f"a static argument must be hashable, unlike {describe(value)}") from None
    return type(value), repr(value) if isinstance(value, float | complex | np.inexact) else value


class Symbols:
    """Makes the symbol for each run-time argument, and remembers the kernel's inputs."""

    def __init__(self) -> None:
        self.inputs: list[Tensor | Expr] = []
        self.requirements: list[graph.Requirement] = []

    def add(self, name: str, kind: Hashable) -> Tensor | Expr:
        """`kind` is an `ArrayKind`, `int`, `float` or `complex`."""
        symbol: Tensor | Expr
        if isinstance(kind, ArrayKind):
            if kind.dtype.name not in dtypes.ALL:
                raise ArgumentError(f"{name} has dtype {kind.dtype}, but tecomp has only {', '.join(dtypes.ALL)}")
            shape = [self._size(f"{name}.shape[{axis}]", size) for axis, size in enumerate(kind.sizes)]
            symbol = te.placeholder(shape, kind.dtype.name, name=name)
        elif kind is complex:  # variables are real, so it travels as an array of rank 0
            self.inputs.append(holder := te.placeholder((), "complex128", name=name))
            return wrap(holder().node, weak=True)
        else:
            variable = Var(name, "int64" if kind is int else "float64", role="number")
            symbol = wrap(variable)
        self.inputs.append(symbol)
        return symbol

    def _size(self, name: str, size: int) -> int | Expr:
        if size < PLURAL:
            return size
        variable = Var(name, nonnegative=True, role="plural")
        self.requirements.append(graph.Requirement(make.le(PLURAL, variable), "a size of 0 or 1 has its own trace"))
        return wrap(variable)
