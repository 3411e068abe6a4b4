"""One matmul kernel: over many shapes, against the CPU's peak, and on AVX2 alone."""

import contextlib
import ctypes
import functools
import math
import statistics

import llvmlite.binding as llvm
import numpy as np

import tecomp
from benchmarks import formulas
from benchmarks.measure import ONE_THREAD, check_close, one_from_child
from benchmarks.report import blas_kernel, table
from benchmarks.turns import Contestant, take_turns
from benchmarks.workloads import matmul
from tecomp.target import host_target, parse_target

LARGE = (1536, 1536, 1536)
HASWELL = "llvm -mcpu=haswell"
SWEEP_SHAPES = 200


@functools.cache
def _multiplier(target):
    return tecomp.build(formulas.matmul(tecomp.te, "float32"), target=target) if target else np.matmul


def prepare(target, shape):
    """One kernel serves every shape. With no target it is NumPy."""
    a, b = matmul(*shape).arrays()
    # Checked against a vector, and without BLAS, whose threads would go on spinning.
    probe, product = np.linspace(1, 2, shape[2]), _multiplier(target)(a, b)
    check_close(np.einsum("ij,j", product, probe), np.einsum("ik,k", a, np.einsum("kj,j", b, probe)))
    return functools.partial(_multiplier(target), a, b), {"flops": 2 * math.prod(shape)}


def sweep(options):
    """One kernel against NumPy at 200 random shapes from 1 to 2000."""
    rng = np.random.default_rng(0)
    # Uniform sizes are nearly all large, so half are drawn on a logarithmic scale.
    uniform = rng.integers(1, 2000, (SWEEP_SHAPES // 2, 3), endpoint=True)
    logarithmic = np.rint(2000 ** rng.random((SWEEP_SHAPES // 2, 3))).astype(int)
    shapes = np.stack([logarithmic, uniform], axis=1).reshape(-1, 3).tolist()[: options.count]
    rows = []
    with Contestant(prepare) as kernel, Contestant(prepare) as blas:
        for shape in shapes:
            entries = {"tecomp": (kernel, "llvm", shape), "numpy": (blas, None, shape)}
            ours, theirs = (each["run"] for each in take_turns(entries, options.rounds, options.seconds / 5).values())
            rows.append([" x ".join(map(str, shape)), 1e6 * ours, 1e6 * theirs, theirs / ours])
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


def prepare_peak():
    """Work for one core that does nothing but multiply and add."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, turns = host_target(), 1_000_000
    lanes, chains = target.vector_bytes // 4, target.registers * 3 // 4
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_fma_loop(lanes, chains)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("spin"))
    data = np.zeros(lanes, "float32")

    def call(engine=engine):  # the code lives as long as its engine
        spin(data.ctypes.data, turns)

    return call, {"flops": 2 * lanes * chains * turns}


def peak(options):
    """A large float32 matmul against the CPU's multiply-add peak, on one thread and two, and with AVX2 alone."""
    held = ONE_THREAD | {"OPENBLAS_CORETYPE": "Haswell"}
    settings = {"one": (ONE_THREAD, "llvm"), "two": ({"TECOMP_NUM_THREADS": "2"}, "llvm"), "numpy": (ONE_THREAD, None)}
    if host_target().arch == "x86_64" and parse_target(HASWELL).obstacle() is None:
        settings |= {"haswell": (ONE_THREAD, HASWELL), "held": (held, None)}
    with contextlib.ExitStack() as stack:
        entries = {"peak": (stack.enter_context(Contestant(prepare_peak)),)}
        for name, (env, target) in settings.items():
            entries[name] = (stack.enter_context(Contestant(prepare, env)), target, LARGE)
        results = take_turns(entries, 2 * options.rounds, 6 * options.seconds)
    speed = {name: figures["flops"] / figures["run"] / 1e9 for name, figures in results.items()}
    rows = [
        ["multiply-add peak, one core", speed["peak"], None],
        ["tecomp, one thread", speed["one"], f"{speed['one'] / speed['peak']:.0%} of the peak"],
        ["tecomp, two threads", speed["two"], f"{speed['two'] / speed['one']:.2f}x one thread"],
        ["NumPy, one thread", speed["numpy"], f"{speed['numpy'] / speed['peak']:.0%} of the peak"],
    ]
    if "haswell" in speed:
        rows.append([f"NumPy on {one_from_child(blas_kernel, env=held)}, one thread", speed["held"], None])
        rows.append(
            ["tecomp for Haswell, one thread", speed["haswell"], f"{speed['haswell'] / speed['held']:.2f}x that"]
        )
    return table([" x ".join(map(str, LARGE)), "GFLOP/s", "Ratio"], rows)
