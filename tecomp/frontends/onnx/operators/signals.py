"""Fourier transforms, as products with a table of sines. ONNX writes a complex number as a last axis of two reals."""

from __future__ import annotations

import math
from typing import Any

from tecomp import ops
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.operators.reductions import widened
from tecomp.frontends.onnx.table import operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import replaced, stage
from tecomp.ops.sizes import Needs, Size, simplified


def _transform(node: Node, x: Tensor, along: int, length: Size, inverse: bool, onesided: bool) -> Tensor:
    """Of `length` points along an axis, which is cut or filled with zeros. The one-sided inverse is real."""
    parts, half, to_real = node.integer(x.shape[-1]), simplified(length // 2 + 1), inverse and onesided
    node.check(parts in (1, 2), "the last axis must hold a real number, or the two parts of a complex one")
    used = simplified(te.minimum(x.shape[along], half if to_real else length))
    count, period, x = half if onesided and not inverse else length, te.maximum(length, 1), widened(x)

    def entry(j: Any, source: Any, k: Any, part: Any) -> Any:
        angle = (j * k % period).astype("float64") / period * (2 * math.pi if inverse else -2 * math.pi)
        value = te.if_then_else(source == part, te.cos(angle), te.sin(angle) * (part - source))
        if to_real:  # each frequency but the two at the ends stands for its mirror image too
            value *= te.if_then_else((j == 0) | (2 * j == length), 1, 2)
        return (value / period if inverse else value).astype(x.dtype)

    table = stage("sines", (used, parts, count, 1 if to_real else 2), entry)
    j, source = te.reduce_axis((0, used), name="j"), te.reduce_axis((0, parts), name="part")

    def formula(*i: Any) -> Any:
        return te.sum(x(*replaced(i[:-1], along, j), source) * table(j, source, i[along], i[-1]), axis=[j, source])

    return stage(node.name, (*replaced(x.shape[:-1], along, count), table.shape[-1]), formula)


@operator("DFT")
def dft(
    node: Node,
    x: Tensor,
    length: Tensor | None = None,
    given: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along = node.axis(axis if node.opset < 20 else -2 if given is None else node.number(given), x.ndim)
    node.check(along < x.ndim - 1, "the last axis holds the parts of a number, and cannot be transformed")
    natural = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    return _transform(node, x, along, natural if length is None else node.size(length), bool(inverse), bool(onesided))


@operator("STFT")
def stft(
    node: Node,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    node.check(x.ndim == 3, "the signal must have rank 3")
    hop, needs = node.size(step), Needs(node.name)
    width = node.size(length) if length is not None else x.shape[1] if window is None else window.shape[0]
    needs.that((hop > 0) & (width <= x.shape[1]), "the step must be positive, and a frame must fit the signal")
    if window is not None:
        needs.equal_shapes(window.shape, (width,), "the window must be as long as a frame")
    shape = (x.shape[0], simplified((x.shape[1] - width) // hop + 1), width, x.shape[2])
    frames = stage("frames", shape, lambda n, frame, j, part: x(n, frame * hop + j, part), needs)
    if window is not None:
        frames = widened(frames) * ops.expand_dims(window, 1)
    return _transform(node, frames, 2, width, False, bool(onesided))
