"""Random masks as pure functions of a seed, so that a gradient can make the same mask again."""

from __future__ import annotations

from typing import Any

from tecomp.errors import DefinitionError, public
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import mapped
from tecomp.ops.nn.windows import flat_position
from tecomp.ops.operands import as_tensor, scalar_argument, stage
from tecomp.ops.precision import real_float, working
from tecomp.ops.sizes import Needs, Shape

_GOLDEN = 0x9E3779B97F4A7C15  # SplitMix64's step; the two factors below are its too


def _mixed(bits: Any) -> Any:
    bits = (bits ^ (bits >> 30)) * te.const(0xBF58476D1CE4E5B9, "uint64")
    bits = (bits ^ (bits >> 27)) * te.const(0x94D049BB133111EB, "uint64")
    return bits ^ (bits >> 31)


def chances(shape: Shape, seed: Tensor, chance: Any, needs: Needs | None = None) -> Tensor:
    """Each element is true with this chance. The seed is mixed first, so that neighbouring seeds share no stream."""

    def formula(*i: Any) -> Any:
        count = te.const(flat_position(i, shape), "int64").astype("uint64")
        bits = _mixed(_mixed(seed().astype("uint64")) + (count + 1) * te.const(_GOLDEN, "uint64"))
        return (bits >> 32).astype("int64") < (te.const(chance, "float64") * 2.0**32).astype("int64")

    return stage("chances", shape, formula, needs)


@public
def dropout(x: Any, p: Any, seed: Any) -> Tensor:
    """`x / (1 - p)`, with a share `p` of the elements set to 0. The integer `seed` and the shape decide which.

    >>> ops.nn.dropout(te.placeholder((2, 3)), 0.1, seed=te.var("seed")).shape
    (2, 3)
    """
    tensor, rate, key, needs = as_tensor(x), scalar_argument(p, "dropout: p"), as_tensor(seed), Needs("dropout")
    dtype = real_float(needs.name, tensor)
    if key.ndim or not dtypes.is_integer(key.dtype):
        raise DefinitionError(f"dropout: the seed must be one integer, but is {key.dtype} of rank {key.ndim}")
    if isinstance(rate, int | float) or rate.node.pure:
        needs.that((rate >= 0) & (rate <= 1), f"p is {rate}, but must lie between 0 and 1")
    gain = te.const(1 / (1 - te.const(rate, "float64")), working(dtype))

    def formula(value: Any, kept: Any) -> Any:
        return te.if_then_else(kept, value.astype(working(dtype)) * gain, 0).astype(dtype)

    return mapped(needs.name, formula, tensor, chances(tensor.shape, key, 1 - rate, needs))
