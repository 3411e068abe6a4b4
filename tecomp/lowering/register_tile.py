"""A tile whose accumulators are registers: a version for full tiles, narrower ones for the edge, and the way out."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, ZERO, Call, Const, Expr, Range, Reduce, Var
from tecomp.ir.loops import Block, If, Prefetch, guarded, map_expressions
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import replace, substitute_all
from tecomp.lowering.accumulators import Sink, accumulators, at_each_output
from tecomp.lowering.nest import Cells
from tecomp.lowering.positions import step_in_order
from tecomp.lowering.reduction_steps import step, unchecked_step
from tecomp.lowering.tile import Step, Tile
from tecomp.lowering.tile_edges import has_spare_lanes, is_full, overruns, past_the_edge
from tecomp.schedule.domain import LeafLoop
from tecomp.schedule.formula import cotangent_product


def in_registers(tile: Tile, sink: Sink) -> Block:
    nest = tile.nest
    if positions := tile.positions:
        store = sink.store
        sink = sink._replace(store=lambda totals: store(positions.widened(totals)))
    cells, allocations = accumulators(nest, tile.leaves, tile.reducer, "registers")
    folding, totals = tile.fold(cells)
    if all(nest.bound(leaf) == 1 for leaf in tile.data if leaf is not nest.lane):
        leaving = at_each_output(nest, tile.data, tile.start, (*folding, *sink.store(totals)))
        return (*allocations, *_accumulate(tile, cells, tile.loops), *leaving)
    # A loop that is not unrolled cannot index registers, so at an edge the totals pass through memory.
    spill, more = accumulators(nest, tile.data, tile.reducer)
    contiguous = _is_contiguous(tile, sink.cells)
    direct = is_full(tile, tile.data) if sink.short and contiguous else FALSE
    if tile.panels and direct is not FALSE:  # later blocks are long, and can afford the way through memory
        direct = make.all_of([sink.first, direct])

    def version(loops: Sequence[LeafLoop], count: int | None = None, edge: bool = False) -> Block:
        spilling = nest.wrap(_counted(tile, nest.whole(tile.data), count), (*folding, *spill.store(totals)))
        if not edge and direct is not FALSE:
            leaving = nest.wrap(nest.whole(tile.data), (*folding, *sink.store(totals)))
            fresh = _knowing(leaving, sink.first, TRUE)
            if not tile.panels and sink.first is not TRUE:
                fresh = (If(sink.first, fresh, _knowing(leaving, sink.first, FALSE)),)
            spilling = fresh if direct is TRUE else (If(direct, fresh, spilling),)
        return (*_accumulate(tile, cells, _counted(tile, loops, count), count, edge), *spilling)

    row = [loop for loop in tile.loops if loop.leaf in (nest.vectors, nest.lane) and loop.leaf in tile.data]
    if len(row) < 2 or not overruns(tile, row[0]):
        body = version(tile.loops)
    elif has_spare_lanes(tile, row[1]):  # a narrower tile for each number of vectors that the edge may leave
        body, most = (), nest.bound(row[0].leaf)
        for count in range(1, most + 1):
            narrower = version(tile.loops, count, edge=count < most)
            body = (If(make.le(count, row[0].extent), narrower, body),)
    else:  # one version with no masks, and one with a mask on every vector
        wide = is_full(tile, [loop.leaf for loop in row])
        unmasked = [nest.whole([loop.leaf])[0] if loop in row else loop for loop in tile.loops]
        body = (If(wide, version(unmasked), version(tile.loops, edge=True)),)
    rest = guarded(make.negate(direct), at_each_output(nest, tile.data, tile.start, sink.store(spill.load())))
    # Nothing waits for whole lines that are only written.
    hints = guarded(make.negate(sink.first) if contiguous else TRUE, _prefetch(tile, sink.cells, contiguous))
    return (*allocations, *more, *hints, *body, *rest)


def _accumulate(
    tile: Tile, cells: Cells, given: Sequence[LeafLoop], count: int | None = None, edge: bool = False
) -> Block:
    """Fill the registers."""
    nest = tile.nest
    loops, sources, exists = past_the_edge(tile, given)
    every = _counted(tile, nest.whole(tile.leaves), count)
    begin = nest.wrap(every, cells.store(tile.reducer.identities))

    def run(sources: Sequence[Expr], advance: Step) -> Block:
        return (*begin, *guarded(exists, tile.update(loops, cells, sources, advance, edge)))

    outside = {nest.var[leaf] for leaf in nest.leaves[: tile.start]}
    if tile.panels and all(panel.is_safe and nest.var[panel.at] in outside for panel in tile.panels):
        is_safe = make.all_of([panel.is_safe for panel in tile.panels if panel.is_safe])
        return (If(is_safe, run(sources, unchecked_step), run(sources, step)),)
    reuses = tile.panels or any(leaf not in (nest.vectors, nest.lane) for leaf in tile.data)
    if reuses and tile.reducer.kind == "sum" and (product := cotangent_product(sources[0])):
        # A plain product differs only by making NaN of 0 times infinity, and a NaN would still be in the tile.
        looking, found = _find_nan(tile, cells, every)
        return (*run([product], step), *looking, If(found, run(sources, step)))
    return run(sources, step_in_order if tile.positions else step)


def _is_contiguous(tile: Tile, cells: Cells) -> bool:
    """Whether the tile's lanes, if they are outputs, are neighbours there."""
    if tile.nest.lane not in tile.data:
        return True
    address = tile.nest.facts.normal(make.total(map(make.mul, cells.indices, cells.buffers[0].strides)))
    return address.slope(tile.nest.var[tile.nest.lane]) == 1


