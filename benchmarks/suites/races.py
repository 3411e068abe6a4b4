"""tecomp against its peers, on the same workloads."""

import contextlib
import dataclasses
import importlib
import statistics
import time

import numpy as np

from benchmarks import contestants
from benchmarks.contestants import with_numpy
from benchmarks.drawn import describe, drawn
from benchmarks.losses import check_gradients, weights_for
from benchmarks.measure import check_close, timed
from benchmarks.report import table
from benchmarks.turns import Contestant, take_turns
from benchmarks.workloads import RACE, WIDER, chosen

BLAS_SLEEPS_AFTER = 0.15  # seconds for which the reference's threads go on spinning
RANDOM_WORKLOADS, WORST_SHOWN = 300, 15


def reference(work, arrays):
    """NumPy's result, in the workload's dtype but with 16-bit floats computed in float32."""
    if "float16" not in work.dtype:
        return np.asarray(with_numpy.value(work, arrays))
    wide = reference(dataclasses.replace(work, dtype="float32"), [array.astype("float32") for array in arrays])
    return wide.astype(work.dtype)


def prepare(name, work_name):
    """A workload is named, or is a seed and a number."""
    work = (RACE | WIDER)[work_name] if isinstance(work_name, str) else drawn(*work_name)
    contestant = contestants.load(name)
    arrays = work.arrays()
    expected = reference(work, arrays)
    output = np.zeros(expected.shape, expected.dtype)
    arrays = [weights_for(work, arrays), *arrays] if work.gradient else arrays
    time.sleep(BLAS_SLEEPS_AFTER)
    preparing, call = timed(lambda: contestant.prepare(work, arrays, output))
    if call is None:
        return None, {}
    first, result = timed(call)
    if work.gradient:
        check_gradients(work, arrays, result)
        time.sleep(BLAS_SLEEPS_AFTER)
    else:
        check_close(result, expected)
    return call, {"first": preparing + first}


def compete(names, works, options):
    """For each workload, the figures of each contestant that gave a right result."""
    with contextlib.ExitStack() as stack:
        field = {name: stack.enter_context(Contestant(prepare)) for name in names}
        return {
            work: take_turns(
                {name: (each, name, work) for name, each in field.items()}, options.rounds, options.seconds
            )
            for work in works
        }


def speedups(results, ours):
    """For each workload, the best peer and its time over ours."""
    found = {}
    for work, row in results.items():
        peers = {name: figures["run"] for name, figures in row.items() if name != ours}
        if peers and ours in row:
            best = min(peers, key=peers.get)
            found[work] = (best, peers[best] / row[ours]["run"])
    return found


def _summary(results, ours, ratios):
    values = {work: ratio for work, (_, ratio) in ratios.items()}
    missing = [work for work, row in results.items() if ours not in row]
    lines = [f"tecomp gave no right result for: {', '.join(missing)}."] if missing else []
    if values:
        lost = ", ".join(f"{work} ({ratio:.2f}x)" for work, ratio in sorted(values.items()) if ratio < 1) or "none"
        mean = statistics.geometric_mean(values.values())
        lines.append(f"Geometric mean over the best peer, on {len(values)} workloads: {mean:.2f}x. Lost: {lost}.")
    return " ".join(lines)


def _contest(title, ours, peers, works, options):
    names = [ours, *(peer for peer in options.peers if peer in peers)]
    results = compete(names, chosen(works, options.only), options)
    ratios, labels = speedups(results, ours), ["tecomp", *names[1:]]
    rows = []
    for work, row in results.items():
        peer, ratio = ratios.get(work, (None, None))
        rows.append([work, *(1e3 * row[name]["run"] if name in row else None for name in names), peer, ratio])
    builds = [
        [1e3 * (row[name]["first"] - row[name]["run"]) for row in results.values() if name in row] for name in names
    ]
    build_rows = [
        [label, statistics.median(times), max(times)]
        for label, times in zip(labels, builds, strict=True)
        if times and label not in ("numpy", "torch")
    ]
    if options.out and ratios:
        importlib.import_module("benchmarks.chart").draw(options.out / f"{title}.svg", ratios)
    return "\n\n".join([
        table(["Time (ms)", *labels, "Best peer", "Speed-up"], rows),
        _summary(results, ours, ratios),
        table(["Build (ms)", "Median", "Slowest"], build_rows),
    ])  # fmt: skip


def race(options):
    """22 `te` formulas against seven peers, with build times."""
    return _contest("race", "tecomp", contestants.PEERS, RACE, options)


def wider(options):
    """Other shapes, layouts, dtypes and kinds of work, as whole-tensor code."""
    return _contest("wider", "ops", ("numpy", "torch", "jax", "numba"), WIDER, options)


def random(options):
    """Formulas, shapes, dtypes and layouts drawn at random, against the best of NumPy, PyTorch and JAX."""
    names = ["ops", *(peer for peer in options.peers if peer in ("numpy", "torch", "jax"))]
    works = [(options.seed, number) for number in range(options.count or RANDOM_WORKLOADS)]
    results = compete(names, works, options)
    ratios = sorted((ratio, peer, describe(drawn(*work))) for work, (peer, ratio) in speedups(results, "ops").items())
    missing = [describe(drawn(*work)) for work, row in results.items() if "ops" not in row]
    lines = [f"tecomp gave no right result for: {'; '.join(missing)}."] if missing else []
    if ratios:
        mean, won = statistics.geometric_mean(row[0] for row in ratios), sum(row[0] >= 1 for row in ratios)
        lines.append(f"Seed {options.seed}: geometric mean {mean:.2f}x; {won} of {len(ratios)} at 1.0x or more.")
        lines.append(table(["Worst", "Best peer", "Speed-up"], [row[::-1] for row in ratios[:WORST_SHOWN]]))
    return "\n\n".join(lines)


def ops(options):
    """Whole-tensor code beside the race's `te` formulas for the same work."""
    works = chosen(["softmax", "layer-norm", "gelu", "dense-relu", "attention", "conv-3x3"], options.only)
    rows = []
    for work, row in compete(contestants.OURS, works, options).items():
        formula, whole = (1e3 * row[name]["run"] if name in row else None for name in contestants.OURS)
        rows.append([work, formula, whole, formula and whole and whole / formula])
    return table(["Time (ms)", "te", "ops", "ops / te"], rows)
