"""Truth, and the operators that ask for it. Each gives a Python bool if a guard can decide, and else a `Number`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tecomp.frontends.python import numbers, sharing
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import active, as_user, current
from tecomp.frontends.python.flow import branches
from tecomp.frontends.python.flow.choices import Choice, narrowed
from tecomp.frontends.python.flow.state import Site
from tecomp.frontends.python.numbers import Number
from tecomp.ir import expr as ir
from tecomp.ir import make
from tecomp.lang import scope
from tecomp.lang.expr import as_expr
from tecomp.ops import shapes


def _is_open(value: Any) -> bool:
    """Whether only the kernel can know it."""
    if active() is None or scope.in_formula():
        return False
    if isinstance(value, Array):
        return value.window.step.data
    return isinstance(value, Number) and value.step is None


def _flag(node: ir.Expr) -> Any:
    if isinstance(node, ir.Const):
        return bool(node.value)
    number = Number(node, current().step_of(node))
    return number if number.step is None else bool(number)


def truth(value: Any) -> Any:
    if type(value) is Choice:
        return truth(current().python.on_cases(truth, [value], {}))
    if not _is_open(value):
        return as_user(bool, value)
    if isinstance(value, Array) and value.ndim and not _is_open(value.size) and value.size != 1:
        raise ValueError("The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()")
    element = shapes.reshape(value.tensor, ())() if isinstance(value, Array) and value.ndim else value
    element = element.tensor() if isinstance(element, Array) else numbers.formula(element)
    node = (element if element.dtype == "bool" else as_expr(element != 0)).node
    return current().assumed[node] if node in current().assumed else _flag(node)


def not_(flag: Any) -> Any:
    return not flag if type(flag) is bool else _flag(make.negate(flag.node))


def choose(flag: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if type(flag) is bool:
        return then() if flag else otherwise()
    return branches.branch(flag.formula, then, otherwise, Site(getattr(then, "__code__", None), [then, otherwise]))


def _is_flag(value: Any) -> bool:
    return isinstance(value, Number) and value.kind is bool


def and_(first: Any, rest: Callable[[], Any]) -> Any:
    return choose(truth(first), rest, lambda: False if _is_flag(first) else first)


def or_(first: Any, rest: Callable[[], Any]) -> Any:
    return choose(not_(truth(first)), rest, lambda: True if _is_flag(first) else first)


def is_(left: Any, right: Any) -> Any:
    left, right = (narrowed(left), narrowed(right)) if active() else (left, right)
    if Choice in (type(left), type(right)):
        return truth(current().python.on_cases(is_, [left, right], {}))
    if (_is_flag(left) or type(left) is bool) and (_is_flag(right) or type(right) is bool):
        return truth(left == right)
    if left is not right and isinstance(left, Array) and isinstance(right, Array) and active():
        sharing.require_own(left.window.root_memory)
    return left is right


def in_(item: Any, container: Any) -> Any:
    if type(container) is Choice or type(item) is Choice:
        return truth(current().python.on_cases(in_, [item, container], {}))
    if isinstance(container, Array):
        return truth((container == item).any())
    if type(container) is range and _is_open(item) and isinstance(item, Number) and item.kind is int:
        low, high = sorted([container[0], container[-1]]) if container else (1, 0)
        return all_([item >= low, item <= high, (item - low) % container.step == 0])
    members = container if type(container) in (tuple, list, set, frozenset) else ()
    if members and any(map(_is_open, (item, *members))):
        return any_(each is item or each == item for each in members)
    return as_user(operator.contains, container, item)


def any_(values: Any) -> Any:
    """The built-in `any`."""
    if isinstance(values, Array) and values.ndim == 1:
        return truth(values.any())
    rest = iter(values)
    for flag in map(truth, rest):
        if flag is not False:
            return flag is True or or_(flag, functools.partial(any_, list(rest)))
    return False


def all_(values: Any) -> Any:
    if isinstance(values, Array) and values.ndim == 1:
        return truth(values.all())
    return not_(any_(not_(truth(value)) for value in values))
