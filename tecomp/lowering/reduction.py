"""The loops of a stage with a reduction.

Reduce axes fall into levels: one starts at the first of them, and another after each `accumulate_at`. A level has
accumulators for the data axes inside it, and passes its totals to the level above. The innermost is a `Tile`.
"""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.ir import make
from tecomp.ir.costs import call_cost
from tecomp.ir.expr import ONE, TRUE, Call, Expr, Read, Select
from tecomp.ir.loops import Block, If
from tecomp.ir.traverse import combine, walk
from tecomp.lowering.accumulators import Sink, accumulators, at_each_output
from tecomp.lowering.nest import Cells, Nest, bind
from tecomp.lowering.packing import make_panel, wrap_with_fills
from tecomp.lowering.reduction_steps import hazard
from tecomp.lowering.register_tile import in_registers
from tecomp.lowering.tile import Tile
from tecomp.lowering.totals import Totals

_SHORT_NODES = 8  # of an epilogue that is written out for each register of a tile


def reduction_loops(nest: Nest, output: Cells) -> Block:
    return _Levels(nest, output).build()


def _is_short(epilogue: Sequence[Expr]) -> bool:
    cheap = all(call_cost(node) == 1 for node in walk(*epilogue) if isinstance(node, Call))
    return cheap and len(walk(*epilogue, enter=lambda node: not isinstance(node, Read))) <= _SHORT_NODES


class _Levels(Totals):
    def __init__(self, nest: Nest, output: Cells) -> None:
        super().__init__(nest, output)
        reducing = [at for at, leaf in enumerate(nest.leaves) if nest.reduces(leaf)]
        marks = [0, *[nest.leaves.index(self._leaf(axis)) + 1 for axis in nest.stage.accumulators]]
        starts = {next((at for at in reducing if at >= mark), None) for mark in marks}
        self.starts = sorted([at for at in starts if at is not None])
        places = self._packed()
        is_hazard = hazard(self.reduction, places, nest.target)
        self.panels = [make_panel(nest, operand, at, is_hazard) for operand, at in places.items()]
        # Partial results can wait in the output itself.
        self.in_place = [buffer.dtype for buffer in output.buffers] == [x.dtype for x in self.outermost.identities]
        self.plain = nest.formula.bodies == nest.formula.results and not self.reduction.init

    def build(self) -> Block:
        sink = Sink(self._finish, self.output, _is_short(self.nest.formula.bodies))
        return self._between(0, self.starts[0], self._level(0, sink))

    def _between(self, start: int, stop: int, body: Block) -> Block:
        """`body` inside the stage's own loops number `start` to `stop`, with their panels."""
        return wrap_with_fills(self.nest, self.panels, self.nest.loops(self.nest.leaves[start:stop], start), body)

    def _level(self, level: int, sink: Sink) -> Block:
        nest, start = self.nest, self.starts[level]
        reducer = self._in_loops(self.reducer if level else self.outermost)
        home = self.output if level == 0 and self.in_place else None
        if level == len(self.starts) - 1:
            tile = Tile(nest, start, reducer, self.panels)
            return in_registers(tile, sink) if tile.fits_registers else tile.in_memory(sink, home, self.plain)
        stop = self.starts[level + 1]
        data = [leaf for leaf in nest.leaves[start:] if not nest.reduces(leaf)]
        blocks = [loop for loop in nest.loops(nest.leaves[start:stop], start) if nest.reduces(loop.leaf)]
        cells, allocations = (home, ()) if home and data else accumulators(nest, data, reducer)

        def merged(totals: Sequence[Expr]) -> tuple[Expr, ...]:
            return combine(reducer, cells.load(), self._as(reducer, totals))

        if level or not data or len(blocks) > 1 or blocks[0].conditions:
            inner = self._between(
                start, stop, self._level(level + 1, Sink(lambda totals: cells.store(merged(totals)), cells))
            )
            begin = at_each_output(nest, data, start, cells.store(reducer.identities))
            return (*allocations, *begin, *inner, *at_each_output(nest, data, start, sink.store(cells.load())))
        # One loop over blocks: the first starts the totals and the last finishes them, so neither takes a pass.
        block, count = nest.var[blocks[0].leaf], blocks[0].extent
        first = TRUE if count is ONE else make.eq(block, 0)

        def carry(totals: Sequence[Expr]) -> Block:
            if first is TRUE:
                return sink.store(self._as(reducer, totals))
            values = [Select(first, *pair) for pair in zip(self._as(reducer, totals), merged(totals), strict=True)]
            if home and self.plain:
                return cells.store(values)
            lets, names = bind("total", values)
            return (*lets, If(make.eq(block, make.sub(count, 1)), sink.store(names), cells.store(names)))

        inner = (
            *allocations,
            *self._between(start, stop, self._level(level + 1, Sink(carry, cells, sink.short, first))),
        )
        nonempty = make.lt(0, count)
        if nonempty is TRUE:
            return inner
        return (
            If(nonempty, inner, nest.wrap(nest.loops(data, start), sink.store(reducer.identities), lambda leaf: False)),
        )
