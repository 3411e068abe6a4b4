"""Memory and cores: what a kernel takes beyond its output, how that scales, and how it shares a busy machine."""

import gc
import math
import statistics
import subprocess
import sys
import time

import numpy as np

import tecomp
from benchmarks.contestants import with_ops, with_tecomp
from benchmarks.measure import check_close, median_time, one_from_child, resident_bytes, samples
from benchmarks.report import table
from benchmarks.workloads import RACE, Workload, chosen, convolution, matmul
from tecomp import te

MB = 1e6
# The workload at one size, and the power of that size by which its work grows.
FAMILIES = {
    "matmul": (lambda n: matmul(n, n, n), 3),
    "softmax": (lambda n: Workload("softmax", [(n, n)]), 2),
    "l1-distances": (lambda n: Workload("l1_distances", [(n, 64)] * 2), 2),
    "attention": (lambda n: Workload("attention", [(1, n, 64)] * 3), 2),
    "conv-3x3": (lambda n: convolution((1, 64, n, n), (64, 64, 3, 3)), 2),
    "stencil": (lambda n: Workload("stencil", [(n, n)]), 2),
    "transpose": (lambda n: Workload("transpose", [(n, n)]), 2),
    "column-sums": (lambda n: Workload("column_sums", [(n, n)]), 2),
}
_USUAL_SIZES = dict(zip(FAMILIES, (1024, 1400, 1000, 1500, 112, 1500, 2000, 1400), strict=True))
_HUGE_SIZES = {"softmax": 8192, "l1-distances": 8000, "attention": 8192}


def measure_extra(family, size):
    """The bytes of the output, and by how much the process's peak exceeded them."""
    make, _ = FAMILIES[family]
    function = tecomp.jit(with_ops.function_of(make(size)))
    function(*make(max(size // 8, 64)).arrays())  # so that loading the compiler is not counted
    arrays = make(size).arrays()
    before = resident_bytes()
    output = function(*arrays).nbytes
    yield output, max(resident_bytes(peak=True) - before - output, 0)


def memory(options):
    """Peak memory beyond the inputs and the output, for fused whole-tensor code."""
    rows = []
    for family in chosen(_HUGE_SIZES, options.only):
        output, extra = one_from_child(measure_extra, family, _HUGE_SIZES[family], env={})
        rows.append([f"{family}, {_HUGE_SIZES[family]}", output / MB, extra / MB, f"{extra / output:.1%}"])
    scores = 4 * _HUGE_SIZES["attention"] ** 2 / MB
    header = ["Workload", "Output (MB)", "Extra (MB)", "Of the output"]
    return f"{table(header, rows)}\n\nAttention's scores, held whole, would be {scores:.0f} MB."


def time_family(family, size, seconds):
    work = FAMILIES[family][0](size)
    call = with_ops.prepare(work, work.arrays(), None)
    call()
    yield median_time(call, seconds)


def scaling(options):
    """Time per unit of work, and extra memory, at ten times the work."""
    rows = []
    for family in chosen(FAMILIES, options.only):
        power, small = FAMILIES[family][1], _USUAL_SIZES[family]
        sizes = [small, math.ceil(small * 10 ** (1 / power))]
        times = [one_from_child(time_family, family, size, options.seconds) for size in sizes]
        extras = [one_from_child(measure_extra, family, size, env={})[1] / MB for size in sizes]
        growth = times[1] / times[0] / (sizes[1] / sizes[0]) ** power
        rows.append([f"{family}, {sizes[0]} to {sizes[1]}", *(1e3 * t for t in times), growth, *extras])
    return table(["Workload", "ms", "ms at 10x", "Time per unit", "Extra MB", "Extra MB at 10x"], rows)


def _build_and_drop(number):
    A = te.placeholder((te.var("n"),))
    kernel = tecomp.build([A, te.compute(A.shape, lambda i: A[i] * (number + 2) + 1)])
    check_close(kernel(np.ones(40, "float32")), np.full(40, number + 3, "float32"))


def measure_growth(count):
    _build_and_drop(count)
    gc.collect()
    before = resident_bytes()
    for number in range(count):
        _build_and_drop(number)
    gc.collect()
    yield resident_bytes() - before


def growth(options):
    """Resident memory after building, running and dropping 1,000 different kernels."""
    count = options.count or 1000
    return f"{count:,} kernels grew resident memory by {one_from_child(measure_growth, count, env={}) / MB:.1f} MB."


def time_beside_a_busy_process(name, seconds):
    call = with_tecomp.prepare(RACE[name], RACE[name].arrays(), None)
    call()
    alone = statistics.mean(samples(call, seconds))
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.5)
    idle = (time.process_time() - before) / 0.5
    with subprocess.Popen(
        [sys.executable, "-c", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE
    ) as rival:
        try:
            rival.stdout.readline()
            beside = statistics.mean(samples(call, seconds))
        finally:
            rival.kill()
    yield alone, beside, idle


def busy(options):
    """Mean times beside a process that keeps one core busy, and the CPU that an idle pool uses."""
    rows = []
    for name in chosen(["matmul-1024", "matmul-odd", "stencil", "softmax", "row-sums"], options.only):
        alone, beside, idle = one_from_child(time_beside_a_busy_process, name, 3 * options.seconds)
        rows.append([name, 1e3 * alone, 1e3 * beside, beside / alone, f"{idle:.2%}"])
    return table(["Mean time", "Alone (ms)", "Beside it (ms)", "Ratio", "Idle CPU afterwards"], rows)
