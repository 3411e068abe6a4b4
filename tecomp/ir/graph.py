"""The tensor graph: pure operations, each giving one or more tensors. Nothing changes after it is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tecomp.errors import Location
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Call, Const, Expr, Read, Reduce, Var, next_serial
from tecomp.ir.traverse import reads, walk

Shape = tuple[Expr, ...]
T = TypeVar("T")


class Tensor:
    """Output number `index` of `op`."""

    def __init__(self, op: Operation, index: int, shape: Sequence[Expr], dtype: str, name: str) -> None:
        self.op, self.index, self.shape, self.dtype, self.name = op, index, tuple(shape), dtype, name


class Requirement(NamedTuple):
    """A condition on sizes and scalar parameters that every call must meet, and what to say if one does not."""

    condition: Expr
    message: str = ""
    error: str = "shape"  # "shape" raises ShapeError, "bounds" BoundsError


class Rewriting(NamedTuple):
    """What `Operation.rebuilt` puts in place of an operation's formulas, its sizes and the tensors that it names."""

    expressions: Sequence[Expr]
    sizes: Callable[[Shape], Shape]
    tensors: Callable[[Sequence[Tensor]], Sequence[Tensor]]


class Operation:
    """A kind of operation answers the methods here, so that what walks, copies or compares graphs need not know it."""

    inputs: tuple[Tensor, ...] = ()
    requires: tuple[Requirement, ...] = ()
    axes: tuple[Var, ...] = ()  # the indices of its loops, on which its `expressions` depend
    domain: Shape = ()  # how far each of those runs
    is_opaque = False  # whether it takes its inputs as whole arrays, so that nothing is fused with it

    def __init__(self, name: str, types: Sequence[tuple[Sequence[Expr], str]], location: Location | None) -> None:
        self.name, self.location, self.serial = name, location, next_serial()
        self.outputs = tuple(
            Tensor(self, index, shape, dtype, name if len(types) == 1 else f"{name}.v{index}")
            for index, (shape, dtype) in enumerate(types)
        )

    @property
    def label(self) -> str:
        """For messages: `B (model.py:12)`."""
        return f"{self.name} ({self.location})" if self.location else self.name

    def expressions(self) -> tuple[Expr, ...]:
        """The formulas that it evaluates for each element."""
        return ()

    def sizes_and_formulas(self) -> tuple[Expr, ...]:
        return (*self.domain, *[size for tensor in self.outputs for size in tensor.shape], *self.expressions())

    def operands(self) -> tuple[Tensor, ...]:
        """The tensors that must exist before it can be made."""
        return self.inputs

    def base_of(self, output: Tensor) -> Tensor | None:
        """The input of which `output` is a new version, and whose memory it would best take."""
        return None

    def fields(self) -> tuple[Expr | Tensor | str | bool | tuple[Expr | Tensor, ...], ...]:
        """All that decides its results, beside its kind, its `expressions`, and its outputs' shapes and dtypes."""
        return ()

    def rebuilt(self, new: Rewriting) -> Operation:
        """The same kind of operation, with the same name and axes, on other parts. It has no array or `requires`."""
        raise NotImplementedError


def tensors_read(roots: Iterable[Expr]) -> tuple[Tensor, ...]:
    return tuple(dict.fromkeys([read.tensor for read in reads(*roots)]))


class Placeholder(Operation):
    """An input, or the state of a scan. One tied to an `array` is a hidden input, read afresh at every call."""

    def __init__(
        self, name: str, shape: Sequence[Expr], dtype: str, location: Location | None = None, array: Any = None
    ) -> None:
        super().__init__(name, [(shape, dtype)], location)
        self.array = array

    def rebuilt(self, new: Rewriting) -> Operation:
        return Placeholder(self.name, new.sizes(self.outputs[0].shape), self.outputs[0].dtype, self.location)


class Constant(Placeholder):
    """A hidden input that never changes. It takes `array` for its own."""

    def __init__(self, name: str, array: Any, location: Location | None = None) -> None:
        super().__init__(name, [Const(size) for size in array.shape], array.dtype.name, location, array)
        array.flags.writeable = False
        self.identity = object()  # stands for it in a key, which must not keep the array alive


