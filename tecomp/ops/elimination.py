"""Gauss-Jordan elimination and Cholesky's factorization, for batches of small matrices.

The matrices' two axes come first and the batch's last, so each step works on whole vectors of matrices.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import control, creation
from tecomp.ops.operands import stage
from tecomp.ops.sizes import Size


def _for_each_column(size: Size, step: Callable[..., Sequence[Tensor]], *state: Tensor) -> Sequence[Tensor]:
    return control.loop(0, size, 1, step, state, name="column")


def eliminated(augmented: Tensor) -> Sequence[Tensor]:
    """`[A | B]` as `[I | inv(A) @ B]`, and the pivots, with signs that make their product the determinant.

    A pivot of 0 shows a singular matrix.
    """
    size, width, *batch = augmented.shape

    def step(k: Any, m: Tensor, pivots: Tensor) -> list[Tensor]:
        r = te.reduce_axis((k, size), "row")
        best = stage("pivot_row", batch, lambda *b: te.argmax(abs(m(r, k, *b)), axis=r))
        pivot = stage("pivot", batch, lambda *b: m(best(*b), k, *b))

        def scale(j: Any, *b: Any) -> Any:
            return m(best(*b), j, *b) / te.if_then_else(pivot(*b) == 0, 1, pivot(*b))

        row = stage("scaled_row", (width, *batch), scale)

        def subtract(i: Any, j: Any, *b: Any) -> Any:
            value, factor = [te.if_then_else(best(*b) == i, m(k, at, *b), m(i, at, *b)) for at in (j, k)]
            return te.if_then_else(i == k, row(j, *b), value - factor * row(j, *b))

        def note(i: Any, *b: Any) -> Any:
            return te.if_then_else(i == k, te.if_then_else(best(*b) == k, pivot(*b), -pivot(*b)), pivots(i, *b))

        return [stage("eliminated", m.shape, subtract), stage("pivots", pivots.shape, note)]

    return _for_each_column(size, step, augmented, creation.zeros((size, *batch), augmented.dtype))


def cholesky(matrices: Tensor) -> Tensor:
    """The lower factor, from the lower triangle. A 0 on its diagonal shows a matrix that has none."""
    size, _, *batch = matrices.shape

    def step(k: Any, m: Tensor) -> list[Tensor]:
        root = stage("root", batch, lambda *b: te.sqrt(te.maximum(te.real(m(k, k, *b)), 0)))

        def scale(i: Any, *b: Any) -> Any:
            return te.if_then_else(i > k, m(i, k, *b) / root(*b), te.if_then_else(i == k, root(*b), 0))

        column = stage("column", (size, *batch), scale)

        def subtract(i: Any, j: Any, *b: Any) -> Any:
            later = m(i, j, *b) - column(i, *b) * te.conj(column(j, *b))
            return te.if_then_else(j < k, m(i, j, *b), te.if_then_else(j == k, column(i, *b), later))

        return [stage("cholesky", m.shape, subtract)]

    return _for_each_column(size, step, matrices)[0]
