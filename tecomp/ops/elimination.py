"""Gauss-Jordan elimination and Cholesky's factorization, for batches of small matrices.

The matrices' two axes come first and the batch's last, so each step works on whole vectors of matrices. The
steps are a loop over the columns, or for the smallest matrices written out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import control, creation, joining
from tecomp.ops.operands import listed, stage
from tecomp.ops.sizes import Shape

MOST_UNROLLED = 4  # rows; the code grows with their cube

Rows = list[list[Any]]


def _is_tiny(matrices: Tensor) -> bool:
    height, width = matrices.shape[:2]
    return isinstance(height, int) and isinstance(width, int) and 0 < height <= MOST_UNROLLED and width <= 3 * height


def _unrolled(x: Tensor, steps: Sequence[Callable[[Rows], Rows]]) -> Tensor:
    """Each element of a matrix is a scalar, so a step's work is done in registers.

    Each step is a stage: the derivative of one formula would have a term for every path through its choices of pivots.
    """
    height, width, *batch = x.shape
    rows = [[x[i, j] for j in range(index(width))] for i in range(index(height))]
    for step in steps:
        rows = _stepped(rows, step, tuple(batch))
    return joining.stack(list(map(joining.stack, rows)))


def _stepped(rows: Rows, step: Callable[[Rows], Rows], batch: Shape) -> Rows:
    """An element that the step leaves alone stays the tensor that it is."""
    changed: list[tuple[int, int]] = []

    def formula(*b: Any) -> list[Any]:
        old = [[x(*b) for x in row] for row in rows]
        new = step(list(map(list, old)))
        changed[:] = [(i, j) for i, row in enumerate(new) for j, x in enumerate(row) if x is not old[i][j]]
        return [new[i][j] for i, j in changed] or [old[0][0]]

    elements = listed(te.compute(batch, formula, "element"))
    fresh = dict(zip(changed, elements, strict=False))
    return [[fresh.get((i, j), x) for j, x in enumerate(row)] for i, row in enumerate(rows)]


def _exchange_rows(k: int, rows: Rows) -> Rows:
    """The row that goes down in place of the pivot's is negated, which keeps the determinant."""
    best, greatest, old = te.const(k, "int64"), abs(rows[k][k]), list(rows[k])
    for r in range(k + 1, len(rows)):
        best, greatest = te.if_then_else(abs(rows[r][k]) > greatest, r, best), te.maximum(greatest, abs(rows[r][k]))
    for r in range(k + 1, len(rows)):
        for j in range(k, len(old)):
            rows[k][j] = te.if_then_else(best == r, rows[r][j], rows[k][j])
            rows[r][j] = te.if_then_else(best == r, -old[j], rows[r][j])
    return rows


def _clear_column(k: int, rows: Rows) -> Rows:
    """The column itself is left as it is, with the pivot on the diagonal."""
    pivot = rows[k][k]
    scaled = [value / (pivot + (pivot == 0)) for value in rows[k][k + 1 :]]
    for i, row in enumerate(rows):
        row[k + 1 :] = scaled if i == k else [x - row[k] * y for x, y in zip(row[k + 1 :], scaled, strict=True)]
    return rows


def _cholesky_rows(rows: Rows) -> Rows:
    for i, row in enumerate(rows):
        for j in range(i + 1):
            rest = row[j] - sum([row[k] * te.conj(rows[j][k]) for k in range(j)])
            row[j] = rest / rows[j][j] if j < i else te.sqrt(te.maximum(te.real(rest), 0)).astype(rest.dtype)
        row[i + 1 :] = [te.const(0, row[0].dtype)] * (len(rows) - i - 1)
    return rows


def eliminated(augmented: Tensor) -> Sequence[Tensor]:
    """`[A | B]` with `inv(A) @ B` in place of `B`, and the pivots, with signs that make their product the determinant.

    A pivot of 0 shows a singular matrix.
    """
    size, width, *batch = augmented.shape
    if _is_tiny(augmented):
        steps = [functools.partial(step, k) for k in range(index(size)) for step in (_exchange_rows, _clear_column)]
        result = _unrolled(augmented, steps)
        return result, stage("pivots", (size, *batch), lambda i, *b: result(i, i, *b))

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

    return control.loop(0, size, 1, step, [augmented, creation.zeros((size, *batch), augmented.dtype)], name="column")


def cholesky(matrices: Tensor) -> Tensor:
    """The lower factor, from the lower triangle. A 0 on its diagonal shows a matrix that has none."""
    size, _, *batch = matrices.shape
    if _is_tiny(matrices):
        return _unrolled(matrices, [_cholesky_rows])

    def step(k: Any, m: Tensor) -> list[Tensor]:
        root = stage("root", batch, lambda *b: te.sqrt(te.maximum(te.real(m(k, k, *b)), 0)))

        def scale(i: Any, *b: Any) -> Any:
            return te.if_then_else(i > k, m(i, k, *b) / root(*b), te.if_then_else(i == k, root(*b), 0))

        column = stage("column", (size, *batch), scale)

        def subtract(i: Any, j: Any, *b: Any) -> Any:
            later = m(i, j, *b) - column(i, *b) * te.conj(column(j, *b))
            return te.if_then_else(j < k, m(i, j, *b), te.if_then_else(j == k, column(i, *b), later))

        return [stage("cholesky", m.shape, subtract)]

    return control.loop(0, size, 1, step, [matrices], name="column")[0]
