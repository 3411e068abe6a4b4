"""Sums of products."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tecomp.frontends.python import ufuncs
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.functions.rules import (
    Table,
    as_array,
    by_operator,
    holds,
    same_name,
)
from tecomp.frontends.python.operands import (
    NoFormula,
    Viewed,
    tensor_of,
)
from tecomp.lang.tensor import Tensor
from tecomp.ops import einstein, products

RULES = Table()


def _einsum(*operands: Any, **options: Any) -> Any:
    """With one operand and no sum, NumPy gives a view."""
    result = by_operator(einstein.einsum)(*operands, **options)
    if len(operands) == 2 and isinstance(operands[1], Array) and isinstance(result, Tensor) and result.ndim:
        return Viewed(operands[1], functools.partial(einstein.einsum, operands[0]), unsure=True)
    return result


@RULES.new(np.inner)
def _inner(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    return products.tensordot(x.tensor, y.tensor, (-1, -1)) if x.ndim and y.ndim else x * y


@RULES.new(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return np.ravel(as_array(a)).conj() @ np.ravel(as_array(b))


@RULES.new(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    x, y = [np.moveaxis(as_array(each), axis, -1) for each in (x1, x2)]
    return (x.conj()[..., None, :] @ y[..., None])[..., 0, 0][()]


def _operands(ranks: tuple[int, int], *operands: Any) -> list[Any]:
    arrays = list(map(as_array, operands))
    if any(x.ndim < rank for x, rank in zip(arrays, ranks, strict=True)):
        raise ValueError("an operand does not have enough dimensions")
    return arrays


@RULES.new(np.matvec)
def _matvec(x1: Any, x2: Any, /) -> Any:
    matrices, vectors = _operands((2, 1), x1, x2)
    return (matrices @ vectors[..., None])[..., 0]


@RULES.new(np.vecmat)
def _vecmat(x1: Any, x2: Any, /) -> Any:
    vectors, matrices = _operands((1, 2), x1, x2)
    return (vectors.conj()[..., None, :] @ matrices)[..., 0, :]


@RULES.new(np.kron)
def _kron(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    if not (x.ndim and y.ndim):
        return x * y
    rank = max(x.ndim, y.ndim)
    x, y = [np.expand_dims(each, tuple(range(rank - each.ndim))) for each in (x, y)]
    blocks = np.expand_dims(x, tuple(range(1, 2 * rank, 2))) * np.expand_dims(y, tuple(range(0, 2 * rank, 2)))
    return blocks.reshape(list(map(operator.mul, x.shape, y.shape)))


@RULES.new(np.cross)
def _cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    axes = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = map(np.moveaxis, _operands((1, 1), a, b), axes, (-1, -1))
    if holds(x.shape[-1] != 3) or holds(y.shape[-1] != 3):
        raise NoFormula("has a formula only for vectors of 3 elements")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(parts, -1), -1, axes[2])


@RULES.of(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any, /) -> Tensor:
    x, y = tensor_of(x1), tensor_of(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return products.outer(x, y)


RULES.new(np.linalg.cross)(lambda x1, x2, *, axis=-1: _cross(x1, x2, axis=axis))
RULES |= {
    np.linalg.matmul: lambda x1, x2: ufuncs.apply(np.matmul, x1, x2),
    np.linalg.tensordot: by_operator(products.tensordot, keeps_rank_0=True),
    np.einsum: _einsum,
    np.tensordot: by_operator(products.tensordot, keeps_rank_0=True),
    method("dot"): same_name("dot"),
}
