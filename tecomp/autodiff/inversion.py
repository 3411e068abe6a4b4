"""Which points of a box an index map sends to a given position.

Each axis gives an equation, `subscript == position`. Solving them fixes some of the box's variables and leaves the
others free, so the points are those of a smaller box at which some conditions hold.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tecomp.arith.conditions import DIVISIONS
from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.autodiff.domains import Domain, box, inside, within
from tecomp.ir import make
from tecomp.ir.expr import ZERO, Call, Expr, Var
from tecomp.ir.traverse import replace, substitute, substitute_all, walk

_LIKELY_SIZE = 32  # of a symbolic range, beside a constant one; the longer of two is solved for, the other summed over


class Inverse(NamedTuple):
    domain: Domain  # the free variables, and the conditions on them and on the position
    values: dict[Var, Expr]  # of every variable of the box
    unsolved: list[Expr]  # equations that must hold too; they may read data
    periods: dict[Var, Expr]  # by what each variable of the position was divided


def invert(
    indices: Sequence[Expr],
    shape: Sequence[Expr],
    position: Sequence[Expr],
    sizes: Mapping[Var, Expr],
    loops: Collection[Var],
    facts: Facts,
) -> Inverse:
    """The points of the box `sizes`, outermost variable first, at which `indices` equal `position`.

    `indices` lie within `shape`, but perhaps for the first. `loops` holds every variable that is not known at
    the call, and `facts` has the ranges of those in `position`.
    """
    solver = _Solver(sizes, loops, position, facts)
    known = within(solver.facts, box(list(sizes), list(sizes.values())))
    for index, target in _merge_axes(indices, shape, position, known):
        solver.add(index, target, known)
    return solver.solve()


def _divisions(index: Expr) -> list[Call]:
    return [node for node in walk(index) if isinstance(node, Call) and node.op in DIVISIONS]


def _merge_axes(
    indices: Sequence[Expr], shape: Sequence[Expr], position: Sequence[Expr], facts: Facts
) -> list[tuple[Expr, Expr]]:
    """Neighbouring axes as one wherever that cancels divisions, as it does for a reshape."""
    pairs: list[tuple[Expr, Expr]] = []
    for index, size, target in zip(indices, shape, position, strict=True):
        index = facts.simplify(index) if index.pure else index
        if pairs and index.pure and pairs[-1][0].pure and (outer := _divisions(pairs[-1][0])) and _divisions(index):
            flat = facts.simplify(make.add(make.mul(pairs[-1][0], size), index))
            if len(_divisions(flat)) < len({*outer, *_divisions(index)}):
                index, target = flat, make.add(make.mul(pairs.pop()[1], size), target)
        pairs.append((index, target))
    return pairs


class _Solver:
    def __init__(
        self, sizes: Mapping[Var, Expr], loops: Collection[Var], position: Sequence[Expr], facts: Facts
    ) -> None:
        self.sizes = dict(sizes)  # of the variables that are still free
        self.depths = {var: depth for depth, var in enumerate(sizes)}
        self.loops = set(loops)
        self.targets = {var for target in position for var in target.free} & self.loops
        self.values: dict[Var, Expr] = {var: var for var in sizes}
        self.equations: list[Expr] = []  # each is zero
        self.conditions: list[Expr] = []
        self.divisors: list[Expr] = []
        self.unsolved: list[Expr] = []
        self.implied: set[Var] = set()  # their ranges hold whenever the others' do
        self.periods: dict[Var, Expr] = {}
        # An empty box fails the conditions, whatever the values are, so they may be simplified as if it were not.
        self.facts = facts.assuming(make.all_of([make.lt(0, size) for size in sizes.values()]))

    def add(self, index: Expr, target: Expr, known: Facts) -> None:
        if not index.pure or not (index.free & self.loops) <= self.sizes.keys():
            self.unsolved.append(make.eq(index, target))
            return
        parts: dict[Expr, Expr] = {}
        for node in _divisions(index):
            if node.op.startswith("floor") and node not in parts and not node.free.isdisjoint(self.loops):
                parts |= self._name_division(node.args[0], node.args[1], parts, known)
        self.equations.append(make.sub(replace(index, parts), target))

    def _name_division(self, value: Expr, divisor: Expr, parts: dict[Expr, Expr], known: Facts) -> dict[Expr, Expr]:
        """Variables for the quotient and the remainder, tied by `value == quotient * divisor + remainder`."""
        low, high = known.bounds(value, self.loops)
        if low is None or high is None or not divisor.free.isdisjoint(self.loops):
            return {}
        if not self.facts.prove(make.le(0, divisor)):
            return {}
        self.divisors.append(divisor)  # no point that counts divides by zero
        self.facts = self.facts.assuming(make.lt(0, divisor))
        least, most = (make.floordiv(bound, make.maximum(divisor, 1)) for bound in (low, high))
        steps = self._variable("quotient", make.add(make.sub(most, least), 1))
        self.implied.add(steps)
        quotient, remainder = make.add(steps, least), self._variable("remainder", divisor)
        self.equations.append(make.sub(replace(value, parts), make.add(make.mul(quotient, divisor), remainder)))
        return {Call("floordiv", value, divisor): quotient, Call("floormod", value, divisor): remainder}

    def _variable(self, name: str, size: Expr) -> Var:
        var = Var(name)
        self.sizes[var], self.depths[var] = size, len(self.depths)
        self.loops.add(var)
        return var

    def solve(self) -> Inverse:
        while self.equations:
            candidates = [(self._terms(self.facts.normal(equation)), equation) for equation in self.equations]
            terms, equation = min(candidates, key=lambda pair: len(pair[0]) or len(self.sizes) + 1)
            self.equations.remove(equation)
            if not terms or not self._eliminate(self.facts.normal(equation), terms):
                constant = equation.free.isdisjoint(self.sizes)
                (self.conditions if constant else self.unsolved).append(make.eq(self.facts.simplify(equation), 0))
        ranges = box(list(self.sizes), list(self.sizes.values()))
        domain = Domain(ranges).guarded([*[make.lt(0, divisor) for divisor in self.divisors], *self.conditions])
        return Inverse(domain, self.values, self.unsolved, self.periods)

    def _terms(self, equation: Poly) -> dict[Var, Poly]:
        """The coefficients of the free variables that can be solved for, the longest range first."""
        terms = {}
        for var in sorted(equation.free & self.sizes.keys(), key=self._brevity):
            linear = equation.linear_in(var)
            if linear and linear[0].free.isdisjoint(self.loops):
                terms[var] = linear[0]
        return terms

    def _brevity(self, var: Var) -> tuple[int, int]:
        size = make.constant(self.sizes[var])
        return -(_LIKELY_SIZE if size is None else size), self.depths[var]

    def _eliminate(self, equation: Poly, terms: dict[Var, Poly]) -> bool:
        longest = next(iter(terms))
        unit = next((var for var, coefficient in terms.items() if coefficient.constant in (1, -1)), None)
        stride, multiples = self._stride(terms)
        if unit is not None:
            equation = equation * terms[unit]
            is_digit = stride is not None and self.facts.nonnegative(stride - self.sizes[unit])
            if unit is longest and not is_digit:
                self._assign(unit, (Poly.of(unit) - equation).to_expr())
                return True
        if stride is None or (longest not in multiples and longest is not unit):
            return False
        strided = sum((equation.factor_out(var)[0] * var for var in multiples), Poly({}))
        self._divide(strided.divide(stride)[0], stride.to_expr(), unit, strided - equation + (unit or 0))
        return True

    def _stride(self, terms: dict[Var, Poly]) -> tuple[Poly | None, list[Var]]:
        """The positive number that divides the most coefficients, of the longest ranges, and their variables."""
        options: list[tuple[Poly | None, list[Var]]] = [(None, [])]
        for coefficient in terms.values():
            for stride in (coefficient, -coefficient):
                if stride.constant != 1 and self.facts.nonnegative(stride - 1):
                    options.append((stride, [var for var, c in terms.items() if not c.divide(stride)[1].terms]))
        return max(options, key=lambda option: [var in option[1] for var in terms])

    def _divide(self, steps: Poly, stride: Expr, unit: Var | None, total: Poly) -> None:
        """Solve `steps * stride + unit == total`, as far as an equation with no stride."""
        self.divisors.append(stride)
        moving = total.free & self.loops
        for var in moving & self.targets if len(moving) == 1 else ():
            if total.factor_out(var)[0].constant in (1, -1):
                self.periods.setdefault(var, stride)
        quotient, phase = (self.facts.simplify(Call(op, total.to_expr(), stride)) for op in ("floordiv", "floormod"))
        self.equations.insert(0, (steps - quotient).to_expr())
        if unit is None:
            self.conditions.append(make.eq(phase, 0))
        elif self.facts.prove(make.le(self.sizes[unit], stride)):
            self._assign(unit, phase)
        else:
            # Only every stride-th value of `unit` can take part.
            first = phase if phase.free.isdisjoint(self.loops) else ZERO
            tap = self._variable(unit.name, make.ceildiv(make.sub(self.sizes[unit], first), make.maximum(stride, 1)))
            self.equations[0] = make.add(self.equations[0], tap)
            self._assign(unit, make.add(make.mul(tap, stride), phase))

    def _assign(self, var: Var, value: Expr) -> None:
        size = self.sizes.pop(var)
        if var not in self.implied:
            self.conditions += inside(var, ZERO, size)
        change = {var: value}
        self.values = {old: substitute(meaning, change) for old, meaning in self.values.items()}
        for formulas in (self.equations, self.conditions, self.unsolved):
            formulas[:] = substitute_all(formulas, change)
