"""Which stages depend on constants alone, and which contractions read such a stage as their weights."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tecomp.ir import make
from tecomp.ir.expr import ONE, TRUE, ZERO, Expr, Read, Var
from tecomp.ir.graph import (
    Compute,
    Constant,
    Operation,
    Placeholder,
    Rewriting,
    Scan,
    Tensor,
    main_reduction,
    operations,
)
from tecomp.ir.traverse import reads, rewrite_all, walk


def all_operations(roots: Sequence[Tensor]) -> list[Operation]:
    """Producers first, with those inside loops."""
    return operations(roots, lambda op: op.operands())


def known_operations(ops: Sequence[Operation]) -> set[Operation]:
    """Those whose values are the same in every call. `ops` has producers first."""
    known: set[Operation] = set()
    for op in ops:
        if isinstance(op, Placeholder) or op.is_opaque:
            fixed = isinstance(op, Constant)
        elif isinstance(op, Scan):
            fixed = all(x.op in known for x in op.inputs) and all(map(_is_closed, (op, *op.cell)))
        else:
            fixed = all(x.op in known for x in op.operands()) and _is_closed(op)
        if fixed:
            known.add(op)
    return known


def _is_closed(op: Operation) -> bool:
    formulas = (*op.sizes_and_formulas(), *[each.condition for each in op.requires])
    return all(formula.free.issubset(op.axes) for formula in formulas)


class Weights(NamedTuple):
    """The one known operand of a sum of products. Each of its elements serves several outputs."""

    read: Read
    column: Var  # a data axis along which no other operand varies
    sizes: dict[Var, int]  # of each axis that `read` uses, in the order of the stage's loops


def weights_of(op: Operation, known: Collection[Operation]) -> Weights | None:
    reduction = None if op in known else main_reduction(op)
    if reduction is None or reduction.reducer.kind != "sum" or reduction.where is not TRUE:
        return None
    reducing = {var: stop for var, start, stop in reduction.ranges if start is ZERO}
    operands = [read for read in reads(*reduction.sources) if not read.free.isdisjoint(reducing)]
    fixed = [read for read in operands if read.tensor.op in known]
    if len(fixed) != 1 or len(reducing) < len(reduction.ranges) or fixed[0] not in walk(*reduction.sources, eager=True):
        return None
    (read,), extents = fixed, {**dict(zip(op.axes, op.domain, strict=True)), **reducing}
    sizes = {axis: size for axis in extents if axis in read.free and (size := make.constant(extents[axis]))}
    if sizes.keys() != read.free or not all(index.pure for index in read.args):
        return None
    others = frozenset().union(*[other.free for other in operands if other is not read])
    columns = [axis for axis in op.axes if sizes.get(axis, 1) > 1 and axis not in others]
    rows = [axis for axis in op.axes if extents[axis] is not ONE and axis in others and axis not in sizes]
    return Weights(read, columns[-1], sizes) if columns and rows else None


def with_reads(op: Operation, element: Callable[[Read, Read], Expr], copies: dict[Tensor, Tensor]) -> Operation:
    """`op` with `element(old, new)` in place of each read, and `copies` in place of the tensors that it names.

    `new` is the read as it was, but for the reads in its subscripts.
    """

    def rule(old: Expr, new: Expr) -> Expr:
        return element(old, new) if isinstance(old, Read) and isinstance(new, Read) else new

    formulas = rewrite_all(op.expressions(), rule, enter=lambda node: not node.pure)
    if isinstance(op, Placeholder) or (formulas == op.expressions() and copies.keys().isdisjoint(op.operands())):
        return op
    new = op.rebuilt(Rewriting(formulas, lambda shape: shape, lambda tensors: [copies.get(x, x) for x in tensors]))
    new.requires = op.requires
    return new


def named_tensors(ops: Sequence[Operation], roots: Sequence[Tensor]) -> set[Tensor]:
    """Those that are used whole, and not only read by formulas."""
    return {*roots, *[x for op in ops if not isinstance(op, Compute) for x in op.operands()]}
