"""Comparisons of int64 values that may be huge: data, parameters that size no array, and axes that start there.

Their operands wrap, and so may the difference of two that do not. Sealed, such a comparison shows no arithmetic to the
passes that would decide it or move its terms, and is evaluated as it was written.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from tecomp.arith.conditions import compares_integers, index_divisors, is_index_operation
from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import Call, Cast, Const, Expr, Reduce, Reinterpret, Var
from tecomp.ir.traverse import reads, rewrite_all, walk

_HUGE = 2**48
_SMALL_BITS = 30  # times any constant that does not look like a hash's, this leaves room for sums


def opaque(value: Expr) -> Expr:
    """The same int64, into which index arithmetic does not look."""
    return value if isinstance(value, Const) else Reinterpret(value, dtypes.INDEX)


def _huge_parts(roots: Sequence[Expr], unbounded: Set[Var]) -> list[Expr]:
    def is_huge(node: Expr) -> bool:
        if isinstance(node, Const):
            return bool(abs(node.value) >= _HUGE)
        if isinstance(node, Cast) and node.pure:
            return dtypes.kind(node.args[0].dtype) in "fc" or node.args[0].dtype == "uint64"
        return not node.pure or isinstance(node, Reinterpret) or node in unbounded

    nodes = walk(*roots, enter=is_index_operation)
    return [node for node in nodes if node.dtype == dtypes.INDEX and not is_index_operation(node) and is_huge(node)]


def may_be_huge(value: Expr, unbounded: Set[Var]) -> bool:
    """Whether a comparison with it would have to be evaluated as written."""
    return bool(_huge_parts([value], unbounded)) or index_divisors(Call("lt", value, value)) is None


def seal(bodies: Sequence[Expr], axes: Sequence[Var], unbounded: Set[Var]) -> tuple[Expr, ...]:
    """A comparison of parameters alone stays open in a subscript, where the contract rules out overflow."""
    nodes = walk(*bodies)
    spans = [span for node in reversed(nodes) if isinstance(node, Reduce) for span in node.ranges]
    for var, start, _ in spans:  # the outer ones come first
        unbounded = {var, *unbounded} if _huge_parts([start], unbounded) else unbounded
    risky = {x for x in nodes if compares_integers(x) and unsealed(x) is x and _huge_parts(x.args, unbounded)}
    if not risky:
        return tuple(bodies)
    loops = {*axes, *[span.var for span in spans]}
    subscripts = [index for read in reads(*bodies) for index in read.args]
    risky -= {node for node in walk(*subscripts) if node.pure and node.free.isdisjoint(loops)}
    return rewrite_all(bodies, lambda old, new: new.with_args(list(map(opaque, new.args))) if old in risky else new)


def unsealed(comparison: Expr) -> Expr:
    if not all(isinstance(side, Const | Reinterpret) for side in comparison.args):
        return comparison
    return comparison.with_args([side.args[0] if side.args else side for side in comparison.args])


def smallness(values: Sequence[Expr], unbounded: Set[Var]) -> list[Poly]:
    """Slacks which, if none is negative, show that sums and differences of `values` do not overflow."""
    parts = _huge_parts(values, unbounded)
    huge = set(parts)
    products = 0
    for node in walk(*values, enter=is_index_operation) if parts else ():
        if not huge.isdisjoint(node.args):
            huge.add(node)
            products += isinstance(node, Call) and node.op == "mul" and not any(map(make.constant, node.args))
    return [Poly.of(1 << (_SMALL_BITS >> products)) - opaque(Call("abs", part)) for part in parts]
