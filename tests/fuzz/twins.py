"""Two copies of a program's module. One calls its `f` as it is, and the other under `jit`."""

import linecache
import sys
import warnings

import numpy as np

import tecomp
from tecomp.frontends.python.trees import flatten
from tests.support.guard import ENDS, guarded

TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-11}  # by the size of a float; only a program's result may be inexact
PLAIN_ERRORS = (IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError)


class Refused(Exception):
    """`jit` raised one of its own errors for a call that the plain function takes."""


def data(shape, dtype, seed=0, layout="C"):
    """Small values, which are exact in every dtype."""
    rng, kind = np.random.default_rng([seed, *shape]), np.dtype(dtype).kind
    values = rng.integers(0 if kind in "bu" else -4, 2 if kind == "b" else 5, shape)
    if kind == "c":
        values = values + 1j * rng.integers(-2, 3, shape)
    return guarded(np.asarray(values / 2 if kind in "fc" else values).astype(dtype), ENDS[seed % 2], layout)


def positions(count, below, seed=0):
    """Indices, some of them negative or repeated."""
    return guarded(np.random.default_rng(seed).integers(-below, max(below, 1), count))


def window(pool, shape, start, step):
    """A view of `pool`, for arguments that overlap."""
    return pool[start::step][: np.prod(shape, dtype=int)].reshape(shape)


def state(scope):
    """All that a call may have changed."""
    found = {name: scope[name] for name in ("args", "pool", "table", "weights", "settings", "total") if name in scope}
    return {**found, "box": vars(scope["box"]), "next draw": scope["rng"].bit_generator.state["state"]["state"] % 2**32}


def assert_alike(got, wanted, where, exact):
    (values, structure), (references, wanted_structure) = flatten(got), flatten(wanted)
    assert structure == wanted_structure, f"{where} is nested in another way"
    for value, reference in zip(values, references, strict=True):
        assert not exact or type(value) is type(reference), f"{where} has another type: {value!r}, not {reference!r}"
        value, reference = np.asarray(value), np.asarray(reference)
        assert value.dtype == reference.dtype, f"{where} has another dtype: {value.dtype}, not {reference.dtype}"
        assert value.shape == reference.shape, f"{where} has another shape: {value.shape}, not {reference.shape}"
        if value.dtype.kind in "fc" and not exact:
            tolerance = TOLERANCES[value.real.itemsize]
            same = np.allclose(value, reference, rtol=tolerance, atol=tolerance * 1e-3)
        else:
            same = np.array_equal(value, reference)
        assert same, f"{where} has other values:\n{value!r}\nnot\n{reference!r}"


class Twins:
    def __init__(self):
        frame = sys._getframe(1)
        lines = linecache.getlines(frame.f_code.co_filename)[: frame.f_lineno - 1]
        self.plain, self.traced, self.failed = {"__name__": "__main__"}, frame.f_globals, False
        exec("".join(lines), self.plain)
        self.function = tecomp.jit(self.traced["f"])

    def check(self, setup):
        """`setup` changes what `f` captures, and assigns `args`. Gives the error, if the call is rightly refused."""
        for scope in (self.plain, self.traced):
            exec(setup, scope)
        try:
            wanted = self.plain["f"](*self.plain["args"])
        except PLAIN_ERRORS as error:
            return self._check_error(error)
        try:
            with warnings.catch_warnings(action="ignore", category=tecomp.PerformanceWarning):
                got = self.function(*self.traced["args"])
        except tecomp.TecompError as error:
            raise Refused(str(error)) from error
        assert_alike(got, wanted, "the result", exact=False)
        for name, value in state(self.traced).items():
            assert_alike(value, state(self.plain)[name], name, exact=True)
        return None

    def _check_error(self, wanted):
        try:
            self.function(*self.traced["args"])
        except (tecomp.TecompError, type(wanted)) as error:
            return error
        raise AssertionError(f"no error, where the plain function raises {wanted!r}")
