"""Layers that normalize along one axis. Each is a chain of plain stages, which the scheduler fuses row by row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tecomp.errors import DefinitionError, public
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import astype, mapped
from tecomp.ops.operands import as_axis, as_flag, as_tensor, element, replaced, scalar_argument, stage
from tecomp.ops.precision import real_float, working
from tecomp.ops.products import matrix_product
from tecomp.ops.reductions import reduced, row_peak
from tecomp.ops.sizes import Needs, product, proved, show, simplified

IGNORED_LABEL = -100  # PyTorch's


def _by_row(name: str, function: Callable[..., Any], x: Tensor, axis: int, *statistics: Tensor) -> Tensor:
    """`function` of each element of `x` and of its row's `statistics`, which lack `axis`."""
    return stage(name, x.shape, lambda *i: function(x(*i), *[value(*replaced(i, axis)) for value in statistics]))


def _exponentials(x: Tensor, axis: int, peak: Tensor) -> tuple[Tensor, Tensor]:
    """`exp(x - peak)` and its sums."""
    terms = _by_row("exp", lambda value, top: te.exp(value - top), x, axis, peak)
    return terms, reduced("sum", te.sum, terms, [axis])


def _rows(name: str, a: Any, axis: Any) -> tuple[Tensor, int, str]:
    """The operand in its working dtype, the axis, and the result's dtype."""
    x = as_tensor(a)
    dtype = real_float(name, x)
    return astype(x, working(dtype)), as_axis(axis, x.ndim, name), dtype


@public
def softmax(x: Any, axis: int = -1) -> Tensor:
    """`exp(x)` over its sum along `axis`, with no overflow on the way.

    >>> ops.nn.softmax(te.placeholder((2, 3))).shape
    (2, 3)
    """
    wide, along, dtype = _rows("softmax", x, axis)
    terms, totals = _exponentials(wide, along, row_peak(wide, [along]))
    return _by_row("softmax", lambda term, total: (term / total).astype(dtype), terms, along, totals)


