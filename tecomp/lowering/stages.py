"""Builds the loop program of a whole schedule: one nest for each stored stage, in order."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tecomp.errors import ScheduleError
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ONE, ZERO, Const, Expr, Load, Read, Var
from tecomp.ir.graph import Callback, Placeholder, Scan, Scatter, Tensor, tensors_read
from tecomp.ir.loops import (
    Allocate,
    Block,
    Buffer,
    For,
    Invoke,
    Stmt,
    Store,
    all_expressions,
    guarded,
    map_expressions,
    scratch,
)
from tecomp.ir.traverse import reads, rewrite, substitute_all
from tecomp.lowering.assumptions import Assume
from tecomp.lowering.gpu.blocks import at_each_element, once
from tecomp.lowering.gpu.reduction import thread_reduction
from tecomp.lowering.gpu.threads import as_launches
from tecomp.lowering.nest import Cells, Nest, bind, in_vectors
from tecomp.lowering.placement import Placer, offset
from tecomp.lowering.reduction import reduction_loops
from tecomp.lowering.scans import carrying_loops
from tecomp.schedule.domain import Root
from tecomp.schedule.formula import Formula, Inliner
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Place, Stage
from tecomp.target import Target


class Lowered(NamedTuple):
    body: Block
    groups: list[list[Stage]]  # the stages of each top-level nest, its own last


def lower_stages(
    schedule: Schedule,
    arguments: Mapping[Tensor, Buffer],
    callbacks: Mapping[Callback, Expr],
    target: Target,
    assume: Assume,
) -> Lowered:
    """`callbacks` gives the number of each."""
    return _Builder(schedule, arguments, callbacks, target, assume).build()


def _whole(stage: Stage) -> list[Root]:
    return [Root(axis, ZERO, size, size) for axis, size in zip(stage.axes, stage.shape, strict=True)]


def _fill(buffer: Buffer, element: Callable[[Sequence[Expr]], Expr], target: Target) -> Block:
    exists = make.all_of([make.lt(0, size) for size in buffer.shape])
    if target.is_gpu:
        return guarded(exists, at_each_element(buffer.shape, lambda at: (Store(buffer, tuple(at), element(at)),)))
    lanes = target.vector_bytes // dtypes.itemsize(dtypes.component(dtypes.working(buffer.dtype)))
    variables = [Var(f"i{axis}", nonnegative=True) for axis in range(len(buffer.shape))]
    body: Block = (Store(buffer, tuple(variables), element(variables)),)
    for var, size in zip(reversed(variables), reversed(buffer.shape), strict=True):
        if var is variables[-1]:
            body = in_vectors(var, size, Var("lane", nonnegative=True), lanes, body)
        else:
            body = (For(var, size, body, "parallel" if var is variables[0] else "serial"),)
    return guarded(exists, body)


class _Builder:
    def __init__(
        self,
        schedule: Schedule,
        arguments: Mapping[Tensor, Buffer],
        callbacks: Mapping[Callback, Expr],
        target: Target,
        assume: Assume,
    ) -> None:
        self.schedule, self.callbacks, self.target, self.assume = schedule, callbacks, target, assume
        self.buffers = dict(arguments)
        self.order = schedule.order([tensor for tensor in arguments if not isinstance(tensor.op, Placeholder)])
        self.position = {stage: at for at, stage in enumerate(self.order)}
        self.inliner = Inliner(schedule)
        self.formulas: dict[Stage, Formula] = {}
        # The loops at each place, with their nests. None is the place of a scan's cell.
        self.hosts: defaultdict[Place | None, dict[Var, list[Nest]]] = defaultdict(dict)
        self.guests: dict[Buffer, Nest] = {}
        self.places = {stage.place for stage in self.order}

    def build(self) -> Lowered:
        whole = {*self.buffers, *[t for stage in self.order if stage.op.is_opaque for t in stage.inputs]}
        parts = {part for stage in self.order for part in stage.parts}
        body: list[Stmt] = []
        groups = []
        for stage in self.order:
            elsewhere = stage.inlined or stage.place or stage.stepped
            if isinstance(stage.op, Placeholder) or stage in parts or (elsewhere and whole.isdisjoint(stage.outputs)):
                continue
            for tensor in stage.outputs:
                if tensor not in self.buffers:
                    self.buffers[tensor] = scratch(tensor.name, tensor.dtype, tensor.shape)
                    body.append(Allocate(self.buffers[tensor]))
            block, guests = self._with_guests(self._stored(stage))
            block = map_expressions(block, lambda value: rewrite(value, self._load, enter=lambda node: not node.pure))
            body += as_launches(block, stage.fail) if self.target.is_gpu else block
            groups.append([*reversed(guests), stage])
        return Lowered(tuple(body), groups)

    def _stored(self, stage: Stage) -> Block:
        op, buffers = stage.op, [self.buffers[tensor] for tensor in stage.outputs]
        if isinstance(op, Callback):
            return (Invoke(self.callbacks[op], (*[self.buffers[tensor] for tensor in op.inputs], buffers[0])),)
        if isinstance(op, Scatter):
            return self._scatter(stage, op, buffers[0])
        if isinstance(op, Scan):
            return self._scan(stage, op, buffers)
        return self._compute(self._nest(stage, _whole(stage)), buffers)

    def _nest(self, stage: Stage, region: Sequence[Root]) -> Nest:
        if stage not in self.formulas:
            self.formulas[stage] = self.inliner.formula(stage)
        nest = Nest(self.schedule, stage, self.formulas[stage], region, self.target, self.assume)
        for axis, leaf in nest.standing_for.items():
            if Place(stage, axis) in self.places:
                self.hosts[Place(stage, axis)][nest.var[leaf]] = [nest]
                nest.hosting.add(leaf)
        return nest

    def _around(self, nest: Nest, body: Block) -> Block:
        exists = make.all_of([nest.stage.needed, *[make.lt(0, size) for size in dict.fromkeys(nest.stage.shape)]])
        if self.target.is_gpu and not nest.stage.place:
            body = once("launch", body)
        return guarded(exists, (*nest.lets, *body))

    def _compute(
        self, nest: Nest, buffers: Sequence[Buffer], local: bool = False, repeat: Callable[[Block], Block] = tuple
    ) -> Block:
        """A `local` buffer holds the region alone. `repeat` goes around the innermost statements of a map."""
        if nest.stage.carry:
            return self._around(nest, carrying_loops(nest, nest.stage.carry, buffers))
        values, region = nest.domain.values, nest.domain.roots[: len(nest.stage.axes)]
        output = Cells(tuple(buffers), tuple([offset(values[r.var], r) if local else values[r.var] for r in region]))
        if nest.formula.reduction:
            return self._around(nest, (thread_reduction if self.target.is_gpu else reduction_loops)(nest, output))
        body = repeat(output.store(substitute_all(nest.formula.bodies, values)))
        return self._around(nest, nest.wrap(nest.loops(nest.leaves, 0), body))

    def _scatter(self, stage: Stage, op: Scatter, output: Buffer) -> Block:
        if op.base:
            return (*self._copy_base(stage, output), *self._writes(stage, op, output))
        dtype = dtypes.widest(output.dtype) if stage.wide else dtypes.working(output.dtype)
        apart = op.is_sum and dtype != output.dtype
        totals = scratch(f"{output.name}.sum", dtype, output.shape) if apart else output
        body = (*_fill(totals, lambda at: Const(0, totals.dtype), self.target), *self._writes(stage, op, totals))
        if totals is output:
            return body
        rounding = _fill(output, lambda at: make.cast(Load(totals, at), output.dtype), self.target)
        return (Allocate(totals), *body, *rounding)

    def _copy_base(self, stage: Stage, output: Buffer) -> Block:
        return tuple([stmt for copy in stage.parts for stmt in self._compute(self._nest(copy, _whole(copy)), [output])])

    def _writes(self, stage: Stage, op: Scatter, output: Buffer) -> Block:
        nest = self._nest(stage, _whole(stage))
        where, *indices, value = substitute_all(nest.formula.bodies, nest.domain.values)
        lets, at = bind("at", indices) if not all(index.pure for index in indices) else ((), tuple(indices))
        write = Store(output, at, op.combined(Load(output, at), value))
        return self._around(nest, nest.wrap(nest.loops(nest.leaves, 0), guarded(where, (*lets, write))))

    def _scan(self, stage: Stage, op: Scan, buffers: Sequence[Buffer]) -> Block:
        self.buffers |= dict(zip(op.states, buffers, strict=True))
        step, first = Var("step", nonnegative=True), op.inits[0].shape[0]
        nests = self.hosts[None][step] = []

        def steps(body: Block) -> Block:
            return (For(step, make.sub(buffers[0].shape[0], first), body, start=first),)

        inits: list[Stmt] = []
        updates: list[Stmt] = []
        for part in stage.parts:
            region, buffer = _whole(part), self.buffers[part.outputs[0]]
            if part.stepped:
                region[0] = Root(part.axes[0], step, ONE, ONE)
            nest = self._nest(part, region)
            if part.stepped and self.target.is_gpu and self._keeps_to_its_column(nest, op):
                return (*inits, *self._compute(nest, [buffer], repeat=steps))
            nests += [nest] * part.stepped
            (updates if part.stepped else inits).extend(self._compute(nest, [buffer]))
        return (*inits, *steps(tuple(updates)))

    def _keeps_to_its_column(self, nest: Nest, op: Scan) -> bool:
        """Whether a thread can take all the steps of its element, since it needs nothing that another computes."""
        found, stages = reads(*nest.formula.expressions), self.schedule.producers
        if len(op.states) > 1 or nest.formula.reduction or nest.hosting:
            return False
        if any(read.tensor in stages and stages[read.tensor].stepped for read in found):
            return False
        own = [nest.facts.normal(axis) for axis in nest.stage.axes[1:]]
        return all([*map(nest.facts.normal, read.args[1:])] == own for read in found if read.tensor in op.states)

    def _with_guests(self, block: Block) -> tuple[Block, list[Stage]]:
        """Put in each stage that is computed inside these loops, consumers first."""
        waiting: list[int] = []
        seen: set[Stage] = set()

        def notice(block: Block) -> Block:
            for tensor in tensors_read(all_expressions(block)):
                stage = self.schedule.producers.get(tensor)
                if stage and (stage.place or stage.stepped) and stage not in seen:
                    seen.add(stage)
                    heapq.heappush(waiting, -self.position[stage])
            return block

        def build(stage: Stage, region: Sequence[Root], buffers: Sequence[Buffer]) -> Block:
            nest = self.guests[buffers[0]] = self._nest(stage, region)
            return notice(self._compute(nest, buffers, local=True))

        notice(block)
        guests = []
        while waiting:
            guests.append(guest := self.order[-heapq.heappop(waiting)])
            block = Placer(guest, self.hosts[guest.place], self.guests, build).visit(block, self.schedule.facts)
        return block, guests

    def _load(self, node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        if node.tensor in self.buffers:
            return Load(self.buffers[node.tensor], node.args)
        stage = self.schedule.producers.get(node.tensor)
        if stage is None or stage.place is None:
            raise ScheduleError(f"{node.tensor.name} exists only inside its scan, so no reader can be computed outside")
        host, axis = stage.place
        readers = ", ".join([each.name for each in self.order if node.tensor in each.inputs])
        if axis not in host.leaves:
            loops = ", ".join([leaf.name for leaf in host.leaves])
            raise stage.fail(f"is computed at {axis.name}, which {host.name} no longer has; its loops are: {loops}")
        raise stage.fail(
            f"is computed at {axis.name} of {host.name}, but is read outside that loop (its readers: {readers}); "
            "compute it at a loop around all of its reads, or at the root"
        )
