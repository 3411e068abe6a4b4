"""Run scalar formulas over arrays, in the vector body and in the tail, and compare floats strictly."""

import numpy as np

import tecomp
from tecomp import te
from tests.support.targets import TARGETS

# With and without fused multiply-adds, rounding instructions and half casts, which is all that the math asks about.
MATH_TARGETS = [target for target in TARGETS if target in ("llvm", "llvm -mcpu=x86-64")]
TAIL = 3  # fewer elements than a vector of float32 holds
TAIL_CALLS = 400


def elementwise(formula, *arrays, target="llvm"):
    """The values of a formula, or of a list of them. Elements computed in a tail must come out the same."""
    n = te.var("n")
    inputs = [te.placeholder((n,), array.dtype) for array in arrays]
    formulas = formula if isinstance(formula, list) else [formula]
    outputs = te.compute((n,), lambda i: tuple([each(*[tensor[i] for tensor in inputs]) for each in formulas]))
    kernel = tecomp.build([*inputs, *(outputs if isinstance(outputs, tuple) else [outputs])], target=target)

    def run(part):
        results = kernel(*[np.ascontiguousarray(array[part]) for array in arrays])
        return results if isinstance(results, tuple) else (results,)

    whole, size = run(slice(None)), len(arrays[0])
    starts = range(0, size, max(TAIL, size // TAIL_CALLS))
    tails = zip(*[run(slice(start, start + TAIL)) for start in starts], strict=True)
    for result, pieces in zip(whole, tails, strict=True):
        assert_same(np.concatenate(pieces), np.concatenate([result[start : start + TAIL] for start in starts]))
    return list(whole) if isinstance(formula, list) else whole[0]


def pairs(values):
    """Every value against every other."""
    return [side.ravel() for side in np.meshgrid(values, values)]


def assert_same(got, wanted, label=""):
    """Equal dtypes and values, down to the signs of zeros. Any NaN stands for any other."""
    assert got.dtype == wanted.dtype, label
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, wanted, label)
        return
    for part in (np.real, np.imag) if got.dtype.kind == "c" else (np.asarray,):
        with np.errstate(invalid="ignore"):
            a, b = part(got).astype("float64"), part(wanted).astype("float64")
        np.testing.assert_array_equal(a, b, label)
        np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[a == 0]), f"{label}: signs of zeros")
