"""What is known about sizes while a graph is defined, and what is left for each call to check."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.errors import BoundsError, ShapeError
from tecomp.ir import expr as ir
from tecomp.ir import make
from tecomp.ir.graph import Requirement
from tecomp.ir.printer import format_shape
from tecomp.lang.expr import Expr, index_node, wrap

Size: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Size, ...]"


def _facts(node: ir.Expr, sizes: Iterable[Size]) -> Facts:
    known = [make.le(2, var) for var in sorted(node.free, key=lambda var: var.serial) if var.role == "plural"]
    known += [make.le(0, size.node) for size in sizes if isinstance(size, Expr)]
    return Facts().assuming(make.all_of(known))


def as_size(node: ir.Expr) -> Size:
    value = make.constant(node)
    return wrap(node, weak=True) if value is None else value


def simplified(value: Size, *sizes: Size) -> Size:
    """The simplest form of `value`, given that `sizes` are not negative."""
    node = index_node(value)
    return as_size(_facts(node, sizes).simplify(node) if node.args else node)


def proved(condition: bool | Expr, *sizes: Size) -> bool:
    """Whether every call meets `condition`, given that `sizes` are not negative."""
    return _facts(condition.node, sizes).prove(condition.node) if isinstance(condition, Expr) else condition


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are one formula."""
    return a is b or Poly.of(index_node(a)) == Poly.of(index_node(b))


def is_number_argument(value: Size) -> bool:
    return isinstance(value, Expr) and isinstance(value.node, ir.Var) and value.node.role == "number"


def product(sizes: Iterable[Size]) -> Size:
    return as_size(make.product(map(index_node, sizes)))


def show(shape: Sequence[Size]) -> str:
    return format_shape([index_node(size) for size in shape])


def at_most_one(size: Size) -> bool:
    """Such as the length of `x[3:4]`, which is 1 unless `x` is too short."""
    if isinstance(size, int):
        return size == 1
    return bool(size.node.args) and proved(size <= 1)


def stretches(size: Size, target: Size) -> bool:
    """Whether an axis of `size`, broadcast to `target`, repeats its one element."""
    return not same(size, target) and at_most_one(size)


class Needs:
    """The conditions on sizes of the op `name`. Constant ones are settled at once; `requirements` has the rest."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.requirements: list[Requirement] = []

    def that(self, condition: Any, message: str, error: str = "shape") -> None:
        """`condition` is a bool or a boolean formula; `error` is as in `Requirement`."""
        node = condition.node if isinstance(condition, Expr) else ir.Const(condition, "bool")
        if node is ir.FALSE:
            raise (ShapeError if error == "shape" else BoundsError)(f"{self.name}: {message}")
        if node is not ir.TRUE and not proved(condition):
            self.requirements.append(Requirement(node, message, error))

    def equal(self, a: Size, b: Size, message: str) -> Size:
        """The simpler of two sizes that must be equal."""
        if not same(a, b):
            self.that(a == b, f"{message}: {a} and {b} differ")
        return min(a, b, key=lambda size: -1 if isinstance(size, int) else size.node.depth)

    def equal_shapes(self, a: Sequence[Size], b: Sequence[Size], message: str) -> None:
        self.that(len(a) == len(b), f"{message}: {show(a)} and {show(b)} differ in rank")
        for size, other in zip(a, b, strict=True):
            self.equal(size, other, message)

    def stretch_shape(self, shape: Sequence[Size], target: Sequence[Size], message: str) -> None:
        self.that(len(shape) <= len(target), message)
        for axis in range(-len(shape), 0):
            self.stretch(shape[axis], target[axis], message)

    def stretch(self, size: Size, target: Size, message: str) -> Size:
        """`size` must broadcast to `target`."""
        if not stretches(size, target):
            return self.equal(target, size, message)
        if isinstance(size, Expr):
            self.that((size == 1) | (size == target), f"{message}: {size} is neither 1 nor {target}")
        return target

    def broadcast_sizes(self, a: Size, b: Size, message: str) -> Size:
        if stretches(a, b) and not (isinstance(b, int) and b == 1):
            a, b = b, a
        return self.stretch(b, a, message)

    def broadcast(self, *shapes: Sequence[Size]) -> Shape:
        """NumPy's broadcasting, except that a size which only the call knows to be 1 does not stretch."""
        result = [*sorted(shapes, key=len)[-1]] if shapes else []
        for shape in shapes:
            for axis in range(-len(shape), 0):
                if not same(result[axis], shape[axis]):
                    message = f"shapes {' and '.join(map(show, shapes))} do not broadcast on axis {axis}"
                    result[axis] = self.broadcast_sizes(result[axis], shape[axis], message)
        return tuple(result)
