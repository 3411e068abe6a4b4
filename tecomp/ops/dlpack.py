"""DLPack in both directions. NumPy does the work, but knows no bfloat16: that passes through it as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tecomp.ir import dtypes

_UINT, _BFLOAT = 1, 4  # DLPack's type codes
# Where a capsule's DLTensor begins, by the capsule's name, and where in a DLTensor the device and the type are.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_DEVICE_OFFSET, _TYPE_OFFSET = 8, 20
_CPU, CUDA = 1, 2  # DLPack's kinds of device

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_address(capsule: Any) -> int:
    """That of the DLTensor in an unconsumed capsule; 0 for any other capsule."""
    name = _capsule_name(capsule)
    return _capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name] if name in _TENSOR_OFFSETS else 0


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the type code of an unconsumed capsule of 16-bit elements, if it is `old`."""
    code = (ctypes.c_uint8 * 2).from_address(_tensor_address(capsule) + _TYPE_OFFSET)
    if list(code) != [old, 16]:
        return False
    code[0] = new
    return True


def on_gpu(capsule: Any, number: int) -> Any:
    """NumPy's capsule of an array whose address is a GPU's, relabelled to say so."""
    _device_of(capsule)[:] = CUDA, number
    return capsule


def _device_of(capsule: Any) -> Any:
    return (ctypes.c_int32 * 2).from_address(_tensor_address(capsule) + _DEVICE_OFFSET)


class _Inspected:
    """A producer that gives another's bfloat16 as uint16, and notes what NumPy does not tell."""

    def __init__(self, producer: Any, stream: int | None) -> None:
        self._producer, self._stream = producer, stream
        self.relabelled = self.unversioned = self.without_memory = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options, **{"stream": self._stream} if self._stream else {})
        if tensor := _tensor_address(capsule):
            if _device_of(capsule)[0] == CUDA and not self._stream:
                raise BufferError('it is on a GPU, which only `jit` and kernels for the target "cuda" take')
            if self._stream:
                _device_of(capsule)[:] = _CPU, 0
            self.relabelled = _relabel(capsule, _BFLOAT, _UINT)
            self.unversioned = _capsule_name(capsule) == b"dltensor"
            self.without_memory = not ctypes.c_void_p.from_address(tensor).value
        return capsule


class _Writable:
    """Before version 1, DLPack had no read-only tensors. NumPy takes every such tensor for one."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def from_dlpack(producer: Any, stream: int | None = None) -> np.ndarray[Any, Any]:
    """With a `stream` it takes a GPU's array, and gives one at that address, whose elements must not be touched."""
    # PyTorch negates some views lazily, and exports their memory as it is.
    if hasattr(producer, "is_neg") and producer.is_neg():
        raise BufferError("it is a lazily negated view; pass tensor.resolve_neg()")
    export = _Inspected(producer, stream)
    array = np.from_dlpack(export)
    if export.without_memory and array.size:  # NumPy has put fresh memory in its place
        if stream or not (hasattr(producer, "_is_zerotensor") and producer._is_zerotensor()):
            raise BufferError("it has no memory")
        array = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    elif export.unversioned:
        array = np.asarray(_Writable(array))
    return array.view(dtypes.to_numpy("bfloat16")) if export.relabelled else array


def to_dlpack(array: np.ndarray[Any, Any], **options: Any) -> Any:
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UINT, _BFLOAT)
    return capsule
