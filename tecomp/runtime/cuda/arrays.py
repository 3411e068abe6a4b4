"""Arrays in a GPU's memory: ours, and those that other libraries lend by DLPack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tecomp.errors import ArgumentError
from tecomp.ops import dlpack
from tecomp.runtime.arrays import Array
from tecomp.runtime.cuda.gpu import Gpu, gpu

_OUR_STREAM = 1  # DLPack's number for the default one
_NO_WAIT = (None, -1, 0, _OUR_STREAM)


class _Block:
    """Memory from the pool, which goes back with the last array on it."""

    def __init__(self, owner: Gpu, size: int) -> None:
        address = owner.allocate(size)
        self._place, self.is_lent = (owner, address), False
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}

    def __del__(self) -> None:
        if place := getattr(self, "_place", None):
            place[0].release(place[1], self.is_lent)


class GpuArray(NamedTuple):
    """`outline` has its address, shape, strides and dtype, and keeps it alive. To touch an element would crash."""

    outline: Array
    gpu: Gpu
    block: _Block | None  # None if it is another library's

    def __repr__(self) -> str:
        return f"<{self.outline.dtype}{list(self.outline.shape)} on GPU {self.gpu.number}>"

    @property
    def span(self) -> int:
        """The bytes from its lowest element to the end of its highest."""
        low, high = self._bounds()
        return high - low

    def upload(self, values: Array) -> GpuArray:
        """For a dense array."""
        source = np.asarray(values, self.outline.dtype, order="C")
        self._copy("cuMemcpyHtoD_v2", self.outline.ctypes.data, source.ctypes.data, source.nbytes)
        return self

    def download(self) -> Array:
        memory = np.empty(self.span, np.uint8)
        self._copy("cuMemcpyDtoH_v2", memory.ctypes.data, self._bounds()[0], self.span)
        return self.laid_out(memory)

    def copied(self) -> GpuArray:
        """With the same strides."""
        memory = empty(self.gpu, (self.span,), np.dtype(np.uint8))
        self._copy("cuMemcpyDtoD_v2", memory.outline.ctypes.data, self._bounds()[0], self.span)
        return memory._replace(outline=self.laid_out(memory.outline))

    def export(self, stream: int | None = None, **options: Any) -> Any:
        """As `__dlpack__`."""
        if options.pop("dl_device", None) not in (None, (dlpack.CUDA, self.gpu.number)):
            raise BufferError("an array on a GPU is exported where it is; numpy() copies it to the CPU")
        source = self.copied() if options.pop("copy", None) else self
        if stream not in _NO_WAIT:
            with self.gpu.current():
                self.gpu.precede(stream or 0)
        if source.block:
            source.block.is_lent = True
        return dlpack.on_gpu(dlpack.to_dlpack(source.outline, **options), self.gpu.number)

    def _bounds(self) -> tuple[int, int]:
        return byte_bounds(self.outline) if self.outline.size else (0, 0)

    def laid_out(self, memory: Array) -> Array:
        """An array like it on `span` bytes."""
        x = self.outline
        return np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - self._bounds()[0] if x.size else 0, x.strides)

    def _copy(self, function: str, to: int, source: int, size: int) -> None:
        if size:
            with self.gpu.current():
                self.gpu.call(function, to, source, size)


def empty(owner: Gpu, shape: Sequence[int], dtype: np.dtype[Any]) -> GpuArray:
    with owner.current():
        block = _Block(owner, math.prod(shape) * dtype.itemsize)
    return GpuArray(np.ndarray(shape, dtype, np.asarray(block)), owner, block)


def is_on_gpu(value: Any) -> bool:
    device = None if isinstance(value, np.ndarray) else getattr(type(value), "__dlpack_device__", None)
    return device is not None and device(value)[0] == dlpack.CUDA


def borrowed(producer: Any) -> GpuArray:
    """The producer makes our stream wait for its own work on the array."""
    owner = gpu(producer.__dlpack_device__()[1])
    try:
        return GpuArray(dlpack.from_dlpack(producer, stream=_OUR_STREAM), owner, None)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"this {type(producer).__name__} cannot be read in place: {error}") from None
