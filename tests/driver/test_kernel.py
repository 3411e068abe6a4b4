"""What a kernel offers beside calls, and its life in a process: threads, fork, exit and memory."""

import copy
import inspect
import os
import pydoc
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tecomp
from tecomp import te
from tecomp.compiler import plan, variants
from tecomp.target import host_target

m, k, n = te.var("m"), te.var("k"), te.var("n")
A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
r = te.reduce_axis((0, k), name="r")
C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")


def ones(*shape):
    return np.ones(shape, "float32")


@pytest.fixture(scope="module")
def matmul():
    return tecomp.build([A, B, C], name="matmul")


def test_a_kernel_describes_itself(matmul):
    assert repr(matmul) == "<tecomp.Kernel matmul(A: float32[m, k], B: float32[k, n]) -> C: float32[m, n]>"
    assert "matmul(A, B, C) fills C" in pydoc.render_doc(matmul)
    assert set(inspect.signature(matmul).parameters) == {"args", "m", "k", "n"}
    assert matmul.entry_name == "matmul"
    assert copy.copy(matmul) is copy.deepcopy(matmul) is matmul


def test_sources_and_explanation(matmul):
    assert "for " in matmul.get_source("loops")
    assert "define" in matmul.get_source()
    assert ".text" in matmul.get_source("asm")
    assert "checks:" in matmul.explain()
    with pytest.raises(tecomp.ArgumentError, match="not 'c'"):
        matmul.get_source("c")


def test_timing_counts_operations_and_bytes(matmul):
    timing = matmul.time_evaluator(matmul.entry_name, number=2, repeat=3)(ones(4, 5), ones(5, 6))
    assert len(timing.results) == 3 and 0 < timing.min <= timing.median <= timing.max
    assert timing.gflop_per_s * timing.median == pytest.approx(2 * 4 * 5 * 6 / 1e9)
    assert timing.gb_per_s * timing.median == pytest.approx(4 * (20 + 30 + 24) / 1e9)
    assert "GFLOP/s" in str(timing) and "GB/s" in str(timing)


def test_timing_claims_no_operation_count_that_the_sizes_do_not_give():
    def prefix(i):
        j = te.reduce_axis((0, i + 1))
        return te.sum(x[j], axis=j)

    x = te.placeholder((n,))
    timing = tecomp.build([x, te.compute((n,), prefix)]).time_evaluator(min_repeat_ms=1)(ones(9))
    assert timing.gflop_per_s is None and "GFLOP" not in str(timing)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"func_name": "other"}, tecomp.LibraryError),
        ({"dev": "metal"}, tecomp.LibraryError),
        ({"number": 0}, tecomp.ArgumentError),
        ({"repeat": 1.5}, tecomp.ArgumentError),
        ({"min_repeat_ms": float("inf")}, tecomp.ArgumentError),
    ],
)
def test_senseless_timing_is_refused(matmul, options, error):
    with pytest.raises(error):
        matmul.time_evaluator(**options)


def test_build_reports_what_needs_no_call():
    x = te.placeholder((4,))
    with pytest.raises(tecomp.BoundsError):
        tecomp.build([x, te.compute((4,), lambda i: x[i + 1])])
    with pytest.raises(tecomp.DefinitionError):
        tecomp.build([A, C])
    with pytest.raises(tecomp.DefinitionError, match="name must be a string"):
        tecomp.build([A, B, C], name=3)
    with pytest.raises(tecomp.LibraryError):
        tecomp.build([A, B, C], target="metal")


def test_code_for_another_cpu_is_never_run():
    other = "aarch64" if host_target().arch == "x86_64" else "x86_64"
    kernel = tecomp.build([A, B, C], target=f"llvm -mtriple={other}-linux-gnu")
    with pytest.raises(tecomp.LibraryError, match=f"code for {other}"):
        kernel(ones(2, 2), ones(2, 2))


def test_sizes_share_a_few_variants_each_compiled_once(monkeypatch):
    plans, plan = [], variants.plan
    monkeypatch.setenv("TECOMP_CACHE", "0")
    monkeypatch.setattr(variants, "plan", lambda *arguments: plans.append(1) or plan(*arguments))
    monkeypatch.setattr(variants, "_in_use", {})
    tecomp.clear_cache()
    kernel = tecomp.build([A, B, C], name="counted")
    assert not plans
    for size in range(1, 200, 9):
        assert_array_equal(kernel(ones(size, size), ones(size, size)), np.full((size, size), size))
        assert kernel._attempt(ones(size, size), ones(size, size)) is not NotImplemented
    assert 1 <= len(plans) <= 8


