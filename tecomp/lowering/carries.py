"""Keeps in a register the element that one step of a loop stores and the next one loads, as in a recurrence."""

from __future__ import annotations

from dataclasses import replace

from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.expr import ONE, ZERO, Expr, Load, Var
from tecomp.ir.loops import (
    Allocate,
    Block,
    For,
    If,
    Let,
    Stmt,
    Store,
    all_expressions,
    map_expressions,
    map_statements,
    scratch,
)
from tecomp.ir.traverse import replace as replace_nodes
from tecomp.ir.traverse import substitute, walk


def carry_recurrences(block: Block) -> Block:
    return map_statements(block, _rewrite)


def _rewrite(loop: Stmt) -> Block:
    if not isinstance(loop, For) or loop.kind != "serial" or not (loop.start.pure and loop.extent.pure):
        return (loop,)
    lets = {stmt.var for stmt in loop.body if isinstance(stmt, Let)}
    buffers = {stmt.buffer for stmt in loop.body if isinstance(stmt, Store)}
    if len(lets) + len(buffers) < len(loop.body):  # only straight code, with one store for each buffer
        return (loop,)
    loads = [node for node in walk(*all_expressions(loop.body), eager=True) if isinstance(node, Load)]
    before: list[Stmt] = []
    body: list[Stmt] = []
    after: list[Stmt] = []
    carried: dict[Expr, Expr] = {}
    for stmt in loop.body:
        load = next((x for x in loads if x.free.isdisjoint(lets) and _follows(x, stmt, loop.var)), None)
        if load and isinstance(stmt, Store):
            carry = scratch(f"{load.buffer.name}.last", load.dtype, [ONE], "registers")
            value, carried[load] = Var("value", load.dtype), Load(carry, [ZERO])
            before += [Allocate(carry), Store(carry, (ZERO,), substitute(load, {loop.var: loop.start}))]
            body += [Let(value, stmt.value), replace(stmt, value=value)]
            after.append(Store(carry, (ZERO,), value))
        else:
            body.append(stmt)
    if not carried:
        return (loop,)
    steps = map_expressions(tuple(body), lambda value: replace_nodes(value, carried))
    return (If(make.lt(0, loop.extent), (*before, replace(loop, body=(*steps, *after)))),)


def _follows(load: Load, store: Stmt, step: Var) -> bool:
    """Whether it reads what `store` wrote one step ago."""
    if not isinstance(store, Store) or store.buffer is not load.buffer or not load.args[0].pure:
        return False
    lead = (Poly.of(store.indices[0]) - load.args[0]).constant
    return bool(lead) and Poly.of(load.args[0]).slope(step) == lead
