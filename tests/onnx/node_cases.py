"""The onnx package's cases for single operators: `python -m tests.onnx.node_cases [PATTERN]` runs those that match.

Cases with strings, sequences, optionals, random values, or a type that tecomp has no dtype for are left out.
"""

import collections
import importlib
import pkgutil
import re
import sys
import warnings

import numpy as np
from onnx.backend.test.case import node as generators

import tecomp
from tecomp.ir import dtypes

# Of the greatest expected value: the cases' own tolerance is relative to each element, and made for float32.
SLACK = {"bfloat16": 2**-6, "float16": 2**-8, "float32": 1e-6, "float64": 1e-6}


def cases(without=()):
    """`without` names generators not to run."""
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(generators.__path__):
            if module.name not in without:
                importlib.import_module(f"{generators.__name__}.{module.name}")
    return [case for case in generators._NodeTestCases if is_plain(case)]


def is_plain(case):
    inputs, outputs = case.data_sets[0]
    arrays = all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in dtypes.ALL for x in (*inputs, *outputs))
    return arrays and not re.search("bernoulli|random|training", case.name)


def verdict(case):
    """One of "right", "refused" and "wrong", and the message. Only a `DefinitionError` is a refusal."""
    inputs, outputs = case.data_sets[0]
    try:
        for got, expected in zip(tecomp.onnx.Backend.run_model(case.model, inputs), outputs, strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            if got.dtype.name in SLACK:
                wide = expected.astype("float64")
                slack = SLACK[got.dtype.name] * np.abs(wide[np.isfinite(wide)]).max(initial=0)
                np.testing.assert_allclose(got.astype("float64"), wide, rtol=case.rtol, atol=case.atol + slack)
            else:
                np.testing.assert_array_equal(got, expected)
    except tecomp.DefinitionError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", repr(error)
    return "right", ""


def main(pattern=""):
    counts = collections.Counter()
    for case in cases():
        if re.search(pattern, case.name):
            outcome, message = verdict(case)
            counts[outcome] += 1
            if message:
                print(f"{outcome}: {case.name}: {' '.join(message.split())}", flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("right", "refused", "wrong")))
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
