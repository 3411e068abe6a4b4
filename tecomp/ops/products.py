"""Sums of products. Each is one `contraction`: a stage over operands whose axes carry labels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tecomp.errors import ShapeError, public
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import elementwise
from tecomp.ops.operands import as_axes, as_flag, as_integer, as_tensor, listed, stage
from tecomp.ops.precision import promoted, working
from tecomp.ops.shapes import ravel
from tecomp.ops.sizes import Needs, Size, show, stretches


class Labelled(NamedTuple):
    """A tensor with a label for each axis; None marks an axis of size 1 that is broadcast."""

    tensor: Tensor
    labels: tuple[Hashable, ...]


def labelled(x: Tensor, labels: Sequence[Hashable], sizes: Mapping[Hashable, Size]) -> Labelled:
    pairs = zip(labels, x.shape, strict=True)
    return Labelled(x, tuple([None if stretches(size, sizes[label]) else label for label, size in pairs]))


def contraction(
    needs: Needs, factors: Sequence[Labelled], output: Sequence[Hashable], sizes: Mapping[Hashable, Size], dtype: str
) -> Tensor:
    """The product of `factors`, summed over the labels that `output` lacks."""
    summed = dict.fromkeys([label for x in factors for label in x.labels if label is not None and label not in output])
    inner = {label: te.reduce_axis((0, sizes[label]), name="r") for label in summed}
    reducer = te.max if dtype == "bool" else te.sum

    def formula(*i: Any) -> Any:
        index = {None: 0, **inner, **dict(zip(output, i, strict=True))}
        values = [x(*[index[label] for label in labels]).astype(working(dtype)) for x, labels in factors]
        term = functools.reduce(operator.mul, values)
        return (reducer(term, axis=list(inner.values())) if inner else term).astype(dtype)

    return stage(needs.name, [sizes[label] for label in output], formula, needs)


def matrix_product(needs: Needs, x: Tensor, y: Tensor, flips: tuple[bool, bool], dtype: str) -> Tensor:
    """`matmul` with a chosen dtype. `flips` says which operands have their last two axes exchanged."""
    shapes = f"{x.name} of shape {show(x.shape)} and {y.name} of shape {show(y.shape)}"
    needs.that(x.ndim > 0 and y.ndim > 0, f"{shapes} must have rank 1 or more")
    sizes: dict[Hashable, Size] = dict(enumerate(needs.broadcast(x.shape[:-2], y.shape[:-2])))
    batch, labels, inner = list(sizes), [], []
    for operand, core, flip in zip((x, y), ("ik", "kj"), flips, strict=True):
        core = "k" if operand.ndim == 1 else core[::-1] if flip else core
        sizes.update(zip(core, operand.shape[-2:], strict=True))
        labels.append([*batch[len(batch) - len(operand.shape[:-2]) :], *core])
        inner.append(sizes["k"])
    sizes["k"] = needs.equal(inner[0], inner[1], f"the inner sizes of {shapes} must be equal")
    output = [*batch, *[label for label in "ij" if label in sizes]]
    return contraction(needs, [labelled(x, labels[0], sizes), labelled(y, labels[1], sizes)], output, sizes, dtype)


@public
def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """The matrix product over the last two axes. Leading axes broadcast, and either operand may be a vector.

    >>> ops.matmul(te.placeholder((8, 2, 3)), te.placeholder((5, 3)), transpose_b=True).shape
    (8, 2, 5)
    """
    x, y = as_tensor(a), as_tensor(b)
    flips = as_flag(transpose_a, "matmul: transpose_a"), as_flag(transpose_b, "matmul: transpose_b")
    return matrix_product(Needs("matmul"), x, y, flips, promoted(x, y))


@public
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """Sum over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes.

    >>> ops.tensordot(te.placeholder((2, 3, 4)), te.placeholder((4, 3, 5)), ([1, 2], [1, 0])).shape
    (2, 5)
    """
    x, y, needs = as_tensor(a), as_tensor(b), Needs("tensordot")
    sides = listed(axes)
    if len(sides) == 1:
        count = as_integer(sides[0], "tensordot: axes")
        sides = [range(-count, 0), range(count)]
    needs.that(len(sides) == 2, f"axes must be a count or a pair, but is {axes}")
    left, right = as_axes(sides[0], x.ndim, needs.name), as_axes(sides[1], y.ndim, needs.name)
    if len(left) != len(right):
        raise ShapeError(f"tensordot: {axes} names {len(left)} axes of {x.name}, but {len(right)} of {y.name}")
    sizes: dict[Hashable, Size] = dict(enumerate(x.shape + y.shape))
    shared = dict(zip(right, left, strict=True))
    for theirs, ours in shared.items():
        sizes[ours] = needs.equal(
            x.shape[ours], y.shape[theirs], f"axis {ours} of {x.name} meets axis {theirs} of {y.name}"
        )
    first, second = tuple(range(x.ndim)), tuple([shared.get(axis, x.ndim + axis) for axis in range(y.ndim)])
    output = [label for label in first + second if label not in left]
    return contraction(needs, [Labelled(x, first), Labelled(y, second)], output, sizes, promoted(x, y))


def dot(a: Any, b: Any) -> Tensor:
    x, y = as_tensor(a), as_tensor(b)
    return tensordot(x, y, (-1, max(y.ndim - 2, 0))) if x.ndim and y.ndim else elementwise("mul", x, y)


@public
def outer(a: Any, b: Any) -> Tensor:
    """Each element of `a` times each element of `b`, both flattened.

    >>> ops.outer(te.placeholder((2,)), te.placeholder((3, 4))).shape
    (2, 12)
    """
    return tensordot(ravel(a), ravel(b), 0)
