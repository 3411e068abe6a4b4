"""The loops of one stage that are still to be arranged, and how each of them moves through memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tecomp.arith.polynomial import Poly
from tecomp.auto.amounts import Amount, either
from tecomp.auto.machine import TASK, TASKS
from tecomp.auto.questions import SizeQuestions, constant_product
from tecomp.ir import dtypes, make
from tecomp.ir.costs import call_cost
from tecomp.ir.expr import ONE, Call, Cast, Expr, Read, Select, Var
from tecomp.ir.traverse import reads, walk
from tecomp.lazy import lazy
from tecomp.schedule.formula import NEARBY, Formula, stage_facts
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage
from tecomp.target import LINE_BYTES, Target

_APART = LINE_BYTES // 4  # windows that move this far at a step count as separate blocks
_TASK_ROWS = math.isqrt(TASK)  # in a task, whose rows have any length
_SMALL_PLANE = TASK // 4  # elements that make a task
_NAN_CHECK = 2  # instructions, where `min` and `max` would lose one


class Context(NamedTuple):
    schedule: Schedule
    target: Target
    sizes: SizeQuestions


class Access(NamedTuple):
    indices: tuple[Expr, ...]
    address: Poly

    def uses(self, axes: Iterable[Var]) -> bool:
        return not self.address.free.isdisjoint(axes)

    def step(self, axis: Var) -> Poly | None:
        """How far one step of the axis moves it, if that is always the same."""
        linear = self.address.linear_in(axis)
        return linear[0] if linear else None

    def is_contiguous(self, axis: Var) -> bool:
        step = self.step(axis)
        return step is not None and step.constant in (1, -1)

    def is_nearby(self, axis: Var) -> bool:
        """Whether neighbouring steps share cache lines. Those of a reshape, a roll or a clamp mostly do."""
        step = self.step(axis)
        if step is None:
            return bool(self.indices) and axis in self.indices[-1].free
        return step.constant is not None and abs(step.constant) <= NEARBY

    def is_window(self, data: Collection[Var], reducing: Collection[Var]) -> bool:
        """Whether a subscript slides over data axes and reduce axes at once, as a convolution's does."""
        indices = [Poly.of(index) for index in self.indices if not index.free.isdisjoint(reducing)]
        steps = [index.linear_in(axis) for index in indices for axis in data if axis in index.free]
        return any(step is None or abs(step[0].constant or 0) < _APART for step in steps)


def node_cost(node: Expr) -> int:
    """Roughly, in vector instructions."""
    if isinstance(node, Call):
        return call_cost(node)
    return int(isinstance(node, Read | Select | Cast))


def cost(*roots: Expr) -> int:
    """Subscripts and pure conditions are left out: most of them leave the inner loop."""
    nodes = walk(*roots, enter=lambda node: not isinstance(node, Read))
    return sum([node_cost(node) for node in nodes if not node.pure or dtypes.kind(node.dtype) in "fc"])


