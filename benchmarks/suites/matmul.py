"""One matmul kernel: over many shapes, against the CPU's peak, and on AVX2 alone."""

import ctypes
import functools
import statistics

import llvmlite.binding as llvm
import numpy as np

import tecomp
from benchmarks import formulas
from benchmarks.measure import KEEP_MEMORY, ONE_THREAD, check_close, in_child, median_time, one_from_child, samples
from benchmarks.report import blas_kernel, table
from benchmarks.workloads import matmul
from tecomp.target import host_target, parse_target

LARGE = (1536, 1536, 1536)
HASWELL = "llvm -mcpu=haswell"
SWEEP_SHAPES = 200


def time_shapes(target, shapes, seconds):
    """One kernel's times, or with no target NumPy's."""
    multiply = tecomp.build(formulas.matmul(tecomp.te, "float32"), target=target) if target else np.matmul
    for shape in shapes:
        a, b = matmul(*shape).arrays()
        # Checked against a vector, and without BLAS, whose threads would go on spinning.
        probe, product = np.linspace(1, 2, shape[2]), multiply(a, b)
        check_close(np.einsum("ij,j", product, probe), np.einsum("ik,k", a, np.einsum("kj,j", b, probe)))
        yield median_time(functools.partial(multiply, a, b), seconds)


def _best_times(target, shapes, seconds, rounds, env):
    runs = [in_child(time_shapes, target, shapes, seconds, env=KEEP_MEMORY | env) for _ in range(rounds)]
    return [min(times) for times in zip(*runs, strict=True)]


def sweep(options):
    """One kernel against NumPy at 200 random shapes from 1 to 2000."""
    rng = np.random.default_rng(0)
    # Uniform sizes are nearly all large, so half are drawn on a logarithmic scale.
    uniform = rng.integers(1, 2000, (SWEEP_SHAPES // 2, 3), endpoint=True)
    logarithmic = np.rint(2000 ** rng.random((SWEEP_SHAPES // 2, 3))).astype(int)
    shapes = np.stack([logarithmic, uniform], axis=1).reshape(-1, 3).tolist()[: options.count]
    ours, theirs = (_best_times(target, shapes, options.seconds / 10, options.rounds, {}) for target in ("llvm", None))
    rows = [[" x ".join(map(str, s)), 1e6 * a, 1e6 * b, b / a] for s, a, b in zip(shapes, ours, theirs, strict=True)]
    ratios = [row[-1] for row in rows]
    return (
        f"Speed over NumPy at {len(rows)} shapes: median {statistics.median(ratios):.2f}x, worst {min(ratios):.2f}x, "
        f"best {max(ratios):.2f}x. The worst ten:\n\n"
        + table(["m x k x n", "tecomp (µs)", "NumPy (µs)", "Speed-up"], sorted(rows, key=lambda row: row[-1])[:10])
    )


def _fma_loop(lanes, chains):
    """LLVM IR for `chains` independent multiply-adds a turn, all in registers."""
    vector, each = f"<{lanes} x float>", range(chains)
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"
    return "\n".join([
        f"declare {fma}({vector}, {vector}, {vector})",
        "define void @spin(ptr %data, i64 %turns) {\nentry:",
        *(f"%start{c} = load volatile {vector}, ptr %data, align 4" for c in [*each, "x"]),
        "br label %loop\nloop:\n%turn = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{c} = phi {vector} [%start{c}, %entry], [%new{c}, %loop]" for c in each),
        *(f"%new{c} = call {fma}({vector} %startx, {vector} %startx, {vector} %old{c})" for c in each),
        "%next = add i64 %turn, 1\n%more = icmp slt i64 %next, %turns\nbr i1 %more, label %loop, label %done\ndone:",
        *(f"store volatile {vector} %new{c}, ptr %data, align 4" for c in each),
        "ret void\n}",
    ])  # fmt: skip


def fma_peak(seconds):
    """GFLOP/s of one core that does nothing but multiply and add."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, turns = host_target(), 1_000_000
    lanes, chains = target.vector_bytes // 4, target.registers * 3 // 4
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_fma_loop(lanes, chains)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("spin"))
    data = np.zeros(lanes, "float32")
    yield 2 * lanes * chains * turns / statistics.median(samples(lambda: spin(data.ctypes.data, turns), seconds)) / 1e9


def _gflops(target, options, env):
    (time,) = _best_times(target, [LARGE], 3 * options.seconds, options.rounds, env)
    return 2 * float(np.prod(LARGE)) / time / 1e9


def peak(options):
    """A large float32 matmul against the CPU's multiply-add peak, on one thread and two, and with AVX2 alone."""
    limit = max(one_from_child(fma_peak, options.seconds) for _ in range(options.rounds))
    one, two = (_gflops("llvm", options, {"TECOMP_NUM_THREADS": count}) for count in "12")
    rows = [
        ["multiply-add peak, one core", limit, None],
        ["tecomp, one thread", one, f"{one / limit:.0%} of the peak"],
        ["tecomp, two threads", two, f"{two / one:.2f}x one thread"],
        ["NumPy, one thread", blas := _gflops(None, options, ONE_THREAD), f"{blas / limit:.0%} of the peak"],
    ]
    if host_target().arch == "x86_64" and parse_target(HASWELL).obstacle() is None:
        held = ONE_THREAD | {"OPENBLAS_CORETYPE": "Haswell"}
        ours, theirs = _gflops(HASWELL, options, ONE_THREAD), _gflops(None, options, held)
        rows.append([f"NumPy on {one_from_child(blas_kernel, env=held)}, one thread", theirs, None])
        rows.append(["tecomp for Haswell, one thread", ours, f"{ours / theirs:.2f}x that"])
    return table([" x ".join(map(str, LARGE)), "GFLOP/s", "Ratio"], rows)
