"""The innermost level of a reduction: its loops, the accumulators that they update, and the values that they add."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from tecomp.ir import make
from tecomp.ir.expr import ZERO, Const, Expr, Range, Reduce, Reducer, Var
from tecomp.ir.loops import Block, guarded
from tecomp.ir.traverse import combine, replace, substitute_all
from tecomp.lowering.accumulators import Sink, accumulators, at_each_output
from tecomp.lowering.nest import Cells, Nest
from tecomp.lowering.packing import Panel, wrap_with_fills
from tecomp.lowering.positions import narrow_positions
from tecomp.lowering.reduction_steps import balanced, step
from tecomp.schedule.domain import LeafLoop

Step = Callable[[Reducer, Sequence[Expr], Sequence[Expr]], tuple[Expr, ...]]

_MOST_REGISTERS = 64  # a larger tile would only be spilled, slowly and with much code


class Tile:
    """The leaves from number `start` inwards. Its accumulators fit registers if every loop over them is bounded."""

    def __init__(self, nest: Nest, start: int, reducer: Reducer, panels: Sequence[Panel]) -> None:
        reduction = nest.formula.reduction
        assert reduction is not None
        self.nest, self.start, self.reducer, self.panels = nest, start, reducer, panels
        inside = nest.leaves[start:]
        self.data = [leaf for leaf in inside if not nest.reduces(leaf)]
        self.copies = [leaf for leaf in inside if leaf in nest.interleaved]
        self.leaves = [leaf for leaf in inside if leaf in self.data or leaf in self.copies]
        self.fits_registers = all(map(nest.is_bounded, self.leaves)) and (
            math.prod([nest.bound(leaf) for leaf in self.leaves if leaf is not nest.lane]) <= _MOST_REGISTERS
        )
        elements: dict[Expr, Expr] = {panel.operand: panel.element for panel in panels}
        parts = [nest.domain.at(replace(part, elements)) for part in (*reduction.sources, reduction.where)]
        self.sources = [make.cast(part, like.dtype) for part, like in zip(parts, reducer.identities, strict=False)]
        if panels and nest.target.adds_apart:
            self.sources = list(map(balanced, self.sources))
        reducing = [leaf for leaf in inside if nest.reduces(leaf)]
        self.positions = narrow_positions(nest, reducing, reducer, self.sources[-1]) if self.fits_registers else None
        if self.positions:
            self.reducer, self.sources[-1] = self.positions.reducer, self.positions.offset
        self.where = parts[-1]
        self.loops = nest.loops(inside, start)

    def in_memory(self, sink: Sink, home: Cells | None, plain: bool) -> Block:
        """`home` may hold the totals meanwhile, and then `sink` has nothing to do if it is `plain`."""
        nest = self.nest
        in_place = home is not None and not self.copies
        cells, allocations = (home, ()) if home and in_place else accumulators(nest, self.leaves, self.reducer)
        loops = [*nest.loops(self.data, self.start), *nest.whole(self.copies)]
        begin = nest.wrap(sorted(loops, key=lambda loop: loop.leaf is nest.lane), cells.store(self.reducer.identities))
        update = self.update(self.loops, cells, self.sources, step)
        folding, totals = self.fold(cells)
        end = () if in_place and plain else at_each_output(nest, self.data, self.start, (*folding, *sink.store(totals)))
        return (*allocations, *begin, *update, *end)

    def update(
        self, loops: Sequence[LeafLoop], cells: Cells, sources: Sequence[Expr], advance: Step, edge: bool = False
    ) -> Block:
        """An `edge` is seldom met, so only the loops over its accumulators are unrolled."""
        body = guarded(self.where, cells.store(advance(self.reducer, cells.load(), sources)))
        return wrap_with_fills(self.nest, self.panels, loops, body, lambda leaf: not edge or leaf in self.leaves)

    def fold(self, cells: Cells) -> tuple[Block, tuple[Expr, ...]]:
        """Combine the interleaved accumulators of one output: statements to run, then the totals."""
        nest, lane = self.nest, self.nest.lane
        unrolled = [leaf for leaf in self.copies if leaf is not lane]

        def copy(numbers: Sequence[int]) -> Cells:
            fixed: dict[Var, Expr] = {nest.var[leaf]: Const(n) for leaf, n in zip(unrolled, numbers, strict=True)}
            return Cells(cells.buffers, substitute_all(cells.indices, fixed))

        rows = [copy(numbers).load() for numbers in itertools.product(*[range(nest.bound(x)) for x in unrolled])]
        rows = rows or [self.reducer.identities]
        while len(rows) > 1:
            rows = [*rows[2:], combine(self.reducer, rows[0], rows[1])]
        if lane is None or lane not in self.copies:
            return (), rows[0]
        first = copy([0] * len(unrolled))
        across = Reduce(self.reducer, first.load(), [Range(nest.var[lane], ZERO, Const(nest.bound(lane)))])
        folding = nest.wrap(nest.whole([lane]), first.store(rows[0])) if unrolled else ()
        return folding, tuple([across.value(index) for index in range(len(first.buffers))])
