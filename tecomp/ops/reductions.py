"""Reductions over axes, and cumulative sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.errors import public
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import astype, mapped
from tecomp.ops.operands import as_axes, as_axis, as_flag, as_tensor, scalar_argument, stage
from tecomp.ops.precision import inexact, summed, working
from tecomp.ops.shapes import expand_dims, ravel, reshape
from tecomp.ops.sizes import Needs, product, show, simplified

CANCELLING_TAG = "tecomp.cancels"  # marks a stage that gradients take for a constant


def reduced(
    name: str, reducer: Callable[..., Any], x: Tensor, axes: Sequence[int], needs: Needs | None = None, tag: str = ""
) -> Tensor:
    """`reducer` over `axes` of `x`, which the result does not have."""
    inner = {axis: te.reduce_axis((0, x.shape[axis]), name=f"r{axis}") for axis in sorted(axes)}

    def formula(*i: Any) -> Any:
        outer = iter(i)
        value = x(*[inner[axis] if axis in inner else next(outer) for axis in range(x.ndim)])
        return reducer(value, axis=list(inner.values())) if inner else value

    return stage(name, [size for axis, size in enumerate(x.shape) if axis not in inner], formula, needs, tag)


def row_peak(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The maximum to subtract before `exp`. It cancels, so gradients may take it for a constant."""
    return reduced("max", te.max, x, axes, tag=CANCELLING_TAG)


@public
def stop_gradient(x: Any) -> Tensor:
    """The same values, which gradients take for constants.

    >>> tecomp.grad(lambda x: (x * ops.stop_gradient(x)).sum())(np.array([1.0, 2.0]))
    array([1., 2.])
    """
    tensor = as_tensor(x)
    return stage("stop_gradient", tensor.shape, lambda *i: tensor(*i), tag=CANCELLING_TAG)


def _kept(result: Tensor, axes: Sequence[int], keepdims: Any) -> Tensor:
    return expand_dims(result, axes) if as_flag(keepdims, "keepdims") and axes else result


def _operand(name: str, a: Any, axis: Any) -> tuple[Tensor, tuple[int, ...]]:
    x = as_tensor(a)
    return x, as_axes(axis, x.ndim, name)


def _not_empty(name: str, x: Tensor, axes: Sequence[int]) -> Needs:
    needs = Needs(name)
    for axis in axes:
        needs.that(x.shape[axis] > 0, f"axis {axis} of {x.name}, whose shape is {show(x.shape)}, is empty")
    return needs


def _widened(x: Tensor, dtype: str) -> Tensor:
    return astype(astype(x, dtype), working(dtype))


def _accumulated(name: str, reducer: Callable[..., Any], a: Any, axis: Any, dtype: Any, keepdims: Any) -> Tensor:
    x, axes = _operand(name, a, axis)
    wanted = summed(x.dtype) if dtype is None else dtypes.canonical(dtype)
    return _kept(astype(reduced(name, reducer, _widened(x, wanted), axes), wanted), axes, keepdims)


@public
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum over some axes, or over all. Bools and integers widen to 64 bits.

    >>> ops.sum(te.placeholder((2, 3), "int32"), axis=0).dtype
    'int64'
    """
    return _accumulated("sum", te.sum, a, axis, dtype, keepdims)


@public
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product over some axes, or over all. Bools and integers widen to 64 bits.

    >>> ops.prod(te.placeholder((2, 3)), axis=-1, keepdims=True).shape
    (2, 1)
    """
    return _accumulated("prod", te.prod, a, axis, dtype, keepdims)


def _average(name: str, x: Tensor, axes: Sequence[int], ddof: Any = 0) -> Tensor:
    count = product([x.shape[axis] for axis in axes])
    divisor = count if isinstance(ddof, int) and ddof == 0 else te.maximum(count - ddof, 0)
    return mapped(name, lambda total: total / divisor, reduced("sum", te.sum, x, axes))


@public
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The mean over some axes, or over all. That of integers is float64.

    >>> ops.mean(te.placeholder((2, 3), "uint8")).dtype
    'float64'
    """
    x, axes = _operand("mean", a, axis)
    wanted = inexact(x.dtype) if dtype is None else dtypes.canonical(dtype)
    return _kept(astype(_average("mean", _widened(x, wanted), axes), wanted), axes, keepdims)


def _spread(name: str, a: Any, axis: Any, dtype: Any, ddof: Any, keepdims: Any) -> Tensor:
    x, axes = _operand(name, a, axis)
    wanted = inexact(x.dtype if dtype is None else dtypes.canonical(dtype))
    x = astype(x, x.dtype if dtypes.is_complex(x.dtype) else working(wanted))
    deviation = mapped("deviation", lambda value, centre: value - centre, x, mean(x, axes, keepdims=True))
    squares = mapped("square", lambda value: te.real(value * te.conj(value)), deviation)
    result = _average("var", squares, axes, scalar_argument(ddof, f"{name}: ddof"))
    if name == "std":
        # The branch gives equal values the gradient 0, where the root's derivative is infinite.
        result = mapped(name, lambda value: te.if_then_else(value == 0, 0, te.sqrt(value)), result)
    return _kept(astype(result, dtypes.component(wanted) if dtype is None else dtype), axes, keepdims)


@public
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """The variance, in two passes: the squared deviations from the mean, over their count less `ddof`.

    >>> ops.var(te.placeholder((2, 3), "complex64"), axis=1).dtype
    'float32'
    """
    return _spread("var", a, axis, dtype, ddof, keepdims)


@public
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`.

    >>> ops.std(te.placeholder((2, 3)), axis=0, ddof=1).shape
    (3,)
    """
    return _spread("std", a, axis, dtype, ddof, keepdims)


