"""`np.linalg`: norms, powers, and the systems that are small enough to beat LAPACK on."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tecomp.frontends.python.functions.rules import (
    Table,
    as_array,
    axes_of,
    call,
    differ,
    forbid,
    holds,
)
from tecomp.frontends.python.functions.views import diagonal_of
from tecomp.frontends.python.operands import (
    NoFormula,
    fixed,
    size_of,
    tensor_of,
)
from tecomp.ir import dtypes
from tecomp.lang.tensor import Tensor
from tecomp.ops import (
    elementwise,
    elimination,
    joining,
    shapes,
)
from tecomp.ops.operands import stage
from tecomp.ops.precision import inexact, promoted
from tecomp.ops.sizes import Needs

RULES = Table()

_MOST_ROWS = 16  # past which LAPACK's blocks gain more than its calls cost


def _magnitudes(x: Any) -> Any:
    array = as_array(x)
    return array if array.dtype.kind in "fc" else array.astype(float)


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order is None or order == 2:
        return np.sqrt((x * x.conj()).real.sum(axes))
    if order in (math.inf, -math.inf):
        return abs(x).max(axes, initial=0) if order > 0 else abs(x).min(axes)
    if order == 0:
        return (x != 0).sum(axes).astype(x.real.dtype)
    return abs(x).sum(axes) if order == 1 else ((abs(x) ** order).sum(axes) ** (1 / order)).astype(x.real.dtype)


def _matrix_norm(x: Any, order: Any, rows: int, columns: int) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, (rows, columns))
    if order not in (1, -1, math.inf, -math.inf):
        raise NoFormula(f"has no formula for matrices with ord={order!r}")
    sums = abs(x).sum(rows if abs(order) == 1 else columns, keepdims=True)
    return sums.max((rows, columns), initial=0) if order > 0 else sums.min((rows, columns))


def _kept(result: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    return np.expand_dims(result, axes) if keepdims and axes else result


@RULES.new(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array, order = _magnitudes(x), fixed(ord)
    axes = axes_of(axis, array.ndim)
    if len(axes) == 2:
        return _kept(_matrix_norm(array, order, *axes), axes, keepdims)
    if isinstance(order, str) or (len(axes) != 1 and not (axis is None and order is None)):
        raise ValueError("this order of a norm does not fit this number of axes")
    return _kept(_vector_norm(array, order, axes), axes, keepdims)


@RULES.new(np.linalg.vector_norm)
def _norm_of_vectors(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    array = _magnitudes(x)
    axes = axes_of(axis, array.ndim)
    return _kept(_vector_norm(array, fixed(ord), axes), axes, keepdims)


def _square(a: Any) -> Any:
    x = as_array(a)
    forbid(
        x.ndim < 2 or differ(x.shape[-1:], x.shape[-2:-1]),
        np.linalg.LinAlgError,
        "the last 2 dimensions must be square",
    )
    return x


def _small(a: Any, *others: Any) -> tuple[Tensor, str]:
    """The matrices, in double precision as NumPy computes; and the dtype of the result."""
    x = _square(a)
    tensors = [elementwise.astype(each, inexact(each.dtype)) for each in map(tensor_of, (x, *others))]
    if any(dtypes.is_half(each.dtype) for each in tensors):
        raise NoFormula("has no formula for floats of 16 bits")
    if holds(x.shape[-1] == 0) or holds(x.shape[-1] > _MOST_ROWS):
        raise NoFormula(f"has a formula only for matrices of 1 to {_MOST_ROWS} rows")
    dtype, size = promoted(*tensors), _fixed_if_tiny(x.shape[-1])
    matrices = shapes.broadcast_to(x.tensor, (*x.tensor.shape[:-2], size, size))
    return elementwise.astype(matrices, dtypes.widest(dtype)), dtype


def _fixed_if_tiny(size: Any) -> Any:
    return fixed(size) if holds(size <= elimination.MOST_UNROLLED) else size_of(size)


def _batch_last(x: Tensor) -> Tensor:
    return shapes.transpose(x, [-2, -1, *range(x.ndim - 2)])


def _batch_first(x: Tensor) -> Tensor:
    return shapes.transpose(x, [*range(2, x.ndim), 0, 1])


def _solved(matrices: Tensor, sides: Tensor, dtype: str) -> Tensor:
    batch, size = Needs("solve").broadcast(matrices.shape[:-2], sides.shape[:-2]), matrices.shape[-1]
    parts = [_batch_last(shapes.broadcast_to(x, (*batch, *x.shape[-2:]))) for x in (matrices, sides)]
    reduced, pivots = elimination.eliminated(elementwise.astype(joining.concatenate(parts, 1), matrices.dtype))
    forbid(pivots == 0, np.linalg.LinAlgError, "Singular matrix")
    solution = stage("solve", parts[1].shape, lambda i, j, *b: reduced(i, size + j, *b).astype(dtype))
    return _batch_first(solution)


@RULES.of(np.linalg.solve)
def _solve(a: Any, b: Any) -> Tensor:
    (matrices, dtype), sides = _small(a, b), tensor_of(b)
    if not sides.ndim:
        raise ValueError("solve: the right side has rank 0")
    return _solved(matrices, sides, dtype) if sides.ndim > 1 else _solved(matrices, sides[:, None], dtype)[..., 0]


@RULES.of(np.linalg.inv)
def _inv(a: Any) -> Tensor:
    matrices, dtype = _small(a)
    return _solved(matrices, stage("identity", matrices.shape[-2:], lambda i, j: i == j), dtype)


def _pivots(a: Any) -> tuple[Any, str]:
    matrices, dtype = _small(a)
    return as_array(elimination.eliminated(_batch_last(matrices))[1]), dtype


@RULES.new(np.linalg.det)
def _det(a: Any) -> Any:
    pivots, dtype = _pivots(a)
    return (pivots.prod(0) + 0.0).astype(dtype)  # a singular matrix has no -0.0


@RULES.new(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    pivots, dtype = _pivots(a)
    sign, logarithm = np.sign(pivots).prod(0) + 0.0, np.log(abs(pivots)).sum(0)
    return type(np.linalg.slogdet([[1]]))(sign.astype(dtype), logarithm.astype(dtypes.component(dtype)))


@RULES.of(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: Any = False) -> Tensor:
    matrices, dtype = _small(a)
    factors = elimination.cholesky(_batch_last(shapes.swapaxes(matrices, -1, -2) if upper else matrices))
    forbid(diagonal_of(factors) == 0, np.linalg.LinAlgError, "Matrix is not positive definite")
    result = elementwise.astype(_batch_first(factors), dtype)
    return shapes.swapaxes(result, -1, -2) if upper else result


@RULES.of(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    x, count = _square(a), operator.index(n)
    if count == 0:
        return np.broadcast_to(call(np.eye, x.shape[-1], dtype=x.dtype), x.shape).copy()
    base = np.linalg.inv(x) if count < 0 else x
    result = base
    for bit in f"{abs(count):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


RULES.new(np.linalg.matrix_norm)(lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims))