class Compute(Operation):
    """`outputs[k][axes] = bodies[k]` at every point of `shape`."""

    def __init__(
        self,
        name: str,
        shape: Sequence[Expr],
        axes: Sequence[Var],
        bodies: Sequence[Expr],
        location: Location | None = None,
        requires: Sequence[Requirement] = (),
        tag: str = "",
    ) -> None:
        super().__init__(name, [(shape, body.dtype) for body in bodies], location)
        self.shape, self.axes, self.bodies = tuple(shape), tuple(axes), tuple(bodies)
        self.domain = self.shape
        self.requires, self.tag, self.inputs = tuple(requires), tag, tensors_read(bodies)

    def expressions(self) -> tuple[Expr, ...]:
        return self.bodies

    def fields(self) -> tuple[Any, ...]:
        return (self.axes,)

    def rebuilt(self, new: Rewriting) -> Operation:
        return Compute(self.name, new.sizes(self.shape), self.axes, new.expressions, self.location, tag=self.tag)


def is_move(body: Expr) -> bool:
    """Whether the formula only shows an element of another tensor, at a place that no data decides."""
    return isinstance(body, Read) and all(index.pure for index in body.args)


def copy_of(source: Tensor, name: str) -> Compute:
    axes = [Var(f"ax{position}") for position in range(len(source.shape))]
    return Compute(name, source.shape, axes, [Read(source, axes)], source.op.location)


# How a `Scatter` may combine an element with a value, and on which `dtypes.kind` letters.
COMBINES = {**dict.fromkeys(("set", "add", "mul", "min", "max"), "biufc"), **dict.fromkeys(("and", "or", "xor"), "biu")}


class Scatter(Operation):
    """A new version of `base`, written at every point `axes` of `domain` at which `where` holds, in row-major order.

    A write is `out[indices] = value` if `combine` is "set", and else `out[indices] = combine(out[indices], value)`.
    `where` guards `indices` and `value` like a condition. Reads of `base` in any of them see its old values.
    `distinct` promises that no two points write one element.

    A shape in place of `base` stands for zeros, and leaves `self.base` None.
    """

    def __init__(
        self,
        name: str,
        base: Tensor | Sequence[Expr],
        domain: Sequence[Expr],
        axes: Sequence[Var],
        indices: Sequence[Expr],
        value: Expr,
        where: Expr,
        location: Location | None = None,
        combine: str = "add",
        distinct: bool = False,
        requires: Sequence[Requirement] = (),
    ) -> None:
        super().__init__(name, [(base.shape if isinstance(base, Tensor) else base, value.dtype)], location)
        self.base = base if isinstance(base, Tensor) else None
        self.domain, self.axes, self.indices = tuple(domain), tuple(axes), tuple(indices)
        self.value, self.where, self.combine, self.distinct = value, where, combine, distinct
        self.requires = tuple(requires)
        self.inputs = tuple(dict.fromkeys([*filter(None, [self.base]), *tensors_read(self.expressions())]))

    @property
    def is_sum(self) -> bool:
        """Whether it adds to zeros. Like a reduction, it may then add in any order and in a wider dtype."""
        return self.base is None and self.combine == "add"

    def base_of(self, output: Tensor) -> Tensor | None:
        return self.base

    def combined(self, old: Expr, value: Expr) -> Expr:
        """What an element that holds `old` becomes."""
        if self.combine == "set":
            return value
        op = {"add": "or", "mul": "and"}.get(self.combine, self.combine) if old.dtype == "bool" else self.combine
        dtype = dtypes.working(old.dtype)
        return make.cast(Call(op, make.cast(old, dtype), make.cast(value, dtype)), old.dtype)

    def expressions(self) -> tuple[Expr, ...]:
        return (self.where, *self.indices, self.value)

    def fields(self) -> tuple[Any, ...]:
        return (self.base or (), self.domain, self.axes, self.combine, self.distinct)

    def rebuilt(self, new: Rewriting) -> Operation:
        where, *indices, value = new.expressions
        base = new.tensors([self.base])[0] if self.base else new.sizes(self.outputs[0].shape)
        parts = (new.sizes(self.domain), self.axes, indices, value, where)
        return Scatter(self.name, base, *parts, self.location, self.combine, self.distinct)