def _extreme(name: str, reducer: Callable[..., Any], a: Any, axis: Any, keepdims: Any) -> Tensor:
    x, axes = _operand(name, a, axis)
    return _kept(reduced(name, reducer, x, axes, _not_empty(name, x, axes)), axes, keepdims)


@public
def min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one. An empty axis is an error.

    >>> ops.min(te.placeholder((2, 3, 4)), axis=(0, 2)).shape
    (3,)
    """
    return _extreme("min", te.min, a, axis, keepdims)


@public
def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. An empty axis is an error.

    >>> ops.max(te.placeholder((2, 3)), axis=-1, keepdims=True).shape
    (2, 1)
    """
    return _extreme("max", te.max, a, axis, keepdims)


def _position(name: str, reducer: Callable[..., Any], a: Any, axis: Any, keepdims: Any) -> Tensor:
    x = as_tensor(a)
    if axis is not None:
        return _extreme(name, reducer, x, as_axis(axis, x.ndim, name), keepdims)
    return _kept(_extreme(name, reducer, ravel(x), 0, False), range(x.ndim), keepdims)


@public
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN or else the first minimum, along one axis or in the flattened tensor.

    >>> ops.argmin(te.placeholder((2, 3)), axis=1).dtype
    'int64'
    """
    return _position("argmin", te.argmin, a, axis, keepdims)


@public
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN or else the first maximum, along one axis or in the flattened tensor.

    >>> ops.argmax(te.placeholder((2, 3))).shape
    ()
    """
    return _position("argmax", te.argmax, a, axis, keepdims)


@public
def any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero.

    >>> ops.any(te.placeholder((2, 3)), axis=0).dtype
    'bool'
    """
    x, axes = _operand("any", a, axis)
    return _kept(reduced("any", te.max, astype(x, "bool"), axes), axes, keepdims)


@public
def all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero.

    >>> ops.all(te.placeholder((2, 3)) > 0).shape
    ()
    """
    x, axes = _operand("all", a, axis)
    return _kept(reduced("all", te.min, astype(x, "bool"), axes), axes, keepdims)


@public
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(a)))`, with no overflow on the way.

    >>> ops.logsumexp(te.placeholder((2, 3)), axis=-1).shape
    (2,)
    """
    x, axes = _operand("logsumexp", a, axis)
    wanted = inexact(x.dtype)
    x = astype(x, working(wanted))
    peak = row_peak(astype(x, dtypes.component(x.dtype)), axes)
    shift = mapped("shift", lambda value: te.if_then_else(te.isfinite(value), value, 0.0), peak)
    terms = mapped("exp", lambda value, by: te.exp(value - by), x, _kept(shift, axes, True))
    result = mapped("logsumexp", lambda total, by: te.log(total) + by, reduced("sum", te.sum, terms, axes), shift)
    return _kept(astype(result, wanted), axes, keepdims)


@public
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running sums along one axis, or along the flattened tensor. Bools and integers widen to 64 bits.

    >>> ops.cumsum(te.placeholder((2, 3))).shape
    (6,)
    """
    x = as_tensor(a)
    x = reshape(x, 1) if x.ndim == 0 else ravel(x) if axis is None else x
    along = as_axis(0 if axis is None else axis, x.ndim, "cumsum")
    wanted = summed(x.dtype) if dtype is None else dtypes.canonical(dtype)
    x = _widened(x, wanted)
    others = x.shape[:along] + x.shape[along + 1 :]
    state = te.placeholder((simplified(x.shape[along] + 1), *others), x.dtype, name="partial_sum")
    nothing = te.const(complex(-0.0, -0.0) if dtypes.is_complex(x.dtype) else -0.0)  # which changes no sum
    first = stage("first", (1, *others), lambda t, *i: nothing.astype(x.dtype))
    later = stage("later", state.shape, lambda t, *i: state(t - 1, *i) + x(*i[:along], t - 1, *i[along:]))
    sums = te.scan(first, later, state, name="cumsum")
    return stage("cumsum", x.shape, lambda *i: sums(i[along] + 1, *i[:along], *i[along + 1 :]).astype(wanted))
