"""NumPy's functions under `jit`: values, dtypes, scalar or array, view or copy, and errors."""

import numpy as np
import pytest

import tecomp
from tecomp.frontends.python.functions import RULES
from tecomp.frontends.python.ufunc_formulas import formulas_of
from tests.python.alike import assert_same
from tests.python.expressions import agree, evaluated, fail_alike, rows  # noqa: F401

CREATION = """
v.__array_namespace__().linspace(0, 1, n, device=v.device) ; np.from_dlpack(a) ; np.ix_(i, [1, 0])
a[np.ix_(v > 0, [1, 0])] ; np.ndarray((n, m), dtype="int8").shape ; np.ndarray(n + 1).shape ; np.eye(n)
np.eye(n, m, -1, "int8") ; np.identity(n, bool) ; np.tri(n) ; np.tri(n, m, m - 2, int) ; np.diag(v) ; np.diag(i, -2)
np.diag(v, m) ; np.diag(a, 1) ; np.linspace(0, 1, n) ; np.linspace(x, 3, n, False, True) ; np.linspace(v, 2, m, axis=1)
np.linspace(-7, n, 6, dtype=int) ; np.linspace(f[0, 0], 1, n) ; np.linspace(x, x, 4)
np.linspace(x, 2, 1, retstep=True) ; np.linspace(x, 2j, 0) ; np.logspace(0, x, n, base=2) ; np.meshgrid(v, i)
np.meshgrid(v, u, a, indexing="ij") ; np.meshgrid(v, u, sparse=True) ; np.indices((n, m))
np.indices((n, 2), float, sparse=True) ; np.mgrid[0:n, 1:m] ; np.mgrid[:n:2] ; np.ogrid[:n, -m:0]
np.mgrid[0:1:n * 1j, 0:m] ; np.mgrid[x:2:0.25] ; np.vander(v) ; np.vander(i, 3, True) ; np.triu(a, 1)
np.diag_indices(n) ; np.fromfunction(lambda r, c: r * c / n, (n, m), dtype="f")
"""
VIEWS = """
np.arange(9)[:n] ; np.broadcast_to(1.5, (n, m)) + a ; np.moveaxis(t, 0, -1) ; np.moveaxis(t, (0, 1), (2, 0)) ; t.mT
np.matrix_transpose(a) ; np.permute_dims(t, (1, 0, 2)) ; np.rot90(a) ; np.rot90(t, 2) ; np.rot90(t, -1, (2, 1))
np.fliplr(a) ; np.flipud(a) ; np.atleast_1d(o, v, v[0], x) ; np.atleast_2d(o, v, t) ; np.atleast_3d(o, v, a)
np.split(t, 2) ; np.split(a, [1, m]) ; np.array_split(v, 3) ; np.hsplit(v, [2]) ; np.vsplit(t, 2) ; np.dsplit(t, [1])
np.unstack(t) ; np.broadcast_arrays(a, u, o, b) ; np.broadcast_shapes((n, 1), m) ; a.diagonal()
np.diagonal(t, -1, 2, 1) ; np.diagonal(a, n) ; la.diagonal(t, offset=1) ; np.lib.stride_tricks.sliding_window_view(v, m)
np.lib.stride_tricks.sliding_window_view(t, (2, 3), (1, -1))
"""
JOINING = """
np.block([[a, j], [u, u]]) ; np.block([v, x]) ; np.block(a) ; np.r_[f[0], x, 1] ; np.r_[0, v, :n, 0:1:3j] ; np.r_[a, b]
np.c_[v, a, i] ; np.c_[t, t] ; np.hstack((a, j)) ; np.hstack([v, x, u]) ; np.vstack([a, u]) ; np.dstack([a, b])
np.column_stack([v, a, i]) ; np.concat(t) ; np.stack([j, j], -1, dtype="int16") ; np.append(a, v) ; np.append(a, [u], 0)
np.hstack(t) ; np.repeat(a, 2) ; a.repeat(m, axis=1) ; np.repeat(x, n) ; np.repeat(v, 0) ; np.repeat(v, [2])
np.repeat(t, [2, 1], 0) ; np.repeat(v, [m])
"""
POINTWISE = """
np.put_along_axis(a, a.argmax(1)[:, None], x, 1), a + 0 ; np.select([a > 1, p], [f, 2.5], j)
np.select([v[0] > 0], [1]) ; np.isclose(a, f) ; np.isclose(e, e[:, None], 0.1, x, True) ; np.isclose(i, 2)
np.isclose(v[0], x) ; np.allclose(a, f, atol=x) ; np.array_equal(a, a + 0) ; np.array_equal(v, u)
np.array_equal(h, h, equal_nan=True) ; np.nan_to_num(e) ; np.nan_to_num(h.astype("f"), nan=x, posinf=2)
np.nan_to_num(i) ; np.angle(z, True) ; np.angle(f) ; np.isposinf(e) ; np.isneginf(j) ; np.isreal(z) ; np.iscomplex(a)
divmod(j, 4) ; divmod(x, a) ; divmod(n, m) ; divmod(7.5, int(i[0]) + 1) ; np.fill_diagonal(a, u[:2]), a + 0
np.fill_diagonal(j.T, x * 9), j + 0 ; np.add.outer(v, a) ; np.multiply.outer(f, 2.0) ; np.less.outer(i, u)
"""
STATISTICS = """
np.histogram(v, g) ; np.histogram(h, [-1, 0, 1, 1], weights=b, density=False) ; np.histogram(a)
np.histogram(v, m, weights=w) ; np.histogram(f, 4, (-1, x), density=True) ; np.histogram(j, n)
np.histogram(i, 3, weights=k) ; np.histogram(v * 0 + 1, 3) ; np.histogram(none, 2) ; np.histogram(h, 3, (0, 1))
np.histogram(np.arange(n * 10) / 10, n * 10 - 1) ; np.histogram(f, 3, weights=f) ; np.histogram(k * 0, 2) ; np.cov(a)
np.cov(f, rowvar=False) ; np.cov(v) ; np.cov(v, i, ddof=0) ; np.cov(z, b, False, True) ; np.corrcoef(a)
np.corrcoef(v, w) ; np.corrcoef(z) ; np.corrcoef(v) ; np.average(a) ; np.average(a, 0, w, True)
np.average(j, weights=j * 0 + 2, keepdims=True) ; np.average(f, 1, None, True)
"""
REDUCTIONS = """
o.sum(0) ; np.max(o, axis=-1) ; o.argmax(0) ; o.cumsum(-1) ; np.any(o, 0) ; a.sum(1, where=p, initial=x)
j.prod(0, where=p[0]) ; a.max(0, where=p, initial=-1) ; none.min(initial=x) ; j.max(1, None, True, 3)
np.all(a > 0, where=p) ; p.any(1, where=a > 0) ; f.mean(0, where=p) ; j.mean(where=p) ; z.var(1, ddof=1, where=p)
np.std(f, where=p, keepdims=True) ; np.var(a, correction=1) ; a.sum(0, out=u) + 0 ; np.ptp(j, 0) ; np.count_nonzero(j)
np.count_nonzero(p, 1) ; a.trace() ; np.trace(j, 1) ; la.trace(t) ; np.cumprod(a) ; j.cumprod(1) ; np.cumprod(v[2:])
np.cumprod(none) ; np.cumulative_sum(a, axis=1, include_initial=True) ; np.cumulative_prod(k, include_initial=True)
np.nansum(h, 1) ; np.nanprod(h) ; np.nanmean(h, 1) ; np.nanmean(j) ; np.nanvar(h, 0) ; np.nanstd(h, 1, ddof=2)
np.nanmin(h, 1) ; np.nanmax(h) ; np.nanmax(j, 0) ; np.nanmax(h, 1, initial=0) ; np.nanargmax(h, 0) ; np.nanargmin(h)
np.nancumsum(h, 0) ; np.nancumprod(h) ; np.add.reduce(j) ; np.multiply.reduce(t, (0, 2), keepdims=True)
np.maximum.reduce([v, w]) ; np.logical_xor.reduce(p, None) ; np.bitwise_and.reduce(j, 1, where=p)
np.bitwise_or.reduce(k) ; np.subtract.reduce(a) ; np.hypot.reduce(v) ; np.logaddexp.reduce(a, 1)
np.logical_and.reduce(a) ; np.add.accumulate(p) ; np.maximum.accumulate(h, 1) ; np.fmin.accumulate(h)
np.logical_or.accumulate(p) ; np.divide.accumulate(w) ; np.logaddexp.accumulate(v) ; np.add.reduce(a, 1, out=v) + 0
"""
ORDER = """
np.sort(v) ; np.sort(h, 0) ; np.sort(j, None) ; np.sort(p) ; np.sort(e) ; np.sort(none) ; np.argsort(e, stable=True)
j.argsort(0, "stable") ; np.argsort(t, 1) ; np.argsort(o) ; a.T.sort(), a + 0 ; np.lexsort((v, i))
np.sort(f.astype("e")) ; np.argsort(np.tile(j, 14), kind="stable") ; np.searchsorted(g, a) ; g.searchsorted(g, "right")
np.searchsorted(g, x) ; np.searchsorted(np.sort(e), e) ; np.searchsorted(i, 2.5, sorter=np.argsort(i))
np.searchsorted(none, v) ; np.digitize(a, g) ; np.digitize(g, g[::-1], True) ; np.isin(j, i)
np.isin(e, e, invert=True) ; np.isin(x, none) ; np.median(v) ; np.median(j, 1) ; np.median(h, 0)
np.median(t, (0, 2), keepdims=True) ; np.nanmedian(h, 1) ; np.quantile(f, x) ; np.quantile(a, [0, x, 1], 0)
np.percentile(j, 40, 1, keepdims=True) ; np.nanpercentile(h, [10, 50], 1) ; np.nanquantile(h, x) ; np.quantile(h, x, 1)
np.unravel_index(t.argmax(), t.shape)
"""
CALCULUS = """
np.diff(a) ; np.diff(k, 2) ; np.diff(p, axis=0) ; np.diff(a, 1, 0, x, b) ; np.diff(v, 0) ; np.gradient(v)
np.gradient(f, x) ; np.gradient(j, 2, axis=0, edge_order=2) ; np.gradient(a, g, x) ; np.gradient(w, g, edge_order=2)
np.trapezoid(a, g, axis=0) ; np.trapezoid(j, dx=x) ; np.interp(a, g, w) ; np.interp(e, g, i, -1, x) ; np.interp(x, g, v)
np.interp(g, g, w / (i > 1)) ; np.interp(e, [1], [2]) ; np.convolve(v, u) ; np.convolve(u, i, "same")
np.convolve(i, k, "valid") ; np.convolve(v, x) ; np.correlate(z[:, 0], z[0]) ; np.correlate(u, v, "same")
np.correlate(v, u, "same") ; np.correlate(u, v, "full") ; np.convolve(p[0], p[:, 0]) ; np.polyval([1, x, 3], f)
np.polyval(t[:, 0, 0], x) ; np.polyval([2, 1], j)
"""
LINEAR_ALGEBRA = """
np.inner(a, t) ; np.inner(x, f) ; np.vdot(z, a) ; np.vecdot(z, u) ; np.vecdot(v, v) ; la.vecdot(a, j, axis=0)
np.matvec(t, u) ; np.vecmat(z[:, 0], t) ; np.kron(a, t) ; np.kron(i, u) ; np.cross(a[:, :3], [1, 0, x])
la.cross(j[:3], f[:3], axis=0) ; la.outer(v, i) ; la.matmul(a, u) ; la.tensordot(t, a) ; la.norm(t)
la.norm(z, axis=1, keepdims=True) ; la.norm(i, 1) ; la.norm(f, 3, 0) ; la.norm(i, 0) ; la.norm(v, -np.inf)
la.norm(a, np.inf) ; la.norm(t, -1, (2, 1)) ; la.matrix_norm(t) ; la.vector_norm(t, axis=(0, 2), ord=np.inf)
la.vector_norm(a, keepdims=True) ; la.matrix_power(j[:m], 5) ; la.matrix_power(s, 0) ; la.matrix_power(s, 1)
"""
SYSTEMS = """
la.solve(s, u) ; la.solve(s[0], t.mT) ; la.solve(s[:, ::-1], z.T) ; la.inv(s[:, ::-1]) ; la.inv(s[0].astype("f"))
la.det(s[:, ::-1]) ; la.det(np.ones((m, m), int)) ; la.slogdet(s * 1j) ; la.slogdet(s[0, ::-1])
la.cholesky(np.tril(s @ s.mT)) ; la.cholesky(np.triu(z.T.conj() @ z), upper=True) ; la.matrix_power(s, -2)
"""
MATH = """
math.log(w[0], 3) ; math.hypot(v[0], x, i[0]) ; math.pow(w[0], v[1]) ; math.isnan(h[0, 0]) ; math.copysign(2, v[0])
math.exp2(v[0]) ; math.fabs(i[0]) ; math.modf(v[0]) ; math.frexp(v[0]) ; math.ldexp(v[0], m) ; math.fmod(v[0], x)
math.degrees(f[0, 0]) ; math.dist(t[:, 0, 0], (1, x)) ; math.isclose(v[0], v[0] + 1e-12) ; np.zeros(int(math.sqrt(n)))
math.prod(t[:, 0, 0])
"""
SIZED_BY_DATA = """
np.nonzero(p) ; (t > 0).nonzero() ; np.where(i) ; np.flatnonzero(j) ; np.argwhere(p) ; np.argwhere(o)
np.nonzero(v > 99) ; a[np.nonzero(p)] + a[p] ; np.compress(i > 1, a, 0) ; np.extract(p, j) ; np.unique(j) ; np.unique(h)
np.unique(none) ; np.unique(j, True, True, True) ; np.unique_all(h) ; np.unique_counts(p) ; np.unique_inverse(i)
np.sort(np.unique_values(k)) ; np.bincount(i) ; np.bincount(k, v, m + 2) ; np.bincount(i[v > 99]) ; np.repeat(a, i, 0)
np.triu_indices(n, 1) ; np.tril_indices(n, 0, m) ; np.median(a[p]) ; np.median(i[v > 99]) ; np.percentile(a[p], 30)
np.histogram(a[p], 3) ; np.histogram(f[f > 99], 2) ; np.isin(i, j[p]) ; np.isin(i, i[v > 99]) ; np.sort(a[p])
np.gradient(a[p]) ; np.cumprod(a[p]) ; np.average(a[p], weights=b[p]) ; np.cov(a[p], b[p]) ; np.array_equal(a[p], b[p])
np.repeat(a[p], abs(j[p])) ; np.interp(v, np.sort(a[p]), b[p]) ; la.det(s[s[:, 0, 0] > 0, :3, :3])
"""
ERRORS = """
np.zeros(n, device="gpu") ; np.r_[j[0], n * 99] ; np.block([v, []]) ; np.nonzero(o) ; np.bincount(i - 9)
np.repeat(v, i - 9) ; np.repeat(u, i) ; np.compress(w, u) ; math.sqrt(-w[0]) ; math.log(w[0] * 0) ; math.sin(e[8])
math.exp(e[6]) ; math.pow(e[0], -1) ; math.sqrt(e[9]) ; o.sum(1) ; none.max() ; np.nanargmax(h, 1) ; a.sum(where=j)
np.subtract.reduce(a, None) ; np.sort(o) ; np.sort(v, kind="x") ; np.quantile(v, n) ; np.digitize(v, w)
np.gradient(v[:1]) ; np.interp(v, g, u) ; np.convolve(v, none) ; la.norm(t, 1) ; la.inv(a) ; la.inv(s * 0)
la.solve(s, v) ; la.cholesky(-s) ; np.vecdot(v, u) ; np.unravel_index(n, (m,)) ; divmod(n, 0) ; np.eye(-n)
np.linspace(0, 1, -n) ; np.diag(t) ; np.split(v, 2) ; np.moveaxis(a, 2, 0) ; np.fliplr(v) ; v.mT
np.broadcast_arrays(v, u) ; np.lib.stride_tricks.sliding_window_view(u, n) ; np.vstack([a, v]) ; np.repeat(v, -n)
np.histogram(h) ; np.histogram(v, 0) ; np.histogram(v, 3, (1, x)) ; np.histogram(v, weights=u) ; np.cov(t)
np.average(v, weights=v * 0) ; a.diagonal().fill(0)
"""
TABLES = (
    CREATION,
    VIEWS,
    JOINING,
    POINTWISE,
    STATISTICS,
    REDUCTIONS,
    ORDER,
    CALCULUS,
    LINEAR_ALGEBRA,
    MATH,
    SIZED_BY_DATA,
)


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize("expression", [row for table in TABLES for row in rows(table)])
def test_one_trace_gives_numpys_answer_at_every_size(expression):
    agree(expression, traces=1)


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize("expression", rows(SYSTEMS))
def test_only_the_smallest_systems_have_traces_of_their_own(expression):
    agree(expression, sizes=[(5, 3), (11, 5), (13, 6)], traces=2)


