"""Writes a small function out where a loop of the program calls it, since the call would cost as much as the work."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tecomp.compiler.plan import plan
from tecomp.ir import make
from tecomp.ir.expr import Checked, Expr, Reduce, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Compute, OpCall, Placeholder, Scatter
from tecomp.ir.loops import Alias, Allocate, Block, Buffer, For, Stmt, map_expressions, map_statements, statements
from tecomp.ir.program import FunctionCall
from tecomp.ir.traverse import rewrite, substitute, walk
from tecomp.lowering.arguments import Layout
from tecomp.lowering.pipeline import run_passes
from tecomp.runtime.frames import DENSE
from tecomp.target import Target

_FEW = 4  # steps, for which strides that only the call knows cost nothing
_MOST_STEPS = 2048  # beside more work, a call is cheap, and may bring threads or a better schedule


class HeldArray(NamedTuple):
    """An array as the program holds it. Scratch is dense, and has no `strides`."""

    memory: Buffer
    layout: Expr
    strides: Sequence[Expr] | None


def inlined(
    step: FunctionCall, arrays: Sequence[HeldArray], first_site: int, target: Target
) -> tuple[Expr, Block] | None:
    """A condition, and statements that do the work of the call wherever it holds. None if the function is not small."""
    nests = _nests(step.function)
    if nests is None or target.gpu:
        return None
    constant = [math.prod([make.constant(extent) or 1 for extent in nest]) for nest in nests]
    varying = [[extent for extent in nest if extent.free] for nest in nests]
    for steps, extents in zip(constant, varying, strict=True):
        if len(extents) > 1 or steps > (_FEW if extents else _MOST_STEPS):
            return None
    limits = list(dict.fromkeys([make.le(extent, _MOST_STEPS) for extents in varying for extent in extents]))
    any_layout = not limits and max(constant) <= _FEW
    layouts: list[Layout] = [() if any_layout and array.strides else "dense" for array in arrays]
    function = replace(step.function, preconditions=(*step.function.preconditions, *limits))
    chosen = plan(function, target, layouts, lambda question, default: default)
    serial = replace(chosen.nests, body=map_statements(chosen.nests.body, _on_one_thread))
    body = run_passes(serial, chosen.schedule.facts).body
    if any(isinstance(stmt, Allocate) and any(size.free for size in stmt.buffer.shape) for stmt in statements(body)):
        return None

    values = {var: value for var, value in zip(function.variables, step.values, strict=True) if value is not var}
    for variables, array in zip(chosen.slots.strides, arrays, strict=True):
        values.update(zip(variables, array.strides or (), strict=False))

    def in_the_program(root: Expr) -> Expr:
        root = substitute(root, values)
        return rewrite(root, renumbered, enter=lambda node: not node.pure) if step.sites else root

    def renumbered(node: Expr) -> Expr:
        if not isinstance(node, Checked):
            return node
        value, condition, detail = node.args
        return Checked(value, condition, detail, first_site + node.site)

    views = [param for param in serial.params if not isinstance(param, Var)]
    aliases = [Alias(view, array.memory) for view, array in zip(views, arrays, strict=True)]
    dense = [] if any_layout else [make.eq(array.layout, DENSE) for array in arrays if array.strides]
    guard = make.all_of([*dict.fromkeys(dense), *map(in_the_program, limits)])
    return guard, (*aliases, *map_expressions(body, in_the_program))


def _on_one_thread(stmt: Stmt) -> Block:
    return (replace(stmt, kind="serial") if isinstance(stmt, For) and stmt.kind == "parallel" else stmt,)


def _nests(function: Function) -> list[tuple[Expr, ...]] | None:
    """The extents of the loops that it needs at least. None unless its variables decide them."""
    nests: list[tuple[Expr, ...]] = []
    for op in function.operations:
        if not isinstance(op, Placeholder | Compute | Scatter | OpCall):
            return None
        nodes = walk(*op.expressions(), enter=lambda node: not node.pure)
        reductions = dict.fromkeys([node.value(0) for node in nodes if isinstance(node, Reduce)])
        spans = [make.sub(stop, start) for node in reductions for _, start, stop in node.ranges]
        if spans or op.outputs[0] in function.outputs:
            nests.append((*(op.outputs[0].shape if isinstance(op, OpCall) else op.domain), *spans))
        if isinstance(op, Scatter) and not function.in_place:
            nests.append(op.outputs[0].shape)
    known = frozenset(function.variables)
    return nests if all(extent.pure and extent.free <= known for nest in nests for extent in nest) else None
