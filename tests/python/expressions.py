"""Expressions of NumPy as text, compared under `jit` with their plain selves. Each name in one is an argument."""

import linecache
import math
import re
import warnings

import numpy as np
import pytest

import tecomp
from tecomp.api.kernel import Kernel
from tecomp.driver import trace
from tecomp.errors import ShapeError
from tecomp.ir.expr import Var
from tests.python.alike import assert_same, trace_count
from tests.support import oracle


def arguments(n=5, m=3):
    """`n` and `m` are sizes, and so no test depends on their values."""
    rng = np.random.default_rng(n)
    v, a = rng.normal(size=n), rng.normal(size=(n, m))
    i = rng.integers(0, 4, n)
    holes = np.where(rng.random((n, m)) < 0.3, np.nan, a)
    holes[:1], holes[1:2] = np.nan, 1
    return {
        "n": n, "m": m, "x": 0.375, "v": v, "w": rng.random(n) + 0.5, "u": rng.normal(size=m), "a": a,
        "b": rng.normal(size=(n, m)), "t": rng.normal(size=(2, n, m)), "s": rng.normal(size=(2, m, m)) + 3 * np.eye(m),
        "f": a.astype("float32"), "z": a + 1j * rng.normal(size=(n, m)), "i": i, "o": np.array(1.5),
        "j": rng.integers(-9, 9, (n, m), "int8"),
        "k": i.astype("uint8"), "p": rng.random((n, m)) < 0.5, "h": holes, "g": np.sort(v),
        "e": np.array([0.0, -0.0, 1, -1, 2.5, 1e-310, 1e300, -1e300, np.inf, -np.inf, np.nan]), "none": np.zeros(0),
    }  # fmt: skip


def rows(text):
    """Expressions, which line ends and ` ; ` divide."""
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" ; ")]


def function_of(*expressions, probe=True):
    """With `probe` it also tells arrays from scalars, and then writes to its arguments, which shows in views."""
    used = re.findall(r"\w+", " ".join(expressions))
    given = {name: x for name, x in arguments().items() if name in used}
    lines = [f"def function({', '.join(given)}):", f"result = [{', '.join(f'({each})' for each in expressions)}]"]
    if probe:
        lines += [f"{name}[...] = 1" for name, x in given.items() if isinstance(x, np.ndarray)]
        lines += ["result = result, kinds(result)"]
    source, file = "\n    ".join([*lines, "return result\n"]), f"<{expressions}{probe}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"__name__": __name__, "np": np, "la": np.linalg, "math": math, "kinds": kinds}
    exec(compile(source, file, "exec"), scope)
    return scope["function"], list(given)


def kinds(tree):
    return [kinds(item) for item in tree] if isinstance(tree, tuple | list) else type(tree).__name__


def agree(*expressions, sizes=((5, 3), (7, 4)), traces=None, probe=True):
    function, names = function_of(*expressions, probe=probe)
    traced = tecomp.jit(function, strict=True)
    for each in sizes:
        mine, theirs = [[given[name] for name in names] for given in (arguments(*each), arguments(*each))]
        with warnings.catch_warnings(action="ignore"):
            wanted = function(*theirs)
        assert_same(traced(*mine), wanted)
        assert_same(mine, theirs)
    assert traces is None or trace_count(traced) == traces


def fail_alike(expression):
    function, names = function_of(expression, probe=False)
    given = [arguments()[name] for name in names]
    with pytest.raises(Exception) as plain, warnings.catch_warnings(action="ignore"):
        function(*given)
    with pytest.raises(plain.type):
        tecomp.jit(function, strict=True)(*given)


class Evaluated(Kernel):
    """A kernel that the tests' evaluator runs, since compiling each of many small graphs would take minutes."""

    def __init__(self, definition):
        super().__init__(definition)
        self.given = definition

    def _attempt(self, *values):
        return NotImplemented

    def __call__(self, *values):
        pairs = list(zip(self.given.args, values, strict=False))
        arrays = {key: value for key, value in pairs if not isinstance(key, Var)}
        outputs, updates = self.given.args[len(values) :], self.given.updates
        variables = [(key, value) for key, value in pairs if isinstance(key, Var)]
        prediction = oracle.predict([*outputs, *[new for _, new in updates]], arrays, variables)
        if prediction.refused:
            raise (ShapeError if ShapeError in prediction.errors else prediction.errors[0])(prediction.reason)
        results = [output.data.copy() for output in prediction.outputs]
        for (old, _), new in zip(updates, results[len(outputs) :], strict=True):
            arrays[old][...] = new
        return results[0] if len(outputs) == 1 else tuple(results[: len(outputs)])


@pytest.fixture
def evaluated(monkeypatch):
    monkeypatch.setattr(trace, "Kernel", Evaluated)
