"""Compiles a reshape, a strided slice and a matmul, checks each against NumPy, and prints both speeds."""

import timeit

import numpy as np

import tecomp
from tecomp import te

m, k, n = te.var("m"), te.var("k"), te.var("n")
rng = np.random.default_rng(0)


def flatten():
    A = te.placeholder((m, n), name="A")
    B = te.compute((m * n,), lambda i: A[i // n, i % n], name="B")
    return tecomp.build([A, B])


def reshape():
    p, q = te.var("p"), te.var("q")
    A = te.placeholder((m, n), name="A")
    B = te.compute((p, q), lambda i, j: A[(i * q + j) // n, (i * q + j) % n], name="B")
    return tecomp.build([A, B])


def strided_slice():
    bi, si, bj, sj = te.var("bi"), te.var("si"), te.var("bj"), te.var("sj")
    A = te.placeholder((m, n), name="A")
    B = te.compute(((m - bi) // si, (n - bj) // sj), lambda i, j: A[i * si + bi, j * sj + bj], name="B")
    return tecomp.build(te.create_schedule(B.op), [A, B, bi, si, bj, sj])


def matmul():
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="r")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
    return tecomp.build([A, B, C])


def milliseconds(call):
    return 1e3 * min(timeit.repeat(call, number=1, repeat=20))


def compare(title, shape, ours, numpy):
    """`ours` and `numpy` each fill an output of this shape."""
    result, expected = np.empty(shape, "float32"), np.empty(shape, "float32")
    ours(result)
    our_time = milliseconds(lambda: ours(result))
    numpy_time = milliseconds(lambda: numpy(expected))
    np.testing.assert_allclose(result, expected, rtol=1e-4)
    print(f"{title:<42}{our_time:>10.3f}{numpy_time:>10.3f}   equal")


def main():
    x = rng.random((2048, 1536), "float32")
    a, b = rng.random((1024, 1024), "float32"), rng.random((1024, 1024), "float32")
    flat, shaped, sliced, product = flatten(), reshape(), strided_slice(), matmul()

    print(f"{'float32, best of 20 runs, in ms':<42}{'tecomp':>10}{'NumPy':>10}   results")
    compare("flatten (2048, 1536)", x.size, lambda out: flat(x, out), lambda out: np.copyto(out, x.ravel()))
    compare(
        "reshape (2048, 1536) to (3072, 1024)",
        (3072, 1024),
        lambda out: shaped(x, out),
        lambda out: np.copyto(out, x.reshape(3072, 1024)),
    )
    compare(
        "slice [2::2, 3::3] of (2048, 1536)",
        (1023, 511),
        lambda out: sliced(x, out, 2, 2, 3, 3),
        lambda out: np.copyto(out, x[2::2, 3::3]),
    )
    # Last, because BLAS keeps its threads spinning for a while after a call.
    compare("matmul (1024, 1024)", (1024, 1024), lambda out: product(a, b, out), lambda out: np.matmul(a, b, out))


if __name__ == "__main__":
    main()
