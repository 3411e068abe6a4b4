"""A function's code, compiled again so that tracing sees its calls, loops and branches.

Code with no source runs as it is. Tracing still sees all that it reads, but not its calls of classes such as `float`,
and it can neither branch on data nor record a loop.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

from tecomp.frontends.python.bytecode import meaning
from tecomp.frontends.python.syntax.expressions import Rewriter
from tecomp.frontends.python.syntax.outlining import PARTS

Definition: TypeAlias = ast.FunctionDef | ast.Lambda


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[int, list[tuple[Definition, str]]]:
    """By first line, each with the name of the class around it."""
    found: dict[int, list[tuple[Definition, str]]] = {}
    try:
        pending: list[tuple[ast.AST, str]] = [(ast.parse(source), "")]
    except (SyntaxError, ValueError):  # the file has changed since it was run
        return found
    for node, owner in pending:
        if isinstance(node, Definition):
            first = min([each.lineno for each in (node, *getattr(node, "decorator_list", ()))])
            found.setdefault(first, []).append((node, owner))
        pending += [
            (child, node.name if isinstance(node, ast.ClassDef) else owner) for child in ast.iter_child_nodes(node)
        ]
    return found


def _compiled(node: Definition, owner: str, like: types.CodeType) -> types.CodeType:
    """In scopes like those around the original, so that its names mean the same."""
    node = copy.copy(node)
    node.args = copy.deepcopy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kw_defaults)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list = "__function__", []
    lines = [f"def __scope__({', '.join(like.co_freevars)}):", "  pass"]
    if owner:
        lines += [f"  global {owner}"] * (owner not in like.co_freevars) + [f"  class {owner}: pass"]
    module = ast.parse("\n".join(lines))
    outer: Any = module.body[0]
    scope = outer.body[-1] if owner else outer
    scope.body.append(node if isinstance(node, ast.FunctionDef) else ast.Expr(node))
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: types.CodeType = compile(
        ast.fix_missing_locations(module), like.co_filename, "exec", flags, dont_inherit=True
    )
    for _ in range(3 if owner else 2):
        code = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)][-1]
    return code.replace(co_name=like.co_name, co_qualname=like.co_qualname)


def _candidates(code: types.CodeType, source: str) -> Iterator[types.CodeType]:
    """A line may hold several lambdas, and the text may be newer than the function, so the instructions must agree."""
    for node, owner in _definitions(source).get(code.co_firstlineno, ()):
        try:
            is_it = meaning(_compiled(node, owner, code)) == meaning(code)
        except SyntaxError:  # another function, whose `nonlocal` names this one lacks
            continue
        if is_it:
            yield _renamed(_compiled(Rewriter().visit(copy.deepcopy(node)), owner, code), code.co_name)


def _renamed(code: types.CodeType, outer: str) -> types.CodeType:
    """In a traceback, the parts of a function have its name."""
    name = outer if code.co_name in PARTS else code.co_name
    constants = [_renamed(each, name) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return code.replace(co_name=name, co_consts=tuple(constants))


@functools.lru_cache(maxsize=1024)
def rewritten(code: types.CodeType, file: str) -> types.CodeType:
    """Code objects that differ only in their `file` are equal, so it is part of the key."""
    with warnings.catch_warnings(action="ignore"):  # Python has given them once
        return next(_candidates(code, "".join(linecache.getlines(file))), code)
