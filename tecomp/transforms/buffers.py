"""Gives each tensor a buffer. A step writes over a dead input where that is safe, and else reuses a dead buffer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Placeholder, Tensor, copy_of
from tecomp.ir.program import FunctionCall, Program, Step
from tecomp.transforms.dependence import overwritable


def plan_buffers(program: Program) -> Program:
    planner = _Planner(program)
    unplaced = {array: result for array, result in program.updates.items() if not planner.place_update(array, result)}
    overwrites = {output: planner.place_output(output) for output in program.outputs}
    planner.place_the_rest()
    buffers, updates = planner.buffers, dict(program.updates)
    steps: list[Step] = []

    def copy(source: Tensor, buffer: Tensor) -> Tensor:
        steps.append(_copy_call(source))
        buffers[steps[-1].writes[0]] = buffer
        return steps[-1].writes[0]

    for step in program.steps:
        arrays = list(step.arrays)
        for tensor, base in step.in_place.items():
            if buffers[arrays[base]] is not buffers[tensor]:
                arrays[base] = copy(arrays[base], buffers[tensor])
        steps.append(step if tuple(arrays) == step.arrays else replace(step, arrays=tuple(arrays)))
    updates |= {array: copy(result, array) for array, result in unplaced.items()}
    return replace(program, steps=tuple(steps), updates=updates, buffers=buffers, overwrites=overwrites)


class _Planner:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.buffers = {tensor: tensor for tensor in program.arrays}
        self._given = frozenset(program.arrays)
        self._results = {*program.outputs, *program.updates.values()}
        self._made = {tensor: at for at, step in enumerate(program.steps) for tensor in step.writes}
        self._last_read = {tensor: at for at, step in enumerate(program.steps) for tensor in step.reads}
        self._overwritable = {new: old for step in program.steps for new, old in overwritable(step).items()}
        # For each tensor, the updated inputs that could become it by writes in place.
        self._ancestors: dict[Tensor, frozenset[Tensor]] = {array: frozenset([array]) for array in program.updates}
        for tensor, olds in self._overwritable.items():
            self._ancestors[tensor] = frozenset().union(*[self._ancestors.get(old, ()) for old in olds])

    def _may_take(self, tensor: Tensor, array: Tensor) -> bool:
        """Whether writing `tensor` into an input's array would spoil no read of that input."""
        made, last = self._made[tensor], self._last_read.get(array, -1)
        return last < made or (last == made and array in self._overwritable[tensor])

    def _predecessors(self, tensor: Tensor) -> list[Tensor]:
        """The intermediates that it may be written over."""
        at = self._made[tensor]
        dying = [x for x in self._overwritable[tensor] if x in self._made and self._last_read[x] == at]
        return [old for old in dying if old not in self._results and (self._is_write(tensor) or _alike(old, tensor))]

    def _is_write(self, tensor: Tensor) -> bool:
        return tensor in self._program.steps[self._made[tensor]].in_place

    def place_update(self, array: Tensor, result: Tensor) -> bool:
        """Put `result` in the input's array, with the earlier versions that it overwrites, unless that is unsafe."""
        versions = [result] if self._may_take(result, array) else []
        while versions:
            latest = versions[0]
            self.buffers[latest] = array
            earlier = [x for x in self._predecessors(latest) if x not in self.buffers and self._may_take(x, array)]
            versions = [old for old in earlier if self._is_write(latest) or array in self._ancestors[old]]
        return result in self.buffers

    def place_output(self, output: Tensor) -> tuple[Tensor, ...]:
        """Put the bases of its writes in its array too. Gives the inputs that this array may be as well."""
        first = output
        while self._is_write(first) and (bases := self._predecessors(first)):
            (first,) = bases
            self.buffers[first] = output
        inputs = [x for x in self._overwritable[first] if isinstance(x.op, Placeholder)]
        fitting = [x for x in inputs if (x.dtype, len(x.shape)) == (output.dtype, len(output.shape))]
        return tuple([x for x in fitting if x not in self._program.updates and self._may_take(first, x)])

    def place_the_rest(self) -> None:
        free: defaultdict[Poly, list[Tensor]] = defaultdict(list)  # by their bytes
        for at, step in enumerate(self._program.steps):
            taken = set()
            for tensor in [tensor for tensor in step.writes if tensor not in self.buffers]:
                dying = [self.buffers[old] for old in self._predecessors(tensor)]
                usable = [buffer for buffer in dying if buffer not in self._given and buffer not in taken]
                spare = usable or free[_bytes(tensor)]
                self.buffers[tensor] = spare.pop() if spare else tensor
                taken.add(self.buffers[tensor])
            alive = {self.buffers[tensor] for tensor in step.arrays if self._is_alive_after(tensor, at)}
            for buffer in dict.fromkeys([self.buffers[tensor] for tensor in step.arrays]):
                if buffer not in alive and buffer not in self._given:
                    free[_bytes(buffer)].append(buffer)

    def _is_alive_after(self, tensor: Tensor, at: int) -> bool:
        return tensor in self._results or self._last_read.get(tensor, -1) > at


def _alike(one: Tensor, other: Tensor) -> bool:
    return one.dtype == other.dtype and [*map(Poly.of, one.shape)] == [*map(Poly.of, other.shape)]


def _bytes(tensor: Tensor) -> Poly:
    return Poly.of(make.product([dtypes.itemsize(tensor.dtype), *tensor.shape]))


def _copy_call(source: Tensor) -> FunctionCall:
    sizes = tuple([Var(f"size{axis}", nonnegative=True) for axis in range(len(source.shape))])
    (parameter,) = Placeholder(source.name, sizes, source.dtype).outputs
    function = Function((parameter, *copy_of(parameter, "copy").outputs), sizes, (), frozenset())
    arrays = (source, *copy_of(source, f"{source.name}.copy").outputs)
    return FunctionCall(function, arrays, source.shape, (), {}, is_copy=True)
