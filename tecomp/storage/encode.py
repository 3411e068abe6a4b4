"""A tensor graph as a list of JSON entries, each of which refers to earlier ones by position."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from typing import Any

from tecomp.errors import DefinitionError
from tecomp.ir.control import Bind, Branch, Control, Loop
from tecomp.ir.expr import Call, Cast, Const, CotangentZero, Expr, Read, Reduce, Reducer, Reinterpret, Select, Var
from tecomp.ir.graph import Callback, Compute, OpCall, Operation, Placeholder, Scan, Scatter, Tensor, operations
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import walk
from tecomp.storage.vocabulary import FUNCTION_NAMES, REDUCERS

Entry = list[Any]


class Encoder:
    """Graphs that differ only in the identity of their objects give equal entries."""

    def __init__(self, locations: bool = True) -> None:
        self.arrays: list[Any] = []  # of the hidden inputs
        self.variables: dict[Var, int] = {}
        self._entries: list[Entry] = []
        self._positions: dict[object, int] = {}
        self._locations = locations

    def add(self, items: Iterable[Tensor | Expr]) -> list[int]:
        """Take in tensors, and expressions that read no other tensors than those taken. Gives their positions."""
        items = list(items)
        for op in operations([item for item in items if isinstance(item, Tensor)], self._missing_parts):
            if op not in self._positions:
                self._emit(op, self._operation(op))
        return [self._tensor(item) if isinstance(item, Tensor) else self._expr(item) for item in items]

    def position(self, op: Operation) -> int:
        return self._positions[op]

    def entries(self) -> list[Entry]:
        # The compiler orders variables by age, so a copy must have them in the same order.
        for age, var in enumerate(sorted(self.variables, key=lambda var: var.serial)):
            self._entries[self.variables[var]][-1] = age
        return self._entries

    def check_storable(self, owner: str) -> None:
        """Any graph serves as a cache key, but not every one can be read back."""
        refusal = f"{owner} cannot be exported or pickled"
        for op in self._positions:
            if isinstance(op, Callback):
                raise DefinitionError(f"{refusal}: its stage {op.label} is a te.callback, and no file holds Python")
            if isinstance(op, Placeholder) and op.array is not None:
                (tensor,) = op.outputs
                if (op.array.ndim, op.array.dtype.name) != (len(tensor.shape), tensor.dtype):
                    raise DefinitionError(f"{refusal}: the rank or dtype of the hidden input {op.label} has changed")

    def _missing_parts(self, op: Operation) -> tuple[Tensor, ...]:
        if op in self._positions:
            return ()
        regions = op.regions if isinstance(op, Control) else ()
        return (*op.operands(), *[tensor for region in regions for tensor in (*region.parameters, *region.results)])

    def _emit(self, item: object, entry: Entry) -> int:
        position = self._positions[item] = len(self._entries)
        self._entries.append(entry)
        return position

    def _tensor(self, tensor: Tensor) -> int:
        if tensor not in self._positions:
            self._emit(tensor, ["output", self._positions[tensor.op], tensor.index])
        return self._positions[tensor]

    def _tensors(self, tensors: Iterable[Tensor]) -> list[int]:
        return [self._tensor(tensor) for tensor in tensors]

    def _expr(self, root: Expr) -> int:
        positions = self._positions
        if root not in positions:
            for node in walk(root, enter=lambda node: node not in positions):
                if node not in positions:
                    position = self._emit(node, self._node(node))
                    if isinstance(node, Var):
                        self.variables[node] = position
        return positions[root]

    def _exprs(self, roots: Iterable[Expr]) -> list[int]:
        return [self._expr(root) for root in roots]

    def _node(self, node: Expr) -> Entry:
        args = [self._positions[arg] for arg in node.args]
        match node:
            case Call():
                return ["call", FUNCTION_NAMES[node.op], args]
            case Var():
                return ["variable", node.name, node.dtype, node.nonnegative, None]
            case CotangentZero():
                return ["constant", node.dtype, number(-0.0)]
            case Const():
                return ["constant", node.dtype, number(node.value)]
            case Read():
                return ["read", self._tensor(node.tensor), args]
            case Cast():
                return ["cast", node.dtype, *args]
            case Reinterpret():
                return ["reinterpret", node.dtype, *args]
            case Select():
                return ["select", *args]
            case Reduce():
                return [
                    "reduce", self._reducer(node.reducer), self._exprs(node.sources),
                    [self._exprs(span) for span in node.ranges], self._expr(node.where), self._exprs(node.init),
                    node.index,
                ]  # fmt: skip
        raise AssertionError(f"{type(node).__name__} has no place in a tensor graph")

    def _reducer(self, reducer: Reducer) -> int:
        if reducer in self._positions:
            return self._positions[reducer]
        dtype = reducer.left[0].dtype
        if reducer.kind in REDUCERS and reducer is builtin_reducer(reducer.kind, dtype):
            return self._emit(reducer, ["builtin_reducer", reducer.kind, dtype])
        parts = (reducer.left, reducer.right, reducer.results, reducer.identities)
        return self._emit(reducer, ["reducer", reducer.name, *map(self._exprs, parts)])

    def _operation(self, op: Operation) -> Entry:
        place = [os.path.basename(op.location.file), op.location.line] if op.location and self._locations else None
        head, first = [op.name, place], op.outputs[0]
        requires = [[self._expr(condition), message, error] for condition, message, error in op.requires]
        match op:
            case Compute():
                return ["compute", *head, *map(self._exprs, (op.shape, op.axes, op.bodies)), requires, op.tag]
            case Placeholder() if op.array is None:
                return ["placeholder", *head, self._exprs(first.shape), first.dtype]
            case Placeholder():
                self.arrays.append(op.array)
                return ["array", *head, self._exprs(first.shape), first.dtype, len(self.arrays) - 1]
            case Scatter():
                base = self._tensor(op.base) if op.base else self._exprs(first.shape)
                lists, formulas = map(self._exprs, (op.domain, op.axes, op.indices)), self._exprs([op.value, op.where])
                return ["scatter", *head, base, *lists, *formulas, op.combine, op.distinct, requires]
            case Scan():
                return ["scan", *head, *map(self._tensors, (op.inits, op.updates, op.states))]
            case OpCall():
                return ["copy", *head, self._tensors(op.results), requires]
            case Callback():
                return ["callback", *head, self._exprs(first.shape), first.dtype, self._tensors(op.inputs)]
            case Loop():
                span = self._exprs([op.index, op.start, op.stop])
                return ["loop", *head, *self._control(op), span, op.step, op.flag, requires]
            case Branch():
                return ["branch", *head, *self._control(op), self._expr(op.condition), op.flag, requires]
            case Bind():
                return ["bind", *head, *self._control(op), self._expr(op.variable), requires]
        raise AssertionError(f"{type(op).__name__} has no stored form")

    def _control(self, op: Control) -> Entry:
        regions = [[self._tensors(region.parameters), self._tensors(region.results)] for region in op.regions]
        return [self._tensors(op.arguments), regions]


def number(value: int | float | complex) -> int | str:
    """An integer as itself; a float, or each part of a complex number, as the bits of a float64."""
    if isinstance(value, int):
        return int(value)
    return (struct.pack(">d", value) if isinstance(value, float) else struct.pack(">dd", value.real, value.imag)).hex()
