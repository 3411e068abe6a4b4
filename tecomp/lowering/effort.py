"""Estimates how long each parallel loop takes, by which the thread pool decides whether to wake its workers.

Runs before `partition` and `unroll`, which would multiply the terms of the estimate.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from tecomp.ir import dtypes, make
from tecomp.ir.costs import call_cost
from tecomp.ir.expr import ZERO, Call, Cast, Const, Expr, Load, Reduce, Var
from tecomp.ir.loops import Block, For, If, Let, Prefetch, Stmt, Store, Transpose, expressions, map_statements
from tecomp.ir.traverse import rewrite, walk

_INSTRUCTION = 0.1  # nanoseconds, for one unit of a primitive's cost
_ACCESS = 0.3
_LONGEST = 2.0**62  # nanoseconds, so that an int64 holds the estimate
_UNKNOWN_STEPS = 16  # of a loop whose length comes from data


def estimate_effort(block: Block) -> Block:
    return map_statements(block, _rewrite)


def _rewrite(stmt: Stmt) -> Block:
    if isinstance(stmt, For) and stmt.kind == "parallel":
        return (replace(stmt, nanoseconds=Call("lesser", _time((stmt,), {}), _number(_LONGEST))),)
    return (stmt,)


def _number(value: float) -> Expr:
    return Const(value, "float64")


def _at(value: Expr, fixed: dict[Var, Expr]) -> Expr:
    """Most of the variables are put to 0, and take whole terms with them."""

    def fold(node: Expr) -> Expr:
        if isinstance(node, Call) and node.dtype == dtypes.INDEX and len(node.args) == 2:
            vanishes = node.op in ("floordiv", "floormod") and node.args[0] is ZERO
            return ZERO if vanishes else make.binary(node.op, *node.args)
        return fixed.get(node, node) if isinstance(node, Var) else node

    return rewrite(value, fold, enter=lambda node: not node.free.isdisjoint(fixed))


def _straight(block: Block, copies: dict[Var, int]) -> list[tuple[Stmt, dict[Var, int]]]:
    """The statements of the likelier path, each with the steps of the unrolled loops around it."""
    found = []
    for stmt in block:
        if isinstance(stmt, If):
            found += _straight(stmt.then, copies)
        elif isinstance(stmt, For) and stmt.bound:
            found += _straight(stmt.body, {**copies, stmt.var: stmt.bound if stmt.kind == "unrolled" else 1})
        else:
            found.append((stmt, copies))
    return found


def _time(block: Block, fixed: dict[Var, Expr]) -> Expr:
    """In variables that are defined before the block. A loop's first step stands for all of them."""
    flat, terms = 0.0, []
    for stmt, copies in _straight(block, {}):
        fixed, count = fixed | dict.fromkeys(copies, ZERO), math.prod(copies.values())
        if isinstance(stmt, For):
            terms.append(Call("mul", _steps(stmt, fixed, count), _time(stmt.body, _inside(stmt, fixed))))
        elif isinstance(stmt, Transpose):
            flat += count * (make.constant(stmt.tile.shape[0]) or 0) * 3 * _ACCESS
        elif not isinstance(stmt, Prefetch):
            flat += count * _ACCESS if isinstance(stmt, Store) and stmt.buffer.scope != "registers" else 0
            for node in walk(*expressions(stmt)[-1:], enter=lambda node: not isinstance(node, Load)):
                flat += _node_time(node) * math.prod([steps for var, steps in copies.items() if var in node.free])
            if isinstance(stmt, Let):
                fixed[stmt.var] = _at(stmt.value, fixed) if stmt.value.pure else stmt.value
    return functools.reduce(functools.partial(Call, "add"), terms + [_number(flat)] * bool(flat or not terms))


def _steps(loop: For, fixed: dict[Var, Expr], copies: int) -> Expr:
    extent = _at(loop.extent, fixed) if loop.extent.pure else loop.extent
    steps = Cast(make.maximum(extent, 0), "float64") if extent.pure else _number(_UNKNOWN_STEPS)
    return steps if copies == 1 else Call("mul", steps, _number(copies))


def _inside(loop: For, fixed: dict[Var, Expr]) -> dict[Var, Expr]:
    """A loop whose length grows with this one's index is half as long on average."""
    grows = any(isinstance(inner, For) and _grows(inner.extent, loop.var) for inner in loop.body)
    step = make.add(loop.start, make.floordiv(loop.extent, 2)) if grows else loop.start
    return {**fixed, loop.var: _at(step, fixed) if step.pure else step}


def _grows(extent: Expr, var: Var) -> bool:
    return var in extent.free and not (isinstance(extent, Call) and extent.op == "min")


def _node_time(node: Expr) -> float:
    if isinstance(node, Call) and node.dtype != dtypes.INDEX:
        return call_cost(node) * _INSTRUCTION
    if isinstance(node, Reduce):
        return _UNKNOWN_STEPS * _ACCESS
    return _ACCESS if isinstance(node, Load) and node.buffer.scope != "registers" else 0
