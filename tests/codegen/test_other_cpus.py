"""Code for CPUs that this machine may not run. LLVM ends the process on what it cannot select, so each has its own."""

import pytest

from tests.support.processes import run_python

KERNELS = """
m, k, n = te.var("m"), te.var("k"), te.var("n")

def matrix(dtype):
    return te.placeholder((m, k), dtype)

A, B, Ids = matrix("float32"), te.placeholder((k, n)), te.placeholder((n,), "int32")
H, F, I, U, Z = map(matrix, ["float16", "bfloat16", "int8", "uint64", "complex64"])
for args in [
    [A, B, A @ B],
    [H, ops.nn.softmax(H)],
    [F, (F * F).astype("int16").T],
    [I, I.argmax(axis=1), I // (I >> 2)],
    [U, U.astype("float32").sum(axis=0) > 3],
    [Z, Z / (Z + 1)],
    [A, Ids, ops.where(A[Ids] > 0, A[Ids][:, ::-1], 0)],
    [A, Ids, te.scatter_add((m,), (n,), lambda e: Ids[e], lambda e: A[0, e])],
]:
    print(tecomp.build(args, target=os.environ["TARGET"]).get_source("asm"))
"""


@pytest.mark.parametrize(
    ("target", "sign"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "zmm"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=znver5", "zmm"),
        ("llvm -mtriple=aarch64-linux-gnu", "fmla"),
    ],
)
def test_a_spread_of_kernels_compiles_to_vector_code(target, sign):
    assert sign in run_python(KERNELS, TARGET=target)
