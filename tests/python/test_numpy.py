"""NumPy's functions under `jit`: values, dtypes, scalar or array, view or copy, and errors."""

import pytest

from tests.python.expressions import agree, evaluated, fail_alike, rows  # noqa: F401

CREATION = """
np.ndarray((n, m), dtype="int8").shape ; np.ndarray(n + 1).shape ; np.eye(n) ; np.eye(n, m, -1, "int8")
np.identity(n, bool) ; np.tri(n) ; np.tri(n, m, m - 2, int) ; np.diag(v) ; np.diag(i, -2) ; np.diag(v, m)
np.diag(a, 1) ; np.linspace(0, 1, n) ; np.linspace(x, 3, n, False, True) ; np.linspace(v, 2, m, axis=1)
np.linspace(-7, n, 6, dtype=int) ; np.linspace(f[0, 0], 1, n) ; np.linspace(x, x, 4)
np.linspace(x, 2, 1, retstep=True) ; np.linspace(x, 2j, 0) ; np.logspace(0, x, n, base=2) ; np.meshgrid(v, i)
np.meshgrid(v, u, a, indexing="ij") ; np.meshgrid(v, u, sparse=True) ; np.indices((n, m))
np.indices((n, 2), float, sparse=True) ; np.mgrid[0:n, 1:m] ; np.mgrid[:n:2] ; np.ogrid[:n, -m:0]
np.mgrid[0:1:n * 1j, 0:m] ; np.mgrid[x:2:0.25] ; np.vander(v) ; np.vander(i, 3, True) ; np.triu(a, 1)
"""
VIEWS = """
np.moveaxis(t, 0, -1) ; np.moveaxis(t, (0, 1), (2, 0)) ; t.mT ; np.matrix_transpose(a) ; np.permute_dims(t, (1, 0, 2))
np.rot90(a) ; np.rot90(t, 2) ; np.rot90(t, -1, (2, 1)) ; np.fliplr(a) ; np.flipud(a) ; np.atleast_1d(o, v, v[0], x)
np.atleast_2d(o, v, t) ; np.atleast_3d(o, v, a) ; np.split(t, 2) ; np.split(a, [1, m]) ; np.array_split(v, 3)
np.hsplit(v, [2]) ; np.vsplit(t, 2) ; np.dsplit(t, [1]) ; np.unstack(t) ; np.broadcast_arrays(a, u, o, b)
np.broadcast_shapes((n, 1), m) ; a.diagonal() ; np.diagonal(t, -1, 2, 1) ; np.diagonal(a, n) ; la.diagonal(t, offset=1)
np.lib.stride_tricks.sliding_window_view(v, m) ; np.lib.stride_tricks.sliding_window_view(t, (2, 3), (1, -1))
"""
JOINING = """
np.hstack((a, j)) ; np.hstack([v, x, u]) ; np.vstack([a, u]) ; np.dstack([a, b]) ; np.column_stack([v, a, i])
np.concat(t) ; np.stack([j, j], -1, dtype="int16") ; np.append(a, v) ; np.append(a, [u], 0) ; np.hstack(t)
np.repeat(a, 2) ; a.repeat(m, axis=1) ; np.repeat(x, n) ; np.repeat(v, 0) ; np.repeat(v, [2])
"""
POINTWISE = """
np.add.outer(v, a) ; np.multiply.outer(f, 2.0) ; np.less.outer(i, u)
"""
STATISTICS = """
np.histogram(a) ; np.histogram(v, m, weights=w) ; np.histogram(f, 4, (-1, x), density=True) ; np.histogram(j, n)
np.histogram(i, 3, weights=k) ; np.histogram(v * 0 + 1, 3) ; np.histogram(none, 2) ; np.histogram(h, 3, (0, 1))
np.histogram(np.arange(n * 10) / 10, n * 10 - 1) ; np.histogram(f, 3, weights=f) ; np.histogram(k * 0, 2) ; np.cov(a)
np.cov(f, rowvar=False) ; np.cov(v) ; np.cov(v, i, ddof=0) ; np.cov(z, b, False, True) ; np.corrcoef(a)
np.corrcoef(v, w) ; np.corrcoef(z) ; np.corrcoef(v) ; np.average(a) ; np.average(a, 0, w, True)
np.average(j, weights=j * 0 + 2, keepdims=True) ; np.average(f, 1, None, True)
"""
ERRORS = """
np.eye(-n) ; np.linspace(0, 1, -n) ; np.diag(t) ; np.split(v, 2) ; np.moveaxis(a, 2, 0) ; np.fliplr(v) ; v.mT
np.broadcast_arrays(v, u) ; np.lib.stride_tricks.sliding_window_view(u, n) ; np.vstack([a, v]) ; np.repeat(v, -n)
np.histogram(h) ; np.histogram(v, 0) ; np.histogram(v, 3, (1, x)) ; np.histogram(v, weights=u) ; np.cov(t)
np.average(v, weights=v * 0) ; a.diagonal().fill(0)
"""
TABLES = CREATION, VIEWS, JOINING, POINTWISE, STATISTICS


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize("expression", [row for table in TABLES for row in rows(table)])
def test_one_trace_gives_numpys_answer_at_every_size(expression):
    agree(expression, traces=1)


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize("expression", rows(ERRORS))
def test_errors_are_numpys(expression):
    fail_alike(expression)
