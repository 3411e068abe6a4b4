"""Pure expressions as lists and numbers, for the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.ir.expr import Call, Cast, Const, Expr, Reinterpret, Select, Var
from tecomp.ir.traverse import walk

Plain = tuple[list[Any], list[int]]  # the nodes, numbered on from the variables, and the numbers of the roots

_BUILDERS: dict[str, Callable[..., Expr]] = {
    "Call": lambda op, args: Call(op, *args),
    "Const": lambda typed, args: Const(*typed),
    "Cast": lambda dtype, args: Cast(args[0], dtype),
    "Reinterpret": lambda dtype, args: Reinterpret(args[0], dtype),
    "Select": lambda dtype, args: Select(*args),
}


def to_plain(roots: Sequence[Expr], variables: Sequence[Var]) -> Plain:
    numbers: dict[Expr, int] = {var: number for number, var in enumerate(variables)}
    nodes = []
    for node in [node for node in walk(*roots) if not isinstance(node, Var)]:
        detail = (
            node.op if isinstance(node, Call) else (node.value, node.dtype) if isinstance(node, Const) else node.dtype
        )
        nodes.append((type(node).__name__, detail, [numbers[arg] for arg in node.args]))
        numbers[node] = len(numbers)
    return nodes, [numbers[root] for root in roots]


def from_plain(plain: Plain, variables: Sequence[Var]) -> tuple[Expr, ...]:
    (nodes, roots), made = plain, list[Expr](variables)
    for kind, detail, args in nodes:
        made.append(_BUILDERS[kind](detail, [made[number] for number in args]))
    return tuple([made[number] for number in roots])
