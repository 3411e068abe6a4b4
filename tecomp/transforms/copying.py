"""Copies part of a graph, so that it stands alone as the body of a function."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from tecomp.ir.expr import Checked, Expr, Read, Reduce, Var
from tecomp.ir.graph import Operation, Placeholder, Rewriting, Shape, Tensor, operations
from tecomp.ir.traverse import rewrite_all, substitute_all, walk


class Copier:
    """A tensor that `is_outside` becomes a placeholder. Checks are numbered anew, from 1."""

    def __init__(
        self,
        is_outside: Callable[[Tensor], bool] = lambda tensor: False,
        formulas: Callable[[Operation], Sequence[Expr]] = lambda op: op.expressions(),
        aliases: Mapping[Var, Expr] | None = None,
    ) -> None:
        self._is_outside, self._formulas, self._aliases = is_outside, formulas, aliases or {}
        self.copies: dict[Tensor, Tensor] = {}
        self.origins: dict[Operation, Operation] = {}
        self._sites: dict[int, int] = {}
        self._sizes: dict[Shape, Shape] = {}

    @property
    def sites(self) -> tuple[int, ...]:
        """The old number of each check."""
        return tuple(self._sites)

    def copy(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        def inside(tensors: Iterable[Tensor]) -> list[Tensor]:
            return [tensor for tensor in tensors if tensor not in self.copies and not self._is_outside(tensor)]

        for op in operations(inside(tensors), lambda op: inside(op.operands())):
            formulas = rewrite_all(self.resolved(self._formulas(op)), self._node, enter=lambda node: not node.pure)
            new = self._rebuilt(op, formulas)
            self.origins[new] = op
            self.copies.update(zip(op.outputs, new.outputs, strict=True))
        return self._tensors(tensors)

    def resolved(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        """With each variable that has an alias replaced by it."""
        used = {var: self._aliases[var] for root in roots for var in root.free if var in self._aliases}
        return substitute_all(roots, used) if used else tuple(roots)

    def _rebuilt(self, op: Operation, formulas: Sequence[Expr]) -> Operation:
        return op.rebuilt(Rewriting(formulas, self._shape, self._tensors))

    def _shape(self, shape: Shape) -> Shape:
        if shape not in self._sizes:
            self._sizes[shape] = self.resolved(shape)
        return self._sizes[shape]

    def _tensors(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for tensor in tensors:
            if tensor not in self.copies:
                stand_in = Placeholder(tensor.name, self._shape(tensor.shape), tensor.dtype, tensor.op.location)
                self.copies[tensor] = stand_in.outputs[0]
        return tuple([self.copies[tensor] for tensor in tensors])

    def _node(self, old: Expr, new: Expr) -> Expr:
        if isinstance(new, Read):
            return Read(self._tensors([new.tensor])[0], new.args)
        if isinstance(new, Checked):
            value, condition, detail = new.args
            return Checked(value, condition, detail, self._sites.setdefault(new.site, len(self._sites) + 1))
        return new


def variables_used(ops: Iterable[Operation], candidates: Container[Var]) -> tuple[Var, ...]:
    """In order of first appearance, which is the same for graphs that differ only in their variables."""
    found: dict[Var, None] = {}

    def search(roots: Sequence[Expr]) -> None:
        missing = {var for root in roots for var in root.free if var in candidates and var not in found}
        for node in walk(*roots, enter=lambda node: not missing.isdisjoint(node.free)) if missing else ():
            if isinstance(node, Var) and node in missing:
                found[node] = None
            elif isinstance(node, Reduce):
                search([*node.reducer.results, *node.reducer.identities])

    for op in ops:
        search(op.sizes_and_formulas())
    return tuple(found)
