"""`Function`: a closed group of stages that is scheduled, lowered and compiled as one."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tecomp.ir.expr import Call, Checked, Const, Expr, Read, Reduce, Select, Var
from tecomp.ir.graph import Callback, Compute, Operation, Placeholder, Scan, Tensor, operations
from tecomp.ir.printer import Names, Printer
from tecomp.ir.script import Script
from tecomp.ir.traverse import walk
from tecomp.lazy import lazy


@dataclass(frozen=True, eq=False)
class Function:
    """It reads those of its `arrays` that are placeholders, and fills the others.

    It checks nothing that sizes decide. Its caller promises the `preconditions`, and that every subscript is in
    bounds but those that its formulas mark as `Checked`, whose sites count from 1.
    """

    arrays: tuple[Tensor, ...]
    variables: tuple[Var, ...]
    preconditions: tuple[Expr, ...]
    unbounded: frozenset[Var]  # the variables that no array's length keeps far from overflow
    script: Script | None = None  # the directives that were given by hand
    auto: bool = True  # whether the automatic scheduler does the rest
    in_place: bool = False  # whether its output is a scatter that starts from its first input, in that input's array
    frugal: bool = False  # whether its intermediates are too large to store, so that they are fused whatever that costs

    @property
    def is_automatic(self) -> bool:
        """Whether no loop of it is the user's choice, so that passes may split and rearrange it."""
        return self.auto and self.script is None

    @lazy
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple([tensor for tensor in self.arrays if isinstance(tensor.op, Placeholder)])

    @lazy
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple([tensor for tensor in self.arrays if not isinstance(tensor.op, Placeholder)])

    @lazy
    def operations(self) -> list[Operation]:
        """Producers first, with the states and the cells of scans."""
        return operations([*self.arrays, *(self.script.roots if self.script else ())], lambda op: op.operands())

    @lazy
    def callbacks(self) -> tuple[Callback, ...]:
        return tuple([op for op in self.operations if isinstance(op, Callback)])

    @lazy
    def strides(self) -> list[list[Var]]:
        """Variables for those of each array, which a variant's conditions may use."""
        return [[Var(f"{tensor.name}.stride{axis}") for axis in range(len(tensor.shape))] for tensor in self.arrays]

    @lazy
    def key(self) -> str:
        """A hash of its structure, the same in every process. Functions with one key can share their machine code.

        It ignores names, source lines, and which variables stand for the sizes and the indices.
        """
        structure = _Structure(self.variables)
        for op in self.operations:
            structure.add(op)
        script = self.script and (self.script.roots, self.script.steps)
        unbounded = [var in self.unbounded for var in self.variables]
        flags = (self.auto, self.in_place, self.frugal)
        summary = structure.encoded((self.arrays, self.preconditions, unbounded, script, flags))
        return hashlib.sha256(ascii([structure.entries, summary]).encode()).hexdigest()


class _Structure:
    """Numbers operations and expressions in the order met, and describes each by the numbers of its parts."""

    def __init__(self, variables: Sequence[Var]) -> None:
        self.entries: list[Any] = [(var.dtype, var.nonnegative) for var in variables]
        self._variables = frozenset(variables)
        self._numbers: dict[Expr | Operation, int] = {var: number for number, var in enumerate(variables)}
        self._local: list[Expr] = []  # numbered for one operation alone, since another may use the same indices

    def add(self, op: Operation) -> None:
        types = [(tensor.shape, tensor.dtype) for tensor in op.outputs]
        self._enter(op, (type(op).__name__, self.encoded((types, op.fields(), op.expressions()))))
        while self._local:
            del self._numbers[self._local.pop()]

    def encoded(self, item: Any) -> Any:
        if isinstance(item, Expr):
            for node in walk(item, enter=lambda node: node not in self._numbers) if item not in self._numbers else ():
                if node not in self._numbers:
                    self._enter(node, self._node(node))
                    if not node.pure or not node.free <= self._variables:
                        self._local.append(node)
            return f"%{self._numbers[item]}"
        if isinstance(item, Tensor):
            return f"%{self._numbers[item.op]}.{item.index}"
        return [self.encoded(part) for part in item] if isinstance(item, tuple | list) else item

    def _enter(self, item: Expr | Operation, entry: Any) -> None:
        self._numbers[item] = len(self.entries)
        self.entries.append(entry)

    def _node(self, node: Expr) -> Any:
        detail: Any = None
        match node:
            case Call():
                detail = node.op
            case Read():
                detail = self.encoded(node.tensor)
            case Const():
                detail = _bits(node.value)
            case Var():
                detail = node.nonnegative
            case Select():
                detail = node.eager
            case Checked():
                detail = node.site
            case Reduce(reducer=reducer):
                parts = (reducer.kind, reducer.left, reducer.right, reducer.results, reducer.identities)
                detail = self.encoded((parts, [span.var for span in node.ranges], node.index))
        return type(node).__name__, node.dtype, detail, [self._numbers[arg] for arg in node.args]


def _bits(value: Any) -> Any:
    """Text would not tell one NaN from another."""
    return value if isinstance(value, int) else struct.pack("dd", value.real, value.imag)


def format_function(function: Function, name: str) -> str:
    printer = Printer(Names())

    def typed(tensor: Tensor) -> str:
        return f"{printer.name(tensor)}: {tensor.dtype}[{', '.join(map(printer.expr, tensor.shape))}]"

    inputs = [*map(typed, function.inputs), *[f"{printer.name(var)}: {var.dtype}" for var in function.variables]]
    lines = [f"function {name}({', '.join(inputs)}) -> ({', '.join(map(typed, function.outputs))}):"]
    lines += [f"    assume {printer.expr(condition)}" for condition in function.preconditions]
    return "\n".join([*lines, *[f"    {line}" for op in function.operations for line in _definition(op, printer)]])


def _definition(op: Operation, printer: Printer) -> Iterator[str]:
    def text(item: Any) -> str:
        if isinstance(item, tuple):
            return f"({', '.join(map(text, item))})"
        return (
            printer.name(item) if isinstance(item, Tensor) else printer.expr(item) if isinstance(item, Expr) else item
        )

    if isinstance(op, Compute):
        for output, body in zip(op.outputs, op.bodies, strict=True):
            yield f"{text(Read(output, op.axes))} = {text(body)}"
    elif not isinstance(op, Placeholder):
        parts = ", ".join([str(text(part)) for part in (*op.fields(), *op.expressions())])
        yield f"{', '.join(map(text, op.outputs))} = {type(op).__name__}({parts})"


def verify_function(function: Function) -> None:
    """Raises AssertionError unless it is closed: its parameters give all that its outputs need."""
    known = frozenset(function.variables)
    assert len(known) == len(function.variables) and function.unbounded <= known, "a variable is repeated or stray"
    assert function.outputs and len(set(function.arrays)) == len(function.arrays), "no output, or a repeated array"
    assert all(each.pure and each.free <= known for each in function.preconditions), "a precondition is not on sizes"
    needed = operations(function.outputs, lambda op: op.operands())
    given = {*function.inputs, *[state for op in needed if isinstance(op, Scan) for state in op.states]}
    for op in needed:
        assert not op.requires, f"{op.label} has requirements of its own"
        assert not isinstance(op, Placeholder) or op.outputs[0] in given, f"{op.label} is not a parameter"
        missing = frozenset().union(*[each.free for each in op.sizes_and_formulas()]) - known - {*op.axes}
        assert not missing, f"{op.label} uses {[var.name for var in missing]}, which are not parameters"
