"""Runs one function with NumPy and with `ops`, and compares values, dtypes, shapes and errors.

The function's first parameter is the module. Its graph is evaluated by the oracle, with constant sizes, with
variable sizes and with those of `jit`. `TECOMP_TEST_COMPILED=1` compiles each graph instead, which takes minutes.
"""

import os
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tecomp
from tecomp import ops, te
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.lang.expr import wrap
from tests.support import oracle

ALL = [dtype for dtype in dtypes.ALL if dtype != "bfloat16"]
REAL = [dtype for dtype in ALL if not dtypes.is_complex(dtype)]
FLOATS = ["float16", "float32", "float64"]
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-12}

sizes = st.sampled_from([3, 2, 1, 4, 0, 5])


def for_all(*strategies, examples=40):
    """Few examples, since each one is checked in three ways."""
    return lambda test: settings(max_examples=examples)(given(*strategies)(test))


def shapes(least=0, most=3):
    return st.lists(sizes, min_size=least, max_size=most).map(tuple)


def filled(shape, dtype="float32", seed=0):
    """Small values of both signs, with ties; halves are exact in every float dtype, and so are their sums."""
    rng = np.random.default_rng([seed, *shape])
    values = rng.integers(-6, 7, shape)
    match dtypes.kind(dtype):
        case "b":
            values = values > 0
        case "f":
            values = values / 2
        case "c":
            values = (values + 1j * rng.integers(-6, 7, shape)) / 2
    return np.asarray(values).astype(dtype)


def counted(shape):
    """Every element differs, so that any misplacement shows."""
    return np.arange(1, np.prod(shape, dtype=int) + 1, dtype="int32").reshape(shape)


def arrays(shape=None, choices=ALL):
    return st.builds(filled, shapes() if shape is None else shape, st.sampled_from(choices), st.integers(0, 9))


def axes(rank):
    """Sometimes one past either end."""
    return st.sampled_from([*range(-rank, rank)] * 3 + [rank, -rank - 1])


def _symbols(arguments, mode):
    """A symbol for each argument, and the kernel's inputs with their values."""
    symbols = [(_as_in_jit(x) if mode == "jit" else _symbol(x, mode)) for x in arguments]
    return symbols, [(symbol, x) for symbol, x in zip(symbols, arguments, strict=True) if symbol is not x]


def _as_in_jit(x):
    if not isinstance(x, np.ndarray):
        return wrap(Var("p", "int64" if isinstance(x, int) else "float64", role="number"))
    shape = [size if size < 2 else wrap(Var("n", nonnegative=True, role="plural")) for size in x.shape]
    return te.placeholder(shape, x.dtype)


def _symbol(x, mode):
    if not isinstance(x, np.ndarray):
        return x if mode == "constant" else te.var("p", "int64" if isinstance(x, int) else "float64")
    stays = {"constant": x.shape, "variable": [1], "all variable": []}[mode]
    return te.placeholder([size if size in stays else te.var("n") for size in x.shape], x.dtype)


def _run(function, arguments, mode):
    if mode == "compiled":
        return tecomp.jit(lambda *symbols: function(ops, *symbols))(*arguments)
    symbols, inputs = _symbols(arguments, mode)
    result = ops.asarray(function(ops, *symbols))
    if os.environ.get("TECOMP_TEST_COMPILED"):
        result = result if result.op.input_tensors else result.copy()
        return tecomp.build([*[symbol for symbol, _ in inputs], result])(*[value for _, value in inputs])
    values = [[pair for pair in inputs if isinstance(pair[1], np.ndarray) == wanted] for wanted in (True, False)]
    return oracle.evaluate(result, *values)


def assert_close(got, wanted, scale=1):
    wanted = np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    tolerance = TOLERANCES.get(dtypes.component(got.dtype.name))
    if tolerance is None:
        np.testing.assert_array_equal(got, wanted)
    else:
        got, wanted = (x.astype(np.promote_types(x.dtype, "float64")) for x in (got, wanted))
        np.testing.assert_allclose(got, wanted, rtol=tolerance * scale, atol=tolerance * scale)


def agrees(function, *arguments, modes=("constant", "variable", "jit"), reference=None):
    """Numbers among `arguments` are run-time values wherever sizes are. Where NumPy raises, so must we."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            wanted = function(np, *arguments) if reference is None else reference(*arguments)
    except (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError) as error:
        for mode in modes:
            with pytest.raises(_counterparts(error)):
                _run(function, arguments, mode)
    else:
        for mode in modes:
            assert_close(_run(function, arguments, mode), wanted)


def rearranges(function, *arguments):
    """For functions that broadcast nothing, in which a size of 1 may be a variable too."""
    agrees(function, *arguments, modes=("constant", "all variable", "jit"))


def _counterparts(error):
    if isinstance(error, ValueError | ZeroDivisionError):
        return tecomp.ShapeError
    return (tecomp.BoundsError, tecomp.ShapeError) if isinstance(error, IndexError) else tecomp.DefinitionError
