"""`ops.nn` under TVM's names."""

from __future__ import annotations

from typing import Any

from tecomp import ops
from tecomp.compat.topi.signatures import also_spelled
from tecomp.errors import ShapeError, public
from tecomp.ir import graph
from tecomp.lang.stages import as_name
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.nn import log_softmax, relu, softmax
from tecomp.ops.nn.windows import as_pair
from tecomp.ops.operands import as_tensor, listed, one_of

__all__ = ["conv2d", "conv2d_nchw", "conv2d_nhwc", "dense", "log_softmax", "pad", "relu", "softmax"]


def _as(dtype: Any, *operands: Any) -> list[Tensor]:
    """TVM casts the operands to `out_dtype`, and multiplies and sums in that."""
    return [ops.astype(x, dtype) if dtype else as_tensor(x) for x in operands]


@public
def dense(data: Any, weight: Any, bias: Any = None, out_dtype: Any = None) -> Tensor:
    """`data @ weight.T + bias`, computed in `out_dtype` if that is given.

    >>> tecomp.topi.nn.dense(te.placeholder((2, 3)), te.placeholder((4, 3))).shape
    (2, 4)
    """
    data, weight = _as(out_dtype, data, weight)
    product = ops.matmul(data, weight, transpose_b=True)
    return product if bias is None else ops.add(product, *_as(out_dtype, bias))


@public
def pad(
    data: Any, pad_before: Any, pad_after: Any = None, pad_value: Any = 0, name: str = "pad", attrs: Any = None
) -> Tensor:
    """A constant border, with one width for each axis on each side. `pad_after` defaults to `pad_before`.

    >>> tecomp.topi.nn.pad(te.placeholder((2, 3)), [0, 1], [2, 1]).shape
    (4, 5)
    """
    x, before, after = as_tensor(data), listed(pad_before), listed(pad_before if pad_after is None else pad_after)
    if not len(before) == len(after) == x.ndim:
        raise ShapeError(f"pad: {x.name} has rank {x.ndim}, but the widths are {before} and {after}")
    padded = ops.pad(x, list(zip(before, after, strict=True)), constant_values=pad_value).node.op
    assert isinstance(padded, graph.Compute)
    parts = padded.shape, padded.axes, padded.bodies, padded.location, padded.requires
    return wrap(graph.Compute(as_name(name), *parts).outputs[0])


def _same_padding(filters: Tensor, dilation: Any) -> list[Any]:
    """Unlike PyTorch, TVM puts the larger half of an odd border first, and allows any stride."""
    steps = as_pair(dilation, "conv2d: dilation")
    reaches = [step * (size - 1) for step, size in zip(steps, filters.shape[2:], strict=True)]
    return [*[reach - reach // 2 for reach in reaches], *[reach // 2 for reach in reaches]]


def _arranged(x: Tensor, layout: str, wanted: str) -> Tensor:
    if x.ndim != len(layout):
        raise ShapeError(f"conv2d: {x.name} has rank {x.ndim}, but its layout is {layout}")
    return x if layout == wanted else ops.transpose(x, [layout.index(letter) for letter in wanted])


@public
def conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    """`ops.nn.conv2d`. `padding` is one width, a pair, (top, left, bottom, right), "VALID" or "SAME".

    The filters are "OIHW" for "NCHW" images, and "HWIO" for "NHWC" and "HWCN" ones, or as `kernel_layout` says.

    >>> tecomp.topi.nn.conv2d(te.placeholder((1, 3, 8, 8)), te.placeholder((4, 3, 3, 3)), 1, (0, 1, 2, 1), 1).shape
    (1, 4, 8, 8)
    """
    one_of(data_layout, ["NCHW", "NHWC", "HWCN"], "conv2d: data_layout")
    kernel_layout = kernel_layout or ("OIHW" if data_layout == "NCHW" else "HWIO")
    one_of(kernel_layout, ["OIHW", "HWIO", "OHWI", "HWOI"], "conv2d: kernel_layout")
    images, filters = _as(out_dtype, input, filter)
    filters = _arranged(filters, kernel_layout, "OIHW")
    images = images if data_layout == "NCHW" else _arranged(images, data_layout, "NCHW")
    if isinstance(padding, str):
        valid = one_of(padding, ["VALID", "SAME"], "conv2d: padding") == "VALID"
        padding = 0 if valid else _same_padding(filters, dilation)
    if len(widths := listed(padding)) == 4:
        images, padding = pad(images, [0, 0, *widths[:2]], [0, 0, *widths[2:]]), 0
    result = ops.nn.conv2d(images, filters, stride=strides, padding=padding, dilation=dilation)
    return result if data_layout == "NCHW" else _arranged(result, "NCHW", data_layout)


@public
@also_spelled(Input="input", Filter="filter", stride="strides")
def conv2d_nchw(
    input: Any, filter: Any, strides: Any, padding: Any, dilation: Any, out_dtype: Any = None, data_layout: str = "NCHW"
) -> Tensor:
    """`conv2d` of (N, C, H, W) images and (O, C, KH, KW) filters.

    >>> tecomp.topi.nn.conv2d_nchw(te.placeholder((1, 3, 8, 8)), te.placeholder((4, 3, 3, 3)), 1, 0, 1).shape
    (1, 4, 6, 6)
    """
    if isinstance(out_dtype, str) and out_dtype == "NCHW":  # it takes the arguments of `conv2d` too
        out_dtype = None
    return conv2d(input, filter, strides, padding, dilation, data_layout, out_dtype=out_dtype)


@public
@also_spelled(Input="input", Filter="filter", stride="strides")
def conv2d_nhwc(
    input: Any, filter: Any, strides: Any, padding: Any, dilation: Any, out_dtype: Any = "float32"
) -> Tensor:
    """`conv2d` of (N, H, W, C) images and (KH, KW, C, O) filters, by default in float32.

    >>> tecomp.topi.nn.conv2d_nhwc(te.placeholder((1, 8, 8, 3)), te.placeholder((3, 3, 3, 4)), 1, 0, 1).shape
    (1, 6, 6, 4)
    """
    return conv2d(input, filter, strides, padding, dilation, "NHWC", out_dtype=out_dtype)
