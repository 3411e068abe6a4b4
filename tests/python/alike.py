"""The plain function is the oracle."""

import copy
import itertools
import linecache
import math
import textwrap
import warnings

import numpy as np

import tecomp
from tecomp.frontends.python.trees import flatten


def assert_same(got, wanted):
    (values, structure), (references, wanted_structure) = flatten(got), flatten(wanted)
    assert structure == wanted_structure
    for value, reference in zip(values, references, strict=True):
        value, reference = np.asarray(value), np.asarray(reference)
        if reference.dtype.kind in "fc":
            tolerance = 50 * np.finfo(reference.dtype).eps
            np.testing.assert_allclose(value, reference, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(value, reference, strict=True)


def alike(function, *calls, strict=True):
    """Each call is a tuple of arguments, or a function that makes one. Results and arguments must agree."""
    traced = tecomp.jit(function, strict=strict)
    for call in calls:
        mine, theirs = [call() if callable(call) else copy.deepcopy(call) for _ in range(2)]
        with warnings.catch_warnings(action="error" if strict else "ignore", category=tecomp.PerformanceWarning):
            assert_same(traced(*mine), function(*theirs))
        assert_same(mine, theirs)
    return traced


def defined(text, parameters="x"):
    """A function with this body, whose source can be found."""
    source = f"def f({parameters}):\n{textwrap.indent(textwrap.dedent(text), '    ')}\n"
    file, scope = f"<function {hash(source)}>", {"np": np, "itertools": itertools, "math": math}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    return scope["f"]


def trace_count(traced):
    return sum(map(len, traced._traces.values()))


def floats(*values):
    return np.array(values, "float64")


def counted(*shape, dtype="float64"):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)
