"""Compiled variants in the cache, found again without running the scheduler.

The scheduler tells classes of sizes apart by asking questions. One cache entry lists the variants that a function has
for one layout, each with the conditions that its answers amount to.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tecomp.ir.expr import Call, Cast, Const, Expr, Reinterpret, Select, Var
from tecomp.ir.function import Function
from tecomp.ir.traverse import walk
from tecomp.runtime import cache
from tecomp.target import Target


class Variant(NamedTuple):
    conditions: tuple[Expr, ...]  # on the variables: they all hold for the calls of its class of sizes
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
    for nodes, roots, code in rows:
        conditions = _expressions(nodes, roots, function.variables)
        if all(map(holds, conditions)):
            return Variant(conditions, code)
    variant = compile()
    cache.write(key, marshal.dumps([*rows, (*_plain(variant.conditions, function.variables), variant.code)]))
    return variant


_BUILDERS: dict[str, Callable[..., Expr]] = {
    "Call": lambda op, args: Call(op, *args),
    "Const": lambda typed, args: Const(*typed),
    "Cast": lambda dtype, args: Cast(args[0], dtype),
    "Reinterpret": lambda dtype, args: Reinterpret(args[0], dtype),
    "Select": lambda dtype, args: Select(*args),
}


def _plain(roots: Sequence[Expr], variables: Sequence[Var]) -> tuple[list[Any], list[int]]:
    """Pure expressions as a list of nodes, numbered on from the variables, and the numbers of the roots."""
    numbers: dict[Expr, int] = {var: number for number, var in enumerate(variables)}
    nodes = []
    for node in [node for node in walk(*roots) if not isinstance(node, Var)]:
        detail = (
            node.op if isinstance(node, Call) else (node.value, node.dtype) if isinstance(node, Const) else node.dtype
        )
        nodes.append((type(node).__name__, detail, [numbers[arg] for arg in node.args]))
        numbers[node] = len(numbers)
    return nodes, [numbers[root] for root in roots]


def _expressions(nodes: Sequence[Any], roots: Sequence[int], variables: Sequence[Var]) -> tuple[Expr, ...]:
    made: list[Expr] = list(variables)
    for kind, detail, args in nodes:
        made.append(_BUILDERS[kind](detail, [made[number] for number in args]))
    return tuple([made[number] for number in roots])
