"""One module for each way to do a workload.

Its `prepare(work, arrays, output)` gives a call with no arguments, or None where it has no entry. `output` is an
array for those that cannot make their own.
"""

import importlib
import importlib.util

# The package that each one needs.
PEERS = {name: name for name in ("numpy", "torch", "jax", "numba", "halide", "tvm")} | {"inductor": "torch"}
OURS = ("tecomp", "ops")


def is_installed(name):
    return name in OURS or importlib.util.find_spec(PEERS[name]) is not None


def load(name):
    return importlib.import_module(f"benchmarks.contestants.with_{name}")
