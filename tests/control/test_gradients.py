"""Reverse mode through loops, branches and sizes from data, against finite differences of the NumPy programs."""

import numpy as np
import pytest

import tecomp
from tecomp import GradientError, ops, te
from tecomp.autodiff import reversal
from tecomp.autodiff.gradient import pull_back
from tecomp.ir.control import all_operations
from tecomp.ir.graph import Scatter, Tensor, operations
from tecomp.lang.tensor import wrap
from tests.control import programs
from tests.control.programs import OnArrays, OnTensors, compiled
from tests.control.test_loops import random, sparse
from tests.transforms.updating import program_of


def loss(results):
    return sum((x * x).sum() + x.sum() for x in results if "float" in str(x.dtype))


def floats(arguments):
    return [k for k, x in enumerate(arguments) if "float" in str(getattr(x, "dtype", ""))]


def gradient_of(program):
    def gradient(f, *inputs):
        sources = [inputs[k].node for k in floats(inputs)]
        return list(map(wrap, pull_back([loss(program(f, *inputs)).node], [None], sources)))

    return gradient


def check_gradient(program, *arguments, kernel=None):
    """Along a random direction for each argument."""
    kernel = kernel or compiled(gradient_of(program), *arguments)
    found = kernel(*arguments)
    for k, gradient in zip(floats(arguments), found if isinstance(found, tuple) else [found], strict=True):
        step = 1e-6 * np.random.default_rng(k).standard_normal(arguments[k].shape)
        ends = [loss(program(OnArrays, *arguments[:k], arguments[k] + x, *arguments[k + 1 :])) for x in (step, -step)]
        np.testing.assert_allclose((gradient * step).sum() * 2e6, (ends[0] - ends[1]) * 1e6, rtol=1e-5, atol=1e-6)
    return kernel


def pendulum(f, y, rate, steps):
    def slope(y):
        return y[::-1] * rate - y * y * y

    def step(t, y):
        first = slope(y)
        return [y + 0.05 * (first + slope(y + 0.1 * first)) + 1e-3 * t]

    return f.loop(0, steps, 1, step, [y])


def running_products(f, x, w):
    """Backwards by twos, on one element at a time, under branches."""

    def step(i, x, total):
        (x,) = f.branch(x[i] > 0.4, lambda: [f.put(x, i - 1, x[i] * x[i - 1] * w[i])], lambda: [x])
        return x, *f.branch(i > 3, lambda: [total * x[i]], lambda: [total + w.sum()])

    return f.loop(x.shape[0] - 1, 0, -2, step, [x, f.value(1.0)])


PROGRAMS = {
    pendulum: lambda n: (random(2), np.array(0.7), 3 * n),
    running_products: lambda n: (random(2 * n), -random(2 * n)),
    programs.relaxation: lambda n: (random(n, n + 1), 2),
    programs.factorization: lambda n: (random(n, n) + n * np.eye(n),),
    programs.heat: lambda n: (random(n, n + 1), -random(n, n + 1), 3),
    programs.recursion: lambda n: (np.zeros(n + 1), random(n + 1) / 9),
    programs.sparse_product: sparse,
    programs.square_roots: lambda n: (random(n + 1) + 0.1,),
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_gradient_agrees_with_differences(program):
    kernel = None
    for n in (5, 0, 1):
        kernel = check_gradient(program, *PROGRAMS[program](n), kernel=kernel)


@pytest.mark.parametrize("program", [pendulum, running_products, programs.square_roots])
def test_past_its_budget_a_gradient_starts_from_checkpoints(program, monkeypatch):
    monkeypatch.setattr(reversal, "TAPE_BYTES", 1)
    kernel = None
    for n in (7, 12):
        kernel = check_gradient(program, *PROGRAMS[program](n), kernel=kernel)


def tape_ranks(program, *arguments):
    """The ranks of what is saved for each trip."""
    args = compiled(gradient_of(program), *arguments)._definition.args
    ops = all_operations(operations([arg for arg in args if isinstance(arg, Tensor)]))
    writes = [op for op in ops if isinstance(op, Scatter) and op.name == "loop.tape"]
    return [len(op.domain) for op in writes if any(var.name == "i" for var in op.indices[0].free)]


def test_only_what_the_derivative_reads_is_saved():
    def chain(f, x):
        return f.loop(1, x.shape[0], 1, lambda i, x: [f.put(x, i, x[i] * x[i - 1])], [x])

    assert tape_ranks(programs.heat, random(3, 3), random(3, 3), 2) == []
    assert tape_ranks(pendulum, random(2), np.array(0.7), 3) == [1]
    assert tape_ranks(chain, random(3)) == [0, 0]
    kernel = check_gradient(chain, random(6) + 0.5)
    trips = [
        region for part in program_of(kernel).programs for region in part.programs if region.variables[-1].name == "i"
    ]
    assert not [call for region in trips for call in region.calls if call.function.outputs[0].op.domain]


def test_a_gradient_of_a_loop_has_a_gradient():
    def power(f, x):
        return f.loop(0, 3, 1, lambda i, y: [y * x], [x])

    x = te.placeholder((te.var("n"),), "float64")
    (first,) = te.gradient(power(OnTensors, x)[0], [x])
    values = random(4)
    np.testing.assert_allclose(tecomp.build([x, *te.gradient(first, [x])])(values), 12 * values**2)


def test_a_complex_state_has_no_gradient():
    x = te.placeholder((3,), "float64")
    (z,) = OnTensors.loop(0, 3, 1, lambda i, z: [z * x], [ops.asarray(np.ones(3, complex))])
    with pytest.raises(GradientError, match="complex"):
        te.gradient(z.real, [x])
