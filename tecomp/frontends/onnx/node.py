"""What an operator's formula may ask about the node that it translates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from tecomp.errors import ShapeError
from tecomp.frontends.onnx.constants import literal
from tecomp.frontends.onnx.evaluation import Evaluator
from tecomp.ir import make
from tecomp.ir.expr import Const, Expr
from tecomp.lang.expr import index_node, wrap
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import astype, mapped
from tecomp.ops.operands import as_axes, as_axis, stage
from tecomp.ops.shapes import broadcast_to
from tecomp.ops.sizes import Needs, Shape, Size, as_size, same, show


@dataclass(frozen=True)
class Node:
    """`name` is the operator's, `outputs` counts the results wanted, and `run` translates a subgraph on arguments."""

    name: str
    opset: int
    outputs: int
    run: Callable[[onnx.GraphProto, Sequence[Tensor]], list[Tensor]]
    evaluator: Evaluator

    def sizes(self, x: Tensor) -> list[Size]:
        """The elements of `x` as integers, symbolic where they depend on the model's sizes."""
        return [*map(as_size, self.evaluator.elements(astype(x, "int64").node))]

    def size(self, x: Tensor) -> Size:
        return as_size(self._sole(astype(x, "int64")))

    def formula(self, x: Tensor) -> Any:
        """The one element of `x`, in its own dtype: a Python number, or a formula of the model's sizes."""
        value = self._sole(x)
        return value.value if isinstance(value, Const) else wrap(value)

    def numbers(self, x: Tensor) -> list[Any]:
        """The elements of `x` as Python's numbers, which fixes whatever they depend on."""
        return [self.evaluator.number(value).value for value in self.evaluator.elements(x.node)]

    def number(self, x: Tensor) -> Any:
        return self.evaluator.number(self._sole(x)).value

    def integer(self, size: Size) -> int:
        return int(self.evaluator.number(index_node(size)).value)

    def truth(self, x: Tensor) -> bool:
        return self.evaluator.holds(self._sole(x))

    def holds(self, condition: Any, usually: bool | None = None) -> bool:
        return condition if isinstance(condition, bool) else self.evaluator.holds(condition.node, usually)

    def _sole(self, x: Tensor) -> Expr:
        return self.evaluator.elements(self.scalar(x).node)[0]

    def scalar(self, x: Tensor) -> Tensor:
        """A tensor of one element, with rank 0."""
        needs = Needs(self.name)
        needs.equal_shapes(x.shape, [1] * x.ndim, f"{x.name} must have one element")
        return stage("scalar", (), lambda: x(*[0] * x.ndim), needs) if x.ndim else x

    def axis(self, axis: int, rank: int) -> int:
        return as_axis(axis, rank, self.name)

    def axes(self, axes: Tensor | Sequence[int] | None, rank: int) -> tuple[int, ...]:
        """From an input or an attribute, between which opsets differ. None gives all."""
        return as_axes(self.numbers(axes) if isinstance(axes, Tensor) else axes, rank, self.name)

    def check(self, condition: bool, message: str) -> None:
        if not condition:
            raise ShapeError(message)

    def broadcast_shapes(self, *shapes: Sequence[Size]) -> list[Shape]:
        """The shapes, with 1 written for each symbolic size that is 1 and meets another size.

        `ops` stretches only what it sees to be 1, while in ONNX any size may turn out to be.
        """
        results = [list(shape) for shape in shapes]
        for axis in range(-max(map(len, shapes)), 0):
            others = [shape for shape in results if len(shape) >= -axis and not same(shape[axis], 1)]
            if not self._all_equal([shape[axis] for shape in others]):
                for shape in others:
                    shape[axis] = 1 if self.holds(shape[axis] == 1, usually=False) else shape[axis]
                if not self._all_equal([shape[axis] for shape in others if not same(shape[axis], 1)]):
                    raise ShapeError(f"the shapes {' and '.join(map(show, shapes))} do not broadcast on axis {axis}")
        return [tuple(shape) for shape in results]

    def _all_equal(self, sizes: Sequence[Size]) -> bool:
        tests = [make.eq(index_node(sizes[0]), index_node(size)) for size in sizes[1:] if not same(sizes[0], size)]
        return not tests or self.evaluator.holds(make.all_of(tests), usually=True)

    def broadcast(self, *tensors: Tensor) -> list[Tensor]:
        """The tensors in the shapes that `broadcast_shapes` gives."""
        return [*map(with_shape, tensors, self.broadcast_shapes(*[x.shape for x in tensors]))]

    def stretched(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        """`x` broadcast to `shape`, which itself does not stretch."""
        return broadcast_to(with_shape(x, self.broadcast_shapes(x.shape, shape)[0]), shape)

    def map(self, function: Callable[..., Any], *operands: Tensor) -> Tensor:
        """`function` of the operands' elements, with ONNX's broadcasting."""
        numbers = [*map(literal, operands)]

        def formula(*values: Any) -> Any:
            return function(
                *[value if known is None else wrap(known) for value, known in zip(values, numbers, strict=True)]
            )

        return mapped(self.name, formula, *self.broadcast(*operands))


def with_shape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` under other formulas for the same sizes."""
    return x if all(map(same, x.shape, shape)) else stage(x.name, shape, lambda *i: x(*i))
