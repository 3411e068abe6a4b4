"""Shapes that are partly known. An unknown size is a variable of its own, so arithmetic on it needs no special care."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from tecomp.arith.facts import Facts
from tecomp.autodiff.size_facts import equal_sizes
from tecomp.errors import BoundsError, DefinitionError, ShapeError
from tecomp.ir import expr as ir
from tecomp.ir import make
from tecomp.ir.graph import Requirement
from tecomp.ir.printer import format_shape
from tecomp.ir.traverse import substitute, substitute_all
from tecomp.lang.expr import describe, index_node, wrap, wrap_size
from tecomp.lang.stages import as_shape
from tecomp.ops.sizes import Shape, Size

PartialShape: TypeAlias = "tuple[Size | None, ...] | None"


class Unknowns:
    def __init__(self) -> None:
        self._variables: set[ir.Var] = set()

    def size(self) -> Size:
        variable = ir.Var("None", nonnegative=True)
        self._variables.add(variable)
        return wrap(variable)

    def is_unknown(self, size: Size) -> bool:
        return not index_node(size).free.isdisjoint(self._variables)

    def shape(self, sizes: Any, name: str) -> Shape:
        """A tuple or list of sizes, any of which may be None."""
        if not isinstance(sizes, tuple | list):
            raise DefinitionError(f"the shape of {name} must be a tuple of sizes, but got {describe(sizes)}")
        return tuple(map(wrap_size, as_shape([self.size() if size is None else size for size in sizes], name)))

    def resolve(
        self, shapes: Sequence[Shape | None], requirements: Sequence[Requirement]
    ) -> tuple[list[PartialShape], list[Requirement]]:
        """`shapes` with what `requirements` tell of their unknown sizes, and the requirements that are left."""
        equal = equal_sizes([requirement.condition for requirement in requirements])
        for condition, message, error in requirements:
            if equal.prove(condition, truth=False):
                raise (ShapeError if error == "shape" else BoundsError)(message or "the shapes break a requirement")
        learned = {var: value for var, value in equal.aliases.items() if var in self._variables}
        left = [need._replace(condition=substitute(need.condition, learned)) for need in requirements]
        resolved = [shape and self._known_part(shape, learned) for shape in shapes]
        return resolved, [need for need in left if need.condition.free.isdisjoint(self._variables)]

    def _known_part(self, shape: Shape, learned: dict[ir.Var, ir.Expr]) -> PartialShape:
        before = [index_node(size) for size in shape]
        pairs = zip(before, substitute_all(before, learned), strict=True)
        sizes = [new if new is old else Facts().simplify(new) for old, new in pairs]
        if any((make.constant(size) or 0) < 0 for size in sizes):
            raise ShapeError(f"the shape {format_shape(sizes)} has a negative size")
        return tuple([wrap_size(size) if size.free.isdisjoint(self._variables) else None for size in sizes])
