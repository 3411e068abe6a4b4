"""The structure of conditions, and which comparisons may be reasoned about as if integers were unbounded."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

from tecomp.arith.polynomial import Poly, is_ring_operation
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, Call, Expr, Select
from tecomp.ir.traverse import walk

DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_HASH_MULTIPLIER = 2**31  # whoever multiplies by this much expects the product to wrap

_divisors: weakref.WeakKeyDictionary[Expr, tuple[Expr, ...] | None] = weakref.WeakKeyDictionary()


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


def index_divisors(condition: Expr) -> tuple[Expr, ...] | None:
    """The divisors in an index comparison; None for any other condition.

    Unlike subscripts, the operands of a comparison wrap and may divide by zero. An index comparison is one of
    int64 values that does no arithmetic on data and does not look like a hash.
    """
    match condition:
        case Call("lt" | "le" | "eq" | "ne", (a, b)) if a.dtype == dtypes.INDEX:
            if not a.args and not b.args:
                return ()
            if condition not in _divisors:
                calls = [n for n in walk(a, b, enter=is_index_operation) if isinstance(n, Call) and n.dtype == a.dtype]
                divisors = tuple([call.args[1] for call in calls if call.op in DIVISIONS])
                _divisors[condition] = None if any(map(_may_wrap, calls)) else divisors
            return _divisors[condition]
    return None


def _may_wrap(node: Call) -> bool:
    if node.op == "shl":
        return not node.pure or make.constant(node.args[1]) not in range(_HASH_MULTIPLIER.bit_length() - 1)
    if is_ring_operation(node):
        terms = Poly.of(node).terms
        return not node.pure or (node,) in terms or any(key and abs(c) >= _HASH_MULTIPLIER for key, c in terms.items())
    return node.op == "power" or (node.op == "abs" and not node.pure)
