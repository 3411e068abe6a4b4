"""New arrays: filled ones, ranges, grids and special matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.functions.rules import (
    Rule,
    Table,
    as_array,
    bind,
    call,
    is_empty,
    weak_or_array,
)
from tecomp.frontends.python.functions.views import diagonal_of
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    Viewed,
    converted,
    fixed,
    size_of,
    tensor_of,
)
from tecomp.frontends.python.trees import flatten
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import creation, shapes
from tecomp.ops.operands import shape_argument, stage
from tecomp.ops.sizes import Size, simplified

RULES = Table()


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Fresh:
    value = tensor_of(fill_value) if dtype is None else converted(fill_value, dtypes.canonical(dtype))
    return Fresh(shapes.broadcast_to(value, size_of(shape)))


def _filled(value: int) -> Rule:
    return lambda shape, dtype=None, order="C": _full(shape, value, float if dtype is None else dtype)


def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Fresh:
    like = tensor_of(a)
    return _full(like.shape if shape is None else shape, fill_value, like.dtype if dtype is None else dtype)


def _filled_like(value: int) -> Rule:
    return lambda a, *args, **options: _full_like(a, value, *args, **options)


def _arange(*bounds: Any, **options: Any) -> Tensor:
    if any(isinstance(x, Array) and x.dtype.kind != "i" for x in (*bounds, *options.values())):
        raise NoFormula("has no formula for bounds that are arrays")
    bound = bind(creation.arange, bounds, options)
    bound.arguments.update({name: size_of(x) for name, x in bound.arguments.items()})
    return creation.arange(*bound.args, **bound.kwargs)


def _sizes(shape: Any, what: str) -> tuple[Size, ...]:
    return shape_argument(size_of(shape), f"{what}: a size")


def _by_diagonal(name: str, rows: Any, columns: Any, k: Any, dtype: Any, test: Callable[..., Any]) -> Tensor:
    *shape, offset = _sizes((rows, rows if columns is None else columns, k), name)
    return stage(name, shape, lambda i, j: test(j - i, offset).astype(dtypes.canonical(np.dtype(dtype))))


@RULES.of(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Tensor:
    return _by_diagonal("eye", N, M, k, dtype, operator.eq)


@RULES.of(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    return _by_diagonal("tri", N, M, k, dtype, operator.le)


@RULES.of(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    x, (offset,) = as_array(v), _sizes(k, "diag")
    if x.ndim == 2:
        return Viewed(x, lambda base: diagonal_of(base, offset), readonly=True)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    values = x.tensor
    size = simplified(values.shape[0] + te.maximum(offset, -offset))

    def formula(i: Any, j: Any) -> Any:
        place = i + te.minimum(offset, 0)
        on_it = te.all(j - i == offset, place >= 0, place < values.shape[0])
        return te.if_then_else(on_it, values(place), te.const(0, values.dtype))

    return stage("diag", (size, size), formula)


@RULES.new(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: Any = 0
) -> Any:
    """Each operation is a stage, so none fuses with another, and the bits are NumPy's. A histogram needs that."""
    (count,), endpoint = _sizes(num, "linspace"), bool(endpoint)
    kind = call(np.result_type, *map(weak_or_array, (start, stop)), 0.0)
    first, last = [as_array(converted(x, kind.name)) for x in (start, stop)]
    span, parts = last - first, te.maximum(count - endpoint, 1)
    step = span / parts
    index = stage("index", (count, *[1] * span.ndim), lambda i, *rest: i)
    steps = as_array(index).astype(kind)
    values = np.where(np.any(step == 0), steps / parts * span, steps * step) + first
    if endpoint:
        values = np.where(as_array(index) == parts, last, values)
    if dtype is not None:
        values = (np.floor(values) if np.issubdtype(dtype, np.integer) else values).astype(dtype)
    values = np.moveaxis(values, 0, axis)
    return (values, step if num > endpoint else math.nan) if retstep else values


