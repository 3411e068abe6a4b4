"""Calls, and the operators that Python does not let an object define, as calls of hooks."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tecomp.frontends.python.syntax import outlining
from tecomp.frontends.python.syntax.nodes import HOOKS, assign, hook, load, thunk, walk_scope

_STRING_METHODS = frozenset(dir(str)) - frozenset(dir(np.dtype))
_COMPARISONS = {ast.Is: "is_", ast.IsNot: "is_", ast.In: "in_", ast.NotIn: "in_"}


class Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._unsure: set[str] = set()  # variables that may hold a choice of values, or none
        self._self: str | None = None  # the first parameter of the function around
        self._in_class = False

    @contextlib.contextmanager
    def _scope(self, unsure: set[str], first: str | None, in_class: bool = False) -> Iterator[None]:
        before = self._unsure, self._self, self._in_class
        self._unsure, self._self, self._in_class = self._unsure | unsure, first, in_class
        yield
        self._unsure, self._self, self._in_class = before

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if node.name in outlining.PARTS:
            return self.generic_visit(node)
        first = next((each.arg for each in (*node.args.posonlyargs, *node.args.args)), None)
        with self._scope(outlining.outline(node), first):
            return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        with self._scope(set(), None, in_class=True):
            return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return hook("load", node, node) if isinstance(node.ctx, ast.Load) and node.id in self._unsure else node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if isinstance(node.target, ast.Name) and node.target.id in self._unsure:
            return [assign(node.target.id, hook("load", node, load(node.target.id)), node), node]
        return node

    def visit_MatchValue(self, node: ast.AST) -> ast.AST:
        return node  # a pattern can hold no call

    visit_MatchClass = visit_MatchMapping = visit_MatchValue

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _hook_name(node) == "truth":
            return self._test(node.args[0])
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._self:
            node.args = [load("__class__"), load(self._self)]
        self.generic_visit(node)
        if not _hook_name(node) and _hook_name(node.func) != "iterating":
            node.func = hook("callee", node.func, node.func)
        return node

    def _can_defer(self, *nodes: ast.expr) -> bool:
        """Whether they mean the same inside a lambda."""
        bound = ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await
        return not self._in_class and not any(isinstance(each, bound) for each in walk_scope(nodes))

    def _test(self, node: ast.expr) -> ast.expr:
        """For a place where only the truth of `node` counts."""
        if isinstance(node, ast.BoolOp) and self._can_defer(*node.values):
            return _short_circuit(node, list(map(self._test, node.values)))
        return hook("truth", node, self.visit(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        can_defer = self._can_defer(*node.values)
        self.generic_visit(node)
        return _short_circuit(node, node.values) if can_defer else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            hook("not_", node, self._test(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        return hook("choose", node, self._test(node.test), thunk(self.visit(node.body)), thunk(self.visit(node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        can_defer = self._can_defer(*node.comparators)
        if isinstance(node.left, ast.Constant) and isinstance(node.ops[0], ast.In | ast.NotIn):
            node.comparators[0] = _named(node.comparators[0])
        self.generic_visit(node)
        return _chain(node, node.left, node.ops, node.comparators) if can_defer or len(node.ops) == 1 else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.Constant | ast.Slice):
            node.value = hook("indexable", node.value, node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr in _STRING_METHODS:
            node.value = _named(node.value)
        return self.generic_visit(node)


def _hook_name(node: ast.expr) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=name)) if owner == HOOKS:
            return name
    return None


def _short_circuit(node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
    first, *rest = values
    name = "and_" if isinstance(node.op, ast.And) else "or_"
    return hook(name, node, first, thunk(_short_circuit(node, rest))) if rest else first


def _chain(at: ast.AST, left: ast.expr, operators: list[ast.cmpop], rest: list[ast.expr]) -> ast.expr:
    """`a < b < c` is `a < b and b < c`, with `b` evaluated once."""
    if len(operators) > 1:
        first = _chain(at, load("__left__"), operators[:1], [load("__right__")])
        both = hook("and_", at, first, thunk(_chain(at, load("__right__"), operators[1:], rest[1:])))
        return ast.copy_location(ast.Call(thunk(both, "__left__", "__right__"), [left, rest[0]], []), at)
    if type(operators[0]) not in _COMPARISONS:
        return ast.copy_location(ast.Compare(left, operators, rest), at)
    result = hook(_COMPARISONS[type(operators[0])], at, left, *rest)
    return hook("not_", at, result) if isinstance(operators[0], ast.IsNot | ast.NotIn) else result


def _named(value: ast.expr) -> ast.expr:
    """A tensor's dtype is a string, and jit functions that treat it as one keep working."""
    is_dtype = isinstance(value, ast.Attribute) and value.attr == "dtype"
    return ast.copy_location(ast.JoinedStr([ast.FormattedValue(value, ord("s"))]), value) if is_dtype else value
