"""Element types. A dtype is its NumPy name, as a string."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import numpy as np

from tecomp.errors import DefinitionError

INDEX = "int64"

_TABLE: dict[str, tuple[str, int]] = {
    "bool": ("b", 1),
    **{f"int{8 * size}": ("i", size) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": ("u", size) for size in (1, 2, 4, 8)},
    "float16": ("f", 2),
    "bfloat16": ("f", 2),
    "float32": ("f", 4),
    "float64": ("f", 8),
    "complex64": ("c", 8),
    "complex128": ("c", 16),
}
ALL = tuple(_TABLE)


def canonical(dtype: Any) -> str:
    """The name of a dtype given as a string or as anything that `np.dtype` takes."""
    if isinstance(dtype, str) and dtype in _TABLE:
        return dtype
    try:
        name: str = np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = ""
    if name not in _TABLE:
        raise DefinitionError(f"{dtype!r} is not a dtype that tecomp has; choose from {', '.join(ALL)}")
    return name


def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")  # registers the name with NumPy
        except ImportError:
            raise DefinitionError("bfloat16 arrays need the ml_dtypes package: pip install ml_dtypes") from None
    return np.dtype(dtype)


def kind(dtype: str) -> str:
    """NumPy's letter: b, i, u, f or c."""
    return _TABLE[dtype][0]


def itemsize(dtype: str) -> int:
    return _TABLE[dtype][1]


def is_integer(dtype: str) -> bool:
    return kind(dtype) in "iu"


def is_float(dtype: str) -> bool:
    return kind(dtype) == "f"


def is_complex(dtype: str) -> bool:
    return kind(dtype) == "c"


def is_half(dtype: str) -> bool:
    """A 16-bit float: stored, selected and cast, but never computed with."""
    return _TABLE[dtype] == ("f", 2)


def component(dtype: str) -> str:
    """The dtype of a complex number's parts; any other dtype itself."""
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def working(dtype: str) -> str:
    """The dtype that arithmetic on `dtype` runs in."""
    return "float32" if is_half(dtype) else dtype


def widest(dtype: str) -> str:
    """The dtype of its kind with double precision; a dtype that is exact itself."""
    return {"f": "float64", "c": "complex128"}.get(kind(dtype), dtype)


@functools.cache
def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value."""
    bits = 8 * itemsize(dtype)
    if dtype == "bool":
        return 0, 1
    return (0, 2**bits - 1) if kind(dtype) == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def represent(value: Any, dtype: str) -> bool | int | float | complex:
    """The Python number that `dtype` holds for `value`: integers wrap, floats round."""
    match kind(dtype):
        case "b":
            return bool(value)
        case "i" | "u":
            low, high = integer_range(dtype)
            return (int(value) - low) % (high - low + 1) + low
        case "c":
            number, part = complex(value), component(dtype)
            return complex(represent(number.real, part), represent(number.imag, part))
    if dtype == "float64":
        return float(value)
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return float(np.dtype(dtype).type(value))
        single = np.float32(value)
    if math.isnan(single):
        return math.nan
    bits = int(single.view(np.uint32))
    if math.isfinite(single) and float(single) != value and bits % 2 == 0:  # rounding to odd keeps a tie from arising
        bits += 1 if abs(value) > abs(float(single)) else -1
    return float(np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))
