"""Tensors made from numbers and arrays."""

from __future__ import annotations

from typing import Any

from tecomp.errors import DefinitionError, public
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.expr import Expr
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import astype
from tecomp.ops.joining import stack
from tecomp.ops.operands import as_tensor, is_scalar, shape_argument, stage, strong
from tecomp.ops.shapes import broadcast_to
from tecomp.ops.sizes import Needs, Size, is_number_argument, simplified
from tecomp.ops.slicing import count_steps


@public
def asarray(a: Any, dtype: Any = None) -> Tensor:
    """`a` as a tensor. An array becomes a hidden input, read afresh at every call.

    >>> ops.asarray(np.zeros((2, 3), "int8")).shape
    (2, 3)
    """
    if isinstance(a, int):
        return full((), a, dtype)
    if _holds_symbols(a):
        a = stack([asarray(item) for item in a])
    return as_tensor(a) if dtype is None else astype(as_tensor(a), dtype)


def _holds_symbols(a: Any) -> bool:
    return isinstance(a, list | tuple) and any(isinstance(item, Tensor | Expr) or _holds_symbols(item) for item in a)


@public
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """`fill_value` at every position.

    >>> ops.full((2, 3), 7).dtype
    'int64'
    """
    sizes = shape_argument(shape, "full: a size")
    if not is_scalar(fill_value):
        return broadcast_to(asarray(fill_value, dtype), sizes)
    value = strong(fill_value) if dtype is None else te.const(fill_value, dtype)
    return stage("full", sizes, lambda *i: value)


@public
def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """Zeros, float64 unless `dtype` says otherwise.

    >>> ops.zeros((te.var("n"), 3), "float32").shape
    (n, 3)
    """
    return full(shape, 0.0, dtype)


@public
def ones(shape: Any, dtype: Any = None) -> Tensor:
    """Ones, float64 unless `dtype` says otherwise.

    >>> ops.ones(3).dtype
    'float64'
    """
    return full(shape, 1.0, dtype)


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    x = as_tensor(a)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


@public
def zeros_like(a: Any, dtype: Any = None) -> Tensor:
    """Zeros with the shape and dtype of `a`.

    >>> ops.zeros_like(te.placeholder((2,), "int8")).dtype
    'int8'
    """
    return full_like(a, 0, dtype)


@public
def ones_like(a: Any, dtype: Any = None) -> Tensor:
    """Ones with the shape and dtype of `a`.

    >>> ops.ones_like(te.placeholder((2, 5))).shape
    (2, 5)
    """
    return full_like(a, 1, dtype)


@public
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Evenly spaced values in `[start, stop)`, or in `[0, start)` when there is no `stop`.

    >>> ops.arange(10, 0, -3).shape
    (4,)
    """
    given = [0, start] if stop is None else [start, stop]
    given.append(1 if step is None else step)
    kinds = {dtypes.kind(strong(value).dtype) if is_scalar(value) else "c" for value in given}
    if "c" in kinds:
        raise DefinitionError("arange: start, stop and step must be real numbers or scalar formulas")
    natural = "float64" if "f" in kinds else "int64"
    first, last, stride = [strong(value).astype(natural) for value in given]
    needs = Needs("arange")
    if natural == "int64":
        count = _integer_count(needs, *shape_argument([first, last, stride], "arange: a bound"))
    else:
        count = _real_count(needs, *given)
    return stage("arange", (count,), lambda i: (first + i * stride).astype(natural if dtype is None else dtype), needs)


def _integer_count(needs: Needs, start: Size, stop: Size, step: Size) -> Size:
    needs.that(step != 0, "the step is 0")
    # A variable that stands alone is a size, so the result has the very shape `(n,)`.
    is_size = isinstance(stop, Expr) and not stop.node.args and not is_number_argument(stop)
    return simplified(count_steps(start, stop, step), *[stop] * (is_size and isinstance(start, int) and start == 0))


def _real_count(needs: Needs, start: Any, stop: Any, step: Any) -> Size:
    start, stop, step = [x.astype("float64") if isinstance(x, Expr) else float(x) for x in (start, stop, step)]
    needs.that(step != 0, "the step is 0")
    steps = (stop - start) / step
    finite = abs(steps) < 2.0**62
    needs.that(finite, "the length is not finite")
    return simplified(te.if_then_else(finite, te.maximum(te.ceil(steps).astype("int64"), 0), 0))
