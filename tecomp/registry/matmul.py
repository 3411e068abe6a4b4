"""The built-in op MatMul."""

from __future__ import annotations

from tecomp.ops.products import matmul
from tecomp.registry.context import InferenceContext
from tecomp.registry.definition import OpDefinition
from tecomp.registry.op import Op
from tecomp.registry.signature import parse_signature

_DTYPES = "bfloat16 float16 float32 float64 int32 int64 complex64 complex128".split()


def _shape(c: InferenceContext) -> None:
    a, b = c.with_rank(c.input(0), 2), c.with_rank(c.input(1), 2)
    rows, depth = a[::-1] if c.attr("transpose_a") else a
    inner, columns = b[::-1] if c.attr("transpose_b") else b
    c.merge(depth, inner)
    c.set_output(0, c.matrix(rows, columns))


def matmul_op() -> Op:
    attrs = {"transpose_a": False, "transpose_b": False}
    op = OpDefinition(parse_signature("MatMul", ["a: T", "b: T"], ["product: T"], {"T": _DTYPES}, attrs), _shape)
    op.add_kernel(matmul, {})
    op.is_builtin = True
    return Op(op)
