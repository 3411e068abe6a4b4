"""This machine's limits for arithmetic and for memory, as our own simplest kernels reach them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.api.timing import time_calls
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.runtime.pool import get_num_threads
from tecomp.storage.definition import Definition

_SIDE = 768  # of matrices whose product runs at full speed
_FEWEST_BYTES, _MOST_BYTES = 2**14, 2**27  # below, a call's own cost counts; above, no cache helps any more
_REPEATS, _LEAST_SECONDS = 5, 0.004


class Machine:
    """`build` makes a kernel. Each limit is measured once for a number of threads."""

    def __init__(self, build: Callable[[Definition], Callable[..., Any]]) -> None:
        self._build = build
        self._arithmetic, self._memory = functools.cache(self._matmul), functools.cache(self._copy)

    def flops_per_second(self) -> float:
        """In float32."""
        return self._arithmetic(get_num_threads())

    def bytes_per_second(self, size: float) -> float:
        """For work on `size` bytes, which may fit a cache."""
        return self._memory(2 ** round(math.log2(min(max(size, _FEWEST_BYTES), _MOST_BYTES))), get_num_threads())

    def _matmul(self, threads: int) -> float:
        a, b = te.placeholder((_SIDE, _SIDE)), te.placeholder((_SIDE, _SIDE))
        r = te.reduce_axis((0, _SIDE))
        return 2 * _SIDE**3 / self._seconds([a, b, te.compute(a.shape, lambda i, j: te.sum(a[i, r] * b[r, j], r))])

    def _copy(self, size: int, threads: int) -> float:
        a = te.placeholder((te.size_var("n"),))
        return size / self._seconds([a, te.compute(a.shape, lambda i: a[i])], (size // 8,))

    def _seconds(self, args: list[Tensor], shape: tuple[int, ...] = (_SIDE, _SIDE)) -> float:
        kernel = self._build(Definition(tuple([arg.node for arg in args]), None, True, "llvm", "limit"))
        call = functools.partial(kernel, *[np.ones(shape, "float32") for _ in args])
        call()
        return min(time_calls(call, 1, _REPEATS, _LEAST_SECONDS))
