"""How much the scheduler's estimates lose against timing every candidate."""

import dataclasses
import functools
import itertools
import math
import statistics
from unittest import mock

import tecomp
from benchmarks.contestants import with_ops
from benchmarks.drawn import describe, drawn
from benchmarks.measure import KEEP_MEMORY, check_close, in_child, median_time
from benchmarks.report import table
from benchmarks.suites.races import RANDOM_WORKLOADS, WORST_SHOWN, reference
from tecomp import te
from tecomp.auto import estimates
from tecomp.compiler import variants

CLOSE = 1.1  # times the best candidate's time
HOPELESS = 1.6  # times that; such a candidate gets no further turn
TURN = 0.0005  # seconds; many short turns outlast a slow spell of the machine
MODEL = estimates.quickest


def afresh():
    """Inside it, no variant is taken from another kernel or from the cache."""
    return mock.patch.multiple(variants, _in_use={}, cached_variant=lambda *args: args[-1]())


def run_with(choose, work, arrays, target):
    """A call, compiled with `choose` in the model's place for the first stage that has several candidates."""
    stages = []

    def quickest(loops, candidates, contenders):
        stages.extend([loops.stage] * (len(candidates) > 1))
        return (choose if stages[:1] == [loops.stage] else MODEL)(loops, candidates, contenders)

    inputs = [te.placeholder([size if size == 1 else te.size_var("n") for size in x.shape], x.dtype) for x in arrays]
    with afresh(), mock.patch.object(estimates, "quickest", quickest):
        call = functools.partial(tecomp.build([*inputs, with_ops.function_of(work)(*inputs)], target=target), *arrays)
        call()
    return call


def choice_of(work, arrays, target):
    """That stage's loops, its candidates, and the number of the one that the model picks. None if there is none."""
    found = []

    def watch(loops, candidates, contenders):
        found.append((loops, candidates, candidates.index(MODEL(loops, candidates, contenders))))
        return candidates[found[-1][-1]]

    run_with(watch, work, arrays, target)
    return found[0] if found else None


def workload(seed, number):
    return dataclasses.replace(drawn(seed, number), gradient=False)


def time_candidates(seed, numbers, rounds, seconds, target):
    """For each workload with a choice: its number, the model's pick, and each candidate's time. All are checked."""
    for number in numbers:
        work = workload(seed, number)
        if choice := choice_of(work, arrays := work.arrays(), target):
            places, expected = range(len(choice[1])), reference(work, arrays)
            calls = [run_with(lambda loops, found, contenders, at=at: found[at], work, arrays, target) for at in places]
            for call in calls:
                check_close(call(), expected)
            times = [math.inf for _ in places]
            for turn, at in itertools.product(range(rounds), places):
                if turn < 3 or times[at] < HOPELESS * min(times):
                    times[at] = min(times[at], median_time(calls[at], seconds))
            yield number, choice[2], times


def regret(options):
    """On the workloads of `random`: the time of the candidate that the scheduler picks, over that of the best."""
    numbers, rounds = list(range(options.count or RANDOM_WORKLOADS)), 5 * options.rounds
    environment = KEEP_MEMORY | {"OPENBLAS_NUM_THREADS": "1"}  # for the references, whose threads would go on spinning
    found = in_child(time_candidates, options.seed, numbers, rounds, TURN, options.target, env=environment)
    rows = sorted([(times[pick] / min(times), describe(workload(options.seed, at))) for at, pick, times in found])
    close, mean = sum(ratio <= CLOSE for ratio, _ in rows), statistics.geometric_mean(ratio for ratio, _ in rows)
    return (
        f"Seed {options.seed}: within {CLOSE - 1:.0%} of the best in {close} of {len(rows)} workloads that have a "
        f"choice; geometric mean {mean:.2f}x.\n\n"
        + table(["Worst", "Over the best"], [row[::-1] for row in rows[::-1][:WORST_SHOWN]])
    )
