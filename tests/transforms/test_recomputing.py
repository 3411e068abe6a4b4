"""An intermediate that would dwarf the arguments is computed again by each reader."""

import numpy as np
import pytest

import tecomp
from tecomp import ops, te
from tecomp.calls import executable
from tecomp.transforms import recomputing
from tests.support.processes import run_python


def distances(x, y):
    return ops.sum((x[:, None] - y[None]) ** 2, -1)


LOSSES = {
    "gaussian": lambda x, y: ops.sum(ops.exp(-distances(x, y))),
    "attention": lambda x, y: ops.sum(ops.nn.attention(x, y, y * 2) ** 2),
    "nearest": lambda x, y: ops.sum(ops.min(x @ y.T, axis=1)),
}


def with_gradients(name, dtype):
    d = te.var("d")
    inputs = [te.placeholder((te.var(), d), dtype) for _ in range(2)]
    loss = LOSSES[name](*inputs)
    return tecomp.build([*inputs, loss, *te.gradient(loss, inputs)])


@pytest.mark.parametrize(("name", "is_recomputed"), [("gaussian", True), ("attention", True), ("nearest", False)])
def test_the_values_are_those_of_the_program_that_stores(name, is_recomputed, monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((403, 5)), rng.standard_normal((371, 5))
    stored = with_gradients(name, "float64")(x, y)
    chosen, choose = [], recomputing.worth_recomputing
    monkeypatch.setattr(recomputing, "_LEAST_ELEMENTS", 1000)
    monkeypatch.setattr(executable, "worth_recomputing", lambda *args: chosen.append(choose(*args)) or chosen[-1])
    monkeypatch.setattr(executable, "cached", lambda key, make: make())
    for result, expected in zip(with_gradients(name, "float64")(x, y), stored, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-10, atol=1e-12)
    assert bool(*chosen) == is_recomputed


@pytest.mark.parametrize("name", ["gaussian", "attention"])
def test_a_gradient_of_all_pairs_needs_memory_linear_in_its_inputs(name):
    """Each array with an element for every pair would take 256 MB."""
    code = f"""
import numpy as np
from benchmarks.measure import resident_bytes
from tests.transforms.test_recomputing import with_gradients
x = np.random.default_rng(0).standard_normal((8000, 8), "float32")
kernel, before = with_gradients({name!r}, "float32"), resident_bytes(peak=True)
assert all(np.isfinite(result).all() for result in kernel(x, x))
print(resident_bytes(peak=True) - before)
"""
    assert int(run_python(code, TECOMP_NUM_THREADS="2")) < 100e6
