"""`Program`: what a call of a kernel runs. Its shape is the same for all sizes and layouts."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tecomp.ir import make
from tecomp.ir.control import Branch, Control, Loop
from tecomp.ir.expr import TRUE, Expr, Var
from tecomp.ir.function import Function, verify_function
from tecomp.ir.graph import Callback, Operation, Placeholder, Tensor
from tecomp.ir.loops import Block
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

    @property
    def in_place(self) -> dict[Tensor, int]:
        """Those of its `writes` that must start in the buffer of one of its `arrays`, each with that one's position."""
        return {self.writes[0]: 0} if self.function.in_place else {}


@dataclass(frozen=True, eq=False)
class ControlStep:
    """A loop, a branch or a binding. `arrays` stand for its operation's arguments, and then for its outputs."""

    op: Control
    arrays: tuple[Tensor, ...]
    # None unless it is a loop that threads can share. Then, by position, the reducer of each scalar that it adds to.
    totals: Mapping[int, str] | None = None

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.arrays[: len(self.op.arguments)]

    @lazy
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(self.arguments))

    @lazy
    def writes(self) -> tuple[Tensor, ...]:
        return self.arrays[len(self.op.arguments) :]

    @lazy
    def in_place(self) -> dict[Tensor, int]:
        return {tensor: base for tensor, base in zip(self.writes, self.op.bases, strict=True) if base is not None}

    @property
    def passed(self) -> tuple[Tensor, ...]:
        """For the `arrays` of each of its programs."""
        return (*self.arguments, *[tensor for tensor in self.writes if tensor not in self.in_place])


Step = FunctionCall | ControlStep


class EntryCheck(NamedTuple):
    """A region fails at the contract's `site` if `failure` holds when it starts; with a `search`, if that fails too."""

    failure: Expr
    site: int
    search: Block = ()


