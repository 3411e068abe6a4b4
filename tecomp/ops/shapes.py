"""Ops that give the same elements in another arrangement."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tecomp.errors import ShapeError, public
from tecomp.lang import te
from tecomp.lang.expr import Expr
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_axes, as_axis, as_tensor, element, listed, shape_argument, stage
from tecomp.ops.sizes import (
    Needs,
    Shape,
    Size,
    at_most_one,
    is_number_argument,
    product,
    proved,
    same,
    show,
    simplified,
)


def copy(a: Any) -> Tensor:
    """The same elements as a stage of their own, which can be a kernel's output.

    >>> te.placeholder((2, 3)).copy().shape
    (2, 3)
    """
    x = as_tensor(a)
    return stage("copy", x.shape, lambda *i: x(*i))


@public
def reshape(a: Any, shape: Any) -> Tensor:
    """The same elements, in row-major order, in another shape. One size may be -1.

    >>> ops.reshape(te.placeholder((4, 6)), (-1, 8)).shape
    (3, 8)
    """
    x, needs = as_tensor(a), Needs("reshape")
    asked = shape_argument(shape, "reshape: a size")
    message = f"{x.name} of shape {show(x.shape)} does not have the elements for shape {show(asked)}"
    sizes = _solved(x.shape, asked, needs, message)
    old, new, common = _cancelled(x.shape, sizes)
    if not all(proved(size > 0) for size in common):
        old, new = list(x.shape), list(sizes)
    if not same(product(old), product(new)):
        needs.that(product(old) == product(new), message)
    groups = _groups(x.shape, sizes)

    def formula(*i: Any) -> Any:
        indices: list[Any] = [0] * x.ndim
        for sources, targets in groups:
            position = i[targets[0]] if targets else 0
            for axis in targets[1:]:
                position = position * sizes[axis] + i[axis]
            for place, axis in enumerate(sources):
                stride = product([_divisor(x.shape[later]) for later in sources[place + 1 :]])
                index = position if same(stride, 1) else position // stride
                indices[axis] = index % _divisor(x.shape[axis]) if place else index
        return x(*indices)

    return stage("reshape", sizes, formula, needs)


def _divisor(size: Size) -> Size:
    """An empty tensor is never read, but its formula must still make sense."""
    return 1 if same(size, 0) else size


def _solved(old: Shape, asked: Shape, needs: Needs, message: str) -> Shape:
    """`asked` with a size in place of its -1."""
    unknown = [axis for axis, size in enumerate(asked) if isinstance(size, int) and size < 0]
    if len(unknown) > 1:
        raise ShapeError(f"reshape: only one size may be -1, but the shape is {show(asked)}")
    sizes = list(asked)
    for axis in unknown:
        others = asked[:axis] + asked[axis + 1 :]
        if not all(proved(size != 0) or proved(size > 0) for size in others):
            needs.that(product(others) != 0, f"{message}: -1 beside a size of 0 could be anything")
        above, below, _ = _cancelled(old, others)
        sizes[axis] = simplified(product(above) // product(below))
    late = [] if unknown else [axis for axis, size in enumerate(asked) if is_number_argument(size)]
    for axis in late:
        # A number given to a `jit` function is -1, or not, only at the call.
        rest = product(asked[:axis] + asked[axis + 1 :])
        needs.that((asked[axis] >= 0) | (rest > 0), message)
        sizes[axis] = te.if_then_else(asked[axis] < 0, product(old) // te.maximum(rest, 1), asked[axis])
    return tuple(sizes)


def _cancelled(above: Sequence[Size], below: Sequence[Size]) -> tuple[list[Size], list[Size], list[Size]]:
    """The factors of a fraction in lowest terms, and the symbolic ones that were taken out."""
    numbers = [math.prod([size for size in sizes if isinstance(size, int)]) for sizes in (above, below)]
    top, bottom = [[size for size in sizes if not isinstance(size, int)] for sizes in (above, below)]
    common: list[Size] = []
    left: list[Size] = []
    for size in top:
        match = next((place for place, other in enumerate(bottom) if same(size, other)), None)
        if match is None:
            left.append(size)
        else:
            common.append(bottom.pop(match))
    divisor = math.gcd(*numbers) or 1
    return [*left, numbers[0] // divisor], [*bottom, numbers[1] // divisor], common


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Runs of old and new axes that hold the same elements, each as short as the formulas of the sizes show."""
    sources, targets = [[axis for axis, size in enumerate(shape) if not same(size, 1)] for shape in (old, new)]
    groups = []
    for _ in ("from the front", "from the back"):
        while split := _shortest_run([old[axis] for axis in sources], [new[axis] for axis in targets]):
            groups.append((sorted(sources[: split[0]]), sorted(targets[: split[1]])))
            sources, targets = sources[split[0] :], targets[split[1] :]
        sources, targets = sources[::-1], targets[::-1]
    return [*groups, (sources, targets)]