class StageLoops:
    """`axes` and `reducing` name the loops by their root axes, and `leaf` gives what now stands for each."""

    def __init__(self, context: Context, stage: Stage, formula: Formula) -> None:
        self.context, self.stage, self.formula = context, stage, formula
        self.target, self.sizes = context.target, context.sizes
        self.lanes = formula.lanes(self.target.vector_bytes)
        facts = context.schedule.facts
        self.size = {axis: facts.simplify(size) for axis, size in zip(stage.axes, stage.shape, strict=True)}
        self.reducing = [span.var for span in stage.spans]
        self.size |= dict(zip(self.reducing, self.sizes.of_reduction(stage), strict=True))
        self.axes = [axis for axis in stage.axes[stage.stepped :] if self.size[axis] is not ONE]
        self.leaf = {axis: axis for axis in self.size}
        self._steps: dict[tuple[tuple[Var, ...], int], Amount] = {}
        self.threads = True
        self.halos: list[Stage] = []  # to be computed for each block of its windows
        facts = stage_facts(facts, stage)
        reduction = formula.reduction
        for var, start, stop in reduction.ranges if reduction else ():
            facts = facts.with_range(var, start, make.sub(stop, 1))
        self._facts = facts
        hot = (*reduction.sources, reduction.where) if reduction else formula.bodies
        self.reads = [self.access(read) for read in reads(*hot)]
        self.cost = cost(*hot)
        indices = formula.bodies[1:-1] if formula.scatters else stage.axes
        self.output = self.access(Read(stage.outputs[0], indices))
        self.ranges_from_data = stage.reduction is not None and stage.reduction.ranges_from_data
        self.range_variables = frozenset().union(*[s.start.free | s.stop.free for s in stage.spans]) & self.size.keys()

    @property
    def combining(self) -> int:
        """The instructions that add a term to a total."""
        reduction = self.formula.reduction
        if reduction is None or reduction.reducer.kind not in ("min", "max", "argmin", "argmax"):
            return 1
        checks = _NAN_CHECK * (dtypes.is_float(reduction.sources[0].dtype) and not self.target.nan_extremes)
        return (1 + checks) * len(reduction.sources)

    def access(self, read: Read) -> Access:
        return Access(read.args, self._facts.normal(self.context.schedule.address(read.tensor, read.args)))

    def volume(self, axes: Iterable[Var]) -> Expr:
        return make.product([self.size[axis] for axis in axes])

    def extent(self, axes: Iterable[Var]) -> Expr:
        """Their volume, for an estimate."""
        return self.sizes.simplified(self.volume(axes))

    def steps(self, axes: Sequence[Var], width: int = 1) -> Amount:
        """Of one loop over these axes, which takes `width` of them at a time."""
        key = tuple(axes), width
        if key not in self._steps:
            self._steps[key] = Amount.of(make.ceildiv(self.extent(axes), width))
        return self._steps[key]

    def if_cut(self, axes: Iterable[Var], width: int, amount: Amount | float) -> Amount:
        """The amount, if that loop's last step is not whole."""
        return either(make.ne(make.floormod(self.extent(axes), width), 0), amount)

    def output_order(self) -> list[Var]:
        """The data axes, with the output's contiguous one last."""
        if len(self.axes) > 1 and self.output.is_contiguous(self.axes[0]):
            return self.axes[::-1]
        return sorted(self.axes, key=self.output.is_contiguous)

    @lazy
    def _counted(self) -> set[Var]:
        """The axes that are used as numbers."""
        roots = self.formula.expressions
        roots = (roots[0], roots[-1]) if self.formula.scatters else roots  # its subscripts are those of `output`
        nodes = walk(*roots, enter=lambda node: not isinstance(node, Read))
        return {node for node in nodes if isinstance(node, Var)} | self.range_variables

    @lazy
    def _accesses(self) -> list[Access]:
        return [self.output, *map(self.access, reads(*self.formula.expressions))]

    def run_ending(self, order: Sequence[Var], last: Var, of: Sequence[Access] = ()) -> list[Var]:
        """The axes that, with `last` innermost, walk every access, or those `of`, at one constant stride."""
        counted, accesses, run = self._counted, of or self._accesses, [last]

        def continues(outer: Var, inner: Var) -> bool:
            steps = [(access.step(outer), access.step(inner)) for access in accesses]
            return all(a is not None and b is not None and a == b * self.size[inner] for a, b in steps)

        fixed = last not in self.reducing or not self.range_variables
        while fixed and run[0] not in counted:
            others = [axis for axis in reversed(order) if axis not in run and axis not in counted]
            if (outer := next((axis for axis in others if continues(axis, run[0])), None)) is None:
                break
            run.insert(0, outer)
        return run

    def arrange(self, leaves: Sequence[Var]) -> None:
        """Make these the innermost loops, in this order."""
        current = self.stage.leaves
        order = [*[leaf for leaf in current if leaf not in leaves], *leaves]
        moved = [at for at, leaf in enumerate(order) if leaf is not current[at]]
        if moved:
            self.stage.reorder(order[moved[0] : moved[-1] + 1])

    def fuse(self, leaves: Sequence[Var]) -> Var:
        current, at = self.stage.leaves, self.stage.leaves.index(leaves[0])
        if current[at : at + len(leaves)] != list(leaves):
            self.arrange(leaves)
        return functools.reduce(self.stage.fuse, leaves)

    def merge(self, axes: Sequence[Var]) -> Var:
        """One leaf for these root axes."""
        return self.fuse([self.leaf[axis] for axis in axes])

    def leaves(self, axes: Iterable[Var]) -> list[Var]:
        return [self.leaf[axis] for axis in axes]

    def tasks_and_rows(self, axes: Sequence[Var], row: Sequence[Var]) -> tuple[list[Var], list[Var]]:
        """Loops to share, and one to run inside each task where finding its place takes divisions."""
        even = not self.range_variables and not self.ranges_from_data
        if len(axes) < 2 or not self.is_threaded or not even:
            return self.leaves(axes), []
        run = self.run_ending(axes, axes[-1])
        planes = [axis for axis in axes if axis not in run]
        outer, rows = self.leaves(planes), self.merge(run)
        if not outer:
            return [rows], []
        if self.sizes.few_and_long(self.volume([*run, *row]), _SMALL_PLANE, self.volume(planes), TASKS):
            return outer, [rows]
        blocks, rows = self.stage.spread(rows, _TASK_ROWS, 1, 1, outer)
        return [*outer, blocks], [rows]

    def chunks(self, axes: Sequence[Var], steps: int) -> tuple[list[Var], Var]:
        """Loops to share, and one of `steps` inside each task, over the last axes that merge."""
        run = self.run_ending(axes, axes[-1])
        chunks, inner = self.stage.split(self.merge(run), steps)
        return [*self.leaves([axis for axis in axes if axis not in run]), chunks], inner

    @property
    def is_threaded(self) -> bool:
        total = constant_product([self.size[axis] for axis in (*self.axes, *self.reducing)])
        return self.threads and (total is None or total * (self.cost + 1) >= TASK * self.lanes)

    def share(self, leaves: Sequence[Var]) -> None:
        """Run these loops, which are the outermost of those arranged, on several threads."""
        if leaves and self.is_threaded:
            self.stage.parallel(functools.reduce(self.stage.fuse, leaves))
