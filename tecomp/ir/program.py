"""`Program`: what a call of a kernel runs. Its shape is the same for all sizes and layouts."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from tecomp.ir.expr import Expr, Var
from tecomp.ir.function import Function, verify_function
from tecomp.ir.graph import Callback, Operation, Placeholder, Tensor
from tecomp.ir.printer import Names, Printer
from tecomp.lazy import lazy


@dataclass(frozen=True, eq=False)
class FunctionCall:
    """A step. `arrays` and `values` are the arguments for the function's arrays and variables."""

    function: Function
    arrays: tuple[Tensor, ...]
    values: tuple[Expr, ...]
    sites: tuple[int, ...]  # the contract's number for each of the function's checks
    origins: Mapping[Operation, Operation]  # for the function's operations, those that the user wrote
    is_copy: bool = False  # and so needless if the caller gives one array for both of its arrays

    @lazy
    def argument(self) -> dict[Tensor, Tensor]:
        return dict(zip(self.function.arrays, self.arrays, strict=True))

    @lazy
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys([self.argument[tensor] for tensor in self.function.inputs]))

    @lazy
    def writes(self) -> tuple[Tensor, ...]:
        return tuple([self.argument[tensor] for tensor in self.function.outputs])


@dataclass(frozen=True, eq=False)
class Program:
    """Its steps pass tensors to one another. Each tensor is written once, and only its shape and dtype count here.

    `arrays` are the caller's: the placeholders are read, and the others filled.
    """

    name: str
    arrays: tuple[Tensor, ...]
    variables: tuple[Var, ...]
    updates: Mapping[Tensor, Tensor]  # for each input that it changes, the tensor that must end up in its array
    steps: tuple[FunctionCall, ...]
    # The buffer plan: where each tensor lies. A buffer is one of `arrays`, or is named by the first tensor in it.
    buffers: Mapping[Tensor, Tensor] = field(default_factory=dict)
    # For an output, the inputs whose very array the caller may give for it.
    overwrites: Mapping[Tensor, tuple[Tensor, ...]] = field(default_factory=dict)

    @lazy
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple([tensor for tensor in self.arrays if not isinstance(tensor.op, Placeholder)])

    @lazy
    def functions(self) -> dict[str, Function]:
        """By key, the first of each set of equal functions."""
        found: dict[str, Function] = {}
        for step in self.steps:
            found.setdefault(step.function.key, step.function)
        return found

    @lazy
    def key(self) -> str:
        """A hash of which functions it calls on which buffers and variables. It leaves out the sizes."""
        numbers = {item: number for number, item in enumerate([*self.arrays, *self.variables, *self.scratch])}
        steps = [
            (step.function.key, [numbers[self.buffers[x]] for x in step.arrays], list(map(numbers.get, step.values)))
            for step in self.steps
        ]
        return hashlib.sha256(ascii(steps).encode()).hexdigest()

    @lazy
    def names(self) -> dict[str, str]:
        """By key, a name for each function: the program's if there is only one, else that of its first output."""
        distinct, only = Names([self.name] * (len(self.functions) > 1)), len(self.functions) == 1
        labels = {key: self.name if only else each.outputs[0].op.name for key, each in self.functions.items()}
        return {key: distinct(Var(label)) for key, label in labels.items()}

    @lazy
    def callbacks(self) -> tuple[Callback, ...]:
        return tuple([callback for step in self.steps for callback in step.function.callbacks])

    @lazy
    def sites(self) -> dict[int, int]:
        """The contract's number for each site that the program may report. Those count on from step to step."""
        return dict(enumerate([site for step in self.steps for site in step.sites], 1))

    @lazy
    def scratch(self) -> dict[Tensor, range]:
        """The buffers that are not the caller's, each with the positions of the steps during which it exists."""
        lives: dict[Tensor, range] = {}
        given = set(self.arrays)
        for position, step in enumerate(self.steps):
            for buffer in [self.buffers[tensor] for tensor in step.arrays if self.buffers[tensor] not in given]:
                lives[buffer] = range(lives[buffer].start if buffer in lives else position, position + 1)
        return lives


def format_program(program: Program) -> str:
    """Of a program with a buffer plan. Each step shows the buffers that it reads and writes."""
    printer = Printer(Names(list(program.names.values())))

    def typed(tensor: Tensor) -> str:
        return f"{tensor.dtype}[{', '.join(map(printer.expr, tensor.shape))}]"

    def listed(tensors: tuple[Tensor, ...]) -> list[str]:
        return [printer.name(program.buffers[tensor]) for tensor in tensors]

    parameters = [f"{printer.name(tensor)}: {typed(tensor)}" for tensor in program.arrays]
    parameters += [f"{printer.name(var)}: {var.dtype}" for var in program.variables]
    lines = [f"program {Names()(Var(program.name))}({', '.join(parameters)}):"]
    for position, step in enumerate(program.steps):
        lives = {buffer: program.scratch.get(buffer) for buffer in map(program.buffers.__getitem__, step.arrays)}
        born = [buffer for buffer, life in lives.items() if life and life[0] == position]
        lines += [f"    {printer.name(buffer)} = scratch({typed(buffer)})" for buffer in born]
        arguments = ", ".join([*listed(step.reads), *map(printer.expr, step.values)])
        lines.append(f"    {program.names[step.function.key]}({arguments}) -> {', '.join(listed(step.writes))}")
        lines += [f"    del {printer.name(buffer)}" for buffer, life in lives.items() if life and life[-1] == position]
    return "\n".join(lines)


def verify_program(program: Program) -> None:
    """Raises AssertionError at the first fault. With a buffer plan, no tensor may be overwritten before it is read."""
    held = {tensor: tensor for tensor in program.arrays if isinstance(tensor.op, Placeholder)}  # by buffer
    written, constant, known = set(held), held.keys() - program.updates.keys(), frozenset(program.variables)

    def buffer(tensor: Tensor) -> Tensor:
        return program.buffers[tensor] if program.buffers else tensor

    for step in program.steps:
        verify_function(step.function)
        for tensor, given in step.argument.items():
            assert (tensor.dtype, len(tensor.shape)) == (given.dtype, len(given.shape)), f"{given.name} does not fit"
        for var, value in zip(step.function.variables, step.values, strict=True):
            assert value.dtype == var.dtype and value.free <= known, f"a bad argument for {var.name}"
        for tensor in step.reads:
            assert held.get(buffer(tensor)) is tensor, f"{tensor.name} is read where it does not exist"
        if program.buffers and step.function.in_place:
            assert buffer(step.arrays[0]) is buffer(step.writes[0]), "a write in place starts from another buffer"
        assert len({*map(buffer, step.writes)}) == len(step.writes), "a step writes two tensors to one buffer"
        for tensor in step.writes:
            assert tensor not in written, f"{tensor.name} is written twice"
            assert buffer(tensor) not in constant, f"{tensor.name} overwrites an input"
            held[buffer(tensor)] = tensor
            written.add(tensor)
    assert all(held.get(tensor) is tensor for tensor in program.outputs), "an output is not filled"
    for array, result in program.updates.items():
        assert held.get(array if program.buffers else result) is result, f"{array.name} is not updated"
