"""Fit the costs of tecomp/auto/machine.py to this machine, and print them.

    python -m scripts.fit_machine SEED COUNT

It times every candidate for COUNT random workloads, on one thread, at about a second for each. The costs are then moved
from their present values so that the quickest estimate is as often as can be the quickest candidate. It needs SciPy.
"""

import sys
from unittest import mock

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

import tecomp
from benchmarks.suites import regret
from tecomp.arith.evaluate import evaluator
from tecomp.auto.machine import Cycles, cycles_of
from tecomp.compiler import variants
from tecomp.target import host_target

PRESENT = cycles_of(host_target())
ROUNDS = 14
NUDGE = 0.01  # of a cost, to see how much of an estimate is due to it
RELUCTANCE = 0.35  # against moving a cost, so that a few noisy times do not
SHARPNESS = (10, 25)  # of the choice, which is made smooth for the optimizer


def counts(work) -> np.ndarray:
    """For each candidate, how many times its estimate holds each cost."""
    with mock.patch.object(variants, "evaluator", wraps=evaluator) as sizes_seen:
        loops, candidates, _ = regret.choice_of(work, work.arrays(), "llvm")
    sizes = {var: size for call in reversed(sizes_seen.call_args_list) for var, size in call.args[0].items()}
    value, usual = evaluator(sizes), PRESENT
    nudged = [usual._replace(**{name: cost * (1 + NUDGE)}) for name, cost in usual._asdict().items()]
    times = np.array([[value(each.cycles(loops, cost).expr) for cost in (usual, *nudged)] for each in candidates])
    return (times[:, 1:] - times[:, :1]) / (NUDGE * np.array(usual))


def loss(logs: np.ndarray, sharpness: float, cases: list[tuple[np.ndarray, np.ndarray]]) -> float:
    chances = [softmax(-sharpness * np.log(np.maximum(held @ np.exp(logs), 1))) for held, _ in cases]
    lost = sum(chance @ regrets for chance, (_, regrets) in zip(chances, cases, strict=True))
    return lost + RELUCTANCE * ((logs - np.log(PRESENT)) ** 2).sum()


def main(seed: int, count: int) -> None:
    tecomp.set_num_threads(1)
    cases = [
        (counts(regret.workload(seed, number)), np.minimum(np.log(np.array(times) / min(times)), 1))
        for number, _, times in regret.time_candidates(seed, range(count), ROUNDS, regret.TURN, "llvm")
    ]
    logs = np.log(PRESENT)
    for sharpness in SHARPNESS:
        logs = minimize(loss, logs, (sharpness, cases), method="L-BFGS-B").x
    for name, cost in zip(Cycles._fields, np.exp(logs), strict=True):
        print(f"{name}: float = {cost:.2g}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
