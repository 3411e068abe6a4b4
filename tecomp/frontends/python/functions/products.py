"""Sums of products."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.functions.rules import (
    Table,
    by_operator,
    same_name,
)
from tecomp.frontends.python.operands import (
    Viewed,
)
from tecomp.lang.tensor import Tensor
from tecomp.ops import einstein, products

RULES = Table()


def _einsum(*operands: Any, **options: Any) -> Any:
    """With one operand and no sum, NumPy gives a view."""
    result = by_operator(einstein.einsum)(*operands, **options)
    if len(operands) == 2 and isinstance(operands[1], Array) and isinstance(result, Tensor) and result.ndim:
        return Viewed(operands[1], functools.partial(einstein.einsum, operands[0]), unsure=True)
    return result


RULES |= {
    np.einsum: _einsum,
    np.tensordot: by_operator(products.tensordot, keeps_rank_0=True),
    method("dot"): same_name("dot"),
}
