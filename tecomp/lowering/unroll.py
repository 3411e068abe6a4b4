"""Writes out each unrolled loop, so that subscripts of register buffers become constants."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tecomp.arith.facts import Facts
from tecomp.errors import ScheduleError
from tecomp.ir import limits, make
from tecomp.ir.expr import FALSE, TRUE, Const, Expr, Var
from tecomp.ir.loops import Block, For, If, Let, Stmt, guarded, with_blocks, with_expressions
from tecomp.ir.traverse import substitute


def unroll(block: Block) -> Block:
    return _unroll(block, {}, 1, Facts())


def _unroll(block: Block, values: dict[Var, Expr], copies: int, facts: Facts) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if values:
            stmt = with_expressions(stmt, partial(substitute, mapping=values))
            if isinstance(stmt, For) and stmt.extent.args:
                stmt = replace(stmt, extent=facts.simplify(stmt.extent))
        match stmt:
            case For(kind="unrolled"):
                result += _copies(stmt, values, copies, facts)
            case For(extent=Const(value=steps)) if steps <= 0:
                pass
            case If() if stmt.condition in (TRUE, FALSE):
                result += _unroll(stmt.then if stmt.condition is TRUE else stmt.otherwise, values, copies, facts)
            case Let() if values:  # each copy needs a variable of its own
                fresh = Var(stmt.var.name, stmt.var.dtype)
                result.append(Let(fresh, stmt.value))
                values = {**values, stmt.var: fresh}
            case _:
                result.append(with_blocks(stmt, partial(_unroll, values=values, copies=copies, facts=facts)))
    return tuple(result)


def _copies(loop: For, values: dict[Var, Expr], copies: int, facts: Facts) -> Block:
    copies *= loop.bound
    if copies > limits.MAX_UNROLLED:
        raise ScheduleError(
            f"unrolling {loop.var.name} inside other unrolled loops makes {copies} copies of its body, and the limit "
            f"is {limits.MAX_UNROLLED}; unroll fewer loops"
        )
    result: list[Stmt] = []
    for step in range(loop.bound):
        if (runs := make.lt(step, loop.extent)) is not FALSE:
            result += guarded(runs, _unroll(loop.body, {**values, loop.var: Const(step)}, copies, facts))
    return tuple(result)
