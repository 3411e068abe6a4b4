"""Definitions that between them use every word of the stored formats, each with a check against NumPy.

The files in fixtures/ hold these as each format version wrote them, and never change. When a version is added,
`python -m tests.storage.samples` writes its folder.
"""

import math
import pickle
from pathlib import Path

import mpmath
import numpy as np

import tecomp
from tecomp import ops, te
from tecomp.ops import control
from tecomp.ops.bits import nextafter
from tecomp.ops.scatter import scatter
from tecomp.storage.vocabulary import COMBINES, VERSION

FIXTURES = Path(__file__).with_name("fixtures")


def random(*shape, dtype="float32"):
    return (np.random.default_rng(shape).random(shape) * 8 - 4).astype(dtype)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)


def matmul_arguments(dtype="float32"):
    m, k, n = te.var("m"), te.var("k"), te.var("n")
    A, B = te.placeholder((m, k), dtype, name="A"), te.placeholder((k, n), dtype, name="B")
    r = te.reduce_axis((0, k), name="r")
    return [A, B, te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")]


def matmul(**options):
    return tecomp.build(matmul_arguments(), name="matmul", **options)


def check_matmul(kernel):
    a, b = random(37, 19), random(19, 41)
    close(kernel(a, b), a @ b)


def strided_slice(**options):
    m, n, bi, si, bj, sj = map(te.var, ["m", "n", "bi", "si", "bj", "sj"])
    A = te.placeholder((m, n), name="A")
    B = te.compute(((m - bi) // si, (n - bj) // sj), lambda i, j: A[i * si + bi, j * sj + bj], name="B")
    return tecomp.build(te.create_schedule(B.op), [A, B, bi, si, bj, sj], name="slice", **options)


def softmax(**options):
    X = te.placeholder((te.var("m"), te.var("n")), name="X")
    return tecomp.build([X, ops.nn.softmax(X)], name="softmax", **options)


def scheduled():
    """Every stable directive for a CPU."""
    A, B, C = matmul_arguments()
    D = te.compute(C.shape, lambda i, j: C[i, j] * 2, name="D")
    E = te.compute(C.shape, lambda i, j: D[i, j] + 1, name="E")
    k = te.reduce_axis((0, A.shape[1]), name="c")
    S = te.compute(A.shape[:1], lambda i: te.sum(A[i, k], axis=k), name="S")
    s = te.create_schedule([E.op, S.op])
    s[D].compute_inline()
    s[s.cache_read(B, "local", [C])].compute_root()
    local = s.cache_write(C, "local")
    io, jo, ii, ji = s[C].tile(*C.op.axis, 4, 8)
    tile = s[C].fuse(io, jo)
    s[C].parallel(tile)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    s[local].compute_at(s[C], tile)
    s[E].split(E.op.axis[0], nparts=3)
    s.rfactor(S, s[S].split(k, factor=4)[1])
    return tecomp.build(s, [A, B, E, S], name="scheduled")


def bound():
    """The stable directives for a GPU."""
    A = te.placeholder((te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    s = te.create_schedule(B.op)
    shared = s.cache_read(A, "shared", [B])
    block, thread = s[B].split(B.op.axis[0], factor=32)
    s[B].bind(block, te.thread_axis("blockIdx.x"))
    s[B].bind(thread, te.thread_axis("threadIdx.x"))
    s[shared].compute_at(s[B], block)
    return tecomp.build(s, [A, B], target="cuda", name="bound")


def check_bound(kernel):
    ptx = kernel.get_source("ptx")
    assert "%tid.x" in ptx and "%ctaid.x" in ptx and "ld.shared" in ptx


def check_scheduled(kernel):
    a, b = random(13, 7), random(7, 21)
    e, s = kernel(a, b)
    close(e, a @ b * 2 + 1)
    close(s, a.sum(axis=1))


WEIGHTS = np.array([0.5, -1.0, 2.0], "float32")


def stages():
    """Every kind of operation, reducer and constant."""
    m, n, bins, scale = te.size_var("m"), te.var("n"), te.var("bins"), te.var("scale", "float32")
    X, ids = te.placeholder((m, n), name="X"), te.placeholder((m,), "int32", name="ids")
    r = te.reduce_axis((0, n), name="r")
    spread = te.comm_reducer(
        lambda a, b: (te.minimum(a[0], b[0]), te.maximum(a[1], b[1])),
        lambda a, b: (te.max_value(a), te.min_value(b)),
        name="spread",
    )
    low, high = te.compute((m,), lambda i: spread((X[i, r], X[i, r]), axis=r), name="range", requires=[n > 2])
    reducers = (te.sum, te.prod, te.min, te.max, te.argmin, te.argmax)
    outputs = [
        low,
        high,
        *[te.compute((m,), lambda i: reducer(X[i, r], axis=r)) for reducer in reducers],  # noqa: B023
        te.compute((m,), lambda i: te.sum(X[i, r] * scale, axis=r, where=r <= i, init=1.5), name="lower"),
        te.compute((m,), lambda i: te.if_then_else(X[i, 0] > 0, X[i, 0] * (1 + 2j), -0.0), name="rotated"),
        te.scatter_add((bins,), (m,), lambda i: ids[i], lambda i: X[i, 0], name="binned"),
        ops.cumsum(X, axis=0),
        X[:, :3] * WEIGHTS,
        tecomp.get_op("MatMul")(X, X.T),
        ops.round(X * (1 + 2j), 1),
        *te.gradient(te.compute((m,), lambda i: te.max(X[i, r] * 3, axis=r)), [X]),
    ]
    return tecomp.build([X, ids, scale, *outputs], name="stages")


def check_stages(kernel):
    x, ids = random(6, 5), np.array([2, 0, 2, 1, 0, 2], "int32")
    expected = [
        *[reducer(x, axis=1) for reducer in (np.min, np.max, np.sum, np.prod, np.min, np.max, np.argmin, np.argmax)],
        np.tril(x * 0.25).sum(axis=1) + 1.5,
        np.where(x[:, 0] > 0, x[:, 0] * (1 + 2j), 0),
        np.bincount(ids, x[:, 0], minlength=4),
        x.cumsum(axis=0),
        x[:, :3] * WEIGHTS,
        x @ x.T,
        np.round(x * (1 + 2j), 1),
        3 * (x == x.max(axis=1, keepdims=True)),
    ]
    for actual, wanted in zip(kernel(x, ids, 0.25, bins=4), expected, strict=True):
        close(actual, wanted)


class _NumPy:
    """`te`'s scalar functions, on arrays."""

    rsqrt = staticmethod(lambda x: 1 / np.sqrt(x))
    sigmoid = staticmethod(lambda x: 1 / (1 + np.exp(-x)))
    erf = staticmethod(np.vectorize(math.erf))
    truncdiv = staticmethod(lambda a, b: np.trunc(a / b))

    def __getattr__(self, name):
        return getattr(np, name)


def _formulas(f, x, a, b):
    """Of a float in (0, 1) and two integers, the second positive."""
    small = "sqrt rsqrt exp expm1 log log1p log2 log10 sigmoid tanh sin cos tan asin acos atan sinh cosh erf"
    y, z = x * 7 - 3, x * (1 + 2j)
    return [
        *[getattr(f, name)(x) for name in small.split()],
        *[getattr(f, name)(y) for name in "abs sign floor ceil trunc round isnan isinf isfinite".split()],
        *[getattr(f, name)(x, y) for name in "power atan2 minimum maximum fmod".split()],
        *[x + y, -x, x / y, f.real(z), f.imag(f.conj(z))],
        *[a // b, a % b, f.truncdiv(a, b), a << b, a >> b, a & b, a | b, a ^ b, ~a, a == b, a != b, a < b, a <= b],
    ]


def functions():
    """Every scalar function."""
    n = te.var("n")
    X, A, B = te.placeholder((n,), "float64"), te.placeholder((n,), "int32"), te.placeholder((n,), "int32")
    Y = te.compute((n,), lambda i: tuple(each.astype("float64") for each in _formulas(te, X[i], A[i], B[i])))
    return tecomp.build([X, A, B, *Y], name="functions")


def check_functions(kernel):
    x, a, b = np.array([0.1, 0.35, 0.6, 0.9]), np.array([-7, 3, 2, 9], "int32"), np.array([2, 3, 5, 4], "int32")
    np.testing.assert_allclose(kernel(x, a, b), np.array(_formulas(_NumPy(), x, a, b), "float64"), rtol=1e-13)


_SPECIALS = [
    *[(name, ()) for name in "asinh acosh atanh cbrt erfc erfinv gamma loggamma".split()],
    *[(name, (n,)) for name in "besselj bessely besseli besselk polygamma".split() for n in range(17)],
]


def specials():
    X = te.placeholder((2,), "float64")
    values = te.compute((), lambda: [getattr(te, name)(*n, X[int(name == "acosh")]) for name, n in _SPECIALS])
    return tecomp.build([X, *values], name="specials")


def check_specials(kernel):
    wanted = [float(getattr(mpmath, name)(*n, 1.5 if name == "acosh" else 0.5)) for name, n in _SPECIALS]
    np.testing.assert_allclose(kernel(np.array([0.5, 1.5])), wanted, rtol=1e-13)


def float_bits():
    X = te.placeholder((3,), "float32")
    return tecomp.build([X, te.compute((3,), lambda i: nextafter(X[i], X[0]))], name="float_bits")


def check_float_bits(kernel):
    x = np.array([1, 0, 2], "float32")
    np.testing.assert_array_equal(kernel(x), np.nextafter(x, x[0]), strict=True)


def writes():
    X, ids = te.placeholder((te.var("n"),), "int32", name="X"), te.placeholder((te.var("m"),), "int64", name="ids")
    outputs = [scatter(X, ids.shape, lambda i: [ids[i]], lambda i: X[i], combine) for combine in COMBINES]
    odd = scatter(X, [X.shape[0] // 2], lambda i: [2 * i + 1], lambda i: X[i], distinct=True, where=lambda i: X[i] > 1)
    return tecomp.build([X, ids, *outputs, odd], name="writes")


def check_writes(kernel):
    x, ids = np.array([6, 1, 3, 12, 5, 9], "int32"), np.array([4, 0, 4, 3])
    replaced, *combined, odd = kernel(x, ids)
    assert (replaced.tolist(), odd.tolist()) == ([1, 1, 3, 12, 3, 9], [6, 6, 3, 12, 5, 3])
    ufuncs = (np.add, np.multiply, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    for got, ufunc in zip(combined, ufuncs, strict=True):
        ufunc.at(expected := x.copy(), ids, x[:4])
        np.testing.assert_array_equal(got, expected, strict=True)


def control_flow():
    """The sums of every other segment of X, the last first, while they stay under a limit."""
    X, ends = te.placeholder((te.var("n"),), name="X"), te.placeholder((te.var("m"),), "int64", name="ends")

    def segment(i, sums, running):
        total = X[control.size_from(ends[i - 1]) : control.size_from(ends[i])].sum()
        written = control.branch(total < 20, lambda: [scatter(sums, (), lambda: [i], total)], lambda: [sums])
        return *written, total < 20

    carried = [ops.zeros(ends.shape, "float32"), ops.asarray(True)]
    sums, _ = control.loop(ends.shape[0] - 1, 0, -2, segment, carried, running=1)
    return tecomp.build([X, ends, sums], name="control_flow")


def check_control_flow(kernel):
    x = np.array([1, 30, 4, 8, 1, 2, 3], "float32")
    assert kernel(x, np.array([0, 1, 1, 2, 2, 4, 5, 7])).tolist() == [0, 0, 0, 0, 0, 12, 0, 5]


KERNELS = {
    "matmul": (matmul, check_matmul),
    "scheduled": (scheduled, check_scheduled),
    "stages": (stages, check_stages),
    "functions": (functions, check_functions),
    "specials": (specials, check_specials),
    "float_bits": (float_bits, check_float_bits),
    "writes": (writes, check_writes),
    "control_flow": (control_flow, check_control_flow),
    "bound": (bound, check_bound),
}
# Of the kernels that version 1 could not hold.
FIRST_VERSIONS = {"specials": 2, "float_bits": 2, "writes": 2, "control_flow": 2, "bound": 2}


def _product_shape(c):
    a, b = c.with_rank(c.input(0), 2), c.with_rank(c.input(1), 2)
    c.merge(c.dim(a, 1), c.dim(b, 0))
    c.set_output(0, c.matrix(c.dim(a, 0), c.dim(b, 1)))


def specializations():
    """An op with a derived gradient, and one whose rule is not its derivative."""
    product = tecomp.register_op(
        "SignedProduct",
        inputs=["a: T", "b: T"],
        outputs=["out: T"],
        types={"T": ["int32", "float32", "float64"]},
        attrs={"negate": False},
        shape_fn=_product_shape,
    )
    product.kernel(device="cpu")(lambda a, b, *, negate: -(a @ b) if negate else a @ b)
    rounding = tecomp.register_op("RoundThrough", inputs=["x: float32"], outputs=["y: float32"], attrs={"step": float})
    rounding.kernel(device="cpu")(lambda x, *, step: ops.round(x / step) * step)
    tecomp.register_gradient(rounding)(lambda call, grad: [grad])
    return [
        product.specialize(ranks=[2, 2]),
        product.specialize(ranks=[2, 2], negate=True),
        rounding.specialize(ranks=[1], step=0.5),
        rounding.specialize(ranks=[2], step=0.5),
    ]


def check_library(library):
    a, b = random(5, 3), random(3, 4)
    close(library.signed_product(a, b), a @ b)
    whole = a.astype("int32"), b.astype("int32")
    np.testing.assert_array_equal(library.signed_product(*whole, negate=True), -(whole[0] @ whole[1]), strict=True)
    close(library.round_through(a[0], step=0.5), np.round(a[0] * 2) / 2)

    def loss(a, b):
        return library.signed_product(library.round_through(a, step=0.5), b, negate=True).sum()

    da, db = tecomp.grad(loss, argnums=(0, 1))(a, b)
    close(da, -np.ones((5, 4)) @ b.T)
    close(db, -(np.round(a * 2) / 2).T @ np.ones((5, 4)))


def write_fixtures():
    folder = FIXTURES / f"version{VERSION}"
    folder.mkdir(parents=True)
    for name, (make, _) in KERNELS.items():
        make().export_library(folder / f"{name}.tar")
    (folder / "matmul.pickle").write_bytes(pickle.dumps(matmul()))
    matmul(target="llvm -mtriple=x86_64-linux-gnu").export_library(folder / "matmul.so")
    tecomp.export_op_library(folder / "ops.tar", specializations())


if __name__ == "__main__":
    write_fixtures()