class Scan(Operation):
    """A recurrence along axis 0. `outputs[k]` is `inits[k]`, followed by the later steps of `updates[k]`.

    `states[k]` is the placeholder by which the updates read earlier steps of `outputs[k]`. All states have
    the same number of steps, and so have all inits. `cell` holds the operations that run once a step, in
    order: the updates, and whatever lies between them and the states. Each is a `Compute` whose first axis is
    the step, reads the others at that very step, and is read by nothing outside the scan. `inputs` leaves out
    the states and the cell, so `operations` lists neither.
    """

    def __init__(
        self,
        name: str,
        inits: Sequence[Tensor],
        updates: Sequence[Tensor],
        states: Sequence[Tensor],
        location: Location | None = None,
    ) -> None:
        super().__init__(name, [(state.shape, state.dtype) for state in states], location)
        self.inits, self.updates, self.states = tuple(inits), tuple(updates), tuple(states)
        inside, cell = set(states), []
        for op in operations(updates):
            if any(tensor in inside for tensor in op.inputs) or any(tensor in updates for tensor in op.outputs):
                inside.update(op.outputs)
                cell.append(op)
        self.cell = tuple(cell)
        outside = [tensor for op in cell for tensor in op.inputs if tensor not in inside]
        self.inputs = tuple(dict.fromkeys([*inits, *outside]))

    def operands(self) -> tuple[Tensor, ...]:
        return (*self.inits, *self.states, *self.updates)

    def fields(self) -> tuple[Any, ...]:
        return (self.inits, self.updates, self.states)

    def rebuilt(self, new: Rewriting) -> Operation:
        inits, updates, states = map(new.tensors, self.fields())
        return Scan(self.name, inits, updates, states, self.location)


class Callback(Operation):
    """`function(*input_arrays)`, run by Python."""

    is_opaque = True

    def __init__(
        self,
        name: str,
        shape: Sequence[Expr],
        dtype: str,
        inputs: Sequence[Tensor],
        function: Callable[..., Any],
        location: Location | None = None,
    ) -> None:
        super().__init__(name, [(shape, dtype)], location)
        self.inputs, self.function = tuple(inputs), function

    def fields(self) -> tuple[Any, ...]:
        """Compiled code knows the function only by a number, which its caller gives."""
        return (self.inputs,)

    def rebuilt(self, new: Rewriting) -> Operation:
        (output,), inputs = self.outputs, new.tensors(self.inputs)
        return Callback(self.name, new.sizes(output.shape), output.dtype, inputs, self.function, self.location)


class OpCall(Operation):
    """A registered op on `arguments`. `outputs[k]` equals `results[k]`, the op's kernel applied to them.

    It stays in the graph so that differentiation can find `definition`'s gradient rule. Every other reader
    treats it as a copy of `results`.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[Tensor],
        results: Sequence[Tensor],
        definition: Any,
        attrs: Mapping[str, Any],
        location: Location | None = None,
        requires: Sequence[Requirement] = (),
    ) -> None:
        super().__init__(name, [(result.shape, result.dtype) for result in results], location)
        self.arguments, self.results = tuple(arguments), tuple(results)
        self.definition, self.attrs = definition, dict(attrs)
        self.inputs, self.requires = self.results, tuple(requires)

    def fields(self) -> tuple[Any, ...]:
        return (self.results,)

    def rebuilt(self, new: Rewriting) -> Operation:
        """Only the copy remains."""
        return OpCall(self.name, (), new.tensors(self.results), None, {}, self.location)


def producers_first(roots: Sequence[T], sources: Callable[[T], Sequence[T]]) -> list[T]:
    order: list[T] = []
    seen: set[T] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        item, finished = stack.pop()
        if finished:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack += [(source, False) for source in reversed(sources(item))]
    return order


def operations(
    tensors: Iterable[Tensor], inputs: Callable[[Operation], Iterable[Tensor]] = lambda op: op.inputs
) -> list[Operation]:
    """Every operation that `tensors` depend on, producers first."""
    return producers_first([tensor.op for tensor in tensors], lambda op: [tensor.op for tensor in inputs(op)])


def sole_reduction(bodies: Sequence[Expr]) -> Reduce | None:
    """The one outermost reduction that every element evaluates, as its value 0; None if there is not exactly one."""
    nodes = walk(*bodies, enter=lambda node: not node.pure, eager=True)
    found = {node.value(0) for node in nodes if isinstance(node, Reduce)}
    return found.pop() if len(found) == 1 else None


def main_reduction(op: Operation) -> Reduce | None:
    """The reduction whose axes a schedule of `op` can name."""
    return sole_reduction(op.bodies) if isinstance(op, Compute) else None
