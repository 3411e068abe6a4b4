"""Clocks, memory gauges, and fresh processes to read them in.

Idle thread pools spin for a while, so no two libraries are ever timed in one process.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
SHORTEST_SAMPLE = 20e-6  # seconds; quicker calls are timed in batches, so that reading the clock does not count
MARK = "result: "
# glibc then keeps freed arrays, so nobody pays for page faults on an output.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
ONE_THREAD = {"TECOMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def samples(call, seconds):
    """The time of one call, again and again for about `seconds`."""
    timer, batch = timeit.Timer(call), 1
    while (first := timer.timeit(batch)) < SHORTEST_SAMPLE:
        batch *= 4
    times, deadline = [first / batch], time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times) < 2:
        times.append(timer.timeit(batch) / batch)
    return times


def median_time(call, seconds):
    return statistics.median(samples(call, seconds))


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def resident_bytes(peak=False):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM" if peak else "VmRSS"].split()[0]) * 1024


def check_close(result, expected):
    """A time counts only for a right result. The bound is a share of the largest element, as suits long sums."""
    if hasattr(result, "float") and "bfloat16" in str(result.dtype):
        result = result.float()
    result = np.asarray(result.numpy() if hasattr(result, "numpy") else result)
    if result.shape != expected.shape:
        raise AssertionError(f"the result has shape {result.shape}, not {expected.shape}")
    share = 0 if expected.dtype.kind in "iu" else 3e-2 if result.itemsize == 2 or expected.itemsize == 2 else 1e-4
    result, expected = (x.astype("complex64" if x.dtype.kind == "c" else "float64") for x in (result, expected))
    error, bound = np.abs(result - expected).max(), share * np.abs(expected).max()
    if not error <= bound:
        raise AssertionError(f"the result is off by {error:.3g}, where {bound:.3g} is allowed")


def child_environment(env):
    """With no compiler's disk cache."""
    # Some machines set these two, which hold OpenBLAS to an older CPU's kernel.
    base = {name: text for name, text in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return {**base, "TECOMP_CACHE": "0", "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1", **env}


def python_command(module, checkout=None):
    """Runs one of these modules. With a `checkout`, the module is this tree's but tecomp is that one's."""
    if checkout is None:
        return [sys.executable, "-W", "ignore", "-m", module]
    importing = f"import runpy, sys; sys.path.insert(0, {str(checkout)!r}); import tecomp; del sys.path[0]"
    return [sys.executable, "-W", "ignore", "-c", f"{importing}; runpy.run_module({module!r}, run_name='__main__')"]


def in_child(function, *args, env=KEEP_MEMORY, checkout=None, timeout=None):
    """What the generator `function(*args)` yields in a new process, until it ends or runs out of time."""
    command = [*python_command(__name__, checkout), function.__module__, function.__name__, json.dumps(args)]
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=child_environment(env), text=True, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired as late:
        print(f"{function.__name__}{args} was stopped after {timeout:.0f} s", file=sys.stderr)
        done = subprocess.CompletedProcess(command, 0, (late.stdout or b"").decode())
    if done.returncode:
        print(f"{function.__name__}{args} ended with status {done.returncode}:\n{done.stderr[-1500:]}", file=sys.stderr)
    return [json.loads(line.removeprefix(MARK)) for line in done.stdout.splitlines() if line.startswith(MARK)]


def one_from_child(function, *args, env=KEEP_MEMORY, checkout=None):
    results = in_child(function, *args, env=env, checkout=checkout)
    if not results:
        raise SystemExit(f"{function.__name__}{args} gave no result")
    return results[0]


if __name__ == "__main__":
    module, name, arguments = sys.argv[1:]
    for item in getattr(importlib.import_module(module), name)(*json.loads(arguments)):
        print(MARK + json.dumps(item), flush=True)
