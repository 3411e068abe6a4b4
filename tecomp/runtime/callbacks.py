"""Running a kernel's `te.callback` stages, as ir/frame.py lays the call out."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tecomp.errors import ArgumentError, ShapeError
from tecomp.ir import dtypes
from tecomp.ir.graph import Callback, Tensor
from tecomp.runtime.arrays import Array, as_array

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class Callbacks:
    """Serves one call. An exception cannot cross compiled code, so it waits in `errors` until that has returned."""

    def __init__(self, stages: Sequence[Callback]) -> None:
        errors: list[BaseException] = []

        def serve(number: int, words: Any) -> int:
            try:
                _run(stages[number], (words[position] for position in itertools.count()))
            except BaseException as error:
                errors.append(error)
            return len(errors)

        self.errors, self._function = errors, _PROTOTYPE(serve)

    @property
    def address(self) -> int:
        return ctypes.c_int64.from_buffer(self._function).value


def _run(stage: Callback, words: Iterator[int]) -> None:
    *inputs, output = [_view(tensor, words) for tensor in (*stage.inputs, *stage.outputs)]
    # The function gets copies: it may change them or keep them, and scratch memory ends with the call.
    result = stage.function(*[array.copy() for array in inputs])
    values = as_array(result)
    if values is None:
        raise ArgumentError(f"{stage.label} must return an array of {output.dtype}, but gave {type(result).__name__}")
    if values.dtype.name != output.dtype.name:
        raise ArgumentError(f"{stage.label} must return an array of {output.dtype}, but gave one of {values.dtype}")
    if values.shape != output.shape:
        raise ShapeError(f"{stage.label} must return an array of shape {output.shape}, but gave shape {values.shape}")
    output[...] = values


def _view(tensor: Tensor, words: Iterator[int]) -> Array:
    dtype, address = dtypes.to_numpy(tensor.dtype), next(words)
    shape = tuple([next(words) for _ in tensor.shape])
    strides = tuple([next(words) * dtype.itemsize for _ in tensor.shape])
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {"version": 3, "typestr": f"|V{dtype.itemsize}", "data": (address, False), "shape": shape}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "strides": strides})).view(dtype)
