"""Running a kernel's `te.callback` stages, as ir/frame.py lays the call out."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Generator, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tecomp.errors import ArgumentError, ShapeError
from tecomp.ir import dtypes
from tecomp.ir.graph import Callback, Tensor
from tecomp.runtime.arrays import Array, as_array
from tecomp.runtime.cuda.arrays import GpuArray
from tecomp.runtime.cuda.gpu import running_gpu

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))


class Callbacks:
    """Serves one call. An exception cannot cross compiled code, so it waits in `errors` until that has returned."""

    def __init__(self, stages: Sequence[Callback], on_gpu: bool) -> None:
        self.errors: list[BaseException] = []
        server = _serve(stages, self.errors, on_gpu)
        next(server)
        self._function = _PROTOTYPE(server.send)

    @property
    def address(self) -> int:
        return ctypes.c_int64.from_buffer(self._function).value


def _serve(stages: Sequence[Callback], errors: list[BaseException], on_gpu: bool) -> Generator[None, Any, None]:
    """A generator resumes inside its `try`. In a function, a pending Ctrl-C would strike before that begins."""
    try:
        while True:
            words = yield
            _run(stages[words[1]], map(words.__getitem__, itertools.count(2)), on_gpu)
            words[0] = 0
    except GeneratorExit:
        raise
    except BaseException as error:
        errors.append(error)
    while True:
        yield


def _run(stage: Callback, words: Iterator[int], on_gpu: bool) -> None:
    *inputs, output = [_view(tensor, words) for tensor in (*stage.inputs, *stage.outputs)]
    # The function gets copies: it may change them or keep them, and scratch memory ends with the call.
    result = stage.function(*[_remote(array).download() if on_gpu else array.copy() for array in inputs])
    values = as_array(result)
    if values is None:
        raise ArgumentError(f"{stage.label} must return an array of {output.dtype}, but gave {type(result).__name__}")
    if values.dtype.name != output.dtype.name:
        raise ArgumentError(f"{stage.label} must return an array of {output.dtype}, but gave one of {values.dtype}")
    if values.shape != output.shape:
        raise ShapeError(f"{stage.label} must return an array of shape {output.shape}, but gave shape {values.shape}")
    if not on_gpu:
        output[...] = values
    elif output.flags.c_contiguous:
        _remote(output).upload(values)
    else:
        raise ArgumentError(f"on a GPU, the array for {stage.label} must be contiguous, since Python fills it")


def _remote(outline: Array) -> GpuArray:
    return GpuArray(outline, running_gpu(), None)


def _view(tensor: Tensor, words: Iterator[int]) -> Array:
    dtype, address = dtypes.to_numpy(tensor.dtype), next(words)
    shape = tuple([next(words) for _ in tensor.shape])
    strides = tuple([next(words) * dtype.itemsize for _ in tensor.shape])
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {"version": 3, "typestr": f"|V{dtype.itemsize}", "data": (address, False), "shape": shape}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "strides": strides})).view(dtype)