@dataclass(frozen=True, eq=False)
class Program:
    """Its steps pass tensors to one another. Each tensor is written once, and only its shape and dtype count here.

    `arrays` are the caller's: the placeholders are read, and the others filled. The caller of a region's program is
    a `ControlStep`.
    """

    name: str
    arrays: tuple[Tensor, ...]
    variables: tuple[Var, ...]
    updates: Mapping[Tensor, Tensor]  # for each input that it changes, the tensor that must end up in its array
    steps: tuple[Step, ...]
    preconditions: tuple[Expr, ...] = ()  # they hold once its `checks` have passed
    checks: tuple[EntryCheck, ...] = ()
    regions: Mapping[Control, tuple[Program, ...]] = field(default_factory=dict)
    recomputed: frozenset[Operation] = frozenset()  # of the user's graph: never stored, but computed by each reader
    # The buffer plan: where each tensor lies. A buffer is one of `arrays`, or is named by the first tensor in it.
    buffers: Mapping[Tensor, Tensor] = field(default_factory=dict)
    # For an output, the inputs whose very array the caller may give for it.
    overwrites: Mapping[Tensor, tuple[Tensor, ...]] = field(default_factory=dict)

    @lazy
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple([tensor for tensor in self.arrays if not isinstance(tensor.op, Placeholder)])

    @lazy
    def programs(self) -> list[Program]:
        """Itself, and those of its regions at any depth."""
        return [self, *[each for inner in self.regions.values() for region in inner for each in region.programs]]

    @lazy
    def shared_loops(self) -> list[Control]:
        """The outermost of those that threads can share."""
        found = []
        for step in [step for step in self.steps if isinstance(step, ControlStep)]:
            inner = [op for region in self.regions[step.op] for op in region.shared_loops]
            found += inner if step.totals is None else [step.op]
        return found

    @lazy
    def calls(self) -> dict[FunctionCall, tuple[Tensor, ...]]:
        """At any depth, each with the buffers of its arrays: this program's, or the scratch of a region."""
        found = {}
        for step in self.steps:
            if isinstance(step, FunctionCall):
                found[step] = tuple([self.buffers[tensor] for tensor in step.arrays])
                continue
            for region in self.regions[step.op]:
                outer = {inner: self.buffers[tensor] for inner, tensor in zip(region.arrays, step.passed, strict=True)}
                found |= {call: tuple(map(outer.get, buffers, buffers)) for call, buffers in region.calls.items()}
        return found

    @lazy
    def functions(self) -> dict[str, Function]:
        """By key, the first of each set of equal functions."""
        found: dict[str, Function] = {}
        for call in self.calls:
            found.setdefault(call.function.key, call.function)
        return found

    @lazy
    def key(self) -> str:
        """A hash of which functions it calls on which buffers and variables. It leaves out the sizes."""
        numbers = {item: number for number, item in enumerate([*self.arrays, *self.variables, *self.scratch])}

        def what(step: Step) -> object:
            if isinstance(step, FunctionCall):
                return step.function.key, list(map(numbers.get, step.values))
            return [region.key for region in self.regions[step.op]]

        steps = [(what(step), [numbers[self.buffers[tensor]] for tensor in step.arrays]) for step in self.steps]
        return hashlib.sha256(ascii([steps, [check.site for check in self.checks]]).encode()).hexdigest()

    @lazy
    def names(self) -> dict[str, str]:
        """By key, a name for each function: the program's if there is only one, else that of its first output."""
        only = len(self.functions) == 1 and not self.regions
        labels = {key: self.name if only else each.outputs[0].op.name for key, each in self.functions.items()}
        distinct = Names([self.name] * (not only))
        return {key: distinct(Var(label)) for key, label in labels.items()}

    @lazy
    def callbacks(self) -> tuple[Callback, ...]:
        return tuple([callback for call in self.calls for callback in call.function.callbacks])

    @lazy
    def sites(self) -> dict[int, int]:
        """The contract's number for each site that it may report: those of each call in turn, then the checks."""
        checked = [check.site for program in self.programs for check in program.checks]
        return dict(enumerate([*[site for call in self.calls for site in call.sites], *checked], 1))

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
    printer = Printer(Names())

    def typed(tensor: Tensor) -> str:
        return f"{tensor.dtype}[{', '.join(map(printer.expr, tensor.shape))}]"

    def lines(part: Program, outer: Mapping[Tensor, str]) -> Iterator[str]:
        def listed(tensors: Sequence[Tensor]) -> list[str]:
            return [outer.get(part.buffers[tensor]) or printer.name(part.buffers[tensor]) for tensor in tensors]

        for failure, _, search in part.checks:
            yield f"check {printer.expr(make.negate(failure))}" + ", or else search" * bool(search)
        for position, step in enumerate(part.steps):
            lives = {buffer: part.scratch.get(buffer) for buffer in map(part.buffers.__getitem__, step.arrays)}
            born = [buffer for buffer, life in lives.items() if life and life[0] == position]
            yield from (f"{printer.name(buffer)} = scratch({typed(buffer)})" for buffer in born)
            if isinstance(step, FunctionCall):
                arguments = ", ".join([*listed(step.reads), *map(printer.expr, step.values)])
                yield f"{program.names[step.function.key]}({arguments}) -> {', '.join(listed(step.writes))}"
            else:
                passed = listed(step.passed)
                for head, region in zip(_heads(step, passed, printer), part.regions[step.op], strict=True):
                    body = list(lines(region, dict(zip(region.arrays, passed, strict=True))))
                    yield from [head, *[f"    {line}" for line in body or ["pass"]]] if body or head != "else:" else ()
            yield from (f"del {printer.name(x)}" for x, life in lives.items() if life and life[-1] == position)

    parameters = [f"{printer.name(tensor)}: {typed(tensor)}" for tensor in program.arrays]
    parameters += [f"{printer.name(var)}: {var.dtype}" for var in program.variables]
    head = f"program {Names()(Var(program.name))}({', '.join(parameters)}):"
    return "\n".join([head, *[f"    {line}" for line in lines(program, {})]])