def _log_normalizer(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`logsumexp` in two parts, the maximum and the rest, which large values would swamp if they were added."""
    peak = row_peak(x, [axis])
    return peak, mapped("log", te.log, _exponentials(x, axis, peak)[1])


@public
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, accurate where that underflows.

    >>> ops.nn.log_softmax(te.placeholder((2, 3), "float16"), axis=0).dtype
    'float16'
    """
    wide, along, dtype = _rows("log_softmax", x, axis)
    parts = _log_normalizer(wide, along)
    return _by_row("log_softmax", lambda value, top, rest: (value - top - rest).astype(dtype), wide, along, *parts)


@public
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Tensor:
    """Each row of the last axis brought to mean 0 and variance 1, then times `weight`, plus `bias`.

    >>> ops.nn.layer_norm(te.placeholder((2, 3)), te.placeholder((3,)), te.placeholder((3,))).shape
    (2, 3)
    """
    tensor, needs = as_tensor(x), Needs("layer_norm")
    along, epsilon = as_axis(-1, tensor.ndim, needs.name), scalar_argument(eps, "layer_norm: eps")
    count = tensor.shape[along]
    given = {name: as_tensor(value) for name, value in (("weight", weight), ("bias", bias)) if value is not None}
    for name, vector in given.items():
        needs.equal_shapes(vector.shape, (count,), f"{name} must match the last axis of {tensor.name}")
    dtype = real_float(needs.name, tensor, *given.values())
    wide = astype(tensor, working(dtype))
    sums = reduced("sum", te.sum, wide, [along])
    centred = _by_row("centred", lambda value, total: value - total / count, wide, along, sums)
    squares = reduced("squares", lambda value, axis: te.sum(value * value, axis=axis), centred, [along])

    def formula(*i: Any) -> Any:
        value = centred(*i) / te.sqrt(squares(*i[:-1]) / count + epsilon)
        if "weight" in given:
            value *= given["weight"](i[-1])
        return (value + given["bias"](i[-1]) if "bias" in given else value).astype(dtype)

    return stage(needs.name, tensor.shape, formula, needs)


def masked_logits(scores: Tensor, scale: Any, mask: Tensor | None, causal: bool) -> Tensor:
    needs, shape = Needs("attention"), scores.shape
    if mask is not None:
        if dtypes.kind(mask.dtype) not in "bf":
            raise DefinitionError(f"attention: the mask must be bool or float, but {mask.name} is {mask.dtype}")
        needs.stretch_shape(mask.shape, shape, f"the mask of shape {show(mask.shape)} must broadcast to {show(shape)}")

    def formula(*i: Any) -> Any:
        value, allowed = scores(*i) * scale, [i[-1] <= i[-2]] if causal else []
        if mask is not None and mask.dtype == "bool":
            allowed.append(element(mask, i, shape))
        elif mask is not None:
            value += element(mask, i, shape).astype(scores.dtype)
        return (te.if_then_else(te.all(*allowed), value, -math.inf) if allowed else value).astype(scores.dtype)

    return stage("logits", shape, formula, needs)


class Attended(NamedTuple):
    result: Tensor
    peak: Tensor  # what was subtracted from each row of logits
    totals: Tensor  # of each row's exponentials


def attended(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool, scale: Any) -> Attended:
    dtype = real_float("attention", queries, keys, values)
    scores = matrix_product(Needs("attention.scores"), queries, keys, (False, True), working(dtype))
    logits = masked_logits(scores, scale, mask, causal)
    along = logits.ndim - 1
    peak = row_peak(logits, [along])
    may_see_none = mask is not None or not proved(logits.shape[along] > 0)
    if mask is not None:
        peak = mapped("shift", lambda top: te.if_then_else(top == -math.inf, 0.0, top), peak)
    weights, totals = _exponentials(logits, along, peak)
    blend = matrix_product(Needs("attention.blend"), weights, values, (False, False), working(dtype))

    def formula(*i: Any) -> Any:
        total = element(totals, i[:-1], blend.shape[:-1])
        return (blend(*i) / (te.if_then_else(total == 0, 1.0, total) if may_see_none else total)).astype(dtype)

    return Attended(stage("attention", blend.shape, formula), peak, totals)


@public
def attention(q: Any, k: Any, v: Any, *, mask: Any = None, causal: bool = False, scale: Any = None) -> Tensor:
    """`softmax(q @ k.T * scale + mask) @ v` over the last two axes; `scale` defaults to `1 / sqrt(q.shape[-1])`.

    A bool `mask` is true where a query may see a key. With `causal`, query `i` sees keys `0` to `i`. A query
    that sees no key gives zeros.

    >>> q, k, v = te.placeholder((8, 5, 16)), te.placeholder((8, 7, 16)), te.placeholder((8, 7, 4))
    >>> ops.nn.attention(q, k, v, causal=True).shape
    (8, 5, 4)
    """
    queries, keys, values, needs = as_tensor(q), as_tensor(k), as_tensor(v), Needs("attention")
    for x in (queries, keys, values):
        needs.that(x.ndim >= 2, f"{x.name} of shape {show(x.shape)} must have rank 2 or more")
    if scale is None:
        scale = 1 / te.sqrt(simplified(te.maximum(queries.shape[-1], 1)))
    visible = None if mask is None else as_tensor(mask)
    options = as_flag(causal, "attention: causal"), scalar_argument(scale, "attention: scale")
    return attended(queries, keys, values, visible, *options).result


@public
def cross_entropy(logits: Any, labels: Any) -> Tensor:
    """The mean loss of `logits`, whose classes lie along axis 1, or axis 0 of a vector.

    `labels` are class numbers, of which -100 is left out, or else probabilities with the shape of `logits`.

    >>> ops.nn.cross_entropy(te.placeholder((32, 10)), te.placeholder((32,), "int64")).shape
    ()
    """
    x, y, needs = as_tensor(logits), as_tensor(labels), Needs("cross_entropy")
    x, along, dtype = _rows(needs.name, x, int(x.ndim > 1))
    rows = replaced(x.shape, along)
    if dtypes.is_float(y.dtype):
        needs.equal_shapes(y.shape, x.shape, "probabilities must have the shape of the logits")
        logs = log_softmax(x, along)
        losses = stage("loss", x.shape, lambda *i: -logs(*i) * y(*i).astype(x.dtype), needs)
        return mapped(needs.name, lambda total: (total / product(rows)).astype(dtype), _total(losses))
    if not dtypes.is_integer(y.dtype):
        raise DefinitionError(f"cross_entropy: labels must be integers or floats, but {y.name} is {y.dtype}")
    needs.equal_shapes(y.shape, rows, "labels must have the shape of the logits, less the axis of classes")
    peak, rest = _log_normalizer(x, along)

    def loss(*i: Any) -> Any:
        picked = x(*i[:along], y(*i), *i[along:])
        return te.if_then_else(y(*i) != IGNORED_LABEL, peak(*i) - picked + rest(*i), 0.0)

    counted = stage("counted", rows, lambda *i: (y(*i) != IGNORED_LABEL).astype("int64"))
    totals = _total(stage("loss", rows, loss, needs)), _total(counted)
    return mapped(needs.name, lambda total, count: (total / count.astype(x.dtype)).astype(dtype), *totals)


def _total(x: Tensor) -> Tensor:
    return reduced("sum", te.sum, x, range(x.ndim))
