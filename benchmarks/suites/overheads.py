"""What tecomp costs apart from its kernels' work: importing, calling, building."""

import importlib
import os
import subprocess
import sys
import tempfile
import timeit
import types

import numpy as np

import tecomp
from benchmarks import formulas
from benchmarks.measure import check_close, one_from_child, timed
from benchmarks.report import table
from benchmarks.workloads import RACE
from tecomp import te

REPEATS = 5  # of a measurement that needs a new process each time; the best counts


def _python(code):
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "TECOMP_CACHE": "0"}
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()


def imports(options):
    """The time to import each package in a new process, NumPy's own import included."""
    names = ["tecomp", "numpy", *(["numba"] if "numba" in options.peers else [])]
    clock = "from time import perf_counter as now; start = now(); import {}; print(now() - start)"
    rows = [[name, 1e3 * min(float(_python(clock.format(name))) for _ in range(REPEATS))] for name in names]
    loaded = _python(
        "import sys, numpy, tecomp; from tecomp import te; A = te.placeholder((te.var(),));"
        "tecomp.build([A, te.compute(A.shape, lambda i: A[i] + 1)])(numpy.ones(3, 'float32'));"
        "print('yes' if 'sympy' in sys.modules else 'no')"
    )
    return f"{table(['Import', 'ms'], rows)}\n\nA simple kernel imports SymPy: {loaded}."


def _add_into(a, b, c):
    for i in range(len(c)):
        c[i] = a[i] + b[i]


def time_calls(with_numba):
    n = te.var("n")
    A, B = te.placeholder((n,)), te.placeholder((n,))
    names = {name: np.ones(16, "float32") for name in "abc"}
    names |= {"add": np.add, "kernel": tecomp.build([A, B, te.compute((n,), lambda i: A[i] + B[i])])}
    names["jitted"] = tecomp.jit(lambda a, b: a + b)
    gain, layer = 2.0, types.SimpleNamespace(rate=0.5)
    names["guarded"] = tecomp.jit(lambda a, b: np.maximum(a * gain, b * layer.rate))
    calls = ["add(a, b, c)", "kernel(a, b, c)", "add(a, b)", "kernel(a, b)", "jitted(a, b)", "guarded(a, b)"]
    if with_numba:
        names["numba"] = importlib.import_module("numba").njit(_add_into)
        calls.insert(2, "numba(a, b, c)")
    times, number = dict.fromkeys(calls, float("inf")), 20_000
    for _ in range(15):
        for call in calls:
            times[call] = min(times[call], timeit.timeit(call, globals=names, number=number) / number)
    yield times


def calls(options):
    """A call on 16-element arrays, checks included, beside `np.add` and Numba."""
    times = one_from_child(time_calls, "numba" in options.peers)
    rows = [[f"`{call}`", 1e9 * time, time / times[f"add({call.partition('(')[2]}"]] for call, time in times.items()]
    return table(["Call", "ns", "Over `np.add`"], rows)


def _run_chain(length):
    X = stage = te.placeholder((te.var("n"),))
    for _ in range(length):
        stage = te.compute(X.shape, lambda i, last=stage: last[i] + 1)
    check_close(tecomp.build([X, stage])(np.zeros(100, "float32")), np.full(100, length, "float32"))


def time_chains(lengths):
    _run_chain(1)
    yield [min(timed(lambda length=length + extra: _run_chain(length))[0] for extra in (0, 1)) for length in lengths]


def chain(options):
    """The time to define, build and run a chain of 100 stages, and of 1,000."""
    short, long = one_from_child(time_chains, [100, 1000])
    return table(["Stages", "ms", "Ratio"], [["100", 1e3 * short, None], ["1,000", 1e3 * long, long / short]])


def time_first_result():
    a, b = RACE["matmul-1024"].arrays()
    time, result = timed(lambda: tecomp.build(formulas.matmul(te, "float32"))(a, b))
    check_close(result, a @ b)
    yield time


def cache(options):
    """A new process's first result of the race's matmul, after the imports, with a cold and a warm disk cache."""
    pairs = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            env = {"TECOMP_CACHE": "1", "TECOMP_CACHE_DIR": folder}
            pairs.append([one_from_child(time_first_result, env=env) for _ in ("cold", "warm")])
    cold, warm = map(min, zip(*pairs, strict=True))
    return table(["Disk cache", "ms", "Sooner by"], [["cold", 1e3 * cold, None], ["warm", 1e3 * warm, cold / warm]])
