"""What a call must satisfy before any index is looked at: sizes that make sense, and each stage's `requires`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from tecomp.arith.conditions import DIVISIONS, conjuncts, is_index_operation
from tecomp.arith.evaluate import evaluate
from tecomp.arith.facts import Facts
from tecomp.contract.faults import Faults, either
from tecomp.contract.messages import Refusal, Values, assignments
from tecomp.ir import dtypes, make
from tecomp.ir.control import Control, Loop
from tecomp.ir.expr import FALSE, Call, Const, Expr, Var
from tecomp.ir.graph import Operation, Requirement, Scan, Scatter, Tensor
from tecomp.ir.printer import format_expr, format_shape
from tecomp.ir.traverse import free_variables, walk


class SizeCheck(NamedTuple):
    """A call is refused if `failure` holds."""

    failure: Expr
    refusal: Refusal
    explain: Callable[[Values], str]

    def error(self, detail: int, values: Values) -> Exception:
        """As a `Site` gives it."""
        return self.refusal.error(self.explain(values))


def check(failure: Expr, refusal: Refusal, explain: Callable[[Values], str], *shown: Expr) -> Iterator[SizeCheck]:
    """The check, unless constants settle it here. Its message ends with the values of the variables in `shown`."""
    if failure.free:
        yield SizeCheck(failure, refusal, lambda values: explain(values) + assignments(free_variables(shown), values))
    elif failure is not FALSE and evaluate(failure, {}):
        raise refusal.error(explain({}))


def saying(message: str) -> Callable[[Values], str]:
    return lambda values: message


def sizes_of(op: Operation) -> Iterator[tuple[str, int, Expr]]:
    """Each size, with its axis and what it is a size of."""
    if isinstance(op, Scatter):
        yield from ((f"the domain of {op.label}", axis, size) for axis, size in enumerate(op.domain))
    label = op.label
    yield from ((label, axis, size) for tensor in op.outputs for axis, size in enumerate(tensor.shape))


def _scan_requirements(op: Scan) -> Iterator[Requirement]:
    steps, first = op.states[0].shape[0], op.inits[0].shape[0]
    yield Requirement(make.le(first, steps), f"{op.inits[0].name} has more steps than {op.states[0].name}")
    for state, init, update in zip(op.states, op.inits, op.updates, strict=True):
        for tensor, count in ((state, steps), (init, first), (update, steps)):
            shape = (count, *state.shape[1:])
            message = f"{tensor.name} has shape {format_shape(tensor.shape)}, which must be {format_shape(shape)}"
            pairs = zip(tensor.shape, shape, strict=True)
            yield from (Requirement(make.eq(a, b), message) for a, b in pairs if a is not b)
    for cell in op.cell:
        if (count := cell.outputs[0].shape[0]) is not steps:
            condition = make.any_of([make.le(steps, count), make.le(steps, first)])
            yield Requirement(condition, f"{cell.name} has fewer steps than the scan", "bounds")


class SizeChecks:
    """Gives the checks of one thing after another, each only once, and gathers what passing them shows."""

    def __init__(self) -> None:
        self.faults = Faults()
        self._exact = Faults(lambda comparison: True)  # a requirement that wraps must not pass by luck
        self.conditions: dict[Expr, str] = {}  # in order, with what asks for each
        self._seen: set[Expr] = set()

    def of_variable(self, var: Var) -> Iterator[SizeCheck]:
        if var.nonnegative:
            failure = Call("lt", var, Const(0, var.dtype))
            yield from check(failure, Refusal.SHAPE, lambda v: f"{var.name} is a size, but is {v[var]}")

    def of_indices(self, op: Operation) -> Iterator[SizeCheck]:
        """The part of `of_operation` that keeps its indices in range."""
        for requirement in [each for each in op.requires if each.error == "bounds"]:
            yield from self._requirement(op, requirement)

    def of_operation(self, op: Operation) -> Iterator[SizeCheck]:
        for requirement in op.requires:
            yield from self._requirement(op, requirement)
        for label, axis, size in sizes_of(op):
            if size not in self._seen:
                yield from self._size(label, axis, size)
        for requirement in _scan_requirements(op) if isinstance(op, Scan) else ():
            yield from self._requirement(op, requirement)
        if isinstance(op, Control):
            yield from self._of_control(op)

    def _of_control(self, op: Control) -> Iterator[SizeCheck]:
        what, formulas = (
            ("range", [op.start, op.stop, op.trips]) if isinstance(op, Loop) else ("test", op.expressions())
        )
        faults = {"has a divisor of 0": self._exact.zero_divisor, "overflows int64": self._exact.overflow}
        for fault, test in faults.items():
            message = f"{op.label}: its {what} {fault}"
            yield from check(either(map(test, formulas)), Refusal.SHAPE, saying(message), *formulas)
        if isinstance(op, Loop) and op.index.nonnegative:
            lowest = make.le(0, op.start) if op.step > 0 else make.le(-1, op.stop)
            yield from self._requirement(op, Requirement(lowest))
        for region in op.regions:
            for parameter, argument in zip(region.parameters, op.arguments, strict=True):
                yield from self.of_update(parameter, argument)

    def of_update(self, array: Tensor, result: Tensor) -> Iterator[SizeCheck]:
        message = f"its shape, {format_shape(result.shape)}, must be that of {array.name}, {format_shape(array.shape)}"
        for size, room in zip(result.shape, array.shape, strict=True):
            if size is not room:
                yield from self._requirement(result.op, Requirement(make.eq(size, room), message))

    def _size(self, label: str, axis: int, size: Expr) -> Iterator[SizeCheck]:
        def explaining(what: str) -> Callable[[Values], str]:
            return lambda v: f"{label}: its size on axis {axis}, {format_expr(size)}, {what.format(evaluate(size, v))}"

        yield from check(self.faults.zero_divisor(size), Refusal.SHAPE, explaining("has a divisor of 0"), size)
        yield from check(self.faults.overflow(size), Refusal.SHAPE, explaining("overflows int64"), size)
        yield from check(make.lt(size, 0), Refusal.SHAPE, explaining("is {}, but must not be negative"), size)
        for node in walk(size, enter=lambda n: isinstance(n, Call) and is_index_operation(n) and n not in self._seen):
            if isinstance(node, Call) and is_index_operation(node) and node.op in DIVISIONS:
                self.conditions.setdefault(make.ne(node.args[1], 0), label)
        self.conditions.setdefault(make.le(0, size), label)
        self._seen.add(size)
        self.faults.trust(size)
        self._exact.trust(size)

    def _requirement(self, op: Operation, requirement: Requirement) -> Iterator[SizeCheck]:
        condition, message, error = requirement
        if condition in self.conditions:
            return

        def explaining(what: str) -> Callable[[Values], str]:
            return lambda values: f"{op.label} requires {format_expr(condition)}, which {what}"

        unmet = (lambda values: f"{op.label}: {message}") if message else explaining("does not hold")
        refusal = Refusal.SHAPE if error == "shape" else Refusal.BOUNDS
        yield from check(self._exact.overflow(condition), Refusal.SHAPE, explaining("overflows int64"), condition)
        yield from check(make.negate(condition), refusal, unmet, condition)
        self.conditions[condition] = op.label

    def describe(self) -> list[str]:
        obvious = {make.le(0, size) for size in self._seen if not size.args}
        shown = [(c, label) for c, label in self.conditions.items() if c.free and c not in obvious]
        return [f"at the call: {format_expr(condition)}, for {label}" for condition, label in shown]


def facts_of(conditions: Collection[Expr], unbounded: frozenset[Var]) -> Facts:
    """What follows from conditions that a call has met. The `unbounded` variables may be huge."""
    aliases = _aliases([part for condition in conditions for part, truth in conjuncts(condition) if truth])
    # Simple conditions come first, so that the others are learned in their simplest form.
    facts = Facts().with_aliases(aliases).assuming(make.all_of(sorted(conditions, key=lambda c: c.depth)))
    facts.unbounded = unbounded
    return facts


def _aliases(conditions: Sequence[Expr]) -> dict[Var, Expr]:
    """Variables that must equal a constant or an older variable."""
    aliases: dict[Var, Expr] = {}

    def resolved(node: Expr) -> Expr:
        while isinstance(node, Var) and node in aliases:
            node = aliases[node]
        return node

    for condition in conditions:
        match condition:
            case Call("eq", (a, b)) if a.dtype == dtypes.INDEX and not a.args and not b.args:
                old, new = sorted(map(resolved, (a, b)), key=lambda n: n.serial if isinstance(n, Var) else 0)
                if isinstance(new, Var) and new is not old:
                    aliases[new] = old
    return aliases


def byte_counts(tensors: Sequence[Tensor], given: Sequence[Tensor], outputs: Sequence[Tensor]) -> Iterator[SizeCheck]:
    """No stage is too large to address. As in NumPy, a size of 0 does not excuse the others."""
    widest: dict[tuple[int, ...], int] = {}
    arrays, results = set(given), set(outputs)
    for tensor in (*given, *outputs, *tensors):
        key, itemsize = tuple(sorted(map(id, tensor.shape))), dtypes.itemsize(tensor.dtype)
        if itemsize > widest.get(key, 0):
            widest[key] = itemsize
            if tensor not in arrays:
                yield from _byte_count(tensor, Refusal.SHAPE if tensor in results else Refusal.MEMORY)


def _byte_count(tensor: Tensor, refusal: Refusal) -> Iterator[SizeCheck]:
    total: Expr = Const(dtypes.itemsize(tensor.dtype))
    overflows = []
    for size in tensor.shape:
        factor = make.maximum(size, 1)
        overflows.append(Call("mul_overflows", total, factor))
        total = make.mul(total, factor)

    def explain(values: Values) -> str:
        shape = tuple([evaluate(size, values) for size in tensor.shape])
        return f"{tensor.op.label} is too large: a {tensor.dtype} array of shape {shape} needs 2**63 bytes or more"

    # Even with constant sizes this waits for the call, since the program may only be meant for reading.
    failure = make.any_of(overflows)
    if failure.free or evaluate(failure, {}):
        yield SizeCheck(failure, refusal, explain)
