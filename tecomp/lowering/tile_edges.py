"""What a register tile does where the stage ends inside it."""

from __future__ import annotations

from collections.abc import Sequence

from tecomp.ir import make
from tecomp.ir.expr import FALSE, Call, Checked, Const, Expr, Read, Reduce, Var
from tecomp.ir.traverse import substitute, substitute_all, walk
from tecomp.lowering.tile import Tile
from tecomp.schedule.domain import LeafLoop


def is_full(tile: Tile, leaves: Sequence[Var]) -> Expr:
    """Whether these data loops run in full all over the tile. Each is shortest at the others' last steps."""
    nest = tile.nest
    last: dict[Var, Expr] = {nest.var[leaf]: Const(nest.bound(leaf) - 1) for leaf in tile.data}
    loops = [loop for loop in tile.loops if loop.leaf in leaves]
    if any(loop.conditions for loop in tile.loops if loop.leaf in tile.data):
        return FALSE
    remainders = [x for x in walk(*[loop.extent for loop in loops]) if isinstance(x, Call) and x.op == "floormod"]
    if any(not remainder.free.isdisjoint(last) for remainder in remainders):  # a remainder may be least at any step
        return FALSE
    return make.all_of([make.le(nest.bound(leaf), substitute(extent, last)) for leaf, extent, _ in loops])


def overruns(tile: Tile, loop: LeafLoop) -> bool:
    """Whether a data loop may be cut short at the stage's edge, by an amount that is known before the tile."""
    inner = {tile.nest.var[leaf] for leaf in tile.nest.leaves[tile.start :]}
    return (
        loop.leaf in tile.data
        and loop.extent is not Const(tile.nest.bound(loop.leaf))
        and loop.extent.free.isdisjoint(inner)
        and tile.nest.bound(loop.leaf) > 1
        and tile.nest.hosting.isdisjoint(tile.nest.leaves[tile.nest.leaves.index(loop.leaf) :])
        and not any(tile.nest.var[panel.at] in inner for panel in tile.panels)
    )


def has_spare_lanes(tile: Tile, loop: LeafLoop) -> bool:
    """Whether the lanes past the edge can be computed too, because they read nothing but padded panels."""
    if loop.leaf not in tile.data or loop.conditions or not tile.panels:
        return False
    # Only the edge along the vectorized axis itself is padded.
    own = tile.nest.roots_of[loop.leaf]
    others = [tile.nest.var[leaf] for leaf in tile.data if not tile.nest.roots_of[leaf] <= own]
    lane = tile.nest.var[loop.leaf]
    return loop.extent.free.isdisjoint(others) and not any(
        isinstance(node, Read | Checked | Reduce) and lane in node.free for node in walk(*tile.sources, tile.where)
    )


def past_the_edge(tile: Tile, given: Sequence[LeafLoop]) -> tuple[list[LeafLoop], tuple[Expr, ...], Expr]:
    """Loops that run in full wherever they can, sources that stay in bounds in them, and whether the tile has a row.

    Work past the stage's edge is cheaper than branches, and its results are dropped.
    """
    nest = tile.nest
    loops, repeats, exists = [], dict[Var, Expr](), []
    for loop in given:
        short = overruns(tile, loop) and loop.leaf is not nest.lane and not isinstance(loop.extent, Const)
        if short and tile.where.free.isdisjoint([nest.var[loop.leaf]]):  # the last row stands in for the rest
            repeats[nest.var[loop.leaf]] = make.minimum(nest.var[loop.leaf], make.sub(loop.extent, 1))
            exists.append(make.lt(0, loop.extent))
        whole = nest.var[loop.leaf] in repeats or (loop.leaf is nest.lane and has_spare_lanes(tile, loop))
        extent = Const(nest.bound(loop.leaf)) if whole else substitute(loop.extent, repeats)
        loops.append(LeafLoop(loop.leaf, extent, substitute_all(loop.conditions, repeats)))
    return loops, substitute_all(tile.sources, repeats), make.all_of(exists)
