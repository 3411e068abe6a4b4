"""From JSON entries back to a tensor graph. Every entry is checked: what comes out is well formed and well typed."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tecomp.errors import LibraryError, Location
from tecomp.ir import dtypes, graph, limits
from tecomp.ir.control import Bind, Branch, Control, Loop, Region, is_on_integers
from tecomp.ir.expr import (
    Call,
    Cast,
    Const,
    CotangentZero,
    Expr,
    Range,
    Read,
    Reduce,
    Reducer,
    Reinterpret,
    Select,
    Var,
)
from tecomp.ir.graph import Compute, OpCall, Operation, Placeholder, Requirement, Scan, Scatter, Tensor
from tecomp.ir.primitives import PRIMITIVES
from tecomp.ir.reducers import builtin_reducer
from tecomp.storage.fields import below, expect, row, typed, word
from tecomp.storage.vocabulary import COMBINES, FUNCTIONS, REDUCERS, REQUIREMENT_ERRORS

T = TypeVar("T")


class Decoder:
    def __init__(self, entries: Any, arrays: Sequence[np.ndarray[Any, Any]]) -> None:
        self._arrays = arrays
        self._items: list[object] = []
        entries = [typed(entry, list) for entry in typed(entries, list)]
        ready = _variables(entries)
        for position, entry in enumerate(entries):
            try:
                item = ready[position] if position in ready else self._entry(entry)
                expect(not isinstance(item, Expr) or item.depth <= limits.MAX_DEPTH, "the formula is too deep")
            except LibraryError as error:
                raise LibraryError(f"entry {position} of its graph is invalid: {error}") from None
            self._items.append(item)

    def get(self, position: Any, kind: type[T]) -> T:
        item = self._items[below(position, len(self._items))]
        if not isinstance(item, kind):
            raise LibraryError(f"entry {position} is of the wrong kind")
        return item

    def all(self, positions: Any, kind: type[T]) -> tuple[T, ...]:
        return tuple([self.get(position, kind) for position in typed(positions, list)])

    def _entry(self, entry: list[Any]) -> object:
        match entry:
            case ["call", name, operands]:
                return _call(name, self.all(operands, Expr))
            case ["constant", dtype, value]:
                return _constant(_dtype(dtype), value)
            case ["read", position, subscripts]:
                tensor = self.get(position, Tensor)
                return Read(tensor, self._indices(subscripts, len(tensor.shape)))
            case ["cast", dtype, value]:
                return Cast(self.get(value, Expr), _dtype(dtype))
            case ["reinterpret", dtype, value]:
                operand, new = self.get(value, Expr), _dtype(dtype)
                pair = {operand.dtype, new}
                expect(pair in ({"float32", "int32"}, {"float64", "int64"}), "these dtypes cannot share their bits")
                return Reinterpret(operand, new)
            case ["select", condition, then, otherwise]:
                a, b = self.all([then, otherwise], Expr)
                expect(a.dtype == b.dtype, "the branches differ in dtype")
                return Select(self._condition(condition), a, b)
            case ["reduce", reducer, sources, ranges, where, init, index]:
                return self._reduce(self.get(reducer, Reducer), sources, ranges, where, init, index)
            case ["builtin_reducer", kind, dtype]:
                builtin = builtin_reducer(word(kind, REDUCERS), _dtype(dtype))
                expect(not dtypes.is_half(dtype), "nothing is computed in 16-bit floats")
                expect(dtype != "bool" or kind not in ("sum", "prod"), "bools have no arithmetic")
                return builtin
            case ["reducer", name, left, right, results, identities]:
                return self._reducer(typed(name, str), left, right, results, identities)
            case ["output", position, index]:
                outputs = self.get(position, Operation).outputs
                return outputs[below(index, len(outputs))]
            case [kind, name, place, *fields]:
                return self._operation([kind, *fields], typed(name, str), _location(place))
        raise LibraryError("it has an unknown form")

    def _operation(self, entry: list[Any], name: str, location: Location | None) -> Operation:
        match entry:
            case ["placeholder", shape, dtype]:
                return Placeholder(name, self._shape(shape), _dtype(dtype), location)
            case ["array", shape, dtype, number]:
                array, sizes = self._arrays[below(number, len(self._arrays))], self._shape(shape)
                expect(array.dtype.name == dtype and array.ndim == len(sizes), "its array is of another type")
                return Placeholder(name, sizes, dtype, location, array)
            case ["compute", shape, axes, bodies, requires, tag]:
                sizes, formulas = self._shape(shape), self.all(bodies, Expr)
                expect(formulas, "it has no formula")
                return Compute(
                    name, sizes, self._axes(axes, len(sizes)), formulas, location, self._requires(requires),
                    typed(tag, str),
                )  # fmt: skip
            case ["scatter_add", list() as shape, domain, axes, indices, position, where]:
                fields = [shape, domain, axes, indices, position, where, "add", False, []]
                return self._operation(["scatter", *fields], name, location)
            case ["scatter", start, domain, axes, indices, position, where, combine, distinct, requires]:
                base = self._shape(start) if isinstance(start, list) else self.get(start, Tensor)
                sizes = base.shape if isinstance(base, Tensor) else base
                extents, value = self._shape(domain), self.get(position, Expr)
                expect(not isinstance(base, Tensor) or base.dtype == value.dtype, "its base has another dtype")
                expect(
                    dtypes.kind(value.dtype) in graph.COMBINES[word(combine, COMBINES)], "its dtype cannot combine so"
                )
                return Scatter(
                    name, base, extents, self._axes(axes, len(extents)), self._indices(indices, len(sizes)), value,
                    self._condition(where), location, combine, typed(distinct, bool), self._requires(requires),
                )  # fmt: skip
            case ["scan", inits, updates, states]:
                return _scan(
                    name, self.all(inits, Tensor), self.all(updates, Tensor), self.all(states, Tensor), location
                )
            case ["copy", tensors, requires]:
                results = self.all(tensors, Tensor)
                expect(results, "it copies nothing")
                return OpCall(name, results, results, None, {}, location, self._requires(requires))
            case ["loop" | "branch" | "bind" as kind, positions, list() as regions, *fields, requires]:
                arguments = self.all(positions, Tensor)
                inner = [self._region(region, arguments) for region in regions]
                op = self._control([kind, inner, *fields], arguments, name, location)
                op.requires = tuple(self._requires(requires))
                return op
        raise LibraryError("it has an unknown form")

    def _control(self, entry: list[Any], arguments: Sequence[Tensor], name: str, location: Location | None) -> Control:
        match entry:
            case ["loop", [body], span, step, flag]:
                (index,), (start, stop) = self._axes(row(span, 3)[:1], 1), self._shape(span[1:])
                carried = arguments[: len(body.results)]
                expect(_kinds(carried) == _kinds(body.results), "its body gives other tensors than it carries")
                expect(0 < abs(typed(step, int)) < 2**63, "its step is 0, or no int64")
                return Loop(name, arguments, body, index, start, stop, step, _flag(flag, carried), location)
            case ["branch", [then, otherwise] as arms, position, flag]:
                condition, shapes = self._condition(position), [result.shape for result in then.results]
                expect(is_on_integers(condition), "its condition is not on integer variables")
                expect(_kinds(then.results) == _kinds(otherwise.results), "its arms differ in rank or dtype")
                return Branch(name, arguments, arms, shapes, condition, _flag(flag, arguments), location)
            case ["bind", [body], variable]:
                expect(_kinds(arguments[:1]) == [(0, dtypes.INDEX)], "it binds no int64")
                shapes = [result.shape for result in body.results]
                return Bind(name, arguments, body, shapes, self._axes([variable], 1)[0], location)
        raise LibraryError("it has an unknown form")

    def _region(self, entry: Any, arguments: Sequence[Tensor]) -> Region:
        parameters, results = [self.all(positions, Tensor) for positions in row(entry, 2)]
        plain = {tensor for tensor in parameters if isinstance(tensor.op, Placeholder) and tensor.op.array is None}
        expect(len(plain) == len(parameters) and results, "a region has no result, or no distinct placeholders")
        expect(_kinds(parameters) == _kinds(arguments), "a region takes other tensors than it is given")
        return Region(parameters, results)

    def _condition(self, position: Any) -> Expr:
        condition = self.get(position, Expr)
        expect(condition.dtype == "bool", "a condition is not a bool")
        return condition

    def _indices(self, positions: Any, count: int) -> tuple[Expr, ...]:
        indices = self.all(row(positions, count), Expr)
        expect(all(index.dtype == dtypes.INDEX for index in indices), "a size or a subscript is not an int64")
        return indices

    def _shape(self, positions: Any) -> tuple[Expr, ...]:
        sizes = self._indices(positions, below(len(typed(positions, list)), limits.MAX_RANK + 1))
        expect(all(size.pure for size in sizes), "a size depends on data")
        return sizes

    def _axes(self, positions: Any, count: int) -> tuple[Var, ...]:
        expect(len(set(self._indices(positions, count))) == count, "an axis is repeated")
        return self.all(positions, Var)

    def _requires(self, rows: Any) -> list[Requirement]:
        requires = []
        for condition, message, error in [row(item, 3) for item in typed(rows, list)]:
            requires.append(
                Requirement(self._condition(condition), typed(message, str), word(error, REQUIREMENT_ERRORS))
            )
            expect(requires[-1].condition.pure, "a requirement depends on data")
        return requires

    def _reducer(self, name: str, left: Any, right: Any, results: Any, identities: Any) -> Reducer:
        a, b = self.all(left, Var), self.all(right, Var)
        steps, starts = self.all(results, Expr), self.all(identities, Expr)
        expect(a and _types(a) == _types(b) == _types(steps) == _types(starts), "its parts differ in dtype")
        expect(len({*a, *b}) == 2 * len(a), "an operand is repeated")
        expect(all(part.pure for part in steps + starts), "a reducer depends on data")
        return Reducer("custom", name, a, b, steps, starts)

    def _reduce(self, reducer: Reducer, sources: Any, ranges: Any, where: Any, init: Any, index: Any) -> Reduce:
        values, starts = self.all(sources, Expr), self.all(init, Expr)
        expect(_types(values) == _types(reducer.left) == _types(starts or values), "its reducer takes other dtypes")
        spans = [self._indices(span, 3) for span in typed(ranges, list)]
        axes = self._axes([span[0] for span in ranges], len(spans))
        bounds = [Range(axis, start, stop) for axis, (_, start, stop) in zip(axes, spans, strict=True)]
        return Reduce(reducer, values, bounds, self._condition(where), starts, below(index, len(values)))


def _variables(entries: list[list[Any]]) -> dict[int, Var]:
    found = [(position, row(entry, 5)) for position, entry in enumerate(entries) if entry[:1] == ["variable"]]
    found.sort(key=lambda item: typed(item[1][-1], int))
    return {
        position: Var(typed(name, str), _dtype(dtype), typed(nonnegative, bool))
        for position, (_, name, dtype, nonnegative, _) in found
    }


def _dtype(value: Any) -> str:
    return word(value, dtypes.ALL)


def _types(values: Sequence[Expr]) -> list[str]:
    return [value.dtype for value in values]


def _kinds(tensors: Sequence[Tensor]) -> list[tuple[int, str]]:
    return [(len(tensor.shape), tensor.dtype) for tensor in tensors]


def _flag(position: Any, tensors: Sequence[Tensor]) -> int | None:
    if position is None:
        return None
    expect(_kinds(tensors)[below(position, len(tensors))] == (0, "bool"), "its flag is not one bool")
    return typed(position, int)


def _location(place: Any) -> Location | None:
    if place is None:
        return None
    file, line = row(place, 2)
    return Location(typed(file, str), typed(line, int))


def _constant(dtype: str, value: Any) -> Const:
    if dtypes.kind(dtype) in "biu":
        low, high = dtypes.integer_range(dtype)
        expect(low <= typed(value, int) <= high, "a constant does not fit its dtype")
        return Const(value, dtype)
    return Const(complex(*floats(value, 2)) if dtypes.is_complex(dtype) else floats(value, 1)[0], dtype)


def floats(value: Any, count: int) -> tuple[float, ...]:
    expect(re.fullmatch("[0-9a-f]{16}" * count, typed(value, str)), "a float is malformed")
    return struct.unpack(f">{count}d", bytes.fromhex(value))


def _call(name: Any, operands: tuple[Expr, ...]) -> Call:
    op = FUNCTIONS[word(name, FUNCTIONS)]
    expect(len(operands) == PRIMITIVES[op].arity, f"{name} has the wrong number of operands")
    dtype = operands[0].dtype
    allowed = dtypes.kind(dtype) in PRIMITIVES[op].kinds and not dtypes.is_half(dtype)
    expect(allowed and set(_types(operands)) == {dtype}, f"{name} has operands of the wrong dtype")
    if op == "eq" and dtypes.is_float(dtype) and operands[1] is Const(-0.0, dtype):
        return Call(op, operands[0], CotangentZero(dtype))
    return Call(op, *operands)


def _scan(
    name: str, inits: Sequence[Tensor], updates: Sequence[Tensor], states: Sequence[Tensor], location: Location | None
) -> Scan:
    expect(states and _kinds(inits) == _kinds(updates) == _kinds(states), "its parts differ in rank or dtype")
    plain = [state for state in states if isinstance(state.op, Placeholder) and state.op.array is None and state.shape]
    expect(len(set(plain)) == len(states), "its states are not distinct placeholders")
    scan = Scan(name, inits, updates, states, location)
    expect(all(isinstance(op, Compute) and op.axes for op in scan.cell), "a stage of its cell is not a compute")
    return scan
