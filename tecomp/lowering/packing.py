"""Evaluates a reduction's operands into panels, laid out in the order in which its loops read them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, ZERO, Call, Const, Expr, Load, Range, Reduce, Select, Var
from tecomp.ir.loops import Allocate, Block, For, Let, Store, guarded, map_expressions, scratch
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import reads, substitute
from tecomp.lowering.nest import Nest, in_vectors
from tecomp.schedule.domain import LeafLoop
from tecomp.schedule.formula import NEARBY


class Panel(NamedTuple):
    operand: Expr  # in the stage's root axes
    element: Load  # in its loop variables
    fill: Block
    at: Var
    is_safe: Expr | None  # after `fill`: whether no value was a hazard


def has_terms(nest: Nest, at: Var) -> Expr:
    """With an empty reduction, nothing says that an operand's elements exist. Raises if none can be packed at `at`."""
    reduction, inner = nest.formula.reduction, nest.indices(nest.leaves[nest.leaves.index(at) + 1 :])
    assert reduction is not None
    bounds = [nest.domain.at(bound) for bound in reduction.bounds]
    if reduction.where is not TRUE or not all(bound.pure and bound.free.isdisjoint(inner) for bound in bounds):
        raise nest.stage.fail(f"cannot pack at {at.name}: the reduction is filtered or ragged; use cache_read")
    return make.all_of([make.lt(*pair) for pair in zip(bounds[::2], bounds[1::2], strict=True)])


def make_panel(nest: Nest, operand: Expr, at: Var, is_hazard: Callable[[Expr], Expr] | None) -> Panel:
    position, exists = nest.leaves.index(at) + 1, has_terms(nest, at)
    leaves = [leaf for leaf in nest.leaves[position:] if not nest.roots_of[leaf].isdisjoint(operand.free)]
    value = nest.domain.at(operand)
    lane = nest.lane if nest.lane in leaves else None
    # A word that is made of neighbouring elements steps over them all.
    neighbours = range(1, min(len(reads(value)), NEARBY) + 1) if dtypes.kind(value.dtype) == "i" else (1,)
    along = None if lane else next((x for x in reversed(leaves) if spacing_of(nest, value, x) in neighbours), None)
    order = leaves
    if along:
        order = leaves = [*[leaf for leaf in leaves if leaf is not along], along]
    elif lane and not nest.reduces(lane):
        # Walk the source along its rows: across all panels if lanes are neighbours there, else down one panel.
        across = spacing_of(nest, value, lane) <= NEARBY
        order = [*sorted(leaves[:-1], key=lambda leaf: nest.reduces(leaf) != across), lane]
    loops = nest.loops(order, position)
    run = _run(nest, value, loops[:-1]) if lane else []
    in_order = iter([loop.leaf for loop in reversed(run)])  # so that the panel follows the source
    leaves = [next(in_order) if any(leaf is loop.leaf for loop in run) else leaf for leaf in leaves]
    shape = list(nest.shape(leaves))
    width = nest.bound(lane) if lane else nest.lanes if along else 1
    if along:
        shape[-1] = make.mul(make.ceildiv(shape[-1], width), width)
    source = reads(operand)[0].tensor.name if reads(operand) else nest.stage.name
    panel = scratch(f"{source}.packed", operand.dtype, shape, padded=width > 1)
    slot = nest.var[lane] if lane else Var("lane", nonnegative=True) if along else ZERO
    body: Block = (Store(panel, nest.indices(leaves), value),)
    before: Block = (Allocate(panel),)
    after: Block = ()
    is_safe = None
    if is_hazard:
        marks, is_safe = scratch("hazards", operand.dtype, [Const(width)], "registers"), Var("is_safe", "bool")
        each, (clear, marked) = Var("lane", nonnegative=True), [Const(x, operand.dtype) for x in (0, 1)]
        body += (Store(marks, (slot,), Select(is_hazard(value), marked, Load(marks, [slot]), eager=True)),)
        start = (Store(marks, (each,), clear),)
        before += (Allocate(marks), For(each, Const(width), start, "vectorized" if width > 1 else "unrolled", width))
        count = Reduce(builtin_reducer("sum", operand.dtype), [Load(marks, [each])], [Range(each, ZERO, Const(width))])
        after = (Let(is_safe, Call("eq", count, clear)),)
    if along:
        assert isinstance(slot, Var)
        *loops, (_, extent, conditions) = loops
        body = in_vectors(nest.var[along], extent, slot, width, guarded(make.all_of(conditions), body))
    elif run:
        body, loops = _as_one_loop(nest, run, nest.wrap(loops[-1:], body)), loops[: -len(run) - 1]
    unrolled = nest.vectors if order[-2:] == [nest.vectors, lane] else None
    body = nest.wrap(loops, body, keep=lambda leaf: leaf in (lane, unrolled))
    return Panel(operand, Load(panel, nest.indices(leaves)), (*before, *guarded(exists, body), *after), at, is_safe)


def _run(nest: Nest, value: Expr, loops: Sequence[LeafLoop]) -> list[LeafLoop]:
    """The last few reduce loops, innermost first, if together they step through neighbours, as a filter's do."""
    last = list(itertools.takewhile(lambda loop: nest.reduces(loop.leaf), reversed(loops)))
    if len(last) < 2:
        return []
    run, spacing = sorted(last, key=lambda loop: spacing_of(nest, value, loop.leaf)), 1
    for loop in run:
        if loop.conditions or spacing_of(nest, value, loop.leaf) != spacing:
            return []
        spacing *= make.constant(loop.extent) or 0
    return run if run[-1].extent.free.isdisjoint([nest.var[loop.leaf] for loop in run]) else []


def _as_one_loop(nest: Nest, run: Sequence[LeafLoop], body: Block) -> Block:
    """It is long enough to be transposed in squares, which a window's row is not."""
    step, values = Var("step", nonnegative=True), dict[Var, Expr]()
    rest: Expr = step
    for leaf, extent, _ in run[:-1]:
        values[nest.var[leaf]], rest = make.floormod(rest, extent), make.floordiv(rest, extent)
    values[nest.var[run[-1].leaf]] = rest
    steps = make.product([loop.extent for loop in run])
    return (For(step, steps, map_expressions(body, lambda value: substitute(value, values))),)


def wrap_with_fills(
    nest: Nest,
    panels: Sequence[Panel],
    loops: Sequence[LeafLoop],
    body: Block,
    keep: Callable[[Var], bool] = lambda leaf: True,
) -> Block:
    """`Nest.wrap`, with each panel filled at the top of its loop."""
    for loop in reversed(loops):
        fills = [stmt for panel in panels if panel.at is loop.leaf for stmt in panel.fill]
        body = nest.wrap([loop], (*fills, *body), keep)
    return body


def spacing_of(nest: Nest, value: Expr, leaf: Var) -> float:
    """The most elements that one step of `leaf` moves any read."""
    steps: list[float] = [0]
    for read in reads(value):
        linear = nest.facts.normal(nest.schedule.address(read.tensor, read.args)).linear_in(nest.var[leaf])
        # The last subscript of a reshape, a roll or a clamp is not linear, but mostly takes single steps.
        step = linear[0].constant if linear else 1 if nest.var[leaf] in read.args[-1].free else None
        steps.append(math.inf if step is None else abs(step))
    return max(steps)