def _shortest_run(old: list[Size], new: list[Size]) -> tuple[int, int] | None:
    counts = [product(new[:length]) for length in range(1, len(new) + 1)]
    for length in range(1, len(old) + 1):
        count = product(old[:length])
        for other, candidate in enumerate(counts, 1):
            if same(count, candidate):
                return length, other
    return None


@public
def ravel(a: Any) -> Tensor:
    """All elements, in row-major order.

    >>> ops.ravel(te.placeholder((4, 6))).shape
    (24,)
    """
    x = as_tensor(a)
    return x if x.ndim == 1 else reshape(x, product(x.shape))


@public
def transpose(a: Any, axes: Any = None) -> Tensor:
    """Axis `k` of the result is axis `axes[k]` of `a`; by default the axes are reversed.

    >>> ops.transpose(te.placeholder((2, 3, 4)), (0, 2, 1)).shape
    (2, 4, 3)
    """
    x = as_tensor(a)
    order = tuple(reversed(range(x.ndim))) if axes is None else as_axes(axes, x.ndim, "transpose")
    if len(order) != x.ndim:
        raise ShapeError(f"transpose: {x.name} has rank {x.ndim}, but the axes are {axes}")
    places = [order.index(axis) for axis in range(x.ndim)]
    return stage("transpose", [x.shape[axis] for axis in order], lambda *i: x(*[i[place] for place in places]))


@public
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes.

    >>> ops.swapaxes(te.placeholder((2, 3, 4)), 0, -1).shape
    (4, 3, 2)
    """
    x = as_tensor(a)
    first, second = as_axis(axis1, x.ndim, "swapaxes"), as_axis(axis2, x.ndim, "swapaxes")
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@public
def expand_dims(a: Any, axis: Any) -> Tensor:
    """Insert axes of size 1, at these positions of the result.

    >>> ops.expand_dims(te.placeholder((2, 3)), (0, -1)).shape
    (1, 2, 3, 1)
    """
    x = as_tensor(a)
    rank = x.ndim + len(listed(axis))
    added, sizes = as_axes(listed(axis), rank, "expand_dims"), iter(x.shape)
    shape = [1 if place in added else next(sizes) for place in range(rank)]
    return stage("expand_dims", shape, lambda *i: x(*[i[place] for place in range(rank) if place not in added]))


@public
def squeeze(a: Any, axis: Any = None) -> Tensor:
    """Remove axes of size 1: by default, all that cannot be longer. An axis whose size is a variable stays.

    >>> ops.squeeze(te.placeholder((1, 3, 1))).shape
    (3,)
    """
    x, needs = as_tensor(a), Needs("squeeze")
    ones = [place for place, size in enumerate(x.shape) if at_most_one(size)]
    removed = as_axes(ones if axis is None else axis, x.ndim, "squeeze")
    for place in removed:
        needs.equal(x.shape[place], 1, f"axis {place} of {x.name} must have size 1")
    kept = [place for place in range(x.ndim) if place not in removed]
    for place in kept if axis is None else []:
        if isinstance(size := x.shape[place], Expr) and size.node.args:  # such as a slice's, which NumPy might remove
            needs.that(size != 1, f"axis {place} of {x.name} has size 1 in this call only; name the axes to remove")

    def formula(*i: Any) -> Any:
        return x(*[0 if place in removed else i[kept.index(place)] for place in range(x.ndim)])

    return stage("squeeze", [x.shape[place] for place in kept], formula, needs)


@public
def broadcast_to(array: Any, shape: Any) -> Tensor:
    """Repeat along new leading axes and along axes of size 1.

    >>> ops.broadcast_to(te.placeholder((3, 1)), (2, 3, 4)).shape
    (2, 3, 4)
    """
    x, needs = as_tensor(array), Needs("broadcast_to")
    sizes = shape_argument(shape, "broadcast_to: a size")
    message = f"{x.name} of shape {show(x.shape)} does not broadcast to {show(sizes)}"
    needs.stretch_shape(x.shape, sizes, message)
    return stage("broadcast_to", sizes, lambda *i: element(x, i, sizes), needs)
