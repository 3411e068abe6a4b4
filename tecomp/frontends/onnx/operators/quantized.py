"""Operators on integers that stand for reals: `real = (integer - zero_point) * scale`."""

from __future__ import annotations

from tecomp import ops
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.operators.products import matmul
from tecomp.frontends.onnx.operators.reductions import widened
from tecomp.frontends.onnx.operators.windows import AutoPad, Integers, filter_sizes, window_of
from tecomp.frontends.onnx.reading import dtype_of
from tecomp.frontends.onnx.table import operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.nn.windows import convolution
from tecomp.ops.operands import replaced, stage
from tecomp.ops.sizes import Needs, product


def _spread(node: Node, parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, for the whole of `x`, for each entry of `axis` or for each block along it."""
    if not block_size and node.holds(product(parameter.shape) == 1, usually=False):
        return node.scalar(parameter)
    along, needs = node.axis(axis, x.ndim), Needs(node.name)
    if not block_size:
        needs.equal_shapes(parameter.shape, [x.shape[along]], f"{parameter.name} must have a value for each entry")
        return stage(parameter.name, x.shape, lambda *i: parameter(i[along]), needs)
    blocks = replaced(x.shape, along, (x.shape[along] + block_size - 1) // block_size)
    needs.equal_shapes(parameter.shape, blocks, f"{parameter.name} must have a value for each block")
    return stage(parameter.name, x.shape, lambda *i: parameter(*replaced(i, along, i[along] // block_size)), needs)


def _less(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """In int32. Bytes are subtracted in int16, so that weights are stored narrow, and products are known to be."""
    wide = ops.astype(x, "int16" if x.dtype in ("int8", "uint8") else "int32")
    return ops.astype(x if zero_point is None else wide - zero_point, "int32")


def _centred(node: Node, x: Tensor, zero_point: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    return _less(x, None if zero_point is None else _spread(node, zero_point, x, axis, block_size))


def _rounded(node: Node, steps: Tensor, zero_point: Tensor) -> Tensor:
    """The cast saturates."""
    return node.map(lambda step, zero: (te.round(step) + zero).astype(zero_point.dtype), widened(steps), zero_point)


@operator("QuantizeLinear")
def quantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(precision) if precision else scale.dtype
    steps = ops.astype(x, dtype) / ops.astype(_spread(node, scale, x, axis, block_size), dtype)
    if zero_point is None:
        return _rounded(node, steps, ops.zeros((), dtype_of(output_dtype) if output_dtype else "uint8"))
    return _rounded(node, steps, _spread(node, zero_point, x, axis, block_size))


@operator("DequantizeLinear")
def dequantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = ops.astype(_centred(node, x, zero_point, axis, block_size), "float32")
    return ops.multiply(steps, _spread(node, scale, x, axis, block_size))


@operator("DynamicQuantizeLinear")
def quantize_dynamically(node: Node, x: Tensor) -> list[Tensor]:
    """ONNX's function divides by 0 where `x` is all zeros. The scale is 1 there."""
    low, high = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero_point = _rounded(node, -low / scale, ops.zeros((), "uint8"))
    return [_rounded(node, x / scale, zero_point), scale, zero_point]


def _by_row(parameter: Tensor) -> Tensor:
    """A vector for the left operand of a product has a value for each row."""
    return ops.expand_dims(parameter, 1) if parameter.ndim == 1 else parameter


@operator("MatMulInteger")
def integer_matmul(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    left = _less(a, None if a_zero is None else node.stretched(_by_row(a_zero) if a.ndim > 1 else a_zero, a.shape))
    return matmul(node, left, _less(b, None if b_zero is None else node.stretched(b_zero, b.shape)))


@operator("QLinearMatMul")
def quantized_matmul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sums = integer_matmul(node, a, b, a_zero, b_zero)
    scales = [_by_row(a_scale) if a.ndim > 1 else a_scale, b_scale, node.scalar(y_scale)]
    gain = node.map(lambda left, right, result: left * right / result, *map(widened, scales))
    return _rounded(node, ops.astype(sums, "float32") * node.stretched(gain, sums.shape), node.scalar(y_zero))


@operator("ConvInteger")
def integer_conv(
    node: Node,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    window = window_of(node, x.shape[2:], filter_sizes(node, w, kernel_shape), strides, dilations, pads, auto_pad)
    return convolution(
        Needs(node.name), _centred(node, x, x_zero, 1), _centred(node, w, w_zero, 0), None, window, group
    )


@operator("QLinearConv")
def quantized_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Tensor:
    window = window_of(node, x.shape[2:], filter_sizes(node, w, kernel_shape), strides, dilations, pads, auto_pad)
    sums = convolution(
        Needs(node.name), _centred(node, x, x_zero, 1), _centred(node, w, w_zero, 0), bias, window, group
    )
    gain = node.scalar(x_scale) * _spread(node, w_scale, sums, 1) / node.scalar(y_scale)
    return _rounded(node, ops.astype(sums, "float32") * gain, node.scalar(y_zero))
