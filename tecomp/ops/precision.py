"""The dtypes that ops give, and the wider ones in which they work."""

from __future__ import annotations

import functools

from tecomp.errors import DefinitionError
from tecomp.ir import dtypes
from tecomp.lang.promotion import promote, rank
from tecomp.lang.tensor import Tensor


def promoted(*tensors: Tensor) -> str:
    """NumPy's `result_type`, which takes the higher kinds first: int8, uint8 and float16 meet in float16."""
    return functools.reduce(promote, sorted([x.dtype for x in tensors], key=rank, reverse=True))


def inexact(dtype: str) -> str:
    """The dtype of a mean."""
    return dtype if dtypes.kind(dtype) in "fc" else "float64"


def real_float(name: str, *tensors: Tensor) -> str:
    """The dtype of a layer that has no meaning for complex numbers."""
    dtype = inexact(promoted(*tensors))
    if dtypes.is_complex(dtype):
        raise DefinitionError(f"{name} does not take {dtype} values")
    return dtype


def summed(dtype: str) -> str:
    """The dtype of NumPy's `sum`."""
    return {"b": "int64", "i": "int64", "u": "uint64"}.get(dtypes.kind(dtype), dtype)


def working(dtype: str) -> str:
    """The dtype for the steps towards a result of `dtype`. Narrow integers wrap to the same bits from 32."""
    return "int32" if dtypes.is_integer(dtype) and dtypes.itemsize(dtype) < 4 else dtypes.working(dtype)