@pytest.mark.usefixtures("evaluated")
@pytest.mark.parametrize("expression", rows(ERRORS))
def test_errors_are_numpys(expression):
    fail_alike(expression)


ARRAY_API = """abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2 atanh
bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor broadcast_arrays broadcast_to
can_cast ceil clip concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum diff divide empty
empty_like equal exp expand_dims expm1 eye flip floor floor_divide from_dlpack full full_like greater greater_equal
hypot imag isfinite isin isinf isnan less less_equal linspace log log1p log2 log10 logaddexp logical_and logical_not
logical_or logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply negative
nextafter nonzero not_equal ones ones_like permute_dims positive pow prod real reciprocal remainder repeat reshape
result_type roll round searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
take_along_axis tan tanh tensordot tile tril triu trunc unique_all unique_counts unique_inverse unique_values unstack
var vecdot where zeros zeros_like"""


def test_each_function_of_the_array_api_has_a_rule():
    def is_compiled(function):
        return function in RULES or function is np.matmul or formulas_of(function, ["float64"])

    assert [name for name in ARRAY_API.split() if not is_compiled(getattr(np, name))] == []


UFUNCS = """fmin fmax reciprocal divmod float_power exp2 bitwise_count hypot logaddexp logaddexp2 deg2rad degrees
heaviside signbit copysign nextafter modf ldexp frexp""".split()


