"""Softmax and the norms. ONNX defines some as functions, but by the mean of the squares, which loses digits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from tecomp import ops
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.operators.reductions import widened
from tecomp.frontends.onnx.operators.shapes import as_matrix
from tecomp.frontends.onnx.table import operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced, stage
from tecomp.ops.reductions import row_peak
from tecomp.ops.sizes import Needs, simplified


def _hardmax(x: Tensor, axis: int) -> Tensor:
    best = ops.argmax(x, axis)
    return stage("Hardmax", x.shape, lambda *i: best(*replaced(i, axis)) == i[axis])


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The greatest term, 1, is kept out of the sum, so that a logarithm near 0 has all its digits."""
    wide = widened(x)
    shifted = wide - ops.expand_dims(row_peak(wide, [axis]), axis)
    is_less, terms = shifted < 0, ops.exp(shifted)
    less, tied = [ops.sum(ops.where(is_less, *pair), axis, keepdims=True) for pair in ((terms, 0), (0, terms))]
    return ops.subtract(shifted, ops.log1p(less + (tied - 1)))


@operator("Softmax LogSoftmax Hardmax")
def softmax(node: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
    """Before opset 13, a row is everything from `axis` on."""
    function: Any = {"Softmax": ops.nn.softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}[node.name]
    along = node.axis(axis if axis is not None else 1 if node.opset < 13 else -1, x.ndim)
    if node.opset >= 13 or along == x.ndim - 1:
        result: Tensor = function(x, along)
        return result
    return ops.reshape(function(as_matrix(x, along), 1), x.shape)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance."""
    mean = ops.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, centred, ops.mean(centred * centred, axes, keepdims=True)


def _by_channel(node: Node, vector: Tensor, x: Tensor) -> Tensor:
    """One value for each entry of axis 1 of `x`, in a shape that broadcasts to it."""
    needs, channels = Needs(node.name), x.shape[1:2] or (1,)
    needs.equal_shapes(vector.shape, channels, f"{vector.name} must have a value for each channel")
    return widened(stage(vector.name, (*channels, *[1] * (x.ndim - 2)), lambda c, *_: vector(c), needs))


def _scaled(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return ops.add(x * _by_channel(node, scale, x), _by_channel(node, bias, x))


@operator("LayerNormalization")
def layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    mean, centred, variance = _moments(widened(x), range(node.axis(axis, x.ndim), x.ndim))
    inverse = 1 / ops.sqrt(variance + epsilon)
    y = centred * inverse * node.stretched(scale, x.shape)
    return [y if bias is None else y + node.stretched(bias, x.shape), mean, inverse]


@operator("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    _, centred, variance = _moments(widened(x), range(2, x.ndim))
    return _scaled(node, centred / ops.sqrt(variance + epsilon), scale, bias)


@operator("GroupNormalization")
def group_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21, the scale and the bias have a value for each group."""
    node.check(x.ndim > 1 and num_groups > 0, "there must be an axis of channels, and a group or more")
    groups = ops.reshape(widened(x), (x.shape[0], num_groups, simplified(x.shape[1] // num_groups), *x.shape[2:]))
    _, centred, variance = _moments(groups, range(2, groups.ndim))
    y = centred / ops.sqrt(variance + epsilon)
    if node.opset < 21:
        return ops.reshape(_scaled(node, y, scale, bias), x.shape)
    return _scaled(node, ops.reshape(y, x.shape), scale, bias)


@operator("BatchNormalization")
def batch_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Tensor]:
    centre, spread, running = _by_channel(node, mean, x), _by_channel(node, variance, x), []
    if training_mode:
        centre, _, spread = _moments(widened(x), [axis for axis in range(x.ndim) if axis != 1])
        running = [
            old * momentum + ops.ravel(new) * (1 - momentum) for old, new in ((mean, centre), (variance, spread))
        ]
    gain = _by_channel(node, scale, x) / ops.sqrt(spread + epsilon)
    return [(widened(x) - centre) * gain + _by_channel(node, bias, x), *running]


@operator("LpNormalization")
def lp_norm(node: Node, x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    x = widened(x)
    norm = ops.sum(ops.abs(x), axis, keepdims=True) if p == 1 else ops.sqrt(ops.sum(x * x, axis, keepdims=True))
    return ops.where(ops.equal(norm, 0), 0, x / norm)


@operator("LRN")
def local_response_norm(
    node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    node.check(x.ndim > 1 and size > 0, "there must be an axis of channels, and a positive size")
    wide, k = widened(x), te.reduce_axis((0, size), name="k")
    squares = ops.pad(wide * wide, replaced([(0, 0)] * x.ndim, 1, ((size - 1) // 2, size // 2)))
    sums = stage("sum", x.shape, lambda *i: te.sum(squares(*replaced(i, 1, i[1] + k)), axis=k))
    return ops.divide(wide, (bias + alpha / size * sums) ** beta)
