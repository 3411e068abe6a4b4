"""Makes the first program of a kernel: one call of one function, which holds the whole graph and its checks."""

from __future__ import annotations

from collections.abc import Iterable

from tecomp.arith.conditions import conjuncts, index_divisors
from tecomp.arith.polynomial import Poly
from tecomp.contract import Contract
from tecomp.errors import ScheduleError
from tecomp.ir import make
from tecomp.ir.expr import Call, Const, Expr, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import operations
from tecomp.ir.program import FunctionCall, Program
from tecomp.ir.script import Script
from tecomp.transforms.copying import Copier


def whole_program(contract: Contract, script: Script | None, auto: bool) -> Program:
    """Variables that must be equal become one, unless the loops are the user's own."""
    script = script if script and script.steps else None
    if script:
        scheduled = set(operations(script.roots))
        for output in [output for output in contract.results if output.op not in scheduled]:
            raise ScheduleError(f"{output.name} is an argument but not in the schedule; give its op to create_schedule")
    aliases = {} if script or not auto else contract.facts.aliases
    copier = Copier(formulas=lambda op: contract.checked.get(op) or op.expressions(), aliases=aliases)
    arrays = (*contract.arrays, *contract.updates.values())
    copies = copier.copy(arrays)
    variables = tuple([var for var in contract.variables if var not in aliases])
    bounded = {aliases.get(var, var) for var in contract.variables if var not in contract.facts.unbounded}
    function = Function(
        copies,
        variables,
        _strongest(copier.resolved(contract.conditions)),
        frozenset([var for var in variables if var not in bounded]),
        script and Script(copier.copy(script.roots), script.steps),
        auto,
    )
    call = FunctionCall(function, arrays, variables, copier.sites, copier.origins)
    return Program(contract.name, contract.arrays, contract.variables, contract.updates, (call,))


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
                gap = Poly.of(b) - Poly.of(a) - int(op == "lt")
                slack = gap.terms.get((), 0)
                if gap.varying not in kept or slack < kept[gap.varying][0]:
                    kept[gap.varying] = slack, part
            case _:
                condition = part if truth else make.negate(part)
                kept[condition] = 0, condition
    return tuple([condition for _, condition in kept.values()])
