"""Replace each complex value by its two real parts, so that no later pass meets a complex dtype.

Needs a flat program. Memory that the caller or a callback sees keeps its parts interleaved; any other buffer becomes
one plane for each part, which vectors load with no shuffling.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tecomp.ir import dtypes, loops, make
from tecomp.ir.expr import Call, Cast, Checked, Const, Expr, Load, Reduce, Reducer, Select, Var
from tecomp.ir.loops import Allocate, Block, Buffer, Exchange, Free, Invoke, Let, Procedure, Stmt, Store
from tecomp.ir.terms import Term
from tecomp.ir.traverse import walk
from tecomp.lowering.complex_math import OPERATIONS, Complex, multiply_add

# A real expression alone, or the real and the imaginary part of a complex one.
Parts = tuple[Expr, ...]


def split_complex(program: Procedure) -> Procedure:
    statements = list(loops.statements(program.body))
    nodes = walk(*loops.all_expressions(program.body))
    allocated = [stmt.buffer for stmt in statements if isinstance(stmt, Allocate)]
    if not any(dtypes.is_complex(item.dtype) for items in (allocated, nodes) for item in items):
        return program
    shared = {buffer for stmt in statements if isinstance(stmt, Invoke) for buffer in stmt.buffers}
    splitter = _Splitter(set(allocated) - shared)
    return replace(program, body=loops.map_statements(program.body, splitter.statement))


class _Place(NamedTuple):
    """Where one part of a buffer's elements lies."""

    buffer: Buffer
    step: int
    offset: int

    def indices(self, index: Expr) -> tuple[Expr]:
        return (make.add(make.mul(index, self.step), self.offset),)


class _Splitter:
    def __init__(self, planar: set[Buffer]) -> None:
        self.planar = planar
        self.places: dict[Buffer, tuple[_Place, ...]] = {}
        self.variables: dict[Var, tuple[Var, ...]] = {}
        self.reducers: dict[Reducer, Reducer] = {}
        self.done: dict[Expr, Parts] = {}

    def statement(self, stmt: Stmt) -> Block:
        match stmt:
            case Let(var, value):
                return tuple(map(Let, self.variable(var), self.parts(value)))
            case Store(buffer, (index,), value) if dtypes.is_complex(buffer.dtype):
                return self.store(Load(buffer, (index,)), value)
            case Allocate(buffer) | Free(buffer) if buffer in self.planar:
                return tuple([type(stmt)(place.buffer) for place in self.place(buffer)])
            case Exchange(buffer, distance):
                return tuple([Exchange(place.buffer, distance) for place in self.place(buffer)])
        return (loops.with_expressions(stmt, self.real),)

    def store(self, element: Load, value: Expr) -> Block:
        match value:
            case Call("add", (total, Call("mul", factors))) if total is element:
                parts = _parts(multiply_add(*[_complex(self.parts(term)) for term in (*factors, total)]))
            case _:
                parts = self.parts(value)
        # Either part may read the element that is being written, so nothing is stored until both are known.
        held, index = self.variable(Var("value", value.dtype)), self.real(element.args[0])
        stores = zip(self.place(element.buffer), held, strict=True)
        return (*map(Let, held, parts), *[Store(place.buffer, place.indices(index), part) for place, part in stores])

    def place(self, buffer: Buffer) -> tuple[_Place, ...]:
        if not dtypes.is_complex(buffer.dtype):
            return (_Place(buffer, 1, 0),)
        if buffer not in self.places:
            real = replace(buffer, dtype=dtypes.component(buffer.dtype))
            if buffer in self.planar:
                planes = [replace(real, name=f"{buffer.name}.{part}") for part in Complex._fields]
                self.places[buffer] = tuple([_Place(plane, 1, 0) for plane in planes])
            else:
                view = replace(real, view_of=buffer)
                self.places[buffer] = (_Place(view, 2, 0), _Place(view, 2, 1))
        return self.places[buffer]

    def variable(self, var: Var) -> tuple[Var, ...]:
        if not dtypes.is_complex(var.dtype):
            return (var,)
        if var not in self.variables:
            dtype = dtypes.component(var.dtype)
            self.variables[var] = tuple([Var(f"{var.name}.{part}", dtype) for part in Complex._fields])
        return self.variables[var]

    def real(self, root: Expr) -> Expr:
        (value,) = self.parts(root)
        return value

    def parts(self, *roots: Expr) -> Parts:
        """The parts of each expression in turn."""
        for node in walk(*roots, enter=lambda node: node not in self.done):
            if node not in self.done:
                self.done[node] = self.split(node)
        return tuple([part for root in roots for part in self.done[root]])

    def split(self, node: Expr) -> Parts:
        """One node, whose operands are done."""
        operands = [self.done[arg] for arg in node.args]
        is_complex = dtypes.is_complex(node.dtype)
        match node:
            case Var():
                return self.variable(node)
            case Reduce():
                return self.reduction(node)
            case Const() if is_complex:
                return tuple([Const(part, dtypes.component(node.dtype)) for part in (node.value.real, node.value.imag)])
            case Load() if is_complex:
                return tuple([Load(place.buffer, place.indices(operands[0][0])) for place in self.place(node.buffer)])
            case Select():
                return tuple([node.with_args([*operands[0], *pair]) for pair in zip(*operands[1:], strict=True)])
            case Checked():
                return tuple([node.with_args([part, *operands[1], *operands[2]]) for part in operands[0]])
            case Cast() if is_complex or len(operands[0]) == 2:
                return _cast(operands[0], node.dtype)
            case Call("complex"):
                return (*operands[0], *operands[1])
            case Call(op) if len(operands[0]) == 2:
                return _parts(OPERATIONS[op](*map(_complex, operands)))
        args = tuple([value for (value,) in operands])
        return (node if args == node.args else node.with_args(args),)

    def reduction(self, node: Reduce) -> Parts:
        """A complex value of a reduction becomes two of its values."""
        if node.reducer not in self.reducers:
            old = node.reducer
            left, right = [
                tuple([part for var in side for part in self.variable(var)]) for side in (old.left, old.right)
            ]
            fields = (left, right, self.parts(*old.results), self.parts(*old.identities))
            same = fields == (old.left, old.right, old.results, old.identities)
            self.reducers[old] = old if same else Reducer("custom", old.name, *fields)
        ranges = [span._replace(start=self.real(span.start), stop=self.real(span.stop)) for span in node.ranges]
        sources, init = self.parts(*node.sources), self.parts(*node.init)
        whole = Reduce(self.reducers[node.reducer], sources, ranges, self.real(node.where), init)
        first = len(self.parts(*node.sources[: node.index]))
        return tuple([whole.value(first + k) for k in range(len(self.done[node.sources[node.index]]))])


def _complex(parts: Parts) -> Complex:
    return Complex(*map(Term, parts))


def _parts(value: Complex | Term) -> Parts:
    return (value.node,) if isinstance(value, Term) else (value.real.node, value.imag.node)


def _cast(parts: Parts, dtype: str) -> Parts:
    converted = [make.cast(part, dtypes.component(dtype)) for part in parts]
    if dtypes.is_complex(dtype):
        return (*converted, Const(0, converted[0].dtype))[:2]
    return (Call("or", *converted),) if dtype == "bool" else (converted[0],)
