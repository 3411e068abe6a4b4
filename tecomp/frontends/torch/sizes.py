"""PyTorch's symbolic integers, which are SymPy's expressions, as sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tecomp.errors import DefinitionError
from tecomp.ir.expr import Var
from tecomp.lang import te
from tecomp.lang.expr import wrap
from tecomp.ops.sizes import Shape, Size, simplified

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _of_many(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(function, values)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _of_many(operator.add),
    "Mul": _of_many(operator.mul),
    "Max": _of_many(te.maximum),
    "Min": _of_many(te.minimum),
    "Identity": operator.pos,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}


class Symbols:
    """A variable for each symbol of one graph."""

    def __init__(self) -> None:
        self.variables: dict[Any, Var] = {}
        self._sizes: dict[Any, Size] = {}

    def size(self, value: Any) -> Size:
        if isinstance(value, int):
            return value
        formula = value.node.expr
        if formula not in self._sizes:
            self._sizes[formula] = simplified(self._converted(formula))
        return self._sizes[formula]

    def shape(self, tensor: Any) -> Shape:
        return tuple(map(self.size, tensor.shape))

    def _converted(self, formula: Any) -> Any:
        kind = type(formula).__name__
        if formula.is_Integer:
            return int(formula)
        if formula.is_Symbol and formula.is_integer:
            if formula not in self.variables:
                self.variables[formula] = Var(formula.name, nonnegative=bool(formula.is_nonnegative))
            return wrap(self.variables[formula], weak=True)
        if kind in ("Pow", "PowByNatural") and formula.args[1].is_Integer and formula.args[1] > 0:
            return math.prod([self._converted(formula.args[0])] * int(formula.args[1]))
        if kind not in _FUNCTIONS:
            raise DefinitionError(f"the size {formula} is no formula of integers")
        return _FUNCTIONS[kind](*map(self._converted, formula.args))


def memory_order(tensor: Any) -> list[int]:
    """The axes, from that of the longest stride. PyTorch's guards hold the order of the example for every call."""

    def example(value: Any) -> float:
        if isinstance(value, int):
            return value
        return math.inf if value.node.hint is None else int(value.node.hint)

    strides = [*map(example, tensor.stride())]
    stepped = [axis for axis, size in enumerate(tensor.shape) if example(size) != 1]
    ordered = iter(sorted(stepped, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in stepped else axis for axis in range(tensor.ndim)]