@RULES.new(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None) -> Any:
    if not numbers.is_number(base):
        raise NoFormula("has a formula only for a base that is a Python number")
    values = np.power(base, linspace(start, stop, num, endpoint))
    return values if dtype is None else values.astype(dtype)


def _crossed(vectors: Sequence[Any], sparse: bool) -> list[Any]:
    """Each along an axis of its own."""
    axes = range(len(vectors))
    lines = [np.expand_dims(x, tuple([other for other in axes if other != axis])) for axis, x in enumerate(vectors)]
    return lines if sparse else [np.broadcast_to(line, tuple([x.size for x in vectors])) for line in lines]


@RULES.new(np.meshgrid)
def _meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> tuple[Any, ...]:
    if not copy or indexing not in ("xy", "ij"):
        raise NoFormula(f"has no formula with copy={copy} and indexing={indexing!r}")
    grids = _crossed([np.ravel(as_array(x)) for x in xi], bool(sparse))
    return tuple([np.swapaxes(x, 0, 1) if indexing == "xy" and len(xi) > 1 else x for x in grids])


@RULES.of(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    vectors = list(map(as_array, args))
    if any(x.ndim != 1 or is_empty(x) for x in vectors):
        raise NoFormula("has a formula only for vectors that are not empty")
    return tuple(_crossed([np.flatnonzero(x) if x.dtype == bool else x for x in vectors], sparse=True))


@RULES.new(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    vectors = [as_array(stage("indices", (size,), lambda i: i)) for size in _sizes(dimensions, "indices")]
    grids = _crossed([x.astype(dtype) for x in vectors], bool(sparse))
    return tuple(grids) if sparse else np.stack(grids)


def _grid(sparse: bool) -> Rule:
    """`np.mgrid[...]`, or `np.ogrid[...]`."""

    def rule(key: Any) -> Any:
        spans = key if isinstance(key, tuple) else (key,)
        bounds = [(0 if x.start is None else x.start, x.stop, 1 if x.step is None else x.step) for x in spans]
        kinds = {call(np.result_type, x).name for x in flatten(bounds)[0]}
        if not kinds <= {"int64", "float64", "complex128"}:
            raise NoFormula("has a formula only for bounds of 64 bits")
        lines = [_grid_line(*each).astype("int64" if kinds == {"int64"} else "float64") for each in bounds]
        grids = _crossed(lines, sparse)
        return lines[0] if spans is not key else tuple(grids) if sparse else np.stack(grids)

    return rule


def _grid_line(start: Any, stop: Any, step: Any) -> Any:
    """An imaginary step is a number of points."""
    if call(np.iscomplexobj, step):
        return linspace(start, stop, call(int, abs(step)))
    return as_array(call(np.arange, start, stop, step))


@RULES.of(np.fromfunction)
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return current().python.call(function, list(call(np.indices, shape, dtype)), kwargs)


@RULES.new(np.vander)
def _vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    values = as_array(x)
    if values.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    dtype = np.promote_types(values.dtype, int)
    powers = _indices([values.size if N is None else N], dtype)[0]
    return values.astype(dtype)[:, None] ** (powers if increasing else powers[::-1])


RULES.new(np.mgrid.__getitem__)(_grid(sparse=False))
RULES.new(np.ogrid.__getitem__)(_grid(sparse=True))
RULES |= {
    np.full: _full,
    np.full_like: _full_like,
    **{getattr(np, name): _filled(name == "ones") for name in ("zeros", "ones", "empty")},
    **{getattr(np, f"{name}_like"): _filled_like(name == "ones") for name in ("zeros", "ones", "empty")},
    np.ndarray: lambda shape, dtype=None, *, order="C": _filled(0)(shape, dtype),
    np.arange: _arange,
    np.diag_indices: lambda n, ndim=2: (call(np.arange, n),) * fixed(ndim),
    np.tril_indices: lambda n, k=0, m=None: np.nonzero(call(np.tri, n, m, k, bool)),
    np.triu_indices: lambda n, k=0, m=None: np.nonzero(~call(np.tri, n, m, k - 1, bool)),
    np.identity: lambda n, dtype=None: _eye(n, dtype=dtype),
}
