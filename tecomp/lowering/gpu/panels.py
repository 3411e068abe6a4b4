"""A packed operand on a GPU: the threads of a block evaluate it together, into a tile of shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tecomp.ir import make
from tecomp.ir.expr import TRUE, Const, Expr, Load, Var
from tecomp.ir.loops import GPU_AXES, THREAD_AXES, THREAD_IDS, Allocate, For, Store, guarded
from tecomp.ir.traverse import reads, substitute_all
from tecomp.lowering.gpu.blocks import digits, once, shared_buffer, thread_dimension
from tecomp.lowering.nest import Nest
from tecomp.lowering.packing import Panel, has_terms, spacing_of

_GAP = 4  # elements after a row, which keep the next one aligned for loads of 16 bytes


def make_shared_panel(nest: Nest, operand: Expr, at: Var) -> Panel:
    """It has a row for each step of the reduction inside `at`. Where the stage ends, it is filled with zeros."""
    position, stage = nest.leaves.index(at) + 1, nest.stage
    exists = has_terms(nest, at)
    threads = [leaf for leaf in nest.leaves if nest.kinds.get(leaf) in THREAD_AXES]
    outside = [leaf for leaf in nest.leaves[:position] if leaf not in threads]
    if stage.place or any(map(nest.reduces, threads)) or not set(threads) <= set(nest.leaves[:position]):
        raise stage.fail(
            f"cannot pack at {at.name}: pack in a stage at the root, inside its threads; or use cache_read"
        )
    if not all(nest.reduces(x) or nest.kinds.get(x) in GPU_AXES or nest.constant_capacity(x) == 1 for x in outside):
        raise stage.fail(f"cannot pack at {at.name}: each data axis outside it must be bound; or use cache_read")
    leaves = [x for x in _in_order(nest) if x not in outside and not nest.roots_of[x].isdisjoint(operand.free)]
    steps, row = [x for x in leaves if nest.reduces(x)], [x for x in leaves if not nest.reduces(x)]
    size = dict(zip(leaves, nest.shape(leaves), strict=True))
    if any(each.free for each in size.values()) or not all(map(nest.constant_capacity, threads)):
        raise stage.fail(f"cannot pack at {at.name}: the loops inside it, and its threads, need constant lengths")

    def number(part: list[Var]) -> Expr:
        places = [make.product([size[inner] for inner in part[k + 1 :]]) for k in range(len(part))]
        return make.total(map(make.mul, nest.indices(part), places))

    source, value = reads(operand)[0].tensor.name if reads(operand) else stage.name, nest.domain.at(operand)
    shape = [make.product([size[leaf] for leaf in part]) for part in (steps, row)]
    panel = shared_buffer(f"{source}.packed", operand.dtype, shape, _GAP)
    element = Load(panel, (number(steps), number(row)))

    # Neighbouring threads take neighbours in the source.
    order = [*row, *steps] if steps and spacing_of(nest, value, steps[-1]) == 1 else [*steps, *row]
    inside = nest.domain.inside(order, outside)
    thread, team = _thread_number(nest, threads), math.prod(map(nest.bound, threads))
    count = make.constant(make.product(shape)) or 0
    turn = Var("turn", nonnegative=True)
    mine = make.add(make.mul(turn, team), thread)
    point = dict(zip([nest.var[leaf] for leaf in order], digits(mine, [size[leaf] for leaf in order]), strict=True))
    filled = make.select(make.all_of([exists, inside]), value, Const(0, value.dtype))
    filled, *indices = substitute_all([filled, *element.args], point)
    body = guarded(make.lt(mine, count) if count % team else TRUE, (Store(panel, tuple(indices), filled),))
    body = (For(turn, Const(turns := -(-count // team)), body, "unrolled", turns),)
    for leaf in threads:
        body = (For(_id_of(nest, leaf), Const(nest.bound(leaf)), body, nest.kinds[leaf], nest.bound(leaf)),)
    return Panel(operand, element, (Allocate(panel), *once("together", body)), at, None)


def _id_of(nest: Nest, leaf: Var) -> Var:
    return THREAD_IDS[thread_dimension(nest.kinds[leaf])]


def _thread_number(nest: Nest, threads: list[Var]) -> Expr:
    number: Expr = Const(0)
    for leaf in sorted(threads, key=nest.kinds.__getitem__, reverse=True):
        number = make.add(make.mul(number, nest.bound(leaf)), _id_of(nest, leaf))
    return number


def _in_order(nest: Nest) -> list[Var]:
    """The leaves, those that were split from one axis from its outer part to its inner."""
    splits = nest.domain.splits

    def parts(axis: Var) -> Iterator[Var]:
        yield from (*parts(splits[axis].outer), *parts(splits[axis].inner)) if axis in splits else (axis,)

    made = {part for split in splits.values() for part in (split.outer, split.inner)}
    found = [leaf for axis in splits if axis not in made for leaf in parts(axis) if leaf in nest.leaves]
    return list(dict.fromkeys([*[leaf for leaf in nest.leaves if leaf not in found], *found]))
