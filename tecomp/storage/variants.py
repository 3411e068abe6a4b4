"""Compiled variants in the cache, found again without running the scheduler.

The scheduler tells size classes apart by asking questions. One cache entry lists the variants that a definition has
for one layout, each with the conditions that its answers amount to.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tecomp.ir.expr import Expr, Var
from tecomp.runtime import cache
from tecomp.storage.decode import Decoder
from tecomp.storage.definition import Definition
from tecomp.storage.encode import Encoder
from tecomp.target import Target


class Variant(NamedTuple):
    conditions: tuple[Expr, ...]  # on the variables: they all hold for the calls of its size class
    code: bytes
    callbacks: tuple[int, ...]  # for each `Invoke`, its operation's position in the contract


def cached_variant(
    definition: Definition,
    variables: Sequence[Var],
    target: Target,
    layouts: Sequence[object],
    answer: Callable[[Expr], bool],
    compile: Callable[[], Variant],
) -> Variant:
    """The stored variant whose conditions all hold by `answer`, else that of `compile()`, which is then stored."""
    if not cache.enabled():
        return compile()
    key = [definition.fingerprint(variables), repr(target), repr(tuple(layouts))]
    stored = cache.read(key)
    rows = marshal.loads(stored) if stored else []  # only this very compiler and Python have the key
    for row in rows:
        variant = _from_row(row, variables)
        if all(map(answer, variant.conditions)):
            return variant
    variant = compile()
    cache.write(key, marshal.dumps([*rows, _to_row(variant, variables)]))
    return variant


def _to_row(variant: Variant, variables: Sequence[Var]) -> tuple[Any, ...]:
    encoder = Encoder()
    places, conditions = encoder.add(variables), encoder.add(variant.conditions)
    return encoder.entries(), places, conditions, variant.code, variant.callbacks


def _from_row(row: Sequence[Any], variables: Sequence[Var]) -> Variant:
    entries, places, conditions, code, callbacks = row
    decoder = Decoder(entries, given=dict(zip(places, variables, strict=True)))
    return Variant(decoder.all(conditions, Expr), code, callbacks)
