"""Compare this tree's tecomp with another checkout's, on the same benchmarks, in at most seven minutes."""

import argparse
import contextlib
import statistics
import time
from pathlib import Path

from benchmarks import report, transformer
from benchmarks.graphs import GRAPHS, measure_build
from benchmarks.measure import ROOT, in_child, one_from_child
from benchmarks.report import table
from benchmarks.suites import overheads, races
from benchmarks.turns import Contestant, take_turns
from benchmarks.workloads import RACE

SECONDS = 400  # for the whole run; a figure that there is no time for is left out
ROUNDS = 3  # of fresh processes; the best of each figure counts
SLOW_BUILD = 8  # seconds, after which the other checkout's build of a large graph is given up
SLOW_MODEL = 170  # seconds, after which a checkout's calls of the transformer are given up
COMPARED_GRAPHS = (
    *("concatenate", "concatenate-gradient", "stack", "selects"),
    *("reshapes", "halvings", "elements-gradient", "reductions"),
)


def _row(label, other, this):
    return [label, other, this, other / this if other and this else None]


def race(checkouts, deadline):
    """The race's workloads: the time to the first result less one run, and the time of a run."""
    best = {}
    for number in range(ROUNDS):
        with contextlib.ExitStack() as stack:
            field = [(side, stack.enter_context(Contestant(races.prepare, checkout=side))) for side in checkouts]
            for work in [work for work in RACE if not number or time.monotonic() < deadline]:
                entries = {side: (each, "tecomp", work) for side, each in field[:: -1 if number % 2 else 1]}
                for side, figures in take_turns(entries, rounds=3, seconds=0.2).items():
                    times = 1e3 * (figures["first"] - figures["run"]), 1e3 * figures["run"]
                    best[work, side] = tuple(map(min, times, best.get((work, side), times)))
    works = [work for work in RACE if all((work, side) in best for side in checkouts)]
    builds, runs = ([[best[work, side][kind] for work in works] for side in checkouts] for kind in (0, 1))
    rows = [
        [*_row(work, *build), *_row(work, *run)[1:]]
        for work, build, run in zip(works, zip(*builds, strict=True), zip(*runs, strict=True), strict=True)
    ]
    summary = [
        _row(f"median build of {len(works)}", *map(statistics.median, builds)),
        _row("geometric mean of the runs", *map(statistics.geometric_mean, runs)),
    ]
    header = ["ms", "Other's build", "This build", "Sooner by", "Other's run", "This run", "Faster by"]
    return f"{table(header, rows)}\n\n{table(['ms', 'Other', 'This', 'Faster by'], summary)}"


def calls(checkouts, deadline):
    """A call on 16-element arrays, checks included."""
    rounds = []
    while not rounds or (len(rounds) < ROUNDS and time.monotonic() < deadline):
        rounds.append([one_from_child(overheads.time_calls, False, checkout=side) for side in checkouts])
    rows = [
        _row(f"`{call}`", *[1e9 * min(times[call] for times in side) for side in zip(*rounds, strict=True)])
        for call in rounds[0][0]
    ]
    return table(["ns", "Other", "This", "Faster by"], rows)


def growth(checkouts, deadline):
    """From the definition to the first result, for a graph and for one of ten times its size."""

    def measured(name, side, limit):
        figures = []
        for count in (GRAPHS[name].count // 10, GRAPHS[name].count):
            timeout = max(min(limit, deadline - time.monotonic()), 0)
            found = in_child(measure_build, name, count, env={}, checkout=side, timeout=timeout) if timeout else []
            figures.append(found[0] if found else (None, None))
        return figures

    rows = []
    for name in dict.fromkeys([*COMPARED_GRAPHS, *GRAPHS]):
        (small, small_bytes), (large, large_bytes) = measured(name, checkouts[1], SECONDS)
        other = measured(name, checkouts[0], SLOW_BUILD) if name in COMPARED_GRAPHS else [(None, None)] * 2
        megabytes = [None if size is None else size / 1e6 for size in (small_bytes, large_bytes)]
        ratio = large / small if small and large else None
        rows.append([name, GRAPHS[name].count, other[0][0], other[1][0], small, large, ratio, *megabytes])
    header = ["Graph", "Parts at 10x", "Other (s)", "at 10x", "This (s)", "at 10x", "Growth", "This (MB)", "at 10x"]
    note = f"The other checkout builds the first {len(COMPARED_GRAPHS)} graphs, and gets {SLOW_BUILD} s for each."
    return f"{table(header, rows)}\n\n{note}"


def model(checkouts, deadline):
    """An 8-layer transformer under `jit`: the CPU time that compiling adds to its first calls."""
    sides = [in_child(transformer.first_calls, env={}, checkout=side, timeout=SLOW_MODEL) for side in checkouts]
    complete = [stalls if len(stalls) > len(transformer.LATER) else None for stalls in sides]
    rows = [
        _row("first call", *[stalls[0] if stalls else None for stalls in sides]),
        _row(f"{len(transformer.LATER)} more shapes", *[stalls and sum(stalls[1:]) for stalls in complete]),
    ]
    return table(["s", "Other", "This", "Sooner by"], rows)


PARTS = {part.__name__: part for part in (calls, model, race, growth)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("checkout", type=Path, help="a folder that holds another version's tecomp/")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    options = parser.parse_args()
    if not (options.checkout / "tecomp" / "__init__.py").is_file():
        parser.error(f"{options.checkout} has no tecomp/__init__.py")
    if options.checkout.resolve() == ROOT.resolve():
        parser.error("that is this tree; to see the noise between equal versions, compare it with a copy")
    checkouts, deadline = (options.checkout.resolve(), ROOT), time.monotonic() + SECONDS
    print(report.machine(), flush=True)
    for name in options.only:
        print(f"\n## {name}\n\n{PARTS[name].__doc__}\n\n{PARTS[name](checkouts, deadline)}", flush=True)


if __name__ == "__main__":
    main()
