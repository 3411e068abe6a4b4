"""One form of call: how its variables are found, and all of its checks, in Python and as loop statements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tecomp.arith.evaluate import evaluate, evaluator
from tecomp.contract.faults import either
from tecomp.contract.messages import Refusal, Values
from tecomp.contract.search import Search
from tecomp.contract.size_checks import SizeCheck, check
from tecomp.contract.solving import SizeEquation, solve
from tecomp.errors import ShapeError, deep_stack
from tecomp.ir import make
from tecomp.ir.expr import TRUE, Expr, Var
from tecomp.ir.graph import Placeholder, Tensor
from tecomp.ir.loops import Block, Fail, If, Let
from tecomp.ir.printer import format_expr, format_shape

_MOST_SEARCHES = 8  # in a binder that Python can stand in for; with many loops, LLVM's time grows with their square
_AT_ONCE = 16  # checks before one branch; LLVM's time grows with the square of the code between two branches


class Checks(NamedTuple):
    """The checks that every form of call has, in order. Each may take it that those before it have passed."""

    inputs: list[SizeCheck]
    stages: list[SizeCheck]
    searches: list[tuple[Expr, Search]]  # each is needed only if its condition fails
    byte_counts: list[SizeCheck]


class Binding:
    """`sizes` and `given` are what a caller supplies."""

    def __init__(
        self,
        name: str,
        tensors: Sequence[Tensor],
        given: Sequence[Var],
        variables: Sequence[Var],
        keywords: Mapping[str, Var],
        checks: Checks,
    ) -> None:
        self._name, self._variables, self._keywords, self._shared = name, variables, keywords, checks
        self.given = tuple(given)
        self.sizes = {t: tuple([Var(f"{t.name}.shape{axis}") for axis in range(len(t.shape))]) for t in tensors}
        equations = [SizeEquation(t, axis, size) for t, sizes in self.sizes.items() for axis, size in enumerate(sizes)]
        inputs = [equation for equation in equations if isinstance(equation.tensor.op, Placeholder)]
        outputs = [equation for equation in equations if not isinstance(equation.tensor.op, Placeholder)]
        # Inputs have the first word, so that a mismatch is blamed on the output.
        self._solutions = solve(inputs + outputs, given)
        self.missing = tuple([var for var in variables if var not in self._solutions and var not in self.given])
        self._checks = [
            *self._found(), *checks.inputs, *self._equalities(inputs), *checks.stages, *self._equalities(outputs),
        ]  # fmt: skip

    def _found(self) -> Iterator[SizeCheck]:
        for var, (_, found, source) in self._solutions.items():
            if found is not TRUE:
                where = f"{format_expr(source.size)}, the size of {source.tensor.op.label} on axis {source.axis}"
                message = f"{self._name}: {var.name} cannot be found from {where}, since it is multiplied by 0"
                yield from _unless(found, message + self._advice([var]))

    def _advice(self, variables: Sequence[Var]) -> str:
        for var in variables:
            if self._keywords.get(var.name) is not var:
                return f"; several variables are called {var.name}, so rename it or put it in the argument list"
        return f"; pass {', '.join([f'{var.name}=…' for var in variables])} by name"

    def _equalities(self, equations: Sequence[SizeEquation]) -> Iterator[SizeCheck]:
        for equation in equations:
            solution = self._solutions.get(equation.size) if isinstance(equation.size, Var) else None
            if solution is None or solution.value is not equation.actual:
                yield from self._equality(equation)

    def _equality(self, equation: SizeEquation) -> Iterator[SizeCheck]:
        (tensor, axis, actual), size = equation, equation.size

        def explain(values: Values) -> str:
            shape = tuple([values[each] for each in self.sizes[tensor]])
            head = f"{tensor.op.label} has shape {format_shape(tensor.shape)}, but got an array of shape {shape}"
            for var, solution in self._solutions.items():
                if solution.source is equation:
                    return f"{head}: on axis {axis}, no {var.name} makes {format_expr(size)} equal {values[actual]}"
            text = f"{head}: axis {axis} has size {values[actual]}, not {evaluate(size, values)}"
            if isinstance(size, Var) and size in self._solutions:
                source = self._solutions[size].source
                return f"{text}, which is {size.name} according to axis {source.axis} of {source.tensor.name}"
            return text

        yield from check(make.ne(size, actual), Refusal.SHAPE, explain, *([] if size in self._solutions else [size]))

    def bind(self, shapes: Mapping[Tensor, Sequence[int]], scalars: Values) -> dict[Var, Any]:
        values = dict(scalars)
        for tensor, sizes in self.sizes.items():
            shape = tuple(shapes[tensor])
            if len(shape) != len(sizes):
                wanted = f"rank {len(sizes)} and shape {format_shape(tensor.shape)}"
                raise ShapeError(f"{tensor.op.label} has {wanted}, but got an array of rank {len(shape)}, {shape}")
            values.update(zip(sizes, shape, strict=True))
        if self.missing:
            names = ", ".join([var.name for var in self.missing])
            raise ShapeError(f"{self._name}: the arrays do not determine {names}{self._advice(self.missing)}")
        value = evaluator(values)

        def run(checks: list[SizeCheck]) -> None:
            for failure, refusal, explain in checks:
                if value(failure):
                    raise refusal.error(explain(values))

        with deep_stack:
            values.update({var: value(solution.value) for var, solution in self._solutions.items()})
            run(self._checks)
            for sufficient, search in self._shared.searches:
                if not value(sufficient) and (error := search.error(values)):
                    raise error
            run(self._shared.byte_counts)
        return {var: values[var] for var in self._variables}

    def statements(self, most_points: float = 0) -> Block:
        """Defines every variable or fails with a `Refusal`. A search of more points than these is left undecided."""
        if self.missing:
            return (Fail(Refusal.SHAPE),)
        accesses = self._searching(most_points)
        lets = [Let(var, solution.value) for var, solution in self._solutions.items()]
        return (*lets, *_failing(self._checks), *accesses, *_failing(self._shared.byte_counts))

    def _searching(self, most_points: float) -> list[If]:
        doubts = [(make.negate(sufficient), search) for sufficient, search in self._shared.searches]
        if most_points == math.inf:
            return [If(doubt, search.statements()) for doubt, search in doubts]
        native = {search: doubt for doubt, search in doubts if most_points and search.is_worth_compiling}
        native = native if len(native) <= _MOST_SEARCHES else {}
        undecided = _refusing([doubt for doubt, search in doubts if search not in native], Refusal.UNDECIDED)
        return [*undecided, *[If(doubt, search.within(most_points)) for search, doubt in native.items()]]


def _unless(condition: Expr, message: str) -> Iterator[SizeCheck]:
    return check(make.negate(condition), Refusal.SHAPE, lambda values: message)


def _failing(checks: Sequence[SizeCheck]) -> Iterator[If]:
    for refusal, group in itertools.groupby(checks, key=lambda check: check.refusal):
        yield from _refusing([check.failure for check in group], refusal)


def _refusing(failures: Sequence[Expr], refusal: Refusal) -> list[If]:
    distinct = list(dict.fromkeys(failures))
    return [If(either(distinct[at : at + _AT_ONCE]), (Fail(refusal),)) for at in range(0, len(distinct), _AT_ONCE)]
