"""Checks that a loop program is well formed. Tests run it after every pass."""

from __future__ import annotations

from tecomp.ir import dtypes
from tecomp.ir.expr import ZERO, Call, Expr, Load, Read, Select, Var
from tecomp.ir.loops import (
    THREAD_IDS,
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Launch,
    Let,
    Procedure,
    Store,
    Transpose,
    blocks,
    expressions,
    statements,
)
from tecomp.ir.primitives import PRIMITIVES
from tecomp.ir.traverse import walk


def verify(program: Procedure) -> None:
    """Raises AssertionError at the first fault."""
    _block(program.body, set(program.params))


def _block(block: Block, outer: set[Var | Buffer]) -> None:
    known = set(outer)
    for stmt in block:
        bound = {stmt.row} if isinstance(stmt, Transpose) else set()
        for value in expressions(stmt):
            assert not (missing := value.free - known - bound), f"undefined: {[var.name for var in missing]}"
            _expression(value, known)
        match stmt:
            case For() if stmt.kind == "vectorized":
                assert stmt.start is ZERO and stmt.bound > 0, f"{stmt.var.name} has no lanes"
                assert not any(isinstance(each, For) for each in statements(stmt.body)), "a loop inside a vector"
            case If():
                assert stmt.condition.dtype == "bool", "a condition that is not a bool"
            case Store():
                assert stmt.value.dtype == stmt.buffer.dtype, f"a {stmt.value.dtype} stored in {stmt.buffer.name}"
                _expression(Load(stmt.buffer, stmt.indices), known)
            case Let():
                assert stmt.value.dtype == stmt.var.dtype, f"{stmt.var.name} has another dtype than its value"
                known.add(stmt.var)
            case Allocate():
                known.add(stmt.buffer)
            case Free():
                known.remove(stmt.buffer)
        for inner in blocks(stmt):
            _block(inner, known.union([stmt.var] if isinstance(stmt, For) else THREAD_IDS * isinstance(stmt, Launch)))


def _expression(root: Expr, known: set[Var | Buffer]) -> None:
    for node in walk(root):
        assert not isinstance(node, Read), "a tensor with no buffer"
        if isinstance(node, Load):
            assert (node.buffer.view_of or node.buffer) in known, f"{node.buffer.name} is not allocated"
            assert all(index.dtype == dtypes.INDEX for index in node.args), "a subscript that is not int64"
        elif isinstance(node, Select):
            assert node.args[0].dtype == "bool" and node.args[1].dtype == node.args[2].dtype, "a mistyped select"
        elif isinstance(node, Call):
            dtype, primitive = node.args[0].dtype, PRIMITIVES[node.op]
            assert [arg.dtype for arg in node.args] == [dtype] * primitive.arity, f"mixed operands of {node.op}"
            assert dtypes.kind(dtype) in primitive.kinds and not dtypes.is_half(dtype), f"{node.op} of {dtype}"
