"""All the stages of a graph, and the script of what was done to them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.expr import Expr
from tecomp.ir.graph import Compute, OpCall, Operation, Scan, Scatter, Tensor, copy_of, operations, producers_first
from tecomp.ir.loops import dense_strides
from tecomp.ir.script import Script, Step
from tecomp.schedule.stage import Stage


class Schedule:
    """`facts` hold at every call, and are given when the schedule is about to be lowered.

    An operation's stage has its position in `operations(roots)` as its number. The further outputs of op calls, the
    cells of scans and the copies of scatters' bases follow, in order.
    Stages that directives make count down from -1.
    """

    def __init__(self, roots: Sequence[Tensor], facts: Facts | None = None) -> None:
        self.roots, self.facts = tuple(roots), facts or Facts()
        self.steps: list[Step] = []
        self.stages: dict[int, Stage] = {}
        self.producers: dict[Tensor, Stage] = {}
        self.strides: Mapping[Tensor, Sequence[Expr]] = {}  # of the arguments that are not dense
        self._made = 0
        ops = operations(roots)
        for op in ops:
            self._add(op, op.outputs[:1] if isinstance(op, OpCall) else op.outputs)
        for op in ops:
            if isinstance(op, OpCall):
                for output in op.outputs[1:]:
                    self._add(op, [output])
            elif isinstance(op, Scan):
                self._add_cell(op)
            elif isinstance(op, Scatter) and op.base:
                self._add_part(op.base, op.outputs[0], "base", "it starts a scatter")
        for root in roots:
            self.producers[root].pinned = "it is an output"

    def _add(self, op: Operation, outputs: Sequence[Tensor]) -> Stage:
        if isinstance(op, OpCall):
            op = copy_of(op.results[outputs[0].index], outputs[0].name)
        stage = self.stages[len(self.stages)] = Stage(op, outputs, len(self.stages), self.steps)
        self.producers |= dict.fromkeys(outputs, stage)
        return stage

    def _add_cell(self, scan: Scan) -> None:
        for op in scan.cell:
            if op.outputs[0] not in self.producers:
                self._add(op, op.outputs).stepped = True
        for sources, suffix in ((scan.inits, "init"), (scan.updates, "step")):
            for source, output in zip(sources, scan.outputs, strict=True):
                self._add_part(source, output, suffix, "it stores a scan's state").stepped = suffix == "step"

    def _add_part(self, source: Tensor, output: Tensor, suffix: str, pinned: str) -> Stage:
        """A stage that copies `source` into the buffer of `output`."""
        part = self._add(copy_of(source, f"{output.name}.{suffix}"), [])
        part.outputs, part.pinned = (output,), pinned
        self.producers[output].parts += (part,)
        return part

    def keep_base(self, scatter: Tensor) -> None:
        """Its buffer will hold its base already."""
        self.producers[scatter].parts = ()

    def make(self, op: Compute, like: Stage) -> Stage:
        """A new stage that serves `like`."""
        self._made -= 1
        stage = self.stages[self._made] = Stage(op, op.outputs, self._made, self.steps)
        stage.stepped, stage.needed = like.stepped, like.needed
        self.producers |= dict.fromkeys(op.outputs, stage)
        return stage

    def replace(self, old: Stage, op: Operation) -> Stage:
        """A stage that gives the same outputs by another operation."""
        stage = self.stages[old.number] = Stage(op, old.outputs, old.number, self.steps)
        stage.pinned = old.pinned
        self.producers |= dict.fromkeys(old.outputs, stage)
        return stage

    def address(self, tensor: Tensor, indices: Sequence[Expr]) -> Expr:
        """Where an element lies, counted in elements from the first."""
        return make.total(map(make.mul, indices, self.strides.get(tensor) or dense_strides(tensor.shape)))

    def script(self) -> Script:
        return Script(self.roots, tuple(self.steps))

    def order(self, outputs: Iterable[Tensor] | None = None) -> list[Stage]:
        """The stages that `outputs` need, producers first. A stage comes after its parts."""

        def sources(stage: Stage) -> Sequence[Stage]:
            inputs = () if isinstance(stage.op, Scan) else stage.inputs
            return [*stage.parts, *[self.producers[tensor] for tensor in inputs if tensor in self.producers]]

        return producers_first([self.producers[tensor] for tensor in outputs or self.roots], sources)
