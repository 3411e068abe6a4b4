"""`torch.compile`, with dynamic sizes."""

import functools

import torch

from benchmarks.contestants.with_torch import function_of, tensor
from benchmarks.workloads import GENERIC

# For these it calls the routines that eager PyTorch does.
_LIBRARY = {"attention", "batched", "convolution", "correlate", "dense_relu", "matmul", "matvec", "widened_matmul"}


def prepare(work, arrays, output):
    if work.kind in _LIBRARY:
        return None
    # It can fuse the broadcast difference, and not `cdist`.
    function = functools.partial(GENERIC[work.kind], torch) if work.kind == "l1_distances" else function_of(work)
    torch.compiler.reset()
    return functools.partial(torch.compile(function, dynamic=True), *map(tensor, arrays), *work.numbers)
