"""Which variables may still be read after each branch and each trip. Only those leave a recorded one."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from tecomp.frontends.python.syntax.nodes import SCOPES, Block, Loop, bound_names, used_names, walk_scope


class Liveness:
    """Of a function's body whose jumps are lowered. `stops` is as in `Lowering`."""

    def __init__(self, body: Block, stops: Mapping[Loop, str]) -> None:
        self.after: dict[ast.stmt, set[str]] = {}
        self._stops = stops
        late = [node for node in walk_scope(body) if isinstance(node, (*SCOPES, ast.GeneratorExp))]
        self._always = set().union(*map(_captured_names, late))
        self._block(body, set())

    def _block(self, block: Block, live: set[str]) -> set[str]:
        for statement in reversed(block):
            live = self._before(statement, live)
        return live

    def _before(self, node: ast.stmt, live: set[str]) -> set[str]:
        match node:
            case ast.If():
                self.after[node] = live | self._always
                return self._block(node.body, live) | self._block(node.orelse, live) | used_names([node.test])
            case ast.For() | ast.While():
                return self._before_loop(node, live)
            case ast.With():
                return self._block(node.body, live) | live | used_names(node.items)
            case ast.Try() | ast.TryStar() | ast.Match():
                live = live | used_names([node])
                for block in _blocks(node):
                    for statement in block:
                        self._before(statement, live)
                return live
            case ast.Assign():
                return (live - bound_names(node.targets)) | used_names([node])
        return live | used_names([node])

    def _before_loop(self, node: Loop, live: set[str]) -> set[str]:
        stop = {self._stops[node]} if node in self._stops else set()
        head = live | (used_names([node.test]) if isinstance(node, ast.While) else set())
        while True:
            needed = self._block(node.body, head | stop)
            if isinstance(node, ast.For):
                needed = (needed - bound_names([node.target])) | used_names([node.target])
            if needed <= head:
                self.after[node] = head | self._always
                return head | (used_names([node.iter]) if isinstance(node, ast.For) else set())
            head = head | needed


def _blocks(node: ast.Try | ast.TryStar | ast.Match) -> list[Block]:
    if isinstance(node, ast.Match):
        return [case.body for case in node.cases]
    return [node.body, node.orelse, node.finalbody, *[handler.body for handler in node.handlers]]


def _captured_names(node: ast.AST) -> set[str]:
    """What an inner function may read at any later time."""
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        return used_names([node])
    body = node.body if isinstance(node.body, list) else [node.body]
    shared = {name for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for name in each.names}
    own = bound_names(body) | {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    return used_names(body) - (own - shared)
