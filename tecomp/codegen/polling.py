"""Which loops test for Ctrl-C at each step: enough of them for a quick answer, and none of the hottest."""

from __future__ import annotations

from tecomp.ir import dtypes, make
from tecomp.ir.costs import call_cost
from tecomp.ir.expr import Call, Load
from tecomp.ir.loops import Dispatch, For, If, Invoke, Let, Stmt, Store, expressions, statements
from tecomp.ir.traverse import walk

# Work is counted in the depths of formulas, which are known without a walk.
_UNWATCHED_WORK = 1 << 24  # the most between two tests: tens of milliseconds
_LIGHT_STEP = 256  # a loop that moves through memory with so little work ends with that memory
_CHEAP = 15  # the cost of a primitive that such a loop may hold
_BLOCK_STEPS = 4096  # stands for the length of a block that is chosen at run time


class Polling:
    def __init__(self) -> None:
        self._known: dict[int, tuple[For, int, bool]] = {}  # by the id of the loop, which the entry keeps alive

    def polls(self, loop: For) -> bool:
        return self._measure(loop)[1]

    def _measure(self, loop: For) -> tuple[int, bool]:
        """The most work that it does without a test, and whether it makes one."""
        if id(loop) not in self._known:
            step, most = sum(map(self._work, loop.body)), _most_steps(loop)
            if loop.bound:
                found = step, False
            elif most is not None and most * step <= _UNWATCHED_WORK:
                found = most * step, False
            elif step <= _LIGHT_STEP and _streams(loop):
                found = _UNWATCHED_WORK + 1, False
            else:
                found = step, True
            self._known[id(loop)] = loop, *found
        return self._known[id(loop)][1:]

    def _work(self, stmt: Stmt) -> int:
        match stmt:
            case For():
                return self._measure(stmt)[0]
            case If(_, then, otherwise):
                return sum(map(self._work, (*then, *otherwise)))
            case Store() | Let():
                return stmt.value.depth + 1
        return _UNWATCHED_WORK + 1 if isinstance(stmt, Dispatch | Invoke) else 1


def _most_steps(loop: For) -> int | None:
    """A minimum comes from a split, so it is the length of a block."""
    if isinstance(loop.extent, Call) and loop.extent.op == "min":
        return min(filter(None, map(make.constant, loop.extent.args)), default=_BLOCK_STEPS)
    return make.constant(loop.extent)


def _streams(loop: For) -> bool:
    """Whether it moves through memory, with no math function on the way."""
    body = list(statements(loop.body))
    nodes = walk(*[root for stmt in body for root in expressions(stmt)], enter=lambda node: node.dtype != dtypes.INDEX)
    if any(isinstance(node, Call) and node.dtype != dtypes.INDEX and call_cost(node) > _CHEAP for node in nodes):
        return False
    indices = [index for stmt in body if isinstance(stmt, Store) for index in stmt.indices]
    indices += [index for node in nodes if isinstance(node, Load) for index in node.args]
    return loop.var in walk(*indices, enter=lambda node: isinstance(node, Call) and node.op in ("add", "sub", "mul"))
