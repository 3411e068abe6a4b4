"""Computes once what a program asks for twice, such as the mean in `(x - x.mean()) / x.std()`.

Only reductions and costly maps are merged. A cheap map is best fused into each of its readers, and one that
broadcasts its inputs would need far more memory than they do if two readers made it a stored array.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from tecomp.auto.stage_loops import cost
from tecomp.ir.expr import Expr, Read, Reduce, Var
from tecomp.ir.graph import Compute, Tensor, operations
from tecomp.ir.regions import copied
from tecomp.ir.traverse import rewrite_all, walk

_LEAST_COST = 12  # of a map's element, in instructions: about what storing and loading it again would take
_MOST_COMPARED = 4  # stages on the same inputs; all pairs would take quadratic time


def merge_repeats(roots: Sequence[Tensor]) -> Sequence[Tensor]:
    stages = [op for op in operations(roots) if isinstance(op, Compute)]
    firsts, kept = _first_equals(stages), {root.op for root in roots}
    twins = {op: first for op, first in firsts.items() if op not in kept and _is_costly(op)}
    if not twins:
        return roots
    copies: dict[Tensor, Tensor] = {}
    for op in operations(roots, lambda op: twins[op].outputs if op in twins else op.operands()):
        if op in twins:
            copies.update(zip(op.outputs, [copies.get(x, x) for x in twins[op].outputs], strict=True))
        elif not copies.keys().isdisjoint(op.operands()):
            copies.update(zip(op.outputs, copied(op, copies).outputs, strict=True))
    return [copies.get(root, root) for root in roots]


def _is_costly(op: Compute) -> bool:
    if any(isinstance(node, Reduce) for node in walk(*op.bodies)):
        return True
    return any(x.shape == op.shape for x in op.inputs) and cost(*op.bodies) >= _LEAST_COST


def _first_equals(stages: Sequence[Compute]) -> dict[Compute, Compute]:
    """For each stage that gives the same values as an earlier one, the first of those."""
    same: dict[Tensor, Tensor] = {}
    alike: dict[Hashable, list[Compute]] = {}
    firsts = {}
    for op in stages:
        others = alike.setdefault((op.tag, op.shape, op.requires, *[same.get(x, x) for x in op.inputs]), [])
        first = next((other for other in others[-_MOST_COMPARED:] if _are_equal(op, other, same)), None)
        if first is None:
            others.append(op)
        else:
            firsts[op] = first
            same.update(zip(op.outputs, first.outputs, strict=True))
    return firsts


def _are_equal(one: Compute, other: Compute, same: Mapping[Tensor, Tensor]) -> bool:
    """Whether the formulas differ only in the names of their axes, and in tensors that have the same values."""
    mine, theirs = walk(*one.bodies), walk(*other.bodies)
    if len(mine) != len(theirs) or len(one.bodies) != len(other.bodies):
        return False
    names: dict[Expr, Var] = dict(zip(_bound(one, mine), _bound(other, theirs), strict=False))
    return len(set(names.values())) == len(names) and _renamed(one, names, same) == _renamed(other, {}, same)


def _renamed(op: Compute, names: Mapping[Expr, Var], same: Mapping[Tensor, Tensor]) -> tuple[Expr, ...]:
    def rule(old: Expr, new: Expr) -> Expr:
        if isinstance(new, Read):
            return Read(same.get(new.tensor, new.tensor), new.args)
        if isinstance(new, Reduce):
            ranges = [span._replace(var=names.get(span.var, span.var)) for span in new.ranges]
            return Reduce(new.reducer, new.sources, ranges, new.where, new.init, new.index)
        return names.get(old, new)

    return rewrite_all([*op.axes, *op.bodies], rule)


def _bound(op: Compute, nodes: Sequence[Expr]) -> list[Var]:
    return [*op.axes, *[span.var for node in nodes if isinstance(node, Reduce) for span in node.ranges]]
