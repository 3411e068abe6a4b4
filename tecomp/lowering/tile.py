"""The innermost level of a reduction. Its accumulators stay in registers if every loop over them is bounded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, ZERO, Call, Checked, Const, Expr, Range, Read, Reduce, Reducer, Var
from tecomp.ir.loops import Allocate, Block, If, Prefetch, Scope, guarded, map_expressions, scratch
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import combine, replace, substitute, substitute_all, walk
from tecomp.lowering.nest import Cells, Nest
from tecomp.lowering.packing import Panel, wrap_with_fills
from tecomp.lowering.positions import narrow_positions, step_in_order
from tecomp.lowering.shortcuts import balanced, step, unchecked_step
from tecomp.schedule.domain import Loop
from tecomp.schedule.formula import cotangent_product

Step = Callable[[Reducer, Sequence[Expr], Sequence[Expr]], tuple[Expr, ...]]

_MOST_REGISTERS = 64  # a larger tile would only be spilled, slowly and with much code


class Sink(NamedTuple):
    """What to do with finished totals."""

    store: Callable[[Sequence[Expr]], Block]
    cells: Cells  # where they go
    short: bool = True  # whether its code can be repeated for each register
    first: Expr = TRUE  # whether `cells` hold no earlier totals; the same for a whole tile


def accumulators(nest: Nest, leaves: Sequence[Var], reducer: Reducer, scope: Scope = "scratch") -> tuple[Cells, Block]:
    name = f"{nest.stage.name}.{reducer.name}"
    scope = scope if leaves else "registers"
    padded = nest.lane is not None and nest.lane in leaves and not nest.reduces(nest.lane)
    buffers = tuple([scratch(name, like.dtype, nest.shape(leaves), scope, padded) for like in reducer.identities])
    return Cells(buffers, nest.indices(leaves)), tuple(map(Allocate, buffers))


def drain(nest: Nest, data: Sequence[Var], position: int, body: Block) -> Block:
    """`body` at each point of the data leaves. Only one row is unrolled: the code may be long, and runs seldom."""
    row = (nest.vectors, nest.lane)
    return nest.wrap(nest.loops(data, position), body, lambda leaf: leaf in row or not nest.is_bounded(leaf))


class Tile:
    def __init__(self, nest: Nest, start: int, reducer: Reducer, panels: Sequence[Panel]) -> None:
        reduction = nest.formula.reduction
        assert reduction is not None
        self.nest, self.start, self.reducer, self.panels = nest, start, reducer, panels
        inside = nest.leaves[start:]
        self.data = [leaf for leaf in inside if not nest.reduces(leaf)]
        self.copies = [leaf for leaf in inside if leaf in nest.interleaved]
        self.leaves = [leaf for leaf in inside if leaf in self.data or leaf in self.copies]
        self.in_registers = all(map(nest.is_bounded, self.leaves)) and (
            math.prod([nest.bound(leaf) for leaf in self.leaves if leaf is not nest.lane]) <= _MOST_REGISTERS
        )
        elements: dict[Expr, Expr] = {panel.operand: panel.element for panel in panels}
        parts = [nest.domain.at(replace(part, elements)) for part in (*reduction.sources, reduction.where)]
        self.sources = [make.cast(part, like.dtype) for part, like in zip(parts, reducer.identities, strict=False)]
        if panels and nest.target.adds_apart:
            self.sources = list(map(balanced, self.sources))
        reducing = [leaf for leaf in inside if nest.reduces(leaf)]
        self.positions = narrow_positions(nest, reducing, reducer, self.sources[-1]) if self.in_registers else None
        if self.positions:
            self.reducer, self.sources[-1] = self.positions.reducer, self.positions.offset
        self.where = parts[-1]
        self.loops = nest.loops(inside, start)

    def build(self, sink: Sink, home: Cells | None, plain: bool) -> Block:
        """`home` may hold the totals meanwhile, and then `sink` has nothing to do if it is `plain`."""
        nest = self.nest
        if positions := self.positions:
            store = sink.store
            sink = sink._replace(store=lambda totals: store(positions.widened(totals)))
        if self.in_registers:
            return self._in_registers(sink)
        in_place = home is not None and not self.copies
        cells, allocations = (home, ()) if home and in_place else accumulators(nest, self.leaves, self.reducer)
        loops = [*nest.loops(self.data, self.start), *nest.whole(self.copies)]
        begin = nest.wrap(sorted(loops, key=lambda loop: loop.leaf is nest.lane), cells.store(self.reducer.identities))
        update = self._update(self.loops, cells, self.sources, step)
        folding, totals = self._fold(cells)
        end = () if in_place and plain else drain(nest, self.data, self.start, (*folding, *sink.store(totals)))
        return (*allocations, *begin, *update, *end)

    def _update(
        self, loops: Sequence[Loop], cells: Cells, sources: Sequence[Expr], advance: Step, edge: bool = False
    ) -> Block:
        """An `edge` is seldom met, so only the loops over its accumulators are unrolled."""
        body = guarded(self.where, cells.store(advance(self.reducer, cells.load(), sources)))
        return wrap_with_fills(self.nest, self.panels, loops, body, lambda leaf: not edge or leaf in self.leaves)

    def _fold(self, cells: Cells) -> tuple[Block, tuple[Expr, ...]]:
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

    def _in_registers(self, sink: Sink) -> Block:
        nest = self.nest
        cells, allocations = accumulators(nest, self.leaves, self.reducer, "registers")
        folding, totals = self._fold(cells)
        if all(nest.bound(leaf) == 1 for leaf in self.data if leaf is not nest.lane):
            leaving = drain(nest, self.data, self.start, (*folding, *sink.store(totals)))
            return (*allocations, *self._accumulate(cells, self.loops), *leaving)
        # A loop that is not unrolled cannot index registers, so at an edge the totals pass through memory.
        spill, more = accumulators(nest, self.data, self.reducer)
        contiguous = self._is_contiguous(sink.cells)
        direct = self._fills(self.data) if sink.short and contiguous else FALSE
        if self.panels and direct is not FALSE:  # later blocks are long, and can afford the way through memory
            direct = make.all_of([sink.first, direct])

        def version(loops: Sequence[Loop], count: int | None = None, edge: bool = False) -> Block:
            spilling = nest.wrap(self._counted(nest.whole(self.data), count), (*folding, *spill.store(totals)))
            if not edge and direct is not FALSE:
                leaving = nest.wrap(nest.whole(self.data), (*folding, *sink.store(totals)))
                fresh = _knowing(leaving, sink.first, TRUE)
                if not self.panels and sink.first is not TRUE:
                    fresh = (If(sink.first, fresh, _knowing(leaving, sink.first, FALSE)),)
                spilling = (If(direct, fresh, spilling),)
            return (*self._accumulate(cells, self._counted(loops, count), count, edge), *spilling)

        row = [loop for loop in self.loops if loop.leaf in (nest.vectors, nest.lane) and loop.leaf in self.data]
        if len(row) < 2 or not self._overruns(row[0]):
            body = version(self.loops)
        elif self._has_spare_lanes(row[1]):  # a narrower tile for each number of vectors that the edge may leave
            body, most = (), nest.bound(row[0].leaf)
            for count in range(1, most + 1):
                narrower = version(self.loops, count, edge=count < most)
                body = (If(make.le(count, row[0].extent), narrower, body),)
        else:  # one version with no masks, and one with a mask on every vector
            wide = self._fills([loop.leaf for loop in row])
            unmasked = [nest.whole([loop.leaf])[0] if loop in row else loop for loop in self.loops]
            body = (If(wide, version(unmasked), version(self.loops, edge=True)),)
        rest = guarded(make.negate(direct), drain(nest, self.data, self.start, sink.store(spill.load())))
        # Nothing waits for whole lines that are only written.
        hints = guarded(make.negate(sink.first) if contiguous else TRUE, self._prefetch(sink.cells, contiguous))
        return (*allocations, *more, *hints, *body, *rest)

    def _is_contiguous(self, cells: Cells) -> bool:
        """Whether the tile's lanes, if they are outputs, are neighbours there."""
        if self.nest.lane not in self.data:
            return True
        address = self.nest.facts.normal(make.total(map(make.mul, cells.indices, cells.buffers[0].strides)))
        return address.slope(self.nest.var[self.nest.lane]) == 1

    def _fills(self, leaves: Sequence[Var]) -> Expr:
        """Whether these data loops run in full all over the tile. Each is shortest at the others' last steps."""
        nest = self.nest
        last: dict[Var, Expr] = {nest.var[leaf]: Const(nest.bound(leaf) - 1) for leaf in self.data}
        loops = [loop for loop in self.loops if loop.leaf in leaves]
        if any(loop.conditions for loop in self.loops if loop.leaf in self.data):
            return FALSE
        remainders = [x for x in walk(*[loop.extent for loop in loops]) if isinstance(x, Call) and x.op == "floormod"]
        if any(not remainder.free.isdisjoint(last) for remainder in remainders):  # then it need not be
            return FALSE
        return make.all_of([make.le(nest.bound(leaf), substitute(extent, last)) for leaf, extent, _ in loops])

    def _prefetch(self, cells: Cells, contiguous: bool) -> Block:
        """A packed contraction visits its outputs too seldom for them to be in the cache, or to be foreseen."""
        nest, buffer = self.nest, cells.buffers[0]
        if not self.panels or nest.lane not in self.data or buffer.padded or dtypes.is_complex(buffer.dtype):
            return ()
        # Scattered lanes each have a line, which their rows share.
        moving = [
            leaf for leaf in self.data if (leaf is not nest.lane if contiguous else leaf in (nest.vectors, nest.lane))
        ]
        fixed: dict[Var, Expr] = {
            nest.var[x]: Const(0 if contiguous else nest.bound(x) - 1) for x in self.data if x not in moving
        }
        hint = Prefetch(buffer, substitute_all(cells.indices, fixed))
        return nest.wrap(nest.whole(moving), (hint,), lambda leaf: contiguous and leaf is nest.vectors)

    def _counted(self, loops: Sequence[Loop], count: int | None) -> list[Loop]:
        return [x._replace(extent=Const(count)) if count and x.leaf is self.nest.vectors else x for x in loops]

    def _overruns(self, loop: Loop) -> bool:
        """Whether a data loop may be cut short at the stage's edge, by an amount that is known before the tile."""
        inner = {self.nest.var[leaf] for leaf in self.nest.leaves[self.start :]}
        return (
            loop.leaf in self.data
            and loop.extent is not Const(self.nest.bound(loop.leaf))
            and loop.extent.free.isdisjoint(inner)
            and self.nest.bound(loop.leaf) > 1
            and self.nest.hosting.isdisjoint(self.nest.leaves[self.nest.leaves.index(loop.leaf) :])
            and not any(self.nest.var[panel.at] in inner for panel in self.panels)
        )

    def _accumulate(self, cells: Cells, given: Sequence[Loop], count: int | None = None, edge: bool = False) -> Block:
        """Fill the registers. Work past the stage's edge is cheaper than branches, and its results are dropped."""
        nest = self.nest
        loops, repeats, exists = [], dict[Var, Expr](), []
        for loop in given:
            overruns = self._overruns(loop) and loop.leaf is not nest.lane and not isinstance(loop.extent, Const)
            if overruns and self.where.free.isdisjoint([nest.var[loop.leaf]]):  # the last row stands in for the rest
                repeats[nest.var[loop.leaf]] = make.minimum(nest.var[loop.leaf], make.sub(loop.extent, 1))
                exists.append(make.lt(0, loop.extent))
            whole = nest.var[loop.leaf] in repeats or (loop.leaf is nest.lane and self._has_spare_lanes(loop))
            extent = Const(nest.bound(loop.leaf)) if whole else substitute(loop.extent, repeats)
            loops.append(Loop(loop.leaf, extent, substitute_all(loop.conditions, repeats)))
        sources = substitute_all(self.sources, repeats)
        every = self._counted(nest.whole(self.leaves), count)
        begin = nest.wrap(every, cells.store(self.reducer.identities))

        def run(sources: Sequence[Expr], advance: Step) -> Block:
            return (*begin, *guarded(make.all_of(exists), self._update(loops, cells, sources, advance, edge)))

        outside = {nest.var[leaf] for leaf in nest.leaves[: self.start]}
        if self.panels and all(panel.bounded and nest.var[panel.at] in outside for panel in self.panels):
            bounded = make.all_of([panel.bounded for panel in self.panels if panel.bounded])
            return (If(bounded, run(sources, unchecked_step), run(sources, step)),)
        if self.panels and self.reducer.kind == "sum" and (product := cotangent_product(sources[0])):
            # A plain product differs only by making NaN of 0 times infinity, and a NaN would still be in the tile.
            looking, found = self._find_nan(cells, every)
            return (*run([product], step), *looking, If(found, run(sources, step)))
        return run(sources, step_in_order if self.positions else step)

    def _has_spare_lanes(self, loop: Loop) -> bool:
        """Whether the lanes past the edge can be computed too, because they read nothing but padded panels."""
        if loop.leaf not in self.data or loop.conditions or not self.panels:
            return False
        # Only the edge along the vectorized axis itself is padded.
        own = self.nest.roots_of[loop.leaf]
        others = [self.nest.var[leaf] for leaf in self.data if not self.nest.roots_of[leaf] <= own]
        lane = self.nest.var[loop.leaf]
        return loop.extent.free.isdisjoint(others) and not any(
            isinstance(node, Read | Checked | Reduce) and lane in node.free for node in walk(*self.sources, self.where)
        )

    def _find_nan(self, cells: Cells, every: Sequence[Loop]) -> tuple[Block, Expr]:
        nest, dtype = self.nest, cells.buffers[0].dtype
        row = [leaf for leaf in self.leaves if leaf is nest.lane]
        total, allocations = accumulators(nest, row, self.reducer, "registers")
        begin = nest.wrap(nest.whole(row), total.store(self.reducer.identities))
        adding = nest.wrap(every, total.store([Call("add", *total.load(), *cells.load())]))
        value = total.load()[0]
        if row:
            span = Range(nest.var[row[0]], ZERO, Const(nest.bound(row[0])))
            value = Reduce(builtin_reducer("sum", dtype), [value], [span])
        return (*allocations, *begin, *adding), Call("isnan", value)


def _knowing(block: Block, condition: Expr, truth: Expr) -> Block:
    return block if condition is truth else map_expressions(block, lambda value: replace(value, {condition: truth}))
