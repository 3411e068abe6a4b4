"""What a shape function works with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tecomp.errors import DefinitionError, public
from tecomp.ir.graph import Requirement
from tecomp.lang.expr import describe
from tecomp.ops.operands import as_integer
from tecomp.ops.sizes import Needs, Shape, Size, same, show
from tecomp.registry.signature import Signature, Slot
from tecomp.registry.unknowns import PartialShape, Unknowns


class InferenceContext:
    """The argument of an op's `shape_fn`: the shapes of the inputs, and ways to check and combine them.

    A shape is a tuple of sizes, or None if its rank is unknown. A size is an int or an expression; arithmetic on an
    unknown size gives an unknown size. A check that the sizes do not settle now is made at each call.

    >>> def doubled(c):
    ...     c.set_output(0, c.vector(2 * c.dim(c.with_rank(c.input(0), 1), 0)))
    >>> twice = tecomp.register_op("Twice", inputs=["x: float32"], outputs=["y: float32"], shape_fn=doubled)
    >>> tecomp.infer_shapes(twice, (3,)), tecomp.infer_shapes(twice, None)
    ([(6,)], [(None,)])
    """

    def __init__(self, signature: Signature, shapes: Sequence[Any], attrs: Mapping[str, Any]) -> None:
        self._signature, self._attrs, self._unknowns = signature, attrs, Unknowns()
        named = list(zip(signature.inputs, shapes, strict=True))
        self._inputs = [self._shape(shape, f"the input {slot.name} of {signature.name}") for slot, shape in named]
        given = [f"{slot.name} of shape {_show(shape)}" for (slot, _), shape in zip(named, self._inputs, strict=True)]
        self._needs = Needs(f"{signature.name}, on {' and '.join(given)}" if given else signature.name)
        self._outputs: dict[int, Shape | None] = {}

    def _shape(self, shape: Any, name: str = "an operand") -> Shape | None:
        return None if shape is None else self._unknowns.shape(shape, name)

    def _place(self, which: Any, slots: Sequence[Slot], role: str) -> int:
        for place, slot in enumerate(slots):
            if isinstance(which, int | str) and which in (place, slot.name):
                return place
        raise DefinitionError(f"{self._signature} has no {role} {describe(which)}")

    @public
    def input(self, index: int | str) -> Shape | None:
        """The shape of an input, by position or by name.

        >>> shape = lambda c: c.set_output(0, c.input("x"))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (2, None))
        [(2, None)]
        """
        return self._inputs[self._place(index, self._signature.inputs, "input")]

    @public
    def attr(self, name: str) -> Any:
        """The value of an attribute.

        >>> shape = lambda c: c.set_output(0, c.vector(c.attr("k")))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], attrs={"k": int}, shape_fn=shape)
        >>> tecomp.infer_shapes(op, (5,), k=2)
        [(2,)]
        """
        if name not in self._attrs:
            raise DefinitionError(f"{self._signature} has no attribute {name!r}")
        return self._attrs[name]

    @public
    def rank(self, shape: Any) -> int | None:
        """The number of axes, or None if it is unknown.

        >>> shape = lambda c: c.set_output(0, c.vector(c.rank(c.input(0))))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (4, 5, 6))
        [(3,)]
        """
        sizes = self._shape(shape)
        return None if sizes is None else len(sizes)

    @public
    def dim(self, shape: Any, axis: int) -> Size:
        """The size on one axis. A negative axis counts from the end.

        >>> shape = lambda c: c.set_output(0, c.vector(c.dim(c.input(0), -1)))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (4, 5, 6))
        [(6,)]
        """
        axis = as_integer(axis, "the axis of dim")
        sizes = self.with_rank_at_least(shape, max(axis + 1, -axis))
        return self._unknowns.size() if sizes is None else sizes[axis]

    @public
    def with_rank(self, shape: Any, rank: int) -> Shape:
        """`shape`, which must have this rank.

        >>> shape = lambda c: c.set_output(0, c.with_rank(c.input(0), 2))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, None)
        [(None, None)]
        """
        rank = as_integer(rank, "the rank of with_rank")
        sizes = self.make_shape([None] * rank if shape is None else shape)
        self._needs.that(
            len(sizes) == rank, f"the shape {show(sizes)} has rank {len(sizes)}, but must have rank {rank}"
        )
        return sizes

    @public
    def with_rank_at_least(self, shape: Any, rank: int) -> Shape | None:
        """`shape`, which must have this rank or more.

        >>> shape = lambda c: c.set_output(0, c.with_rank_at_least(c.input(0), 1))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (4, 5))
        [(4, 5)]
        """
        rank, sizes = as_integer(rank, "the rank of with_rank_at_least"), self._shape(shape)
        if sizes is not None:
            message = f"the shape {show(sizes)} has rank {len(sizes)}, but must have rank {rank} or more"
            self._needs.that(len(sizes) >= rank, message)
        return sizes

    @public
    def merge(self, a: Any, b: Any) -> Any:
        """Two sizes, or two shapes, that must be equal: all that either one tells.

        >>> shape = lambda c: c.set_output(0, c.merge(c.input(0), (None, 5)))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (3, None))
        [(3, 5)]
        """
        if a is None or b is None:
            return b if a is None else a
        if isinstance(a, tuple | list) or isinstance(b, tuple | list):
            first = self.make_shape(a)
            return tuple(map(self.merge, first, self.with_rank(b, len(first))))
        sizes = self.make_shape([a, b])
        a, b = sizes[::-1] if self._unknowns.is_unknown(a) else sizes
        return self._needs.equal(a, b, "two sizes must be equal")

    @public
    def broadcast(self, *shapes: Any) -> Shape | None:
        """The shape to which NumPy broadcasts `shapes`.

        >>> shape = lambda c: c.set_output(0, c.broadcast(c.input(0), (4, 1)))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (5,))
        [(4, 5)]
        """
        known = [sizes for shape in shapes if (sizes := self._shape(shape)) is not None]
        rank = max(map(len, known), default=0)
        columns = zip(*[(1,) * (rank - len(sizes)) + sizes for sizes in known], strict=True)
        result = tuple([functools.reduce(self._broadcast_sizes, column) for column in columns])
        return result if len(known) == len(shapes) else None

    def _broadcast_sizes(self, a: Size, b: Size) -> Size:
        unknown, known = (
            [size for size in (a, b) if self._unknowns.is_unknown(size) is side] for side in (True, False)
        )
        if not unknown or same(a, b):
            return self._needs.broadcast_sizes(a, b, "two sizes do not broadcast")
        # An unknown size may be 1, so it need not equal the other.
        return self._unknowns.size() if not known else unknown[0] if same(known[0], 1) else known[0]

    @public
    def make_shape(self, sizes: Sequence[Any]) -> Shape:
        """A shape from a list of sizes. None is an unknown size.

        >>> shape = lambda c: c.set_output(0, c.make_shape([2, None, *c.input(0)]))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (5,))
        [(2, None, 5)]
        """
        return self._unknowns.shape(sizes, f"a tensor of {self._signature.name}")

    def scalar(self) -> Shape:
        """The shape of rank 0.

        >>> shape = lambda c: c.set_output(0, c.scalar())
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (5,))
        [()]
        """
        return ()

    @public
    def vector(self, size: Any) -> Shape:
        """A shape of rank 1.

        >>> shape = lambda c: c.set_output(0, c.vector(3))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (5,))
        [(3,)]
        """
        return self.make_shape([size])

    @public
    def matrix(self, rows: Any, columns: Any) -> Shape:
        """A shape of rank 2.

        >>> shape = lambda c: c.set_output(0, c.matrix(3, None))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (5,))
        [(3, None)]
        """
        return self.make_shape([rows, columns])

    @public
    def set_output(self, index: int | str, shape: Any) -> None:
        """Give the shape of an output, by position or by name.

        >>> shape = lambda c: c.set_output("y", (2, 3))
        >>> op = tecomp.register_op("Example", ["x: int8"], ["y: int8"], shape_fn=shape)
        >>> tecomp.infer_shapes(op, (5,))
        [(2, 3)]
        """
        place = self._place(index, self._signature.outputs, "output")
        self._outputs[place] = self._shape(shape, f"the output {self._signature.outputs[place].name}")


def run_shape_function(
    function: Callable[[InferenceContext], Any], signature: Signature, shapes: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[list[PartialShape], list[Requirement]]:
    """The shapes of the outputs, and the checks that are left for each call."""
    context = InferenceContext(signature, shapes, attrs)
    function(context)
    for place, slot in enumerate(signature.outputs):
        if place not in context._outputs:
            raise DefinitionError(f"the shape function of {signature.name} did not call set_output for {slot.name}")
    needs = [need._replace(message=f"{context._needs.name}: {need.message}") for need in context._needs.requirements]
    return context._unknowns.resolve([shape for _, shape in sorted(context._outputs.items())], needs)


def _show(shape: Shape | None) -> str:
    return "None" if shape is None else show(shape)
