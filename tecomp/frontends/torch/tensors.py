"""Between PyTorch's tensors and NumPy's arrays, with no copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from tecomp.errors import DefinitionError
from tecomp.ir import dtypes
from tecomp.ops.operands import view_array
from tecomp.runtime.arrays import Array

_DTYPES = {getattr(torch, name): name for name in dtypes.ALL if not dtypes.is_complex(name)}


def dtype_of(dtype: Any) -> str:
    if dtype not in _DTYPES:
        raise DefinitionError(f"{dtype} is not supported")
    return _DTYPES[dtype]


def check_plain(tensor: Any) -> None:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        raise DefinitionError("only dense tensors on the CPU are supported")
    dtype_of(tensor.dtype)


def to_array(tensor: Any) -> Array:
    if tensor.dtype is torch.bfloat16 or tensor._is_zerotensor():
        return view_array(tensor.detach().resolve_neg())
    array: Array = tensor.numpy(force=True)
    return array


def to_tensor(array: Array) -> Any:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
