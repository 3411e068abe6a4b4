"""What a `for` runs over, as a range of indices and the item for each. Its bounds may be symbolic."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tecomp.frontends.python import numbers, operands, python_builtins
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import active, current
from tecomp.frontends.python.flow.choices import Choice
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.watched import target_of
from tecomp.lang import scope

_least, _greatest = python_builtins.BUILTINS[min], python_builtins.BUILTINS[max]


class Counted:
    """`map(item, range(start, stop, step))`. A `stop` of None never comes."""

    def __init__(
        self, start: Any, stop: Any, step: Any, item: Callable[[Any], Any], *, plain: Callable[[], Any]
    ) -> None:
        self.bounds, self.item = _Bounds(start, stop, step), item
        self.plain: Callable[[], Iterable[Any]] = plain  # gives what the function itself would run over

    @property
    def length(self) -> Any:
        start, stop, step = self.bounds
        if stop is None:
            return None
        return _greatest(stop - start if type(step) is int and step == 1 else -((start - stop) // step), 0)

    def at(self, position: Any) -> Any:
        return self.item(self.bounds.start + position * self.bounds.step)


class _Bounds(NamedTuple):
    start: Any
    stop: Any
    step: Any


def counted(value: Any) -> Counted | None:
    if type(value) is range:
        return Counted(value.start, value.stop, value.step, _itself, plain=lambda: value)
    if isinstance(value, Array) and value.ndim:
        return Counted(0, value.shape[0], 1, value.__getitem__, plain=lambda: value)
    return value if type(value) is Counted else None


def plain(value: Any) -> Any:
    return value.plain() if type(value) is Counted else value


def _itself(index: Any) -> Any:
    return index


def _integer(value: Any) -> Any:
    """`operator.index(value)`, which fixes nothing."""
    if type(value) is Choice:
        return current().python.on_cases(_integer, [value], {})
    if not isinstance(value, Array | Number):
        return operator.index(value)
    if value.kind not in (int, bool) if isinstance(value, Number) else value.ndim or value.dtype.kind not in "iu":
        raise TypeError(f"{current().python.plain_type(value).__name__!r} object cannot be interpreted as an integer")
    return python_builtins.BUILTINS[int](value)


def _range(*bounds: Any) -> Any:
    if not 1 <= len(bounds) <= 3:
        return None
    start, stop, step = map(_integer, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if getattr(step, "step", True) is not None and not step:
        raise ValueError("range() arg 3 must not be zero")
    return start, stop, step, _itself


def _count(start: Any = 0, step: Any = 1) -> Any:
    are_integers = all(numbers.is_number(x) and numbers.weak_kind(x) is int for x in (start, step))
    return (0, None, 1, lambda trip: start + trip * step) if are_integers else None


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (inner := counted(iterable)) is None:
        return None
    return 0, inner.length, 1, lambda position: (position + _integer(start), inner.at(position))


def _zip(*iterables: Any, strict: Any = False) -> Any:
    inner = [each for each in map(counted, iterables) if each is not None]
    lengths = [each.length for each in inner if each.bounds.stop is not None]
    if len(inner) < len(iterables) or not lengths or (strict and not all(x == lengths[0] for x in lengths)):
        return None
    return 0, _least(lengths), 1, lambda position: tuple([each.at(position) for each in inner])


def _reversed(iterable: Any) -> Any:
    inner = counted(iterable)
    if inner is None or (inner.item is not _itself and inner is iterable):
        return None
    start, stop, step = inner.bounds
    return (
        (stop - 1, start - 1, -1, inner.item)
        if type(step) is int and step == 1
        else (inner.length - 1, -1, -1, inner.at)
    )


def _product(*iterables: Any, repeat: Any = 1) -> Any:
    inner = list(map(counted, iterables * repeat))
    factors = [each for each in inner if each is not None and each.item is _itself]
    if len(factors) < len(inner):
        return None
    lengths = [each.length for each in factors]
    strides = [_greatest(functools.reduce(operator.mul, lengths[at + 1 :], 1), 1) for at in range(len(lengths))]

    def item(position: Any) -> tuple[Any, ...]:
        parts = zip(factors, strides, lengths, strict=True)
        return tuple([each.at(position // stride % _greatest(length, 1)) for each, stride, length in parts])

    return 0, functools.reduce(operator.mul, lengths, 1), 1, item


def _ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    if any(getattr(size, "step", True) is not None and size < 0 for size in sizes):
        return None
    return _product(*[Counted(*_range(size), plain=tuple) for size in sizes])


_MAKERS: dict[Any, Callable[..., Any]] = {
    range: _range, itertools.count: _count, enumerate: _enumerate, zip: _zip, reversed: _reversed,
    itertools.product: _product, np.ndindex: _ndindex,
}  # fmt: skip


def _plain_ndindex(*shape: Any) -> Any:
    return np.ndindex(*operands.fixed(shape))


def iterating(function: Any) -> Callable[..., Any]:
    """What a `for` calls in place of `function`."""
    target = target_of(function)
    maker = _MAKERS.get(target) if type(target) is type and active() and not scope.in_formula() else None
    callee = current().python.callee(function) if active() else function
    if target is np.ndindex and maker:  # as a library's call it would give a new iterator at each call
        callee = _plain_ndindex

    def call(*args: Any, **options: Any) -> Any:
        def real() -> Any:
            return callee(*map(plain, args), **options)

        parts = maker(*args, **options) if maker else None
        return real() if parts is None else Counted(*parts, plain=real)

    return call
