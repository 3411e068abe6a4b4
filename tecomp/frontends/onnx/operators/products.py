"""Sums of products."""

from __future__ import annotations

from tecomp import ops
from tecomp.frontends.onnx.node import Node, with_shape
from tecomp.frontends.onnx.table import operator
from tecomp.frontends.rows import by_rows
from tecomp.ir import dtypes
from tecomp.lang.tensor import Tensor
from tecomp.ops.products import matrix_product
from tecomp.ops.sizes import Needs


@operator("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    batches = node.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = [with_shape(x, (*batch, *x.shape[-2:])) for x, batch in zip((a, b), batches, strict=True)]
    return ops.matmul(a, b)


@operator("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    def result(rows: Tensor) -> Tensor:
        total = matrix_product(Needs(node.name), rows, b, (bool(transA), bool(transB)), dtypes.working(a.dtype))
        if alpha != 1:
            total = total * alpha
        if c is None or beta == 0:
            return total
        offset = node.stretched(ops.astype(c, dtypes.working(c.dtype)), total.shape)
        return ops.add(total, offset if beta == 1 else offset * beta)

    return result(a) if transA or (c is not None and c.ndim > 1) else by_rows(result, a)


@operator("Einsum")
def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation.replace(" ", ""), *operands)
