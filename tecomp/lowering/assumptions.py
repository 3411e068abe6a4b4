"""What a nest may assume about sizes, so that it needs no code for cases that a call does not meet.

A matmul whose rows are whole tiles needs no edge tiles, and a sum that fits one block carries nothing between blocks.
An assumption only leaves code out: the values are the same with it and without. A call that breaks one gets a variant
of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from tecomp.ir import make
from tecomp.ir.expr import TRUE, Const, Expr, Var
from tecomp.schedule.domain import Blocks, LoopDomain, Relation, Split

# Whether the code may rely on a condition from here on. Only one on the parameters alone can be granted.
Assume = Callable[[Expr], bool]

_LONG_BLOCK = 64  # steps; a shorter split of a reduce axis is a tile, and most reductions have several


def assume_nothing(condition: Expr) -> bool:
    return False


def assume_one_block(domain: LoopDomain, relation: Relation, assume: Assume) -> None:
    """Before a reduce axis is cut into blocks: bound it by the length of one, if it is that short."""
    if isinstance(relation, Split | Blocks):
        most = relation.factor if isinstance(relation, Split) else relation.most - relation.most % relation.multiple
        unbounded = not isinstance(domain.capacity[relation.parent], Const)
        if most >= _LONG_BLOCK and unbounded and _granted(make.le(domain.extent[relation.parent], most), assume):
            domain.capacity[relation.parent] = Const(most)


def whole_tiles(domain: LoopDomain, bounded: Collection[Var], assume: Assume) -> dict[Var, Var]:
    """For each split axis that is a whole number of tiles, the widest such tile. Its leaves are all `bounded`."""
    found = {}
    for axis in domain.splits:
        extent = domain.extent[axis]
        for tile, width in domain.tiles(axis, bounded):
            if _granted(make.all_of([make.lt(0, extent), make.eq(make.floormod(extent, width), 0)]), assume):
                found[axis] = tile
                break
    return found


def _granted(condition: Expr, assume: Assume) -> bool:
    return condition is TRUE or (condition.pure and bool(condition.free) and assume(condition))
