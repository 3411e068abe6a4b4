"""NPBench's NumPy programs under `jit`, against NumPy and that suite's ports for Numba and JAX.

python -m benchmarks.programs FOLDER [--only NAME,...] [--peers NAME,...] [--size S|M|L]
"""

import argparse
import copy
import importlib.util
import json
import runpy
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import in_child, timed
from benchmarks.report import figure, machine, table

# The endings of the files in which the suite keeps each contestant's versions of a program.
VERSIONS = {"tecomp": ["numpy"], "numpy": ["numpy"], "numba": ["numba_n", "numba_np", "numba_npr"], "jax": ["jax"]}
TOLERANCE = 1e-4  # of an array's norm: the programs iterate, and some in float32


class Program:
    def __init__(self, folder, name):
        self._facts = json.loads(Path(folder, "bench_info", f"{name}.json").read_text())["benchmark"]
        self._stem = Path(folder, "npbench", "benchmarks", self._facts["relative_path"], self._facts["module_name"])

    def arguments(self, size):
        known = self._facts["parameters"][size]
        if setup := self._facts.get("init"):
            made = runpy.run_path(f"{self._stem}.py")[setup["func_name"]](*map(known.get, setup["input_args"]))
            names = setup["output_args"]
            known = known | dict(zip(names, made if len(names) > 1 else [made], strict=False))
        return [known[name] for name in self._facts["input_args"]]

    def versions(self, contestant):
        """The files that the suite has."""
        return [path for ending in VERSIONS[contestant] if (path := Path(f"{self._stem}_{ending}.py")).exists()]

    def function(self, path):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, self._facts["func_name"])


def _arrays(tree):
    if isinstance(tree, tuple | list):
        return [array for item in tree for array in _arrays(item)]
    return [] if tree is None else [np.asarray(tree)]


def check(got, wanted):
    """Each is a call's result, and its arguments afterwards."""
    for mine, theirs in zip(_arrays(got), _arrays(wanted), strict=True):
        if (mine.dtype, mine.shape) != (theirs.dtype, theirs.shape):
            raise AssertionError(f"it gives {mine.dtype}{mine.shape} for {theirs.dtype}{theirs.shape}")
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(mine[~finite], theirs[~finite])
        allowed = TOLERANCE * np.linalg.norm(theirs[finite]) if theirs.dtype.kind in "fc" else 0
        if not (error := np.linalg.norm(mine[finite].astype(complex) - theirs[finite])) <= allowed:
            raise AssertionError(f"it is off by {error:.3g}, where {allowed:.3g} is allowed")


def _runner(contestant, function, arguments):
    """A function that makes one call on fresh arguments. It gives the time, and the result with those arguments."""
    if contestant == "jax":
        import jax

        return lambda: _run(lambda *given: jax.block_until_ready(function(*given)), _on_device(jax, arguments))
    if contestant == "tecomp":
        import tecomp

        function = tecomp.jit(function)
    return lambda: _run(function, copy.deepcopy(arguments))


def _on_device(jax, arguments):
    return jax.block_until_ready([jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in arguments])


def _run(function, given):
    seconds, result = timed(lambda: function(*given))
    return seconds, (result, given)


def times(folder, name, size, contestant, path, seconds):
    """In a process of its own: the median of the warm calls, and the first call."""
    if contestant == "jax":
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    program = Program(folder, name)
    arguments, function = program.arguments(size), program.function(Path(path))
    run = _runner(contestant, function, arguments)
    first, outcome = run()
    if contestant == "tecomp":
        check(outcome, _run(function, copy.deepcopy(arguments))[1])
        time.sleep(0.2)  # for the threads of NumPy's BLAS to fall asleep
    warm, deadline = [], time.perf_counter() + seconds
    while len(warm) < 2 or time.perf_counter() < deadline:
        warm.append(run()[0])
    yield statistics.median(warm), first


def _best(options, name, contestant):
    """The times of its quickest version that runs, or None."""
    paths = Program(options.folder, name).versions(contestant)
    calls = [(str(options.folder), name, options.size, contestant, str(path), options.seconds) for path in paths]
    return min([found for call in calls for found in in_child(times, *call, timeout=options.timeout)], default=None)


def _options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="a checkout of NPBench")
    parser.add_argument("--only", help="names of programs, with commas between them")
    parser.add_argument("--peers", default="numpy,numba,jax")
    parser.add_argument("--size", default="M", choices=["S", "M", "L"], help="the suite's preset")
    parser.add_argument("--seconds", type=float, default=0.5, help="for the warm calls of one version")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for one version")
    options = parser.parse_args()
    known = sorted(path.stem for path in options.folder.glob("bench_info/*.json"))
    if not known:
        parser.error(f"{options.folder} is no checkout of NPBench: it has no bench_info/*.json")
    options.names, options.peers = options.only.split(",") if options.only else known, options.peers.split(",")
    if unknown := {*options.names} - {*known} | {*options.peers} - {"numpy", "numba", "jax"}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    return options


def main():
    options = _options()
    contestants = ["tecomp", *filter(importlib.util.find_spec, options.peers)]
    rows, gains, firsts = [], [], {contestant: [] for contestant in contestants}
    for name in options.names:
        print(name, file=sys.stderr)
        found = {contestant: _best(options, name, contestant) for contestant in contestants}
        mine, *peers = [each and each[0] * 1e3 for each in found.values()]
        gain = min(filter(None, peers)) / mine if mine and any(peers) else None
        rows.append([name, mine, *peers, gain, mine and found["tecomp"][1]])
        gains += [gain] if gain else []
        for contestant, each in found.items():
            firsts[contestant] += [each[1]] if each else []
    print(machine(), table(["Time (ms)", *contestants, "Speed-up", "First call (s)"], rows), sep="\n\n")
    print(f"\n{len(firsts['tecomp'])} of {len(rows)} run right.")
    if gains:
        mean, least = figure(statistics.geometric_mean(gains)), figure(min(gains))
        print(f"Speed over the best peer: geometric mean {mean}, least {least}.")
    medians = [f"{name} {figure(statistics.median(each))} s" for name, each in firsts.items() if each]
    print(f"Median first call: {', '.join(medians)}.")


if __name__ == "__main__":
    from benchmarks import programs  # a child process finds `times` by the name of its module

    programs.main()
