"""Allocates each buffer once for a task or a top-level loop, and frees each whole tensor after its last reader."""

from __future__ import annotations

from dataclasses import replace

from tecomp.ir.expr import Load
from tecomp.ir.loops import (
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Invoke,
    Stmt,
    Transpose,
    all_expressions,
    statements,
    with_blocks,
    written,
)
from tecomp.ir.traverse import walk


def hoist_scratch(block: Block) -> Block:
    """For a block that runs once: outside every loop."""
    hoisted: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, If):
            hoisted.append(with_blocks(stmt, hoist_scratch))
        elif isinstance(stmt, For):
            found: dict[Buffer, None] = {}
            (loop,) = _extract((stmt,), found, in_task=False)
            hoisted += [*map(Allocate, found), loop]
        else:
            hoisted.append(stmt)
    own = {stmt.buffer for stmt in hoisted if isinstance(stmt, Allocate) and stmt.buffer.scope == "scratch"}
    result: list[Stmt] = []
    for stmt in reversed(hoisted):
        last_uses = [buffer for buffer in _used(stmt) if buffer in own] if own else []
        own.difference_update(last_uses)
        result += [*map(Free, last_uses), stmt]
    return tuple(reversed(result))


def _extract(block: Block, found: dict[Buffer, None], in_task: bool) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Allocate):
            found[stmt.buffer] = None
        elif isinstance(stmt, For) and stmt.kind == "parallel" and not in_task:
            private: dict[Buffer, None] = {}
            body = _extract(stmt.body, private, in_task=True)
            result.append(replace(stmt, body=(*map(Allocate, private), *body)))
        else:
            if isinstance(stmt, For) and stmt.kind == "parallel":  # the threads are busy with the loop around it
                stmt = replace(stmt, kind="serial")
            result.append(with_blocks(stmt, lambda inner: _extract(inner, found, in_task)))
    return tuple(result)


def _used(stmt: Stmt) -> list[Buffer]:
    nodes = walk(*all_expressions((stmt,)), enter=lambda node: not node.pure)
    found = [node.buffer for node in nodes if isinstance(node, Load)]
    for each in statements((stmt,)):
        found += each.buffers if isinstance(each, Invoke) else [each.source] if isinstance(each, Transpose) else []
    found += sorted(written((stmt,)), key=lambda buffer: buffer.name)
    return list(dict.fromkeys([buffer.view_of or buffer for buffer in found]))
