"""Gives every access one subscript, which counts elements. It runs before `simplify`, where a reshape cancels out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tecomp.ir import make
from tecomp.ir.expr import Expr, Load
from tecomp.ir.loops import Block, Buffer, Prefetch, Stmt, Store, map_statements, with_expressions
from tecomp.ir.traverse import rewrite


def flatten(block: Block) -> Block:
    return map_statements(block, _statement)


def _statement(stmt: Stmt) -> Block:
    stmt = with_expressions(stmt, lambda value: rewrite(value, _load, enter=lambda node: not node.pure))
    return (replace(stmt, indices=_flat(stmt.buffer, stmt.indices)) if isinstance(stmt, Store | Prefetch) else stmt,)


def _load(node: Expr) -> Expr:
    return Load(node.buffer, _flat(node.buffer, node.args)) if isinstance(node, Load) else node


def _flat(buffer: Buffer, indices: Sequence[Expr]) -> tuple[Expr]:
    return (make.total([make.mul(index, stride) for index, stride in zip(indices, buffer.strides, strict=True)]),)