def _prefetch(tile: Tile, cells: Cells, contiguous: bool) -> Block:
    """A packed contraction visits its outputs too seldom for them to be in the cache, or to be foreseen."""
    nest, buffer = tile.nest, cells.buffers[0]
    if not tile.panels or nest.lane not in tile.data or buffer.padded or dtypes.is_complex(buffer.dtype):
        return ()
    # Scattered lanes each have a line, which their rows share.
    moving = [
        leaf for leaf in tile.data if (leaf is not nest.lane if contiguous else leaf in (nest.vectors, nest.lane))
    ]
    fixed: dict[Var, Expr] = {
        nest.var[x]: Const(0 if contiguous else nest.bound(x) - 1) for x in tile.data if x not in moving
    }
    hint = Prefetch(buffer, substitute_all(cells.indices, fixed))
    return nest.wrap(nest.whole(moving), (hint,), lambda leaf: contiguous and leaf is nest.vectors)


def _counted(tile: Tile, loops: Sequence[LeafLoop], count: int | None) -> list[LeafLoop]:
    return [x._replace(extent=Const(count)) if count and x.leaf is tile.nest.vectors else x for x in loops]


def _find_nan(tile: Tile, cells: Cells, every: Sequence[LeafLoop]) -> tuple[Block, Expr]:
    nest, dtype = tile.nest, cells.buffers[0].dtype
    row = [leaf for leaf in tile.leaves if leaf is nest.lane]
    total, allocations = accumulators(nest, row, tile.reducer, "registers")
    begin = nest.wrap(nest.whole(row), total.store(tile.reducer.identities))
    adding = nest.wrap(every, total.store([Call("add", *total.load(), *cells.load())]))
    value = total.load()[0]
    if row:
        span = Range(nest.var[row[0]], ZERO, Const(nest.bound(row[0])))
        value = Reduce(builtin_reducer("sum", dtype), [value], [span])
    return (*allocations, *begin, *adding), Call("isnan", value)


def _knowing(block: Block, condition: Expr, truth: Expr) -> Block:
    return block if condition is truth else map_expressions(block, lambda value: replace(value, {condition: truth}))
