"""Random arrays of every dtype."""

import ml_dtypes
import numpy as np

from tecomp.ir import dtypes


def random_array(rng, shape, dtype, style="coarse"):
    """`coarse` values add and multiply without rounding; `fine` ones use every bit; `extreme` mixes in special ones."""
    kind, target = dtypes.kind(dtype), dtypes.to_numpy(dtype)
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind == "c":
        array = np.empty(shape, target)
        array.real, array.imag = (random_array(rng, shape, array.real.dtype.name, style) for _ in range(2))
        return array
    if kind == "f":
        limits = ml_dtypes.finfo(target)
        array = np.array(rng.standard_normal(shape) if style == "fine" else rng.integers(-8, 9, shape) / 4, target)
        special = [np.nan, np.inf, -np.inf, -0.0, limits.max, limits.min, limits.smallest_subnormal, 100, -1e4]
    else:
        limits = np.iinfo(target)
        low, high = (limits.min, limits.max) if style == "fine" else (max(limits.min, -9), 9)
        array = np.array(rng.integers(low, high, shape, target, endpoint=True))
        special = [limits.min, limits.max, limits.min + 1, limits.max - 1, 64]
    if style == "extreme" and array.size:
        # Sometimes a single one, so that a long reduction still has an ordinary result beside the special one.
        count = rng.choice([1, 3, 1 + array.size // 8])
        array.flat[rng.integers(array.size, size=count)] = rng.choice(np.array(special, target), count)
    return array
