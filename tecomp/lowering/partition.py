"""Gives each nest of bounded loops a fast version for the common case, and keeps the general one for the edges.

In the common case every vector is full, every guarded read is taken, and no subscript wraps around or is clamped
between one lane and the next. The test for it moves as far out as it can, and a loop is split where its
steps begin and cease to pass it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tecomp.arith.conditions import conjuncts
from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.arith.sealing import smallness, unsealed
from tecomp.ir import dtypes, make
from tecomp.ir.costs import call_cost
from tecomp.ir.expr import FALSE, TRUE, ZERO, Call, Const, Expr, Load, Reduce, Select, Var
from tecomp.ir.loops import (
    Block,
    For,
    If,
    Let,
    Stmt,
    Store,
    all_expressions,
    map_expressions,
    map_statements,
    statements,
    with_blocks,
)
from tecomp.ir.traverse import replace as replace_nodes
from tecomp.ir.traverse import walk

_BRIEF = 16  # instructions: about those of a masked load and store


class _Versions(NamedTuple):
    slacks: list[Poly]  # `common` is right if none of these is negative
    common: Block
    general: Block

    def block(self) -> Block:
        return (If(make.all_of([make.le(0, slack.to_expr()) for slack in self.slacks]), self.common, self.general),)


def partition(block: Block, facts: Facts) -> Block:
    data = [stmt.var for stmt in statements(block) if isinstance(stmt, Let) and not stmt.value.pure]
    return _partition(block, facts.unbounded.union(data))


def _partition(block: Block, unbounded: frozenset[Var]) -> Block:
    return tuple([new for stmt in block for new in _as_block(_visit(stmt, unbounded))])


def _as_block(result: Block | _Versions) -> Block:
    return result.block() if isinstance(result, _Versions) else result


def _visit(stmt: Stmt, unbounded: frozenset[Var]) -> Block | _Versions:
    if isinstance(stmt, For) and all(each.bound for each in statements((stmt,)) if isinstance(each, For)):
        return _Nest(stmt, unbounded).versions()
    if not isinstance(stmt, For) or len(stmt.body) != 1 or stmt.kind != "serial":
        return (with_blocks(stmt, lambda block: _partition(block, unbounded)),)
    inner = _visit(stmt.body[0], unbounded)
    if not isinstance(inner, _Versions):
        return (replace(stmt, body=inner),)
    common, general = replace(stmt, body=inner.common), replace(stmt, body=inner.general)
    fixed = [slack for slack in inner.slacks if stmt.var not in slack.free]
    if len(fixed) == len(inner.slacks):
        return _Versions(fixed, (common,), (general,))
    return _in_runs(stmt, inner, fixed) or (replace(stmt, body=inner.block()),)


def _in_runs(loop: For, inner: _Versions, fixed: Sequence[Poly]) -> Block | None:
    """The loop as one run of common steps, with the others before and after it. `fixed` slacks are those of all."""
    first, count = make.expr(0), loop.extent
    for slack in inner.slacks:
        linear = slack.linear_in(loop.var)
        slope = linear[0].constant if linear else None
        if linear is None or slope is None or not loop.extent.pure:
            return None
        steps = make.floordiv(linear[1].to_expr(), abs(slope) or 1)
        if slope < 0:
            count = make.minimum(make.sub(steps, make.sub(loop.start, 1)), count)
        elif slope > 0:
            first = make.maximum(make.sub(make.sub(0, steps), loop.start), first)
    stop, before = Var(f"{loop.var.name}.common", nonnegative=True), Var(f"{loop.var.name}.first", nonnegative=True)
    count = make.select(make.all_of([make.le(0, slack.to_expr()) for slack in fixed]), make.maximum(count, 0), 0)

    def run(body: Block, begin: Expr, end: Expr) -> For:
        return replace(loop, body=body, start=make.add(loop.start, begin), extent=make.sub(end, begin))

    if first is ZERO:
        return Let(stop, count), run(inner.common, ZERO, stop), run(inner.general, stop, loop.extent)
    side = Var("side", nonnegative=True)  # one copy of the general version serves both ends
    is_start, begin, end = make.eq(side, 0), Var("begin", nonnegative=True), Var("end")
    ends = Let(begin, make.select(is_start, 0, stop)), Let(end, make.select(is_start, before, loop.extent))
    sides = (*ends, run(inner.general, begin, end), If(is_start, (run(inner.common, before, stop),)))
    return Let(stop, count), Let(before, make.minimum(first, stop)), For(side, Const(2), sides)


class _Nest:
    def __init__(self, root: For, unbounded: frozenset[Var]) -> None:
        self.root, self.unbounded = root, unbounded
        inside = list(statements((root,)))
        self.loops = [stmt for stmt in inside if isinstance(stmt, For)]
        self.guards = [stmt.condition for stmt in inside if isinstance(stmt, If) and not stmt.otherwise]
        self.lets = {stmt.var for stmt in inside if isinstance(stmt, Let)}
        self.last = {loop.var: (make.constant(loop.extent) or loop.bound) - 1 for loop in self.loops}
        self.lanes = {loop.var for loop in self.loops if loop.kind == "vectorized"}
        self.slacks: list[Poly] = []
        self.known: dict[Expr, Expr] = {}  # what some nodes are in the common case
        self.untaken: set[Expr] = set()  # the branches that it never evaluates

    def versions(self) -> Block | _Versions:
        full = {id(loop) for loop in self.loops if self._require(self._fullness(loop.extent, loop.bound))}
        for condition in self.guards:
            self._expect(condition, True)
        for node in walk(*all_expressions((self.root,)), enter=lambda node: not isinstance(node, Reduce)):
            if isinstance(node, Select) and not node.eager and (truth := _likely(node, self.lanes)) is not None:
                self._expect(node.args[0], truth)
                if node.args[0] in self.known:
                    self.untaken.add(node.args[2 if self.known[node.args[0]] is TRUE else 1])
        for index in self._subscripts():
            for node in walk(index, enter=lambda node: node not in self.known and not isinstance(node, Load)):
                self._straighten(node)
        if not self.slacks:
            return (self.root,)

        def common(stmt: Stmt) -> Stmt:
            whole = id(stmt) in full
            stmt = with_blocks(stmt, lambda block: tuple(map(common, block)))
            return replace(stmt, extent=Const(stmt.bound)) if whole and isinstance(stmt, For) else stmt

        fast = map_expressions((common(self.root),), lambda value: replace_nodes(value, self.known))
        general = map_statements((self.root,), _rolled)
        # Of the vectors at an edge, most are still full and inside. Masks count for nothing beside a long formula.
        if general != (self.root,) and (self.known or _is_brief(self.root)):
            general = _partition(general, self.unbounded)
        return _Versions(_needed(self.slacks), fast, general)

    def _subscripts(self) -> list[Expr]:
        stores = [stmt.indices[0] for stmt in statements((self.root,)) if isinstance(stmt, Store)]
        nodes = walk(
            *all_expressions((self.root,)), enter=lambda x: not isinstance(x, Reduce) and x not in self.untaken
        )
        return [*stores, *[node.args[0] for node in nodes if isinstance(node, Load) and node not in self.untaken]]

    def _fullness(self, extent: Expr, bound: int) -> list[Poly]:
        if isinstance(extent, Call) and extent.op == "min":
            return [slack for arg in extent.args for slack in self._fullness(arg, bound)]
        return [Poly.of(extent) - bound]

    def _extreme(self, value: Poly, greatest: bool) -> Poly | None:
        """Over the whole nest, of a value that is linear in its variables."""
        if not value.free.isdisjoint(self.lets) or not value.pure:
            return None
        for var, last in self.last.items():
            if var in value.free:
                linear = value.linear_in(var)
                if linear is None or (slope := linear[0].constant) is None:
                    return None
                value = linear[1] + (slope * last if (slope > 0) == greatest else 0)
        return value

    def _require(self, slacks: list[Poly], sources: Sequence[Expr] = ()) -> bool:
        """Make it part of the common case that no slack is negative anywhere in the nest, if that can be.

        The slacks are differences of `sources`, which must be small enough for that.
        """
        least = [self._extreme(slack, greatest=False) for slack in (*slacks, *smallness(sources, self.unbounded))]
        if any(slack is None or (slack.constant or 0) < 0 for slack in least):
            return False
        self.slacks += [slack for slack in least if slack is not None and slack.constant is None]
        return True

    def _expect(self, condition: Expr, truth: bool) -> None:
        parts = list(conjuncts(condition, truth))
        if not condition.pure or not all(isinstance(part, Call) and part.op in ("lt", "le") for part, _ in parts):
            return
        parts = [(unsealed(part), value) for part, value in parts]
        slacks = [Facts().slacks(part if value else make.negate(part)) for part, value in parts]
        sides = [side for part, _ in parts for side in part.args]
        if all(slacks) and self._require([slack for each in slacks for slack in each], sides):
            self.known[condition] = TRUE if truth else FALSE

    def _straighten(self, node: Expr) -> None:
        """Make a division, a remainder or a clamp of a subscript linear in the lanes."""
        if not isinstance(node, Call) or node.dtype != dtypes.INDEX or node.free.isdisjoint(self.lanes):
            return
        if node.op in ("min", "max"):
            moving, limit = node.args if node.args[1].free.isdisjoint(self.lanes) else reversed(node.args)
            moving = replace_nodes(moving, self.known)
            if self._require([(Poly.of(limit) - moving) * (1 if node.op == "min" else -1)], [moving, limit]):
                self.known[node] = moving
        elif node.op in ("floordiv", "floormod") and node.args[1].free.isdisjoint(self.last):
            value, divisor = Poly.of(replace_nodes(node.args[0], self.known)), node.args[1]
            low, high = self._extreme(value, greatest=False), self._extreme(value, greatest=True)
            if low is None or high is None or (make.constant(divisor) or 2**63) < 2 * ((high - low).constant or 0):
                return
            remainder = value - low + make.floormod(low.to_expr(), divisor)
            if self._require([-remainder + divisor - 1], [divisor]):
                quotient = make.floordiv(low.to_expr(), divisor)
                self.known[node] = quotient if node.op == "floordiv" else remainder.to_expr()


def _is_brief(nest: For) -> bool:
    nodes = walk(*all_expressions((nest,)), enter=lambda node: not node.pure and not isinstance(node, Load))
    return sum([call_cost(x) if isinstance(x, Call) else 1 for x in nodes if not x.pure]) <= _BRIEF


def _likely(node: Select, lanes: set[Var]) -> bool | None:
    """The branch that reads memory or, if both do, the one for an interior: several bounds that all hold."""
    condition, then, otherwise = node.args
    if then.pure or otherwise.pure:
        return None if then.pure and otherwise.pure else otherwise.pure
    several = next((truth for truth in (True, False) if len(list(conjuncts(condition, truth))) > 1), None)
    return _away_from_the_end(condition, lanes) if several is None else several


def _away_from_the_end(condition: Expr, lanes: set[Var]) -> bool | None:
    """The truth for most lanes of a test such as `i < 2` or `i < n - 2`, which sets a few positions apart."""
    slacks = Facts().slacks(unsealed(condition)) if condition.pure and len(condition.free & lanes) == 1 else []
    slope = slacks[0].slope(*(condition.free & lanes)) if len(slacks) == 1 else None
    if not slope:
        return None
    if all(factor * slope > 0 for factor in slacks[0].varying.terms.values()):
        return slope > 0
    margin = slacks[0].terms.get((), 0) + (slope < 0)
    return slope < 0 if margin * slope > 0 else None


def _needed(slacks: list[Poly]) -> list[Poly]:
    """Without those that a later one implies."""
    kept: list[Poly] = []
    facts = Facts()
    for slack in dict.fromkeys(reversed(slacks)):
        if not kept or not facts.nonnegative(slack):
            kept.append(slack)
            facts = facts.assuming(make.le(ZERO, slack.to_expr()))
    return kept


def _rolled(stmt: Stmt) -> Block:
    """Edges are rare, so their code is kept short, unless it indexes registers."""
    if isinstance(stmt, For) and stmt.kind == "unrolled" and not any(_register_indices(stmt)):
        return (replace(stmt, kind="serial", bound=0),)
    return (stmt,)


def _register_indices(loop: For) -> Iterator[bool]:
    stores = [Load(stmt.buffer, stmt.indices) for stmt in statements(loop.body) if isinstance(stmt, Store)]
    for node in walk(*stores, *all_expressions(loop.body)):
        yield isinstance(node, Load) and node.buffer.scope == "registers" and loop.var in node.free
