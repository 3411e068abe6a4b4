"""The positions at which a mask holds. Data decides how many there are."""

from __future__ import annotations

from typing import Any

from tecomp.lang.tensor import Tensor
from tecomp.ops import control, creation, reductions, shapes
from tecomp.ops.operands import stage
from tecomp.ops.scatter import scatter


def positions(mask: Tensor) -> Tensor:
    """`np.flatnonzero` of bools. Its length comes from `control.size_from`."""
    flat = shapes.ravel(mask)
    count = control.size_from(reductions.sum(flat), "count", nonnegative=True)

    def visit(i: Any, found: Tensor, free: Tensor) -> list[Tensor]:
        """Each position is written to the first free place, and kept only if it counts: a branch would be slower."""
        written = scatter(found, (), lambda: [free()], lambda: i.astype("int64"), distinct=True)
        return [written, stage("free", (), lambda: free() + flat(i).astype("int64"))]

    found, _ = control.loop(0, flat.shape[0], 1, visit, [creation.zeros(count + 1, "int64"), creation.asarray(0)])
    return stage("positions", (count,), lambda i: found(i))