def _heads(step: ControlStep, arguments: Sequence[str], printer: Printer) -> list[str]:
    """The line before each of its regions."""
    op, kind = step.op, "range" if step.totals is None else "parallel"
    flag = [] if op.flag is None else [arguments[op.flag]]
    if isinstance(op, Loop):
        span = [*map(printer.expr, op.expressions()), *[str(op.step)] * (op.step != 1)]
        return [" while ".join([f"for {printer.name(op.index)} in {kind}({', '.join(span)})", *flag]) + ":"]
    if isinstance(op, Branch):
        return [f"if {' and '.join([*[printer.expr(op.condition)] * (op.condition is not TRUE), *flag])}:", "else:"]
    assert op.defines is not None
    return [f"with {arguments[0]} as {printer.name(op.defines)}:"]


def verify_program(program: Program) -> None:
    """Raises AssertionError at the first fault. With a buffer plan, no tensor may be overwritten before it is read."""
    held = {tensor: tensor for tensor in program.arrays if isinstance(tensor.op, Placeholder)}  # by buffer
    written, constant, known = set(held), held.keys() - program.updates.keys(), frozenset(program.variables)

    def buffer(tensor: Tensor) -> Tensor:
        return program.buffers[tensor] if program.buffers else tensor

    assert all(failure.pure and failure.free <= known for failure, *_ in program.checks), "a check is not on variables"
    for step in program.steps:
        if isinstance(step, FunctionCall):
            _verify_call(step, known)
        else:
            _verify_control(step, program.regions[step.op], known)
        for tensor in step.reads:
            assert held.get(buffer(tensor)) is tensor, f"{tensor.name} is read where it does not exist"
        for tensor, base in step.in_place.items() if program.buffers else ():
            assert buffer(step.arrays[base]) is buffer(tensor), "a write in place starts from another buffer"
        if program.buffers and isinstance(step, ControlStep):
            passed = list(map(buffer, step.passed))
            assert all(passed.count(buffer(tensor)) == 1 for tensor in step.writes), "a region writes what it reads"
        assert len({*map(buffer, step.writes)}) == len(step.writes), "a step writes two tensors to one buffer"
        for tensor in step.writes:
            assert tensor not in written, f"{tensor.name} is written twice"
            assert buffer(tensor) not in constant, f"{tensor.name} overwrites an input"
            held[buffer(tensor)] = tensor
            written.add(tensor)
    assert all(held.get(tensor) is tensor for tensor in program.outputs), "an output is not filled"
    for array, result in program.updates.items():
        assert held.get(array if program.buffers else result) is result, f"{array.name} is not updated"


def _verify_types(parameters: Sequence[Tensor], arguments: Sequence[Tensor]) -> None:
    for tensor, given in zip(parameters, arguments, strict=True):
        assert (tensor.dtype, len(tensor.shape)) == (given.dtype, len(given.shape)), f"{given.name} does not fit"


def _verify_call(step: FunctionCall, known: frozenset[Var]) -> None:
    verify_function(step.function)
    _verify_types(step.function.arrays, step.arrays)
    for var, value in zip(step.function.variables, step.values, strict=True):
        assert value.dtype == var.dtype and value.free <= known, f"a bad argument for {var.name}"


def _verify_control(step: ControlStep, regions: Sequence[Program], known: frozenset[Var]) -> None:
    assert all(each.pure and each.free <= known for each in step.op.expressions()), "a range is not on variables"
    for region in regions:
        verify_program(region)
        _verify_types(region.arrays, step.passed)
        assert set(region.variables) - known == {step.op.defines} - {None}, "a region has stray variables"
        assert {*map(region.arrays.index, region.updates)} <= {*step.in_place.values()}, "a region changes an input"
