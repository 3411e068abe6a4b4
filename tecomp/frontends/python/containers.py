"""The methods of lists, dicts and sets that come from outside. Only what the function reads of one is guarded."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Sequence
from typing import Any

from tecomp.frontends.python import outside
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.bytecode import is_tallying
from tecomp.frontends.python.capture import as_user, current
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.places import Store
from tecomp.frontends.python.steps import Step
from tecomp.frontends.python.trees import map_leaves
from tecomp.frontends.python.watched import Mode, Subject, Watched, subject_of, target_of

_APPENDING = frozenset("append extend add appendleft __iadd__".split())
_REARRANGING = _APPENDING | frozenset(
    "pop popitem popleft insert remove discard clear sort reverse rotate move_to_end extendleft update setdefault "
    "__setitem__ __delitem__ __imul__ __ior__ __iand__ __isub__ __ixor__ difference_update intersection_update".split()
)


def call_method(owner: Watched, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    subject, places = subject_of(owner), current().places
    target = subject.target
    if id(target) not in places.copies:
        special = (
            _OF_DICTS if isinstance(target, dict) else _OF_SEQUENCES if isinstance(target, Sequence) else {}
        ).get(name)
        if special and not options and (found := special(subject, *args)) is not NotImplemented:
            return found
        if name in _APPENDING and subject.mode is not Mode.ARGUMENT:
            places.grown.setdefault(id(target), functools.partial(_refill, target, None, list(target)))
            places.rearrangements += 1
            getattr(_base(target), name)(target, *map_leaves(_real, args))
            return owner if name == "__iadd__" else None
        if name in _REARRANGING:
            places.rearrangements += 1
            places.copies[id(target)] = copy = _contents(subject)
            for key in [key for key in places.stores if key[0] == id(target)]:
                del places.stores[key]
            places.write((id(owner), ""), Store(_refill, subject.step, None, copy))
    contents = places.copies[id(target)] if id(target) in places.copies else _contents(subject)
    others = [outside.mirrored(x) if name.startswith("__") and "item" not in name else x for x in args]
    result = as_user(getattr(contents, name), *others, **options)
    return owner if result is contents else result


def _base(target: Any) -> Any:
    kinds = (collections.OrderedDict, collections.Counter, tuple, *outside.CONTAINERS)
    return next(kind for kind in kinds if isinstance(target, kind))


def _real(leaf: Any) -> Any:
    known = leaf.window.known if isinstance(leaf, Array) else None
    return target_of(leaf) if known is None else known


def _refill(container: Any, _: None, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


def _contents(subject: Subject) -> Any:
    """A plain container of what the function sees in this one."""
    target, base = subject.target, _base(subject.target)
    if isinstance(target, dict):
        return base({key: _get(subject, key) for key in _keys(subject)})
    if isinstance(target, set):
        return set(_members(subject))
    items = [_item(subject, index) for index in range(_length(subject))]
    return collections.deque(items, target.maxlen) if isinstance(target, collections.deque) else base(items)


def _members(subject: Subject) -> tuple[Any, ...]:
    current().places.inspected.add(id(subject.target))
    listed = tuple if type(subject.target) in outside.CONTAINERS else _listed
    members: tuple[Any, ...] = outside.adopt(Step(listed, subject.step), subject.label, Mode.STATIC)
    return members


def _listed(container: Any) -> tuple[Any, ...]:
    return tuple(_base(container).__iter__(container))


def _keys(subject: Subject) -> list[Any]:
    added = [key for owner, key in current().places.stores if owner == id(subject.target) and key not in subject.target]
    return [*_members(subject), *added]


def _length(subject: Subject) -> int:
    current().places.inspected.add(id(subject.target))
    length: int = current().fix(Step(_base(subject.target).__len__, subject.step))
    return length


def _plain_key(key: Any) -> Any:
    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Array):
            return leaf.fixed("a key", operator.methodcaller("copy"))
        if isinstance(leaf, Watched) and (step := subject_of(leaf).step) is not None:
            current().require(Step(operator.is_, step, target_of(leaf)))
        return leaf.fixed("a key") if isinstance(leaf, Number) else target_of(leaf)

    return map_leaves(plain, key)


def _item(subject: Subject, key: Any) -> Any:
    target, places = subject.target, current().places
    read = operator.getitem if type(target) in outside.CONTAINERS else _base(target).__getitem__
    places.note_use((id(target), key), is_tallying())
    return places.read((id(target), key), Step(read, subject.step, key), f"{subject.label}[{key!r}]", subject.mode)


def _has(subject: Subject, key: Any) -> bool:
    key = _plain_key(key)
    return (id(subject.target), key) in current().places.stores or current().fix(
        Step(dict.__contains__, subject.step, key)
    )


def _get(subject: Subject, key: Any) -> Any:
    key = _plain_key(key)
    if dict.__contains__(subject.target, key) or _has(subject, key):
        return _item(subject, key)
    if not hasattr(subject.target, "__missing__"):
        raise KeyError(key)
    current().cannot_repeat(f"{subject.label} makes up its missing keys")
    return _item(subject, key)


def _set(subject: Subject, key: Any, value: Any) -> None:
    key, write = _plain_key(key), _base(subject.target).__setitem__
    current().places.write((id(subject.target), key), Store(write, subject.step, key, value))


def _index(subject: Subject, index: Any) -> int:
    position = operator.index(index)
    if not 0 <= position < len(subject.target):
        return range(_length(subject))[position]
    if id(subject.target) in current().places.grown:
        _length(subject)
    return position


def _set_at(subject: Subject, index: Any, value: Any) -> Any:
    if isinstance(index, slice):
        return NotImplemented
    _length(subject)
    return _set(subject, _index(subject, index), value)


_OF_DICTS: dict[str, Any] = {
    "__getitem__": _get,
    "__setitem__": _set,
    "__contains__": _has,
    "__iter__": lambda subject: iter(_keys(subject)),
    "__len__": lambda subject: len(_keys(subject)),
    "keys": lambda subject: dict.fromkeys(_keys(subject)).keys(),
    "get": lambda subject, key, default=None: _get(subject, key) if _has(subject, key) else default,
}
_OF_SEQUENCES: dict[str, Any] = {
    "__getitem__": lambda subject, at: NotImplemented if isinstance(at, slice) else _item(subject, _index(subject, at)),
    "__setitem__": _set_at,
    "__len__": _length,
}
