"""Compiled variants in the cache, found again without running the scheduler.

The scheduler tells classes of sizes apart by asking questions. One cache entry lists the variants that a function has
for one layout, each with the conditions that its answers amount to.
"""

from __future__ import annotations

import itertools
import marshal
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecomp.ir.expr import Expr
from tecomp.ir.function import Function
from tecomp.ir.plain import from_plain, to_plain
from tecomp.runtime import cache
from tecomp.target import Target


class Variant(NamedTuple):
    conditions: tuple[Expr, ...]  # on the variables and strides: they all hold for the calls of its class of sizes
    code: bytes


def cached_variant(
    function: Function,
    target: Target,
    layouts: Sequence[object],
    holds: Callable[[Expr], bool],
    compile: Callable[[], Variant],
) -> Variant:
    """The stored variant whose conditions all hold, else that of `compile()`, which is then stored."""
    key = [function.key, repr(target), repr(tuple(layouts))]
    stored = cache.read(key)
    rows = marshal.loads(stored) if stored else []  # only this very compiler and Python have the key
    variables = [*function.variables, *itertools.chain(*function.strides)]
    for plain, code in rows:
        conditions = from_plain(plain, variables)
        if all(map(holds, conditions)):
            return Variant(conditions, code)
    variant = compile()
    cache.write(key, marshal.dumps([*rows, (to_plain(variant.conditions, variables), variant.code)]))
    return variant
