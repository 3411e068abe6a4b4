"""The transforms on the fuzzer's random Python functions, as functions of their first argument.

    python -m tests.fuzz.transforms FIRST_SEED LAST_SEED

Forward mode is compared with reverse mode and with finite differences of the plain function, and `vmap` with a loop.
"""

import collections
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import tecomp
from tests.fuzz.functions import random_function
from tests.fuzz.twins import PLAIN_ERRORS

LOSS = """
def leaves(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    return [x for item in tree for x in leaves(item)] if isinstance(tree, (tuple, list)) else [tree]

def loss(a, *others):
    found = [np.asarray(x) for x in leaves(f(a, *others)) if x is not None and not isinstance(x, str)]
    return sum([np.sin(x.astype("float64")).sum() for x in [a, *found] if x.dtype.kind != "c"])
"""


def check(seed, folder):
    """Says what was compared, or why nothing was."""
    definitions, _, checks = random_function(seed).partition("trial = Twins()")
    setup, path = eval(re.search(r"trial\.check(\(.*\))", checks)[1]), Path(folder, f"function{seed}.py")
    path.write_text(definitions + LOSS)
    code, rng = compile(path.read_text(), str(path), "exec"), np.random.default_rng(seed)

    def fresh():
        scope = {"__name__": "__main__"}
        exec(code, scope)
        exec(setup, scope)
        return scope["loss"], [np.array(x) if isinstance(x, np.ndarray) else x for x in scope["args"]]

    def plain(a):
        loss, args = fresh()
        return loss(a.copy(), *args[1:])

    a = fresh()[1][0]
    if a.dtype != "float64" or re.search(r"\brng\b", definitions.partition("def f(")[2]):
        return "unfit"
    points, direction = a + rng.uniform(0.01, 0.2, (2, *a.shape)), np.array(rng.normal(size=a.shape))
    try:
        values = [plain(point) for point in points]
        slopes = [
            (plain(np.array(points[0] + h * direction)) - plain(np.array(points[0] - h * direction))) / (2 * h)
            for h in (1e-5, 1e-6)
        ]
    except PLAIN_ERRORS:
        return "unfit"
    point, done = np.array(points[0]), []

    def attempt(name, run):
        loss, (_, *others) = fresh()
        try:
            result = run(loss, others)
        except (tecomp.DefinitionError, tecomp.GradientError):
            return None
        done.append(name)
        return result

    batch = attempt("vmap", lambda loss, others: tecomp.vmap(loss, (0, *[None] * len(others)))(points, *others))
    forward = attempt("jvp", lambda loss, others: tecomp.jvp(lambda a: loss(a, *others), [point], [direction])[1])
    reverse = attempt(
        "vjp", lambda loss, others: (tecomp.vjp(lambda a: loss(a, *others), point)[1](1.0)[0] * direction).sum()
    )
    if batch is not None:
        np.testing.assert_allclose(batch, values, rtol=1e-3, atol=1e-3)
    if forward is not None and reverse is not None and np.isfinite(reverse):  # at a pole, the two modes may differ
        np.testing.assert_allclose(forward, reverse, rtol=1e-4, atol=1e-4)
    if forward is not None and np.isclose(*slopes, rtol=1e-5, atol=1e-6) and "float32" not in definitions + setup:
        np.testing.assert_allclose(forward, slopes[1], rtol=1e-3, atol=1e-4)
        done.append("differences")
    return " ".join(done) or "refused"


def main():
    warnings.simplefilter("ignore")
    outcomes = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(*map(int, sys.argv[1:])):
            try:
                outcomes[check(seed, folder)] += 1
            except Exception as error:
                outcomes["failed"] += 1
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)


if __name__ == "__main__":
    main()
