"""Gives a function a variable in place of each long formula of sizes, which the caller evaluates.

In a chain of slices each size holds all those before it, and each offset of a concatenation is a sum of many. With
names for them, a function is as small as its own stages, and equals others that differ only in those formulas.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tecomp.arith.polynomial import Poly, is_ring_operation
from tecomp.arith.sealing import may_be_huge
from tecomp.ir import dtypes
from tecomp.ir.expr import Expr, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.traverse import replace, substitute, walk
from tecomp.transforms.copying import Copier

# Shorter formulas stay, since the scheduler and the prover make use of how they are related.
_MOST_TERMS = 8
_MOST_DEPTH = 10


class LongSizes:
    """`values` has the caller's argument for each variable and name, and `unbounded` those that may be huge."""

    def __init__(self, arguments: Mapping[Var, Expr], unbounded: frozenset[Var]) -> None:
        self._variables = frozenset(arguments)
        self._names: dict[Poly, Var] = {}
        self.values = dict(arguments)
        self.unbounded = set(unbounded)

    def named(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        nodes = walk(*roots, enter=lambda node: not self._is_long(node))
        names: dict[Expr, Expr] = {node: self._name(node) for node in nodes if self._is_long(node)}
        return tuple([replace(root, names) if names else root for root in roots])

    def _is_long(self, node: Expr) -> bool:
        if node.depth < 3 or node.dtype != dtypes.INDEX or not node.pure or not node.free <= self._variables:
            return False
        return len(Poly.of(node).terms) > _MOST_TERMS if is_ring_operation(node) else node.depth > _MOST_DEPTH

    def _name(self, size: Expr) -> Var:
        key = Poly.of(size)
        if key not in self._names:
            var = self._names[key] = Var("size")
            self.values[var] = substitute(size, {x: self.values[x] for x in size.free if self.values[x] is not x})
            if may_be_huge(size, self.unbounded):
                self.unbounded.add(var)
        return self._names[key]


class NamingCopier(Copier):
    def __init__(self, is_outside: Callable[[Tensor], bool], sizes: LongSizes) -> None:
        super().__init__(is_outside)
        self._long_sizes = sizes

    def resolved(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return self._long_sizes.named(roots)
