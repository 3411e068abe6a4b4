"""Python's built-in functions, where a traced value would otherwise give itself away or be fixed for nothing."""

from __future__ import annotations

import collections
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from tecomp.frontends.python import attributes, dispatch, numbers, outside
from tecomp.frontends.python.arrays import Array, unrolled
from tecomp.frontends.python.bytecode import user_frame
from tecomp.frontends.python.capture import Traced, as_user, current
from tecomp.frontends.python.flow import conditions
from tecomp.frontends.python.flow.choices import Choice
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.scopes import Namespace
from tecomp.frontends.python.steps import as_step
from tecomp.frontends.python.watched import Mode, Watched, target_of
from tecomp.lang import scope
from tecomp.lang.expr import Symbolic


def _type(*args: Any, **options: Any) -> Any:
    return outside.held(
        attributes.plain_type(args[0]) if len(args) == 1 else type(*outside.for_library(args), **options)
    )


def _len(value: Any) -> Any:
    return value.length() if isinstance(value, Array) else len(value)


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(*args: Any, **options: Any) -> Any:
        if options or not any(isinstance(x, Array | Number) for x in args):
            return kind(*args, **options)
        if len(args) == 1 and isinstance(args[0], Array):
            return dispatch.call_numpy(kind, args, {})
        if len(args) == 1:
            return args[0] if args[0].kind is kind else numbers.operate(kind, *args)
        parts = [dispatch.call_numpy(float, [x], {}) if kind is complex and isinstance(x, Array) else x for x in args]
        return numbers.operate(kind, *parts)

    return convert


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max`. They give one of their operands, so a formula needs operands of one type."""

    def pick(best: Any, other: Any) -> Any:
        if not any(isinstance(x, Traced | Number) for x in (best, other)) or scope.in_formula():
            return function(best, other)
        if all(numbers.is_number(x) and getattr(x, "step", True) for x in (best, other)):
            return numbers.operate(function, best, other)
        kinds = {Choice if type(x) is Choice else attributes.plain_type(x) for x in (best, other)}
        if kinds == {int}:
            return numbers.operate(function, best, other)
        better = other < best if function is min else other > best
        if len(kinds) == 1 and isinstance(best, Array | np.generic) and np.ndarray not in kinds:
            return np.where(better, other, best)[()]
        return conditions.choose(conditions.truth(better), lambda: other, lambda: best)

    def extreme(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and not options and _is_long(x := args[0]) and x.ndim == 1 and x.dtype.kind != "c":
            return getattr(np.where(x != x, x[0], x), function.__name__)()  # a NaN counts only if it comes first
        items = list(args[0]) if len(args) == 1 else args
        return function(items, **options) if options or not items else functools.reduce(pick, items)

    return extreme


def _is_long(value: Any) -> bool:
    """Whether it is an array that Python should not take apart."""
    return (
        isinstance(value, Array)
        and value.window.known is None
        and value.ndim > 0
        and not scope.in_formula()
        and isinstance(value.shape[0], Number)
    )


def _sum(values: Any, /, start: Any = 0) -> Any:
    if _is_long(values) and type(start) is int and values.dtype != bool and conditions.truth(_len(values)) is True:
        return start + values.sum(0, dtype=values.dtype)
    return sum(values, start)


def _lacks(value: Any, name: str) -> bool:
    """Traced values also have the attributes of tensors and formulas, which a test must not find."""
    return isinstance(value, Traced | Number) and not hasattr(attributes.plain_type(value), name)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    return default[0] if default and _lacks(value, name) else getattr(value, name, *default)


def _hasattr(value: Any, name: str) -> bool:
    return not _lacks(value, name) if isinstance(value, Traced | Number) else hasattr(value, name)


def _isinstance(value: Any, kinds: Any) -> bool:
    """A traced value is also what it is to `te`: a tensor or a formula."""
    if not isinstance(value, Traced | Number):
        return bool(as_user(isinstance, value, kinds))
    kinds = outside.for_library(kinds)
    if type(kinds) in (tuple, types.UnionType):
        return any(_isinstance(value, kind) for kind in typing.get_args(kinds) or kinds)
    is_ours = isinstance(kinds, type) and issubclass(kinds, Symbolic)
    return issubclass(type(value) if is_ours else attributes.plain_type(value), kinds)


def _globals() -> Any:
    namespace = user_frame().f_globals
    if not isinstance(namespace, Namespace):
        return namespace
    current().scopes.flush()
    return outside.adopt(as_step(namespace.real), "globals()", Mode.CAPTURED)


def _of_locals(function: Callable[..., Any], default: Callable[[Any], Any]) -> Callable[..., Any]:
    """For a function that looks at its caller's variables when it has no argument."""
    return lambda *args: as_user(function, *args) if args else default(user_frame().f_locals)


def _running(function: Callable[..., Any]) -> Callable[..., Any]:
    """`eval` or `exec`. They ask only the locals for a name that is missing."""

    def run(source: Any, *scopes: Any, **options: Any) -> Any:
        frame = user_frame()
        scopes = scopes or (frame.f_globals, collections.ChainMap(dict(frame.f_locals), frame.f_globals))
        if isinstance(scopes[0], Watched):
            scopes = {}, collections.ChainMap({}, *scopes[::-1])
        return function(source, *scopes, **options)

    return run


def _super(*args: Any) -> Any:
    if not args:
        frame = user_frame()
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    kind, owner = target_of(args[0]), outside.held(args[1])
    return attributes.Super(kind, owner) if isinstance(owner, Watched) else super(kind, owner)


BUILTINS: dict[Any, Callable[..., Any]] = {
    type: _type,
    len: _len,
    sum: _sum,
    bool: lambda value=False: conditions.truth(value),
    any: conditions.any_,
    all: conditions.all_,
    range: unrolled,
    getattr: _getattr,
    hasattr: _hasattr,
    isinstance: _isinstance,
    callable: lambda value: not isinstance(value, Traced | Number) and callable(target_of(value)),
    super: _super,
    globals: _globals,
    locals: _of_locals(locals, dict),
    vars: _of_locals(vars, dict),
    dir: _of_locals(dir, sorted),
    **{function: _running(function) for function in (eval, exec)},
    issubclass: lambda *args: issubclass(*outside.for_library(args)),
    **{kind: _conversion(kind) for kind in (int, float, complex)},
    **{function: _extreme(function) for function in (min, max)},
}
