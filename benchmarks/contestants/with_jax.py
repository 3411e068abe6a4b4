"""`jax.jit`, which compiles for the very sizes. It has no column-major arrays, so it sits those rows out."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.losses import argnums, loss_of
from benchmarks.workloads import GENERIC

jax.config.update("jax_enable_x64", True)


def _convolution(x, w, stride, padding, groups):
    return lax.conv_general_dilated(x, w, (stride, stride), [(padding, padding)] * 2, feature_group_count=groups)


def _pool(identity, combine, x, size, stride):
    return lax.reduce_window(x, identity, combine, (1, 1, size, size), (1, 1, stride, stride), "VALID")


_OWN = {
    "attention": lambda q, k, v: jax.nn.softmax(q @ k.mT * 0.125) @ v,
    "average_pool": lambda x, size, stride: _pool(0.0, lax.add, x, size, stride) / size**2,
    "convolution": _convolution,
    "gelu": jax.nn.gelu,
    "layer_norm": jax.nn.standardize,
    "max_pool": functools.partial(_pool, -jnp.inf, lax.max),
    "softmax": jax.nn.softmax,
}


def function_of(work):
    function = _OWN.get(work.kind) or functools.partial(GENERIC[work.kind], jnp)
    return lambda *args: function(*args, *work.numbers, **work.options)


def prepare(work, arrays, output):
    if "F" in work.orders:
        return None
    function, args = function_of(work), [jnp.asarray(array) for array in arrays]
    if work.gradient:
        gradients = jax.jit(jax.grad(loss_of(function), argnums(work)))
        return lambda: [each.block_until_ready() for each in gradients(*args)]
    compiled = jax.jit(function)
    return lambda: compiled(*args).block_until_ready()
