"""tecomp, from whole-tensor code under `jit`."""

import functools

import tecomp
from benchmarks.losses import argnums, loss_of
from benchmarks.workloads import GENERIC
from tecomp import ops, te


def _correlate(x, taps):
    r = te.reduce_axis((0, taps.shape[0]))
    return te.compute((x.shape[0] - taps.shape[0] + 1,), lambda i: te.sum(x[i + r] * taps[r], axis=r))


_OWN = {
    "attention": lambda q, k, v: ops.nn.attention(q, k, v, scale=0.125),
    "average_pool": lambda x, size, stride: ops.nn.avg_pool2d(x, size, stride),
    "convolution": ops.nn.conv2d,
    "correlate": _correlate,
    "dense_relu": lambda x, w, bias: ops.nn.relu(x @ w.T + bias),
    "gelu": lambda x: ops.nn.gelu(x, approximate="tanh"),
    "layer_norm": ops.nn.layer_norm,
    "max_pool": lambda x, size, stride: ops.nn.max_pool2d(x, size, stride),
    "softmax": ops.nn.softmax,
}


def function_of(work):
    function = _OWN.get(work.kind) or functools.partial(GENERIC[work.kind], ops)
    return functools.partial(function, **work.options)


def prepare(work, arrays, output):
    function = function_of(work)
    compiled = tecomp.grad(loss_of(function), argnums(work)) if work.gradient else tecomp.jit(function)
    return functools.partial(compiled, *arrays, *work.numbers)
