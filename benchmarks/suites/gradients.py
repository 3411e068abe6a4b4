"""What a gradient costs beside its value."""

import functools
import importlib

import tecomp
from benchmarks import contestants, losses
from benchmarks.measure import median_time, one_from_child
from benchmarks.report import table
from benchmarks.workloads import RACE, WIDER, chosen

WORKS = {name: (RACE | WIDER)[name] for name in ("matmul-1024", "conv-3x3", "conv-stride-2", "softmax", "layer-norm")}


def _problem(work, contestant):
    """The loss, its arguments, and which to differentiate by."""
    arrays, function = work.arrays(), contestants.load(contestant).function_of(work)
    return losses.loss_of(function), [losses.weights_for(work, arrays), *arrays], losses.argnums(work)


def time_tecomp(name, seconds):
    loss, args, argnums = _problem(WORKS[name], "ops")
    calls = [functools.partial(f, *args) for f in (tecomp.jit(loss), tecomp.value_and_grad(loss, argnums))]
    _, (_, gradients) = (call() for call in calls)
    times = [median_time(call, seconds) for call in calls]
    losses.check_gradients(WORKS[name], args, gradients)
    yield times


def time_jax(name, seconds):
    jax, (loss, args, argnums) = importlib.import_module("jax"), _problem(WORKS[name], "jax")
    function, on_device = jax.jit(jax.value_and_grad(loss, argnums)), jax.device_put(args)
    _, gradients = jax.block_until_ready(function(*on_device))
    time = median_time(lambda: jax.block_until_ready(function(*on_device)), seconds)
    losses.check_gradients(WORKS[name], args, gradients)
    yield time


def gradients(options):
    """A loss's value and its gradient for every input, beside the value alone."""
    rows = []
    for name in chosen(WORKS, options.only):
        value, both = one_from_child(time_tecomp, name, options.seconds)
        peer = 1e3 * one_from_child(time_jax, name, options.seconds) if "jax" in options.peers else None
        rows.append([name, 1e3 * value, 1e3 * both, both / value, peer])
    return table(["Time (ms)", "Value", "With gradient", "Ratio", "JAX, with gradient"], rows)
