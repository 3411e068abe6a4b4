"""Writes out each unrolled loop, so that subscripts of register buffers become constants."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tecomp.arith.evaluate import evaluator
from tecomp.arith.facts import Facts
from tecomp.errors import ScheduleError
from tecomp.ir import dtypes, limits, make
from tecomp.ir.expr import FALSE, TRUE, Const, Expr, Reduce, Select, Var
from tecomp.ir.loops import (
    Block,
    For,
    If,
    Let,
    Stmt,
    all_expressions,
    guarded,
    map_expressions,
    with_blocks,
    with_expressions,
)
from tecomp.ir.traverse import substitute, walk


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
    nodes = walk(*all_expressions(loop.body), enter=lambda node: not node.pure and loop.var in node.free)
    chooses = any(_chooses_by(node, loop.var) for node in nodes)
    for step in range(loop.bound):
        if (runs := make.lt(step, loop.extent)) is not FALSE:
            body = map_expressions(loop.body, _Choice(loop.var, step).made) if chooses else loop.body
            result += guarded(runs, _unroll(body, {**values, loop.var: Const(step)}, copies, facts))
    return tuple(result)


def _chooses_by(node: Expr, var: Var) -> bool:
    """By index arithmetic alone: Python might round a comparison of floats otherwise than the kernel."""
    return (
        isinstance(node, Select)
        and node.args[0].free == {var}
        and all(x.pure and x.dtype in ("bool", dtypes.INDEX) for x in walk(node.args[0]))
    )


class _Choice:
    """Keeps the branches that one step takes, so that each copy of a stack of formulas holds only its own."""

    def __init__(self, var: Var, step: int) -> None:
        self._var, self._holds = var, evaluator({var: step})
        self._done: dict[Expr, Expr] = {}

    def made(self, node: Expr) -> Expr:
        if node.pure or self._var not in node.free or isinstance(node, Reduce):
            return node
        if node not in self._done:
            if _chooses_by(node, self._var):
                self._done[node] = self.made(node.args[1 if self._holds(node.args[0]) else 2])
            else:
                self._done[node] = node.with_args(list(map(self.made, node.args)))
        return self._done[node]
