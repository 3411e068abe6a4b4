"""`Trial` on a GPU. Each array is there with the strides that it has here."""

import functools

import numpy as np

import tecomp
from tecomp.runtime.cuda.arrays import GpuArray, empty
from tecomp.runtime.cuda.gpu import gpu
from tecomp.runtime.ndarray import GpuNDArray
from tests.gpu import stand_in
from tests.support.trial import Trial


def bytes_of(array):
    """All from its lowest element to its highest."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    holder = type("Holder", (), {})()
    holder.array, holder.__array_interface__ = array, {"typestr": "|u1", "shape": (high - low,), "data": (low, False)}
    return np.asarray(holder)


def mirrored(array):
    """A copy on the GPU with the same strides, and all the bytes under it."""
    memory = empty(gpu(0), bytes_of(array).shape, np.dtype("uint8")).upload(bytes_of(array))
    return GpuNDArray(memory._replace(outline=GpuArray(array, memory.gpu, None).laid_out(memory.outline))), memory


class GpuTrial(Trial):
    def __init__(self, outputs, schedule=None, target="cuda", auto=True, below=(), listed=()):
        """It takes the arguments of a CPU's trial. Unscheduled loops would all run on one thread."""
        super().__init__(outputs, schedule, "cuda", True, below, listed)
        self._driver = stand_in.install()

    @functools.cached_property
    def kernel(self):
        return functools.partial(self._call, Trial.kernel.func(self))

    def _call(self, kernel, *args, **named):
        copies = {id(x): mirrored(x) for x in args if isinstance(x, np.ndarray)}
        try:
            results = kernel(*[copies[id(x)][0] if id(x) in copies else x for x in args], **named)
        finally:
            try:
                tecomp.cuda().sync()
            finally:
                assert not self._driver or not self._driver.faults, self._driver.faults.pop()
            for array in [x for x in args if id(x) in copies]:
                bytes_of(array)[...] = copies[id(array)][1].download()
        return results
