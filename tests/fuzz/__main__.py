"""Check random programs by their oracles: python -m tests.fuzz KIND --start 0 --count 20000.

Each seed runs in a process of its own. For each cause of failure, the shortest program is printed as a script.
"""

import argparse
import collections
import dataclasses
import functools
import os
import sys

from tecomp import te
from tecomp.compiler import chunks, steps
from tecomp.ir import make
from tecomp.ir.expr import Var
from tecomp.ir.loops import Let
from tecomp.lowering import pipeline
from tests.fuzz.directives import random_schedule
from tests.fuzz.functions import random_function, random_loops
from tests.fuzz.nests import random_nest
from tests.fuzz.programs import random_program
from tests.fuzz.running import run, run_all
from tests.fuzz.shrinking import shrink
from tests.gpu import stand_in
from tests.support.trial import Trial


def on_a_gpu(seed):
    return random_program(seed).replace("tests.support.trial import Trial", "tests.gpu.trial import GpuTrial as Trial")


GENERATORS = {
    "gpu": on_a_gpu,
    "programs": random_program,
    "schedules": random_schedule,
    "functions": random_function,
    "loops": random_loops,
    "nests": random_nest,
}


def backwards_in_chunks(loop, *rest, **options):
    """A loop that threads may share runs its last trip first, so that a dependence shows at any size."""
    trip = Var("trip")
    index = make.sub(make.total([loop.start, loop.start, loop.extent, make.expr(-1)]), trip)
    return chunks.in_chunks(
        dataclasses.replace(loop, var=trip, body=(Let(loop.var, index), *loop.body)), *rest, **options
    )


def warm_up():
    """Before the first fork, so that every child finds the imports done and the shared native code compiled."""
    A = te.placeholder((te.var("n"),), "bfloat16")
    Trial([te.compute(A.shape, lambda i: te.exp(A[i]))]).check({A.shape[0]: 1 << 18})
    run(with_fewer_calls(random_function, 1, 0))


def with_fewer_calls(generate, calls, seed):
    definition, *checks = generate(seed).split("\ntrial.check")
    return "\ntrial.check".join([definition, *checks[:calls]])


def report(title, groups, seconds):
    for cause, members in sorted(groups.items(), key=lambda group: -len(group[1])):
        seed, outcome = min(members, key=lambda member: len(member[1].source) or sys.maxsize)
        print(f"\n### {title} {len(members)} times, {cause}\n# seeds {sorted(seed for seed, _ in members)[:20]}")
        outcome = shrink(outcome, seconds) if seconds and outcome.source else outcome
        print(f"# seed {seed}:\n{outcome.source}\n{outcome.details}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("kind", nargs="?", choices=GENERATORS, default="programs")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", help="these seeds, in place of a range")
    parser.add_argument("--calls", type=int, default=3, help="of each program; most compile a variant of their own")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--shrink", type=float, default=0, metavar="SECONDS", help="time to shrink each cause's program"
    )
    parser.add_argument("--cache", metavar="FOLDER", help="quicker: seeds share this disk cache, and no IR is verified")
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    parser.add_argument(
        "--illegal", action="store_true", help="also print the schedules and functions that were refused"
    )
    options = parser.parse_args()
    generate = functools.partial(with_fewer_calls, GENERATORS[options.kind], options.calls)
    seeds = options.seeds or range(options.start, options.start + options.count)
    if options.show:
        print("\n".join(f"# seed {seed}\n{generate(seed)}" for seed in seeds))
        return 0
    os.environ |= {"TECOMP_CACHE_DIR": options.cache} if options.cache else {"TECOMP_CACHE": "0"}
    pipeline.VERIFY = not options.cache
    steps.in_chunks, chunks._FEWEST_TRIPS, chunks._FEWEST_INNER_TRIPS = backwards_in_chunks, 2, 2
    if options.kind == "gpu":
        stand_in.install()
    warm_up()
    totals, groups = collections.Counter(), {"failed": {}, "illegal": {}}
    for seed, outcome in run_all(generate, seeds, options.jobs):
        totals.update({outcome.verdict: 1, "results": outcome.results, "refusals": outcome.refusals})
        if outcome.verdict in groups:
            groups[outcome.verdict].setdefault(outcome.cause, []).append((seed, outcome))
        if outcome.verdict == "failed":
            print(f"seed {seed}: {outcome.cause}", flush=True)
    report("failed", groups["failed"], options.shrink)
    report("refused", groups["illegal"] if options.illegal else {}, 0)
    print(
        f"{len(seeds)} {options.kind}: {totals['right']} right, {totals['illegal']} illegal, "
        f"{totals['failed']} failed; calls: {totals['results']} right results, {totals['refusals']} right refusals"
    )
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
