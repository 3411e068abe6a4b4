"""Exporters flatten a batch into rows for each matrix product, and restore it afterwards. This sees through that."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tecomp.ir.expr import Read
from tecomp.ir.graph import Compute
from tecomp.ir.traverse import substitute
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.shapes import reshape
from tecomp.ops.sizes import Size, product, same


def by_rows(function: Callable[[Tensor], Tensor], matrix: Tensor) -> Tensor:
    """`function(matrix)`, for one that treats each row alone and takes any leading axes.

    It gets the batch as it was before it was flattened, so the stages that follow can fuse with it.
    """
    batch = _unflattened(matrix)
    result = function(matrix if batch is None else batch)
    return result if batch is None else reshape(result, (matrix.shape[0], result.shape[-1]))


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`reshape`, straight from the batch if `x` is a flattened one."""
    batch = _unflattened(x)
    return reshape(x if batch is None else batch, shape)


def _unflattened(matrix: Tensor) -> Tensor | None:
    op = matrix.node.op
    body = op.bodies[matrix.node.index] if isinstance(op, Compute) and not op.requires else None
    if matrix.ndim != 2 or not isinstance(body, Read) or len(body.args) < 3:
        return None
    batch = wrap(body.tensor)
    if not all(map(same, matrix.shape, (product(batch.shape[:-1]), batch.shape[-1]))):
        return None
    flat = reshape(batch, matrix.shape).node.op
    return batch if substitute(flat.expressions()[0], dict(zip(flat.axes, op.axes, strict=True))) is body else None