def edges(dtype):
    if np.dtype(dtype).kind != "f":
        return np.array([1, 2, 3, 77, -1, -128]).astype(dtype)
    limits = np.finfo(dtype)
    values = np.array([0, 1, 2.5, 9, limits.smallest_subnormal, limits.max, np.inf, np.nan], dtype)
    return np.concatenate([values, -values])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_ufuncs_at_the_edges_of_each_dtype(dtype):
    def results(x, exponents, ufuncs):
        return {f.__name__: f(*(x[:, None], exponents if f is np.ldexp else x)[: f.nin]) for f in ufuncs}

    x, exponents = edges(dtype), np.array([0, 3, -20, 1100, -1074, 2090, -(2**40)])
    lacking = ["bitwise_count"] * (x.dtype.kind == "f") + ["nextafter"] * np.can_cast(dtype, "float16")
    ufuncs = tuple([getattr(np, name) for name in UFUNCS if name not in lacking])
    with np.errstate(all="ignore"):
        got, wanted = tecomp.jit(results, strict=True)(x, exponents, ufuncs), results(x, exponents, ufuncs)
    for name, value in wanted.items():
        assert_same({name: got[name]}, {name: value})
    for name in {"copysign", "nextafter", "ldexp"} & set(wanted):
        assert np.array_equal(got[name], wanted[name], equal_nan=True)
    assert got["copysign"].tobytes() == wanted["copysign"].tobytes()
