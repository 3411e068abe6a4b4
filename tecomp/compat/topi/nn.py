"""`ops.nn` under TVM's names."""

from __future__ import annotations

from typing import Any

from tecomp import ops
from tecomp.errors import ShapeError, public
from tecomp.lang.tensor import Tensor
from tecomp.ops.nn import log_softmax, relu, softmax
from tecomp.ops.nn.windows import as_pair
from tecomp.ops.operands import as_tensor, listed, one_of

__all__ = ["conv2d", "conv2d_nchw", "dense", "log_softmax", "pad", "relu", "softmax"]


@public
def dense(data: Any, weight: Any, bias: Any = None) -> Tensor:
    """`data @ weight.T + bias`.

    >>> tecomp.topi.nn.dense(te.placeholder((2, 3)), te.placeholder((4, 3))).shape
    (2, 4)
    """
    product = ops.matmul(data, weight, transpose_b=True)
    return product if bias is None else ops.add(product, bias)


@public
def pad(data: Any, pad_before: Any, pad_after: Any = None, pad_value: Any = 0) -> Tensor:
    """A constant border, with one width for each axis on each side. `pad_after` defaults to `pad_before`.

    >>> tecomp.topi.nn.pad(te.placeholder((2, 3)), [0, 1], [2, 1]).shape
    (4, 5)
    """
    x, before, after = as_tensor(data), listed(pad_before), listed(pad_before if pad_after is None else pad_after)
    if not len(before) == len(after) == x.ndim:
        raise ShapeError(f"pad: {x.name} has rank {x.ndim}, but the widths are {before} and {after}")
    return ops.pad(x, list(zip(before, after, strict=True)), constant_values=pad_value)


def _same_padding(filters: Tensor, dilation: Any) -> list[Any]:
    """Unlike PyTorch, TVM puts the larger half of an odd border first, and allows any stride."""
    if filters.ndim != 4:
        raise ShapeError(f"conv2d: {filters.name} must be (O, C, KH, KW), but has rank {filters.ndim}")
    steps = as_pair(dilation, "conv2d: dilation")
    reaches = [step * (size - 1) for step, size in zip(steps, filters.shape[2:], strict=True)]
    return [*[reach - reach // 2 for reach in reaches], *[reach // 2 for reach in reaches]]


@public
def conv2d(input: Any, filter: Any, strides: Any, padding: Any, dilation: Any, data_layout: str = "NCHW") -> Tensor:
    """`ops.nn.conv2d`. `padding` is one width, a pair, (top, left, bottom, right), "VALID" or "SAME".

    `conv2d_nchw` is the same.

    >>> tecomp.topi.nn.conv2d(te.placeholder((1, 3, 8, 8)), te.placeholder((4, 3, 3, 3)), 1, (0, 1, 2, 1), 1).shape
    (1, 4, 8, 8)
    """
    one_of(data_layout, ["NCHW"], "conv2d: data_layout")
    if isinstance(padding, str):
        valid = one_of(padding, ["VALID", "SAME"], "conv2d: padding") == "VALID"
        padding = 0 if valid else _same_padding(as_tensor(filter), dilation)
    if len(widths := listed(padding)) == 4:
        input, padding = pad(input, [0, 0, *widths[:2]], [0, 0, *widths[2:]]), 0
    return ops.nn.conv2d(input, filter, stride=strides, padding=padding, dilation=dilation)


conv2d_nchw = conv2d
