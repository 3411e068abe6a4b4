"""How much a call computes, as a formula of its sizes, counted on the definition as written."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from tecomp.contract import Contract
from tecomp.ir import dtypes, make
from tecomp.ir.control import Control
from tecomp.ir.costs import call_cost
from tecomp.ir.expr import ZERO, Call, Const, Expr, Read, Reduce, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Operation, Placeholder, Scan, Tensor
from tecomp.ir.traverse import walk

Terms = Counter[tuple[Expr, ...]]  # for each nest of loop extents, the weight of one turn


def steps(contract: Contract) -> Expr | None:
    """The operations evaluated, of any kind. Like `flops`, a float64, or None if more than sizes decide it."""
    return _count(contract.operations, contract.variables, lambda node: 1, stored=1)


def flops(graph: Contract | Function) -> Expr | None:
    """The floating-point operations evaluated. A math function counts as one, and both branches of a choice count."""
    return _count(graph.operations, graph.variables, _is_flop)


def effort(function: Function) -> Expr | None:
    """The float32 additions that would take as long as its floating-point operations."""

    def weight(node: Expr) -> int:
        assert isinstance(node, Call)
        return call_cost(node) * max(dtypes.itemsize(node.dtype) // 4, 1)

    return _count(function.operations, function.variables, lambda node: _is_flop(node) and weight(node))


def traffic(function: Function) -> Expr:
    """The bytes of its arrays that it reads or writes, each counted once."""

    def elements(tensor: Tensor) -> Expr:
        if tensor in function.outputs:
            return _product(tensor.op.domain if function.in_place else tensor.shape)
        if function.in_place and tensor is function.arrays[0]:
            return _product([ZERO])
        reads = _count(ops, function.variables, lambda node: isinstance(node, Read) and node.tensor is tensor)
        whole = _product(tensor.shape)
        return whole if reads is None or any(op.is_opaque for op in ops) else make.minimum(whole, reads)

    ops = function.operations
    sizes = [make.mul(elements(x), Const(dtypes.itemsize(x.dtype), "float64")) for x in function.arrays]
    return make.balanced(sizes, Const(0, "float64"), make.add)


def _is_flop(node: Expr) -> bool:
    return isinstance(node, Call) and dtypes.kind(node.dtype) in "fc"


def _product(factors: Sequence[Expr], first: int = 1) -> Expr:
    return functools.reduce(make.mul, [make.cast(each, "float64") for each in (Const(first), *factors)])


def _count(
    operations: Sequence[Operation], variables: Sequence[Var], weight: Callable[[Expr], int], stored: int = 0
) -> Expr | None:
    @functools.cache
    def nest(extents: tuple[Expr, ...], roots: tuple[Expr, ...]) -> Terms:
        nodes = walk(*roots, enter=lambda node: not isinstance(node, Reduce))
        terms = Terms({extents: sum(map(weight, nodes))})
        for reduction in dict.fromkeys([node.value(0) for node in nodes if isinstance(node, Reduce)]):
            spans = tuple([make.maximum(make.sub(span.stop, span.start), 0) for span in reduction.ranges])
            for inner, each in nest(spans, (*reduction.sources, reduction.where, *reduction.reducer.results)).items():
                terms[extents + inner] += each
        return terms

    if any(isinstance(op, Control) for op in operations):
        return None
    terms = Terms()
    for op in _stages(operations):
        for tensor in op.outputs:
            terms[tensor.shape] += stored
        if op.expressions():
            terms.update(nest(op.domain, op.expressions()))
    known = frozenset(variables)
    products = []
    for extents, each in (+terms).items():
        if not all(extent.pure and extent.free <= known for extent in extents):
            return None
        products.append(_product(extents, each))
    return make.balanced(products, Const(0, "float64"), make.add)


def _stages(operations: Sequence[Operation]) -> Iterable[Operation]:
    nested = [op.cell if isinstance(op, Scan) else (op,) for op in operations if not isinstance(op, Placeholder)]
    return dict.fromkeys([stage for stages in nested for stage in stages])
