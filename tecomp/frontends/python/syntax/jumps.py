"""`break`, `continue` and early `return` as flags, which a recorded branch can set like any other variable."""

from __future__ import annotations

import ast
from typing import NamedTuple

from tecomp.frontends.python.syntax.nodes import HOOKS, SCOPES, Block, Loop, assign, load, walk_scope

_RESULT, _RETURNED = "__result__", "__returned__"


class _Flags(NamedTuple):
    stop: str  # no further trip
    skip: str  # nor the rest of this one


def _jumps(block: Block, kinds: type | tuple[type, ...] = (ast.Break, ast.Continue)) -> bool:
    """Whether it has a `return`, or one of `kinds` for the loop around it."""
    if any(isinstance(node, ast.Return) for node in walk_scope(block)):
        return True
    nodes = list(walk_scope(block, (*SCOPES, ast.For, ast.While)))
    return any(isinstance(x, kinds) or (isinstance(x, Loop) and _jumps(x.orelse, kinds)) for x in nodes)


def _never_ends(block: Block) -> bool:
    """Whether no way through it reaches its end."""
    match block[-1:]:
        case [ast.Return() | ast.Break() | ast.Continue() | ast.Raise()]:
            return True
        case [ast.If(body=then, orelse=otherwise)]:
            return _never_ends(then) and _never_ends(otherwise)
        case [ast.While(test=ast.Constant(value=True), body=body)]:
            return not any(isinstance(node, ast.Break) for node in walk_scope(body))
    return False


def can_lower(block: Block) -> bool:
    """A jump out of `finally` also swallows an exception, which a flag would not."""
    return not any(isinstance(node, ast.Try | ast.TryStar) and _jumps(node.finalbody) for node in walk_scope(block))


class Lowering:
    def __init__(self) -> None:
        self.stops: dict[Loop, str] = {}  # the flag that ends each loop, if anything sets it
        self._loops: list[_Flags] = []
        self._count = 0

    def function(self, body: Block) -> Block:
        first, last = body[0], body[-1]
        if not _jumps([each for each in body if each is not last or not isinstance(last, ast.Return)]):
            return [*self._block(body[:-1]), *([last] if isinstance(last, ast.Return) else self._statement(last))]
        body = body if _never_ends(body) else [*body, ast.copy_location(ast.Return(None), last)]
        nothing = ast.Attribute(load(HOOKS), "nothing", ast.Load())
        start = [assign(_RESULT, nothing, first), assign(_RETURNED, False, first)]
        return [*start, *self._block(body), ast.copy_location(ast.Return(load(_RESULT)), last)]

    def _block(self, block: Block) -> Block:
        done: Block = []
        for place, statement in enumerate(block):
            rest = block[place + 1 :]
            if not rest or not _jumps([statement]):
                done += self._statement(statement)
            elif isinstance(statement, ast.If) and (_never_ends(statement.body) or _never_ends(statement.orelse)):
                (statement.orelse if _never_ends(statement.body) else statement.body).extend(rest)
                return [*done, *self._statement(statement)]
            else:
                return [*done, *self._statement(statement), *self._unless(self._skip, rest)]
        return done

    @property
    def _skip(self) -> str:
        return self._loops[-1].skip if self._loops else _RETURNED

    def _unless(self, flag: str, block: Block) -> Block:
        if not block:
            return []
        return [ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), load(flag)), self._block(block), []), block[0])]

    def _statement(self, node: ast.stmt) -> Block:
        match node:
            case ast.Return():
                flags = [_RETURNED, *[name for loop in self._loops for name in loop]]
                return [
                    assign(_RESULT, node.value or ast.Constant(None), node),
                    *[assign(x, True, node) for x in flags],
                ]
            case ast.Break():
                return [assign(name, True, node) for name in self._loops[-1]]
            case ast.Continue():
                return [assign(self._skip, True, node)]
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Assert():
                error = ast.Raise(ast.Call(load("AssertionError"), [node.msg] if node.msg else [], []))
                check = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.copy_location(error, node)], [])
                return [ast.copy_location(check if __debug__ else ast.Pass(), node)]
            case ast.If():
                node.body, node.orelse = self._block(node.body), self._block(node.orelse)
            case ast.With():
                node.body = self._block(node.body)
            case ast.Match():
                for case in node.cases:
                    case.body = self._block(case.body)
            case ast.Try() | ast.TryStar():
                node.orelse = self._unless(self._skip, node.orelse) if _jumps(node.body) else self._block(node.orelse)
                node.body, node.finalbody = self._block(node.body), self._block(node.finalbody)
                for handler in node.handlers:
                    handler.body = self._block(handler.body)
        return [node]

    def _loop(self, node: Loop) -> Block:
        self._count += 1
        flags = _Flags(f"__stop{self._count}__", f"__skip{self._count}__")
        stops, otherwise = _jumps(node.body, ast.Break), node.orelse
        resets = [assign(name, False, node) for name in flags] if _jumps(node.body) else []
        self._loops.append(flags)
        node.body, node.orelse = [*resets, *self._block(node.body)], []
        self._loops.pop()
        if not stops:
            return [node, *self._block(otherwise)]
        self.stops[node] = flags.stop
        return [assign(flags.stop, False, node), node, *self._unless(flags.stop, otherwise)]
