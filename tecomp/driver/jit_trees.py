"""Nested tuples, lists and dicts, taken apart into leaves and a hashable structure, and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# None for a leaf, else the container's type, its keys if it has any, and its children. A dict's ends with the types of
# its keys, since Python takes 1, 1.0 and True for equal.
Structure: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Structure, ...], *tuple[type, ...]] | None"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """Whatever is not a tuple, a named tuple, a list or a dict is a leaf."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, (tuple, list)):
        return type(tree), None, tuple([_take_apart(child, leaves) for child in tree])
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([_take_apart(child, leaves) for child in tree.values()]), *map(type, tree)
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Subclasses other than named tuples and ordered dicts come back plain: their constructors are unknown."""
    return _put_together(structure, iter(leaves))


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure[:3]
    items = [_put_together(child, leaves) for child in children]
    if keys is not None:
        return (OrderedDict if kind is OrderedDict else dict)(zip(keys, items, strict=True))
    if hasattr(kind, "_fields"):
        return kind(*items)
    return tuple(items) if issubclass(kind, tuple) else items


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaf_paths(structure: Structure, root: str) -> list[str]:
    """How Python would reach each leaf: `params['w'][0]`."""
    if structure is None:
        return [root]
    keys, children = structure[1:3]
    steps = range(len(children)) if keys is None else keys
    return [
        path for step, child in zip(steps, children, strict=True) for path in leaf_paths(child, f"{root}[{step!r}]")
    ]
