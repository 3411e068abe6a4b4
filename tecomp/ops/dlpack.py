"""DLPack in both directions. NumPy does the work, but knows no bfloat16: that passes through it as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tecomp.ir import dtypes

_UINT, _BFLOAT = 1, 4  # DLPack's type codes
# Where a capsule's DLTensor begins, by the capsule's name, and where in a DLTensor the code and the bits are.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_TYPE_OFFSET = 20

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the type code of an unconsumed capsule of 16-bit elements, if it is `old`."""
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        return False
    code = (ctypes.c_uint8 * 2).from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name] + _TYPE_OFFSET)
    if list(code) != [old, 16]:
        return False
    code[0] = new
    return True


class _AsBits:
    """A producer that gives another's bfloat16 as uint16."""

    def __init__(self, producer: Any) -> None:
        self._producer, self.relabelled = producer, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        self.relabelled = _relabel(capsule, _BFLOAT, _UINT)
        return capsule


def from_dlpack(producer: Any) -> np.ndarray[Any, Any]:
    # PyTorch negates some views lazily, and exports their memory as it is.
    if hasattr(producer, "is_neg") and producer.is_neg():
        raise BufferError("it is a lazily negated view; pass tensor.resolve_neg()")
    bits = _AsBits(producer)
    array = np.from_dlpack(bits)
    return array.view(dtypes.to_numpy("bfloat16")) if bits.relabelled else array


def to_dlpack(array: np.ndarray[Any, Any], **options: Any) -> Any:
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UINT, _BFLOAT)
    return capsule
