"""The structure of conditions, and which comparisons may be reasoned about as if integers were unbounded."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import NamedTuple

from tecomp.arith.polynomial import Poly, is_ring_operation
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, Call, Expr, Select
from tecomp.ir.traverse import walk

DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_HASH_MULTIPLIER = 2**31  # whoever multiplies by this much expects the product to wrap


class _Summary(NamedTuple):
    divisors: tuple[Expr, ...]
    may_wrap: bool


_summaries: weakref.WeakKeyDictionary[Expr, _Summary] = weakref.WeakKeyDictionary()


def junction(condition: Expr) -> tuple[bool, tuple[Expr, Expr]] | None:
    """(True, parts) for a conjunction and (False, parts) for a disjunction, lazy or eager."""
    match condition:
        case Call("and" | "or" as op, (a, b)) if condition.dtype == "bool":
            return op == "and", (a, b)
        case Select(args=(a, b, c)) if c is FALSE:
            return True, (a, b)
        case Select(args=(a, b, c)) if b is TRUE:
            return False, (a, c)
    return None


def conjuncts(condition: Expr, truth: bool = True) -> Iterator[tuple[Expr, bool]]:
    """The parts of a condition that has this truth value, with the value that each must then have, in order."""
    stack, seen = [(condition, truth)], set()
    while stack:
        part, value = item = stack.pop()
        if item in seen:
            continue
        seen.add(item)
        if isinstance(part, Call) and part.op == "not":
            stack.append((part.args[0], not value))
        elif (joined := junction(part)) and joined[0] == value:
            stack += [(inner, value) for inner in reversed(joined[1])]
        else:
            yield item


def is_index_operation(node: Expr) -> bool:
    """Whether `node`, in a subscript, makes index arithmetic of its int64 operands too."""
    return isinstance(node, Call | Select) and node.dtype == dtypes.INDEX


def _summary(index: Expr) -> _Summary:
    if not is_index_operation(index):
        return _Summary((), False)
    if index not in _summaries:
        for node in walk(index, enter=lambda node: is_index_operation(node) and node not in _summaries):
            if is_index_operation(node) and node not in _summaries:
                parts = list(map(_summary, node.args))
                if isinstance(node, Call):
                    parts.append(_Summary(node.args[1:] if node.op in DIVISIONS else (), _may_wrap(node)))
                found = dict.fromkeys([divisor for part in parts for divisor in part.divisors])
                _summaries[node] = _Summary(tuple(found), any(part.may_wrap for part in parts))
    return _summaries[index]


def divisors(index: Expr) -> tuple[Expr, ...]:
    """Those in both arms of a select too, the innermost first."""
    return _summary(index).divisors


def compares_integers(node: Expr) -> bool:
    return isinstance(node, Call) and node.op in ("lt", "le", "eq", "ne") and node.args[0].dtype == dtypes.INDEX


def index_divisors(condition: Expr) -> tuple[Expr, ...] | None:
    """The divisors in an index comparison; None for any other condition.

    Unlike subscripts, the operands of a comparison wrap and may divide by zero. An index comparison is one of
    int64 values that does no arithmetic on data and does not look like a hash.
    """
    if not compares_integers(condition):
        return None
    left, right = map(_summary, condition.args)
    return None if left.may_wrap or right.may_wrap else left.divisors + right.divisors


def _may_wrap(node: Call) -> bool:
    if node.op == "shl":
        return not node.pure or make.constant(node.args[1]) not in range(_HASH_MULTIPLIER.bit_length() - 1)
    if is_ring_operation(node):
        terms = Poly.of(node).terms
        return not node.pure or (node,) in terms or any(key and abs(c) >= _HASH_MULTIPLIER for key, c in terms.items())
    return node.op == "power" or (node.op == "abs" and not node.pure)