def test_a_cached_kernel_follows_its_own_order_of_variables():
    def shifted(reverse):
        names = ["b", "a"] if reverse else ["a", "b"]
        made = {name: te.var(name) for name in names}
        return tecomp.build([te.compute((made["a"],), lambda i: i + 10 * made["b"])])

    for reverse in (False, True):
        assert shifted(reverse)(a=2, b=3).tolist() == [30, 31]


def test_threads_build_and_call_at_once(matmul):
    def work(number):
        x = te.placeholder((n,))
        own = tecomp.build([x, x + number])
        size = 20 + 17 * number
        return all(
            (own(ones(size)) == 1 + number).all() and (matmul(ones(size, size), ones(size, size)) == size).all()
            for _ in range(20)
        )

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(8)))


def test_the_number_of_threads_changes_no_bit(matmul):
    x = te.placeholder((n,))
    total = tecomp.build([x, x.sum()])
    values = np.random.default_rng(0).standard_normal((700, 700), "float32")
    before, results = tecomp.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            tecomp.set_num_threads(threads)
            results.add((total(values.ravel()).tobytes(), matmul(values[:150], values).tobytes()))
    finally:
        tecomp.set_num_threads(before)
    assert len(results) == 1


def run(script):
    header = "import os, sys, threading, numpy as np, tecomp\nfrom tecomp import te\nn = te.var('n')\n"
    environment = {**os.environ, "TECOMP_NUM_THREADS": "3"}
    command = [sys.executable, "-c", header + textwrap.dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_long_work_gives_up_the_gil_and_brief_work_keeps_it():
    """With no timed switches, the main thread runs only when the other gives up the GIL."""
    script = """
        x = te.placeholder((n,))
        kernel = tecomp.build([x, te.exp(x)])
        sys.setswitchinterval(1000)
        for size in (16, 1_000_000):
            values, seen, calls = np.ones(size, "float32"), [], []
            kernel(values)
            def work():
                while len(calls) < 2000 and not seen:
                    calls.append(kernel(values).size)
            thread = threading.Thread(target=work)
            thread.start()
            seen.append(len(calls))
            thread.join()
            print(seen[0] < 2000)
    """
    assert run(script).split() == ["False", "True"]


def test_fork_and_exit_while_other_threads_build_and_run():
    script = """
        import itertools
        x = te.placeholder((n,))
        values = np.ones(1_000_000, "float32")
        double = tecomp.build([x, x * 2])
        def forever(work):
            threading.Thread(target=lambda: any(work(i) is None for i in itertools.count()), daemon=True).start()
        forever(lambda i: double(values))
        forever(lambda i: tecomp.build([x, x + i])(values))
        for _ in range(4):
            double(values)
            child = os.fork()
            if not child:
                os._exit(int((double(values) != 2).any() or (tecomp.build([x, x * 3])(values) != 3).any()))
            print(os.waitpid(child, 0)[1])
    """
    assert run(script).split() == ["0"] * 4


def test_a_dropped_kernel_is_freed_at_once():
    kernel = tecomp.build([A, A + 4321])
    kernel(ones(2, 2))
    (function,) = kernel._caller.executable.functions
    code = [weakref.ref(item) for item in (function.table._kept[-1], *kernel._caller.executable._libraries.values())]
    del kernel, function
    assert [library() for library in code] == [None, None]


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux's view of memory")
def test_dropped_kernels_leave_under_30_kb_each():
    script = """
        os.environ["TECOMP_CACHE"] = "0"
        def resident_after(numbers):
            for number in numbers:
                x = te.placeholder((n,))
                tecomp.build([x, x + number], auto=False)(np.ones(3, "float32"))
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        before = resident_after(range(10))
        print((resident_after(range(10, 140)) - before) // 130)
    """
    assert int(run(script)) < 30_000


@pytest.mark.parametrize("function", [tecomp.build, tecomp.lower])
def test_a_name_must_be_a_string(function):
    A = te.placeholder((4,))
    with pytest.raises(tecomp.DefinitionError, match="name must be a string"):
        function([A, A + 1], name=3)


def test_the_passes_run_once_for_a_variant(monkeypatch):
    runs, run_passes = [], plan.run_passes
    monkeypatch.setattr(plan, "run_passes", lambda *args: runs.append(args) or run_passes(*args))
    A = te.placeholder((4,))
    kernel = tecomp.build([A, A + 8765])
    assert kernel(np.ones(4, "float32")).tolist() == [8766] * 4
    assert len(runs) == 1
