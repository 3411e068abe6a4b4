"""How much a call computes, as a formula of its sizes, counted on the definition as written."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tecomp.contract import Contract
from tecomp.ir import dtypes, make
from tecomp.ir.control import Control
from tecomp.ir.expr import Call, Const, Expr, Reduce
from tecomp.ir.graph import Operation, Placeholder, Scan
from tecomp.ir.traverse import walk

Terms = Counter[tuple[Expr, ...]]  # for each nest of loop extents, the weight of one turn


def steps(contract: Contract) -> Expr | None:
    """The operations evaluated, of any kind. Like `flops`, a float64, or None if more than sizes decide it."""
    return _count(contract, lambda node: 1, stored=1)


def flops(contract: Contract) -> Expr | None:
    """The floating-point operations evaluated. A math function counts as one, and both branches of a choice count."""
    return _count(contract, lambda node: isinstance(node, Call) and dtypes.kind(node.dtype) in "fc", stored=0)


def _count(contract: Contract, weight: Callable[[Expr], int], stored: int) -> Expr | None:
    @functools.cache
    def nest(extents: tuple[Expr, ...], roots: tuple[Expr, ...]) -> Terms:
        nodes = walk(*roots, enter=lambda node: not isinstance(node, Reduce))
        terms = Terms({extents: sum(map(weight, nodes))})
        for reduction in dict.fromkeys([node.value(0) for node in nodes if isinstance(node, Reduce)]):
            spans = tuple([make.maximum(make.sub(span.stop, span.start), 0) for span in reduction.ranges])
            for inner, each in nest(spans, (*reduction.sources, reduction.where, *reduction.reducer.results)).items():
                terms[extents + inner] += each
        return terms

    if any(isinstance(op, Control) for op in contract.operations):
        return None
    terms = Terms()
    for op in _stages(contract.operations):
        for tensor in op.outputs:
            terms[tensor.shape] += stored
        if op.expressions():
            terms.update(nest(op.domain, op.expressions()))
    known = frozenset(contract.variables)
    products = []
    for extents, each in (+terms).items():
        if not all(extent.pure and extent.free <= known for extent in extents):
            return None
        factors = [Const(each, "float64"), *[make.cast(extent, "float64") for extent in extents]]
        products.append(functools.reduce(make.mul, factors))
    return make.balanced(products, Const(0, "float64"), make.add)


def _stages(operations: Sequence[Operation]) -> Iterator[Operation]:
    for op in operations:
        yield from op.cell if isinstance(op, Scan) else () if isinstance(op, Placeholder) else (op,)
