"""One GPU: its context, its pool of memory, and the kernels that are loaded on it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tecomp.errors import LibraryError
from tecomp.ir import frame
from tecomp.runtime.cuda import driver as cuda

_LEAST_BYTES = 512
_CLASS_BITS = 3  # a size is rounded up to so many leading bits after the first, so that blocks can be used again
_MOST_BYTES = 2**62

_running = threading.local()


def size_class(size: int) -> int:
    unit = max(1 << max(size.bit_length() - 1 - _CLASS_BITS, 0), _LEAST_BYTES)
    return max(-(-size // unit), 1) * unit


class Gpu:
    """Its methods may be called inside `current()` alone, but for `release`. Its lists change by atomic steps."""

    def __init__(self, number: int) -> None:
        self.number, self._driver = number, cuda.driver()
        if not 0 <= number < (count := self._driver.get("cuDeviceGetCount")):
            raise LibraryError(f"there is no GPU number {number}: this machine has {count}")
        device = self._driver.get("cuDeviceGet", number)
        attributes = (
            cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            cuda.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
        major, minor = [self._driver.get("cuDeviceGetAttribute", each, device) for each in attributes]
        self.generation = 10 * major + minor  # as in "sm_90"
        self._context = self._driver.get("cuDevicePrimaryCtxRetain", device)
        self._sizes: dict[int, int] = {}  # of each block, by its address
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # by size
        self._lent: list[int] = []  # free, but work on another library's stream may still use them
        self._modules: dict[int, int] = {}
        self._kernels: dict[tuple[int, int], int] = {}

    @contextlib.contextmanager
    def current(self) -> Iterator[Gpu]:
        """Whatever context the thread had before, it has again afterwards."""
        before = getattr(_running, "gpu", None)
        self._driver.call("cuCtxPushCurrent_v2", self._context)
        _running.gpu = self
        try:
            yield self
        finally:
            _running.gpu = before
            self._driver.get("cuCtxPopCurrent_v2")

    def call(self, name: str, *args: Any) -> None:
        self._driver.call(name, *args)

    def allocate(self, size: int) -> int:
        if not 0 <= size < _MOST_BYTES:
            raise MemoryError("no GPU has that much memory")
        size = size_class(size)
        if self._lent and not self._free[size]:
            self._reclaim()
        with contextlib.suppress(IndexError):
            return self._free[size].pop()
        try:
            address = self._driver.get("cuMemAlloc_v2", size)
        except MemoryError:
            self.trim()
            try:
                address = self._driver.get("cuMemAlloc_v2", size)
            except MemoryError:
                raise MemoryError(f"GPU {self.number} has no {size:,} bytes left") from None
        self._sizes[address] = size
        return address

    def release(self, address: int, was_lent: bool = False) -> None:
        """Work that is already queued may still use the block: its next user comes later in the stream."""
        (self._lent if was_lent else self._free[self._sizes[address]]).append(address)

    def _reclaim(self) -> None:
        blocks = list(_drained(self._lent))
        self.call("cuCtxSynchronize")
        for address in blocks:
            self.release(address)

    def trim(self) -> None:
        """Give the blocks that are not in use back to the driver."""
        self._reclaim()
        for address in [address for blocks in list(self._free.values()) for address in _drained(blocks)]:
            del self._sizes[address]
            self.call("cuMemFree_v2", address)

    def kernel(self, digest: int, ptx: int, number: int) -> int:
        """The handle of a kernel in the PTX at this address."""
        if (digest, number) not in self._kernels:
            if digest not in self._modules:
                self._modules[digest] = self._driver.get("cuModuleLoadData", ptx)
            name = frame.KERNEL.format(number).encode()
            self._kernels[digest, number] = self._driver.get("cuModuleGetFunction", self._modules[digest], name)
        return self._kernels[digest, number]

    def finish(self) -> None:
        """Wait for all that we have queued."""
        self.call("cuStreamSynchronize", None)

    def precede(self, stream: int) -> None:
        """Make another library's stream wait for all that we have queued."""
        event = self._driver.get("cuEventCreate", cuda.CU_EVENT_DISABLE_TIMING)
        try:
            self.call("cuEventRecord", event, None)
            self.call("cuStreamWaitEvent", stream, event, 0)
        finally:
            self.call("cuEventDestroy_v2", event)


def _drained(blocks: list[int]) -> Iterator[int]:
    with contextlib.suppress(IndexError):
        while True:
            yield blocks.pop()


@functools.cache
def gpu(number: int) -> Gpu:
    return Gpu(number)


def running_gpu() -> Gpu:
    """The one inside whose `current()` this thread is."""
    found: Gpu = _running.gpu
    return found
