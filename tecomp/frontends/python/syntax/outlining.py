"""Each arm of a branch and each loop's body as an inner function, which a hook runs or records.

    if c: x = a          def __then__(): nonlocal x; x = a
                         __tecomp__.if_(c, __then__, __else__, (lambda: x, ...))

The lambdas name variables. The hooks reach those through the lambdas' cells.
"""

from __future__ import annotations

import ast
from typing import Any

from tecomp.frontends.python.syntax import jumps
from tecomp.frontends.python.syntax.liveness import Liveness
from tecomp.frontends.python.syntax.nodes import (
    Block,
    Loop,
    assign,
    bound_names,
    hook,
    load,
    parameters,
    thunk,
    used_names,
    walk_scope,
)

PARTS = ("__then__", "__else__", "__test__", "__trip__")  # the names of the inner functions

_SEE_THE_FRAME = frozenset("locals vars dir eval exec breakpoint".split())


def _can_outline(function: ast.FunctionDef) -> bool:
    nodes = list(walk_scope(function.body))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        return False
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    sees = any(used_names([x.func]) & _SEE_THE_FRAME and (not x.args or "e" in ast.unparse(x.func)) for x in calls)
    return not sees and jumps.can_lower(function.body)


def outline(function: ast.FunctionDef) -> set[str]:
    """Changes the function. Gives the variables that its branches and loops assign."""
    if not _can_outline(function):
        return set()
    lowering = jumps.Lowering()
    body = lowering.function(function.body)
    outliner = _Outliner(body, lowering.stops)
    known = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)} | outliner.shared
    names = sorted(bound_names(body) - known - outliner.globals)
    declared = [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in names]
    function.body = [*outliner.declarations(outliner.shared), *declared, *outliner.block(body)]
    return outliner.assigned


class _Outliner(ast.NodeTransformer):
    def __init__(self, body: Block, stops: dict[Loop, str]) -> None:
        nodes = list(walk_scope(body))
        self.globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self.shared = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        self.assigned: set[str] = set()
        self._stops, self._live = stops, Liveness(body, stops).after

    def block(self, block: Block) -> Block:
        return [new for old in block for new in _listed(self.visit(old))] or [ast.Pass()]

    def declarations(self, names: set[str]) -> Block:
        pairs: list[Any] = [(ast.Global, self.globals), (ast.Nonlocal, names - self.globals)]
        return [kind(sorted(each)) for kind, each in pairs if each]

    def _part(self, name: str, block: Block, at: ast.AST, *arguments: str) -> ast.stmt:
        part = ast.parse(f"def {name}(): pass").body[0]
        assert isinstance(part, ast.FunctionDef)
        part.args, part.body = parameters(*arguments), [*self.declarations(bound_names(block)), *self.block(block)]
        return ast.copy_location(part, at)

    def _variables(self, node: ast.stmt, parts: list[Any]) -> ast.expr:
        """Those that are rebound and live, those that are only updated and live, and the dead ones."""
        names, live = bound_names(parts) - self.globals, self._live[node] | self.shared
        rebound = bound_names(parts, augmented=False)
        self.assigned |= names
        groups = [names & live & rebound, (names & live) - rebound, names - live]
        return ast.Tuple([thunk(ast.Tuple(list(map(load, sorted(x))), ast.Load())) for x in groups], ast.Load())

    def _stop(self, node: Loop) -> ast.expr:
        return thunk(load(self._stops[node])) if node in self._stops else ast.Constant(None)

    def visit_If(self, node: ast.If) -> Block:
        variables = self._variables(node, [*node.body, *node.orelse])
        call = hook("if_", node, hook("truth", node, node.test), load("__then__"), load("__else__"), variables)
        return [self._part("__then__", node.body, node), self._part("__else__", node.orelse, node), _statement(call)]

    def visit_While(self, node: ast.While) -> Block:
        variables = self._variables(node, [node.test, *node.body])
        test = self._part("__test__", [ast.copy_location(ast.Return(hook("truth", node, node.test)), node)], node)
        call = hook("while_", node, load("__test__"), load("__trip__"), variables, self._stop(node))
        return [test, self._part("__trip__", node.body, node), _statement(call)]

    def visit_For(self, node: ast.For) -> Block:
        body = [ast.copy_location(ast.Assign([node.target], load("__item__"), lineno=0), node.target), *node.body]
        call = hook("for_", node, _header(node.iter), load("__trip__"), self._variables(node, body), self._stop(node))
        return [self._part("__trip__", body, node, "__item__"), _statement(call)]

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        if node.handlers:
            node.body = [ast.copy_location(ast.With([ast.withitem(hook("catching", node))], node.body), node)]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """A name that is `nonlocal` cannot have an annotation."""
        if not isinstance(node.target, ast.Name):
            return node
        return ast.Pass() if node.value is None else assign(node.target.id, node.value, node)

    def _dropped(self, node: ast.AST) -> ast.AST:
        return ast.Pass()

    def _kept(self, node: ast.AST) -> ast.AST:
        return node

    visit_Global = visit_Nonlocal = _dropped
    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = _kept


def _listed(nodes: Any) -> Block:
    return nodes if isinstance(nodes, list) else [nodes]


def _statement(call: ast.expr) -> ast.stmt:
    return ast.copy_location(ast.Expr(call), call)


def _header(node: ast.expr) -> ast.expr:
    """What a `for` runs over. The calls in `enumerate(range(n))` may give iterables whose length is symbolic."""
    if not isinstance(node, ast.Call):
        return node
    node.func, node.args = hook("iterating", node, node.func), list(map(_header, node.args))
    return node
