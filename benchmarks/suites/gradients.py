"""What a gradient costs beside its value."""

import functools
import importlib

import numpy as np

import tecomp
from benchmarks import contestants
from benchmarks.contestants import with_numpy
from benchmarks.measure import median_time, one_from_child
from benchmarks.report import table
from benchmarks.workloads import RACE, WIDER, chosen

WORKS = {name: (RACE | WIDER)[name] for name in ("matmul-1024", "conv-3x3", "conv-stride-2", "softmax", "layer-norm")}


def _problem(work, contestant):
    """A loss that weights every element of the result differently, its arguments, and which to differentiate by."""
    arrays, function = work.arrays(), contestants.load(contestant).function_of(work)
    weights = np.random.default_rng(1).standard_normal(with_numpy.prepare(work, arrays)().shape, "float32")
    return (lambda weights, *args: (function(*args) * weights).sum()), [weights, *arrays], (1, 2)[: len(arrays)]


def _check(work, args, gradients):
    """Along the gradient, a float64 finite difference of the loss must be the gradient's squared length."""
    (weights, *arrays), step = args, 1e-7
    gradients = [np.asarray(gradient, "float64") for gradient in gradients]
    moved = [[x + sign * step * g for x, g in zip(arrays, gradients, strict=True)] for sign in (1, -1)]
    ahead, behind = ((with_numpy.prepare(work, point)() * weights).sum() for point in moved)
    np.testing.assert_allclose((ahead - behind) / (2 * step), sum((g * g).sum() for g in gradients), rtol=1e-3)


def time_tecomp(name, seconds):
    loss, args, argnums = _problem(WORKS[name], "ops")
    calls = [functools.partial(f, *args) for f in (tecomp.jit(loss), tecomp.value_and_grad(loss, argnums))]
    _, (_, gradients) = (call() for call in calls)
    times = [median_time(call, seconds) for call in calls]
    _check(WORKS[name], args, gradients)
    yield times


def time_jax(name, seconds):
    jax, (loss, args, argnums) = importlib.import_module("jax"), _problem(WORKS[name], "jax")
    function, on_device = jax.jit(jax.value_and_grad(loss, argnums)), jax.device_put(args)
    _, gradients = jax.block_until_ready(function(*on_device))
    time = median_time(lambda: jax.block_until_ready(function(*on_device)), seconds)
    _check(WORKS[name], args, gradients)
    yield time


def gradients(options):
    """A loss's value and its gradient for every input, beside the value alone."""
    rows = []
    for name in chosen(WORKS, options.only):
        value, both = one_from_child(time_tecomp, name, options.seconds)
        peer = 1e3 * one_from_child(time_jax, name, options.seconds) if "jax" in options.peers else None
        rows.append([name, 1e3 * value, 1e3 * both, both / value, peer])
    return table(["Time (ms)", "Value", "With gradient", "Ratio", "JAX, with gradient"], rows)
