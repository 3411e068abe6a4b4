"""Running a kernel's `te.callback` stages, as ir/frame.py lays the call out."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tecomp.errors import ArgumentError, ShapeError
from tecomp.ir import dtypes
from tecomp.ir.graph import Callback, Tensor
from tecomp.runtime.arrays import Array, as_array
from tecomp.runtime.cuda.arrays import GpuArray
from tecomp.runtime.cuda.gpu import running_gpu

T = TypeVar("T")

_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))
# All addresses from 1, as one buffer: NumPy makes a view of that several times as fast as one of a pointer.
_MEMORY: Any = (ctypes.c_char * (2**63 - 1)).from_address(1)


class Callbacks:
    """Serves one call. An exception cannot cross compiled code, so it waits until that has returned."""

    def __init__(self, stages: Sequence[Callback], on_gpu: bool) -> None:
        self._errors: list[BaseException] = []
        server = _serve(stages, self._errors, on_gpu)
        next(server)
        self._function = _PROTOTYPE(server.send)

    def during(self, run: Callable[[int], T]) -> T:
        """`run(address)` runs the program. What a stage raised takes the place of its result, or of its error."""
        try:
            result = run(ctypes.c_int64.from_buffer(self._function).value)
        except BaseException:
            if not self._errors:
                raise
        if self._errors:
            raise self._errors.pop()
        return result


def _serve(stages: Sequence[Callback], errors: list[BaseException], on_gpu: bool) -> Generator[None, Any, None]:
    """A generator resumes inside its `try`. In a function, a pending Ctrl-C would strike before that begins."""
    try:
        while True:
            words = yield
            _run(stages[words[1]], words, on_gpu)
            words[0] = 0
    except GeneratorExit:
        raise
    except BaseException as error:
        errors.append(error)
    while True:
        yield


def _run(stage: Callback, words: Any, on_gpu: bool) -> None:
    *inputs, output = _views((*stage.inputs, *stage.outputs), words)
    # The function gets copies: it may change them or keep them, and scratch memory ends with the call.
    result = stage.function(*[_remote(array).download() if on_gpu else array.copy() for array in inputs])
    values = as_array(result)
    if values is None:
        raise ArgumentError(f"{stage.label} must return an array of {output.dtype}, but gave {type(result).__name__}")
    if values.dtype != output.dtype and values.dtype.name != output.dtype.name:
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


def _views(tensors: Sequence[Tensor], words: Any) -> Iterator[Array]:
    at = 2
    for tensor in tensors:
        dtype, rank = dtypes.to_numpy(tensor.dtype), len(tensor.shape)
        address, *layout = words[at : (at := at + 1 + 2 * rank)]
        shape, strides = layout[:rank], [stride * dtype.itemsize for stride in layout[rank:]]
        yield np.empty(shape, dtype) if 0 in shape else np.ndarray(shape, dtype, _MEMORY, address - 1, strides)
