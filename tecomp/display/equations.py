"""A tensor's definition as equations: one for it, and one for each of the stages just before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tecomp.ir import graph, make
from tecomp.ir.control import Control
from tecomp.ir.expr import ZERO, Const, Expr, Range, Read, Reduce, Reducer, Select, Var
from tecomp.ir.graph import Operation, Tensor
from tecomp.ir.printer import Printer
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import free_variables, reads, rewrite, walk

MOST_EQUATIONS = 6  # more tell more of the story, and push the next cell off the screen


class Application(NamedTuple):
    """A function of whole tensors."""

    function: str
    arguments: tuple[Tensor, ...]


class Equation(NamedTuple):
    """`tensor[indices] = value`. An input has no value."""

    tensor: Tensor
    indices: tuple[Var, ...] = ()
    value: Expr | Application | None = None

    @property
    def sources(self) -> Sequence[Tensor]:
        if isinstance(self.value, Expr):
            return [read.tensor for read in reads(self.value)]
        return self.value.arguments if self.value else ()


class Derivation(NamedTuple):
    equations: list[Equation]  # producers first
    complete: bool
    primes: list[dict[Var | Tensor, int]]  # for each equation: how many earlier things have each thing's name


def sources(op: Operation) -> tuple[Tensor, ...]:
    """What `op` reads, as the user wrote it: a custom operator is not opened."""
    return op.arguments if isinstance(op, graph.OpCall) else op.inputs


def _reducer(op: graph.Scatter) -> Reducer:
    """What a scatter does with the values that meet in one element."""
    dtype = op.value.dtype
    if kind := {"add": "sum", "mul": "prod", "min": "min", "max": "max"}.get(op.combine):
        return builtin_reducer(kind, dtype)
    old, new = Var("a", dtype), Var("b", dtype)
    name = "last" if op.combine == "set" else f"bitwise_{op.combine}"
    return Reducer("custom", name, (old,), (new,), (op.combined(old, new),), (Const(0, dtype),))


def _equation(tensor: Tensor, scans: dict[Tensor, Tensor]) -> Equation:
    """`scans` gives the scan output that each state stands for, and learns those of a scan."""
    op, index = tensor.op, tensor.index
    match op:
        case graph.Compute():

            def named(node: Expr) -> Expr:
                return Read(scans[node.tensor], node.args) if isinstance(node, Read) and node.tensor in scans else node

            return Equation(tensor, op.axes, rewrite(op.bodies[index], named))
        case graph.Scatter():
            position = tuple([Var(f"p{axis}" if len(op.indices) > 1 else "p") for axis in range(len(op.indices))])
            hit = make.all_of([op.where, *map(make.eq, op.indices, position)])
            ranges = [Range(axis, ZERO, size) for axis, size in zip(op.axes, op.domain, strict=True)]
            start = [Read(op.base, position)] if op.base else [] if op.is_sum else [Const(0, tensor.dtype)]
            return Equation(tensor, position, Reduce(_reducer(op), [op.value], ranges, hit, start))
        case graph.Scan():
            scans.update(zip(op.states, op.outputs, strict=True))
            init, update = op.inits[index], op.updates[index]
            assert isinstance(update.op, graph.Compute)
            axes = update.op.axes
            return Equation(tensor, axes, Select(make.lt(axes[0], init.shape[0]), Read(init, axes), Read(update, axes)))
        case graph.Callback():
            return Equation(tensor, (), Application(str(getattr(op.function, "__name__", "callback")), op.inputs))
        case graph.OpCall() | Control():
            return Equation(tensor, (), Application(op.name, op.arguments))
    return Equation(tensor)


def _numbered(things: Iterable[Var | Tensor], taken: Counter[str]) -> dict[Var | Tensor, int]:
    numbers = {}
    for thing in dict.fromkeys(things):
        numbers[thing] = taken[thing.name]
        taken[thing.name] += 1
    return numbers


def _primes(equations: Sequence[Equation]) -> list[dict[Var | Tensor, int]]:
    """Tensors and variables are told apart across all equations, and indices only within each."""
    shared: list[Var | Tensor] = []
    indices: list[list[Var]] = []
    for equation in equations:
        formulas = [equation.value] if isinstance(equation.value, Expr) else []
        variables = [var for var in free_variables([*formulas, *equation.tensor.shape]) if var not in equation.indices]
        shared += [*variables, *equation.sources, equation.tensor]
        reductions = [node for node in walk(*formulas) if isinstance(node, Reduce)]
        indices.append([*equation.indices, *[span.var for node in reversed(reductions) for span in node.ranges]])
    taken: Counter[str] = Counter()
    numbers = _numbered(shared, taken)
    return [numbers | _numbered(own, taken.copy()) for own in indices]


def definition(tensor: Tensor) -> Derivation:
    found: dict[Tensor, Equation] = {}
    scans: dict[Tensor, Tensor] = {}
    nearest = [tensor]
    for item in nearest:
        if len(found) < MOST_EQUATIONS:
            found[item] = _equation(item, scans)
            earlier = dict.fromkeys(found[item].sources)
            nearest += [x for x in earlier if x not in nearest and not isinstance(x.op, graph.Placeholder)]
    ordered: list[Equation] = []
    complete = len(found) == len(nearest)

    def visit(item: Tensor) -> None:
        if equation := found.pop(item, None):
            for source in equation.sources:
                visit(source)
            ordered.append(equation)

    visit(tensor)
    return Derivation(ordered, complete, _primes(ordered))


def as_text(tensor: Tensor) -> str:
    equations, complete, primes = definition(tensor)
    lines = [] if complete else ["..."]
    return "\n".join([*lines, *map(_line, equations, primes)])


def _line(equation: Equation, primes: dict[Var | Tensor, int]) -> str:
    def name(thing: Any) -> str:
        return f"{thing.name}" + "'" * primes[thing]

    printer = Printer()
    printer.name = name
    tensor, indices, value = equation
    kind = f"{tensor.dtype} {printer.shape(tensor.shape)}"
    if value is None:
        return f"{name(tensor)}: {kind}"
    if isinstance(value, Application):
        return f"{name(tensor)} = {value.function}({', '.join(map(name, value.arguments))})  # {kind}"
    return f"{printer.expr(Read(tensor, indices))} = {printer.expr(value)}  # {kind}"
