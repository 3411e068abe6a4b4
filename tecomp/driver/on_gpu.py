"""A `jit` function whose arguments are on a GPU. It is traced on proxies, and its kernel takes the real arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tecomp.api.kernel import Kernel
from tecomp.calls.gpu_caller import Proxy, proxy
from tecomp.errors import ArgumentError, DefinitionError
from tecomp.frontends.python.trees import flatten, map_leaves
from tecomp.runtime.arrays import may_overlap
from tecomp.runtime.cuda.arrays import is_on_gpu
from tecomp.runtime.ndarray import GpuNDArray, on_gpu

_proxies: ContextVar[Sequence[Proxy]] = ContextVar("proxies", default=())


def has_gpu_arrays(arguments: Any) -> bool:
    return any(map(is_on_gpu, flatten(arguments)[0]))


def with_proxies(serve: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    """`serve` runs a trace whose kernel is called through `gpu_call`."""
    made: dict[int, Proxy] = {}

    def stand_in(leaf: Any) -> Any:
        if id(leaf) not in made and (remote := on_gpu(leaf)):
            made[id(leaf)] = proxy(remote)
        return made.get(id(leaf), leaf)

    traced = map_leaves(stand_in, arguments)
    token = _proxies.set(list(made.values()))
    try:
        return serve(traced)
    finally:
        _proxies.reset(token)


def gpu_call(kernel: Kernel) -> Callable[..., Any]:
    return functools.partial(_call, kernel)


def _call(kernel: Kernel, *operands: Any) -> Any:
    """Results of rank 0 come back to the CPU, where Python may need them."""
    proxies, contract = _proxies.get(), kernel._contract
    arrays = {x: given for x, given in zip(contract.args, operands, strict=False) if isinstance(given, np.ndarray)}
    if any(not hasattr(x, "remote") and may_overlap(x, each) for x in arrays.values() for each in proxies):
        raise DefinitionError(f"{kernel.entry_name} needs a view that Python makes, which it cannot of a GPU's array")
    for x, other in itertools.product([arrays[x] for x in contract.updates if isinstance(arrays[x], Proxy)], proxies):
        if x is not other and isinstance(x, Proxy) and may_overlap(x.remote.outline, other.remote.outline):
            raise ArgumentError(
                f"{kernel.entry_name} writes to an argument that overlaps another; on a GPU, pass a copy"
            )
    return map_leaves(lambda x: x.numpy() if isinstance(x, GpuNDArray) and not x.shape else x, kernel(*operands))
