"""A run-time estimate of how long a loop takes, by which the thread pool decides whether to wake its workers."""

from __future__ import annotations

import functools

from tecomp.ir import dtypes, make
from tecomp.ir.expr import Call, Cast, Const, Expr, Load, Reduce, Var
from tecomp.ir.loops import Block, For, If, Let, Prefetch, Stmt, Store, Transpose, expressions
from tecomp.ir.primitives import PRIMITIVES
from tecomp.ir.traverse import substitute, walk

_INSTRUCTION = 0.1  # nanoseconds, for one unit of a primitive's cost
_ACCESS = 0.3
_UNKNOWN_STEPS = 16  # of a loop whose length comes from data


def nanoseconds(loop: For) -> Expr:
    """In variables that are defined before the loop. A loop's first step stands for all of them."""
    return Cast(_block((loop,), {}), dtypes.INDEX)


def _number(value: float) -> Expr:
    return Const(value, "float64")


def _steps(extent: Expr, fixed: dict[Var, Expr]) -> Expr:
    extent = substitute(extent, fixed)
    return Cast(make.maximum(extent, 0), "float64") if extent.pure else _number(_UNKNOWN_STEPS)


def _straight(block: Block) -> list[Stmt]:
    """The statements of the likelier path, with those of vectors."""
    found: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, If):
            found += _straight(stmt.then)
        else:
            found += _straight(stmt.body) if isinstance(stmt, For) and stmt.bound else [stmt]
    return found


def _block(block: Block, fixed: dict[Var, Expr]) -> Expr:
    fixed, flat, terms = dict(fixed), 0.0, []
    values: list[Expr] = []
    for stmt in _straight(block):
        if isinstance(stmt, For):
            # A loop whose length grows with this one's index is half as long on average.
            start = substitute(stmt.start, fixed)
            grows = any(isinstance(x, For) and _grows(x.extent, stmt.var) for x in stmt.body)
            middle = make.add(start, make.floordiv(substitute(stmt.extent, fixed), 2)) if grows else start
            terms.append(Call("mul", _steps(stmt.extent, fixed), _block(stmt.body, {**fixed, stmt.var: middle})))
        elif isinstance(stmt, Transpose):
            flat += (make.constant(stmt.tile.shape[0]) or 0) * 3 * _ACCESS
        elif not isinstance(stmt, Prefetch):
            values += expressions(stmt)[-1:]
            flat += _ACCESS if isinstance(stmt, Store) and stmt.buffer.scope != "registers" else 0
            if isinstance(stmt, Let):
                fixed[stmt.var] = substitute(stmt.value, fixed)
    for node in walk(*values, enter=lambda node: not isinstance(node, Load)):
        if isinstance(node, Call) and node.dtype != dtypes.INDEX:
            flat += PRIMITIVES[node.op].cost * _INSTRUCTION
        elif isinstance(node, Load | Reduce):
            flat += (
                _UNKNOWN_STEPS * _ACCESS if isinstance(node, Reduce) else _ACCESS * (node.buffer.scope != "registers")
            )
    return functools.reduce(functools.partial(Call, "add"), terms, _number(flat))


def _grows(extent: Expr, var: Var) -> bool:
    return var in extent.free and not (isinstance(extent, Call) and extent.op == "min")
