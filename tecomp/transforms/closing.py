"""Makes the first program of a kernel: one call of one function, which holds the whole graph and its checks.

Each region of a loop or a branch gets such a program of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tecomp.arith.conditions import conjuncts, index_divisors, is_index_operation
from tecomp.arith.polynomial import Poly
from tecomp.contract.regions import Body
from tecomp.errors import ScheduleError
from tecomp.ir import make
from tecomp.ir.expr import Call, Const, Expr, Range, Read, Reduce, Select, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Operation, Scatter, Shape, operations
from tecomp.ir.program import FunctionCall, Program
from tecomp.ir.script import Script
from tecomp.ir.traverse import rewrite
from tecomp.transforms.copying import Copier


def whole_program(body: Body, script: Script | None, auto: bool, is_region: bool = False) -> Program:
    """Variables that must be equal become one, unless the loops are the user's own."""
    script = script if script and script.steps else None
    if script:
        scheduled = set(operations(script.roots))
        for output in [output for output in body.results if output.op not in scheduled]:
            raise ScheduleError(f"{output.name} is an argument but not in the schedule; give its op to create_schedule")
    for op in body.inner if script or not auto else ():
        raise ScheduleError(f"{op.label} is control flow, which only the automatic scheduler takes")
    aliases = {} if script or not auto else body.facts.aliases
    copier = _RegionCopier(body) if is_region else Copier(formulas=body.formulas, aliases=aliases)
    arrays = (*body.arrays, *body.updates.values())
    copies = copier.copy(arrays)
    variables = tuple([var for var in body.variables if var not in aliases])
    bounded = {aliases.get(var, var) for var in body.variables if var not in body.facts.unbounded}
    conditions = _strongest(copier.resolved(body.conditions))
    function = Function(
        copies,
        variables,
        conditions,
        frozenset([var for var in variables if var not in bounded]),
        script and Script(copier.copy(script.roots), script.steps),
        auto,
    )
    steps = (FunctionCall(function, arrays, variables, copier.sites, copier.origins),) if body.results else ()
    regions = {op: tuple([whole_program(x, None, auto, True) for x in inner]) for op, inner in body.inner.items()}
    return Program(body.name, body.arrays, body.variables, body.updates, steps, conditions, body.checks, regions)


class _RegionCopier(Copier):
    """Settles the clamps and the wrapping in sizes and subscripts, where the ranges of the indices decide them.

    A function could not, since it is told nothing of the variables that it does not use.
    """

    def __init__(self, body: Body) -> None:
        super().__init__(formulas=body.formulas, aliases=body.facts.aliases)
        self._facts, self._variables = body.facts, frozenset(body.variables)
        self._settled: dict[Expr, Expr] = {}

    def _shape(self, shape: Shape) -> Shape:
        return tuple(map(self._index, super()._shape(shape)))

    def _node(self, old: Expr, new: Expr) -> Expr:
        if isinstance(new, Read):
            new = new.with_args(list(map(self._index, new.args)))
        elif isinstance(new, Reduce):
            ranges = [Range(var, self._index(start), self._index(stop)) for var, start, stop in new.ranges]
            new = Reduce(new.reducer, new.sources, ranges, new.where, new.init, new.index)
        return super()._node(old, new)

    def _rebuilt(self, op: Operation, formulas: Sequence[Expr]) -> Operation:
        if isinstance(op, Scatter):
            formulas = [formulas[0], *map(self._index, formulas[1:-1]), formulas[-1]]
        return super()._rebuilt(op, formulas)

    def _index(self, index: Expr) -> Expr:
        if index not in self._settled:
            self._settled[index] = rewrite(index, self._settle, is_index_operation) if index.pure else index
        return self._settled[index]

    def _settle(self, node: Expr) -> Expr:
        if not node.args or not node.free <= self._variables or not is_index_operation(node):
            return node
        if not isinstance(node, Select):
            return self._facts.simplify(node)
        condition, then, otherwise = node.args
        return then if self._facts.prove(condition) else otherwise if self._facts.prove(condition, False) else node


def _strongest(conditions: Iterable[Expr]) -> tuple[Expr, ...]:
    """Their parts, less those that say nothing, and those that another part makes tighter by a constant."""
    kept: dict[Expr | Poly, tuple[int, Expr]] = {}
    for part, truth in [each for condition in conditions for each in conjuncts(condition) if each[0].free]:
        match part:
            case Call("eq" | "le", (a, b)) if truth and a is b:
                pass
            case Call("le", (Const(value=0), Var(nonnegative=True))) if truth:
                pass
            case Call("le" | "lt" as op, (a, b)) if truth and index_divisors(part) is not None:
                difference = Poly.of(b) - Poly.of(a) - int(op == "lt")
                slack = difference.terms.get((), 0)
                if difference.varying not in kept or slack < kept[difference.varying][0]:
                    kept[difference.varying] = slack, part
            case _:
                condition = part if truth else make.negate(part)
                kept[condition] = 0, condition
    return tuple([condition for _, condition in kept.values()])
