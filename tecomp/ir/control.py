"""Loops and branches in the tensor graph. Like any operation they are pure: tensors go in, and new ones come out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tecomp.errors import Location
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Expr, Var
from tecomp.ir.graph import Operation, Placeholder, Rewriting, Shape, Tensor, operations
from tecomp.ir.traverse import free_variables, walk
from tecomp.lazy import lazy

MOST_TRIPS = 2**56  # years of them, so no loop's index gets further from its start


@dataclass(frozen=True, eq=False)
class Region:
    """A graph of its own, which computes `results` from the placeholders `parameters` and no other tensor.

    It shares the variables around it. Its requirements and its subscripts need hold only when it runs.
    """

    parameters: tuple[Tensor, ...]
    results: tuple[Tensor, ...]

    @lazy
    def operations(self) -> list[Operation]:
        """Producers first, without the parameters."""
        return [op for op in operations(self.results) if not isinstance(op, Placeholder)]

    @lazy
    def variables(self) -> frozenset[Var]:
        return variables_needed(operations([*self.parameters, *self.results], lambda op: op.operands()))

    def origin(self, tensor: Tensor) -> int | None:
        """The position of the parameter of which it is a later version, if any."""
        while (base := tensor.op.base_of(tensor)) is not None:
            tensor = base
        return self.parameters.index(tensor) if tensor in self.parameters else None


def variables_needed(ops: Sequence[Operation]) -> frozenset[Var]:
    """Those that the operations use, in their regions too, and do not define."""
    found: set[Var] = set()
    for op in ops:
        roots = [*op.sizes_and_formulas(), *[requirement.condition for requirement in op.requires]]
        found.update(frozenset().union(*[root.free for root in roots]).difference(op.axes))
        found.update(op.captured if isinstance(op, Control) else ())
    return frozenset(found)


class Control(Operation):
    """Runs regions. Each has a parameter for each of the `arguments`, and a result for each output."""

    is_opaque = True
    defines: Var | None = None  # a variable that exists only in its regions
    flag: int | None = None  # the position of a bool argument of rank 0, without which its first region does not run

    def __init__(
        self,
        name: str,
        arguments: Sequence[Tensor],
        regions: Sequence[Region],
        shapes: Sequence[Shape],
        location: Location | None,
    ) -> None:
        types = [(shape, result.dtype) for shape, result in zip(shapes, regions[0].results, strict=True)]
        super().__init__(name, types, location)
        self.arguments, self.regions = tuple(arguments), tuple(regions)
        self.inputs = tuple(dict.fromkeys(arguments))

    @property
    def body(self) -> Region:
        return self.regions[0]

    @lazy
    def captured(self) -> list[Var]:
        """The variables that its regions take from outside, the oldest first."""
        return free_variables([var for region in self.regions for var in region.variables if var is not self.defines])

    @lazy
    def bases(self) -> tuple[int | None, ...]:
        """For each output, the position of the argument of which it is a new version, if there is one."""
        found: list[int | None] = []
        for k in range(len(self.outputs)):
            origins = [(region, region.origin(region.results[k])) for region in self.regions]
            shape = self.regions[0].results[k].shape
            fitting = [at for region, at in origins if at is not None and region.parameters[at].shape == shape]
            found.append(next((at for at in fitting if at not in found), None))
        return tuple(found)

    def base_of(self, output: Tensor) -> Tensor | None:
        position = self.bases[output.index]
        return None if position is None else self.arguments[position]

    def fields(self) -> tuple[tuple[Tensor, ...], ...]:
        return (self.arguments,)

    def _shapes(self, new: Rewriting) -> list[Shape]:
        return [new.sizes(output.shape) for output in self.outputs]


class Loop(Control):
    """Runs `body` for each `index` in `range(start, stop, step)`, and ends early once its flag is false.

    Its first arguments are carried: each trip's results are the next one's parameters, and the last are the outputs.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[Tensor],
        body: Region,
        index: Var,
        start: Expr,
        stop: Expr,
        step: int,
        flag: int | None = None,
        location: Location | None = None,
    ) -> None:
        super().__init__(name, arguments, [body], [x.shape for x in arguments[: len(body.results)]], location)
        self.index, self.start, self.stop, self.step = index, start, stop, step
        self.defines, self.flag = index, flag

    @lazy
    def bases(self) -> tuple[int | None, ...]:
        return tuple(range(len(self.outputs)))

    @property
    def trips(self) -> Expr:
        """Unless the flag ends it. It is not positive if there are none."""
        distance = make.sub(self.stop, self.start) if self.step > 0 else make.sub(self.start, self.stop)
        return distance if abs(self.step) == 1 else make.add(make.floordiv(make.sub(distance, 1), abs(self.step)), 1)

    @property
    def index_range(self) -> tuple[Expr, Expr]:
        """Two conditions that the index meets."""
        if self.step > 0:
            return make.le(self.start, self.index), make.lt(self.index, self.stop)
        return make.lt(self.stop, self.index), make.le(self.index, self.start)

    def expressions(self) -> tuple[Expr, ...]:
        return (self.start, self.stop)

    def rebuilt(self, new: Rewriting) -> Operation:
        (start, stop), arguments = new.expressions, new.tensors(self.arguments)
        return Loop(self.name, arguments, self.body, self.index, start, stop, self.step, self.flag, self.location)


class Branch(Control):
    """Runs the first of its two regions if `condition`, which is on variables, and the flag hold; else the second."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[Tensor],
        regions: Sequence[Region],
        shapes: Sequence[Shape],
        condition: Expr,
        flag: int | None = None,
        location: Location | None = None,
    ) -> None:
        super().__init__(name, arguments, regions, shapes, location)
        self.condition, self.flag = condition, flag

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def rebuilt(self, new: Rewriting) -> Operation:
        (condition,), arguments = new.expressions, new.tensors(self.arguments)
        return Branch(self.name, arguments, self.regions, self._shapes(new), condition, self.flag, self.location)


class Bind(Control):
    """Runs its region once, with `variable` at the value of the first argument, an int64 of rank 0.

    This is how data becomes a size. A nonnegative variable takes 0 for a negative value. The shapes of its outputs
    do not depend on it.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[Tensor],
        body: Region,
        shapes: Sequence[Shape],
        variable: Var,
        location: Location | None = None,
    ) -> None:
        super().__init__(name, arguments, [body], shapes, location)
        self.variable = self.defines = variable

    def rebuilt(self, new: Rewriting) -> Operation:
        return Bind(self.name, new.tensors(self.arguments), self.body, self._shapes(new), self.variable, self.location)


def is_on_integers(condition: Expr) -> bool:
    """Whether it can be a branch's `condition`."""
    return condition.pure and all(dtypes.kind(node.dtype) in "biu" for node in walk(condition))


def all_operations(ops: Sequence[Operation]) -> list[Operation]:
    """These, each after those in its regions."""
    found: list[Operation] = []
    for op in ops:
        for region in op.regions if isinstance(op, Control) else ():
            found += all_operations(region.operations)
        found.append(op)
    return found
