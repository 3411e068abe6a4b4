"""Eager PyTorch, with its library routine wherever there is one."""

import functools

import torch
from torch.nn import functional

from benchmarks.workloads import GENERIC, MOVES

_OWN = {
    "attention": lambda *qkv: functional.scaled_dot_product_attention(*[x[None] for x in qkv], scale=0.125)[0],
    "average_pool": lambda x, size, stride: functional.avg_pool2d(x, size, stride),
    "convolution": functional.conv2d,
    "correlate": lambda x, taps: functional.conv1d(x[None, None], taps[None, None])[0, 0],
    "dense_relu": lambda x, w, bias: functional.linear(x, w, bias).relu_(),
    "edge_pad": lambda a: functional.pad(a[None], (2,) * 4, mode="replicate")[0],
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "l1_distances": lambda x, y: torch.cdist(x, y, p=1),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "max_pool": lambda x, size, stride: functional.max_pool2d(x, size, stride),
    "min_plus": lambda a, b: (a[:, :, None] + b[None]).amin(dim=1),
    "permute": lambda a, order: a.permute(order),
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "widened_matmul": torch._int_mm,
}


def function_of(work):
    function = _OWN.get(work.kind) or functools.partial(GENERIC[work.kind], torch)
    function = functools.partial(function, **work.options)
    if work.kind in MOVES:
        return lambda *args: function(*args).clone(memory_format=torch.contiguous_format)
    return function


def tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def prepare(work, arrays, output):
    function, tensors = function_of(work), [tensor(array) for array in arrays]
    if work.gradient:
        weights, leaves = tensors[0], [each.requires_grad_() for each in tensors[1:]]
        return lambda: torch.autograd.grad(function(*leaves), leaves, weights)
    return functools.partial(function, *tensors, *work.numbers)
