"""Small pieces of syntax, and the names that a piece reads and binds."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

HOOKS = "__tecomp__"  # the name by which rewritten code reaches us

Block: TypeAlias = list[ast.stmt]
Loop: TypeAlias = ast.For | ast.While
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr | bool, at: ast.AST) -> ast.stmt:
    value = ast.Constant(value) if isinstance(value, bool) else value
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value, lineno=0), at)


def hook(name: str, at: ast.AST, *args: ast.expr) -> ast.expr:
    """A call of one of `flow.hooks`. It is placed on the first line of `at`, which messages then name."""
    call = ast.Call(ast.Attribute(load(HOOKS), name, ast.Load()), list(args), [])
    call.lineno = call.end_lineno = getattr(at, "lineno", 1)
    call.col_offset = call.end_col_offset = 0
    return call


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr, *names: str) -> ast.expr:
    return ast.copy_location(ast.Lambda(parameters(*names), value), value)


def walk_scope(nodes: Iterable[ast.AST], skipped: Any = SCOPES) -> Iterator[ast.AST]:
    """These nodes and those below, but not those below a `skipped` one."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, skipped):
            pending += ast.iter_child_nodes(node)


def bound_names(nodes: Sequence[ast.AST], augmented: bool = True) -> set[str]:
    """Without `augmented`, `x += 1` does not count."""
    found, ignored = set[str](), set[ast.AST]()
    for node in walk_scope(nodes):
        match node:
            case ast.comprehension():
                ignored.update(ast.walk(node.target))
            case ast.AugAssign() if not augmented:
                ignored.add(node.target)
            case ast.Name(ctx=ast.Store() | ast.Del()) if node not in ignored:
                found.add(node.id)
            case ast.alias():
                found.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                found.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler() | ast.pattern():
                found.update(filter(None, [getattr(node, "name", None)]))
    return found


def used_names(nodes: Iterable[ast.AST]) -> set[str]:
    """All that are read, in inner functions too, and perhaps a few more."""
    found = set[str]()
    for node in walk_scope(nodes, COMPREHENSIONS):
        match node:
            case ast.Name(ctx=ast.Load() | ast.Del(), id=name) | ast.AugAssign(target=ast.Name(id=name)):
                found.add(name)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                own = bound_names([each.target for each in node.generators])
                found |= (used_names(ast.iter_child_nodes(node)) - own) | used_names([node.generators[0].iter])
    return found
