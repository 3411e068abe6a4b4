"""Nested tuples, lists, dicts and dataclasses, taken apart into leaves and a structure, and put together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, else the container's type, its keys if it has any, and its children.
Structure: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Structure, ...]] | None"


def _itself(value: Any) -> Any:
    return value


def flatten(tree: Any, see: Callable[[Any], Any] = _itself) -> tuple[list[Any], Structure]:
    """Whatever is not a tuple, a list, a dict, a slice or a dataclass is a leaf. `see` replaces each part first."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, see)


def field_names(instance: Any) -> tuple[str, ...]:
    """Those of a dataclass, and what else its `__post_init__` has set."""
    names = [field.name for field in dataclasses.fields(instance) if hasattr(instance, field.name)]
    return tuple(dict.fromkeys([*names, *getattr(instance, "__dict__", ())]))


def _take_apart(tree: Any, leaves: list[Any], see: Callable[[Any], Any]) -> Structure:
    kind, keys = type(tree := see(tree)), None
    if issubclass(kind, tuple | list):
        children = tree
    elif issubclass(kind, dict):
        keys, children = tuple(tree), tree.values()
    elif kind is slice:
        children = tree.start, tree.stop, tree.step
    elif dataclasses.is_dataclass(kind):
        keys = field_names(tree)
        children = [getattr(tree, key) for key in keys]
    else:
        leaves.append(tree)
        return None
    return kind, keys, tuple([_take_apart(child, leaves, see) for child in children])


def unflatten(structure: Structure, leaves: Iterable[Any], finish: Callable[[Any], Any] = _itself) -> Any:
    """Subclasses other than named tuples and ordered dicts come back plain: their constructors are unknown."""
    return _put_together(structure, iter(leaves), finish)


def _put_together(structure: Structure, leaves: Iterator[Any], finish: Callable[[Any], Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    return finish(assemble(kind, keys, *[_put_together(child, leaves, finish) for child in children]))


def assemble(kind: Any, keys: tuple[Any, ...] | None, *items: Any) -> Any:
    """One container. A dataclass is filled in directly, since its constructor has already run once."""
    if keys is None:
        if issubclass(kind, tuple):
            return tuple.__new__(kind if hasattr(kind, "_fields") else tuple, items)
        return slice(*items) if kind is slice else list(items)
    if issubclass(kind, dict):
        return (OrderedDict if kind is OrderedDict else dict)(zip(keys, items, strict=True))
    instance = object.__new__(kind)
    for key, item in zip(keys, items, strict=True):
        object.__setattr__(instance, key, item)
    return instance


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` itself if no leaf changes."""
    leaves, structure = flatten(tree)
    changed = [function(leaf) for leaf in leaves]
    return tree if all(new is old for new, old in zip(changed, leaves, strict=True)) else unflatten(structure, changed)


def leaf_paths(structure: Structure, root: str) -> list[str]:
    """How Python would reach each leaf: `params['w'][0]`."""
    if structure is None:
        return [root]
    kind, keys, children = structure
    steps = range(len(children)) if keys is None else keys
    names = [f"{root}.{step}" if dataclasses.is_dataclass(kind) else f"{root}[{step!r}]" for step in steps]
    return [path for name, child in zip(names, children, strict=True) for path in leaf_paths(child, name)]
