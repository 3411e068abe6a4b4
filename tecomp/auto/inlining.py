"""Chooses the stages that are not stored: maps are inlined, and a reduction is absorbed by the map that finishes it."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tecomp.arith.conditions import DIVISIONS
from tecomp.arith.polynomial import Poly
from tecomp.auto.budgets import MOST_DIVISIONS, MOST_NODES, MOST_REPEATS, MOST_SITES
from tecomp.auto.machine import LOOP_WORK, MEMORY_PASS
from tecomp.auto.stage_loops import node_cost
from tecomp.errors import ScheduleError
from tecomp.ir.expr import ONE, ZERO, Call, Checked, Expr, Read, Reduce, Select, Var
from tecomp.ir.graph import Compute
from tecomp.ir.traverse import substitute_all, walk
from tecomp.schedule.formula import is_view
from tecomp.schedule.restaging import absorb
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage

# What an element may cost, in instructions beyond the load that storing it would need, and still be computed again.
_REPEATED_COST = LOOP_WORK // 3  # instructions that cost less to repeat than a loop of their own
_PACKED_COST = MEMORY_PASS // 3  # as an operand of a contraction, which evaluates it once for many uses


class ReadSite(NamedTuple):
    """Where a stored stage, the host, reads an element: in its own axes, inside reductions over `reducing`."""

    host: Stage
    indices: tuple[Expr, ...]
    reducing: frozenset[Var]

    @property
    def slides(self) -> bool:
        """Whether it is in a window."""
        return any(not x.free.isdisjoint(self.reducing) and not x.free.isdisjoint(self.host.axes) for x in self.indices)


class _Profile(NamedTuple):
    """Of a map together with the maps that feed it."""

    cost: int
    guarded: bool  # some read is safe only under its condition
    finishes: bool  # it maps a reduction's result, which it can absorb if it is stored
    spreads: bool  # all that it reads is broadcast, so storing it would take far more memory than they do
    light: bool  # it has no division and no math function, whose latency a pass through memory would hide


def reads_in(roots: Sequence[Expr], reducing: frozenset[Var] = frozenset()) -> Iterator[tuple[Read, frozenset[Var]]]:
    for node in walk(*roots, enter=lambda node: not node.pure and not isinstance(node, Reduce)):
        if isinstance(node, Read):
            yield node, reducing
        elif isinstance(node, Reduce):
            single: dict[Var, Expr] = {var: ZERO for var, *bounds in node.ranges if bounds == [ZERO, ONE]}
            inner = reducing | {span.var for span in node.ranges if span.var not in single}
            yield from reads_in(substitute_all(node.args, single) if single else node.args, inner)


def inline(schedule: Schedule, order: Sequence[Stage], stored: Collection[Stage]) -> dict[Stage, list[ReadSite]]:
    """Gives the sites of every stage that is left."""
    return _Inliner(schedule, order, stored).run()


class _Inliner:
    def __init__(self, schedule: Schedule, order: Sequence[Stage], stored: Collection[Stage]) -> None:
        self.schedule, self.order, self.stored = schedule, order, stored
        self.sites: defaultdict[Stage, dict[ReadSite, None]] = defaultdict(dict)
        self.grown: Counter[Stage] = Counter()
        self.profiles: dict[Stage, _Profile] = {}
        self.length: dict[Stage, int] = {}
        self.uses: Counter[Stage] = Counter()
        self.lazily_used: set[Stage] = set()
        for stage in order:
            self._study(stage)

    def _study(self, stage: Stage) -> None:
        nodes = walk(*stage.bodies)
        always = set(walk(*stage.bodies, eager=True))
        cost, guarded, finishes, spreads = 0, False, False, True
        light = all(node.pure or node_cost(node) <= _REPEATED_COST for node in nodes)
        loops = {axis for axis, size in zip(stage.axes, stage.shape, strict=True) if size is not ONE}
        for node in nodes:
            for read in [arg for arg in node.args if isinstance(arg, Read)]:
                if source := self.schedule.producers.get(read.tensor):
                    self.uses[source] += 1
                    if isinstance(node, Select) or (node not in always and not stage.reduction):
                        self.lazily_used.add(source)
        for node in walk(*stage.bodies, enter=lambda node: not isinstance(node, Read)):
            source = self.schedule.producers.get(node.tensor) if isinstance(node, Read) else None
            inherited = self.profiles.get(source) if source else None
            guarded = guarded or _is_guard(node) or bool(inherited and inherited.guarded)
            light = light and (inherited is None or inherited.light)
            if isinstance(node, Read) and node.free >= loops:
                spreads = spreads and inherited is not None and inherited.spreads
            if source and node.free.issuperset(stage.axes) and source not in self.stored:
                finishes = finishes or (inherited.finishes if inherited else source.reduction is not None)
            if stage.axes and not node.free.isdisjoint(stage.axes[-1:]) and (not node.pure or node.dtype != "int64"):
                cost += inherited.cost if inherited else node_cost(node)
            elif inherited and not stage.axes:
                cost += inherited.cost
        if isinstance(stage.op, Compute) and not any(isinstance(node, Reduce) for node in nodes):
            self.length[stage] = len(nodes)
            if stage not in self.stored:
                self.profiles[stage] = _Profile(min(cost, 1000), guarded, finishes, spreads, light)

    def run(self) -> dict[Stage, list[ReadSite]]:
        left = {}
        for stage in reversed(self.order):
            sites, bodies = list(self.sites[stage]), stage.bodies
            if sites and stage in self.profiles and self._is_worth_inlining(stage, sites):
                stage.compute_inline()
                self.grown.update(dict.fromkeys([site.host for site in sites], self.length[stage] * len(sites)))
            elif not self._is_absorbed(stage, sites):
                left[stage], sites = sites, [ReadSite(stage, stage.axes, frozenset())]
            for read, reducing in reads_in(bodies):
                if source := self.schedule.producers.get(read.tensor):
                    for host, at, outer in sites:
                        indices = substitute_all(read.args, dict(zip(stage.axes, at, strict=True)))
                        indices = tuple(map(self.schedule.facts.simplify, indices))
                        self.sites[source][ReadSite(host, indices, outer | reducing)] = None
        return left

    def _is_worth_inlining(self, stage: Stage, sites: Sequence[ReadSite]) -> bool:
        extra, guarded = self.profiles[stage].cost - 1, self.profiles[stage].guarded
        if len(sites) > MOST_SITES or any(self.grown[site.host] + self.length[stage] > MOST_NODES for site in sites):
            return False
        if any(_divisions(site.indices) >= MOST_DIVISIONS for site in sites) and _divisions(stage.bodies):
            return False
        if is_view(stage):
            self._pass_on_uses(stage)
            return True  # what it shows decides for itself
        if guarded and self.uses[stage] > 1 and stage in self.lazily_used:
            return False  # each branch would need its own copy, and copies of copies multiply
        if extra <= 0 and not guarded:
            return True
        if any(site.slides for site in sites):
            return False
        repeated = [site for site in sites if _repeats(site)]
        if len(sites) == 1 and not repeated:
            return True
        is_stencil = not repeated and all(site.host is sites[0].host and not site.reducing for site in sites)
        if is_stencil and not guarded and self.profiles[stage].light and (len(sites) - 1) * extra <= MEMORY_PASS:
            return True
        if repeated and self.profiles[stage].finishes:
            return False
        packed = len(sites) == 1 and sites[0].reducing and len(sites[0].host.axes) > 1
        spreads = self.profiles[stage].spreads and not repeated
        return len(sites) <= MOST_REPEATS and extra <= (_PACKED_COST if packed or spreads else _REPEATED_COST)

    def _pass_on_uses(self, view: Stage) -> None:
        for source in [self.schedule.producers[tensor] for tensor in view.inputs if tensor in self.schedule.producers]:
            self.uses[source] += self.uses[view]
            if view in self.lazily_used:
                self.lazily_used.add(source)

    def _is_absorbed(self, stage: Stage, sites: Sequence[ReadSite]) -> bool:
        if stage.reduction is None or stage in self.stored or len(sites) != 1:
            return False
        host, indices, reducing = sites[0]
        plain = all(_is_shift(index, host.axes) for index in indices)
        if reducing or not plain or _repeats(sites[0]) or host.stepped != stage.stepped or host.reduction:
            return False
        with contextlib.suppress(ScheduleError):  # it may be read only under a condition
            absorb(self.schedule, host, stage)
        return stage.inlined


def _is_shift(index: Expr, axes: Sequence[Var]) -> bool:
    """Whether it stands still, or steps with one of the axes, as in a slice."""
    moving = index.free.intersection(axes)
    return index.pure and len(moving) <= 1 and all(Poly.of(index).slope(axis) == 1 for axis in moving)


def _divisions(roots: Sequence[Expr]) -> int:
    return sum([isinstance(node, Call) and node.op in DIVISIONS and node.pure for node in walk(*roots)])


def _is_guard(node: Expr) -> bool:
    if isinstance(node, Read):
        return any(isinstance(index, Checked) for index in node.args)
    return isinstance(node, Select) and node.args[0].pure and not node.pure


def _repeats(site: ReadSite) -> bool:
    """Whether some loop around the read leaves its element the same."""
    loops = {axis for axis, size in zip(site.host.axes, site.host.shape, strict=True) if size is not ONE}
    return bool((loops | site.reducing).difference(*[index.free for index in site.indices]))
