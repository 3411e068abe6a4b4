"""Calls that must run exactly once for each call of the function, in order: random draws above all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecomp.frontends.python import dispatch, numbers
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current, suspended
from tecomp.frontends.python.inputs import PLURAL
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.steps import Step, value_of
from tecomp.frontends.python.trees import flatten
from tecomp.frontends.python.watched import target_of


def call_once(owner: Any, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`owner.name(*args, **options)`. `owner` may be a step."""
    first: Any = args[0] if args else None
    if isinstance(first, Array) and first.ndim and name in ("shuffle", "permutation", "choice"):
        axis = numbers.fixed(options.get("axis", 0), "an axis")
        if name == "choice" and (first.window.step.data or first.ndim > 1):
            rest = {key: value for key, value in options.items() if key != "axis"}
            return first.take(call_once(owner, name, [first.shape[axis], *args[1:]], rest), axis)
        if name != "choice" and len(args) == 1:  # NumPy shuffles an array as it would its positions
            if name == "shuffle" and first.size == 0:
                return None
            shuffled = first.take(call_once(owner, "permutation", [first.shape[axis]], {}), axis)
            return shuffled if name == "permutation" else first.__setitem__(..., shuffled)
    if name == "shuffle" and isinstance(target_of(first), list):
        current().cannot_repeat("it shuffles a list")
        items = list(first)
        with suspended():
            value_of(owner).shuffle(items)
        first[:] = items
        return None
    for leaf in flatten((tuple(args), options))[0]:
        if isinstance(leaf, Number) and leaf.kind is int and leaf.step and not leaf.step.drawn:
            current().fix(Step(_size_class, leaf.step))
    function = Step(getattr, owner, name)
    return dispatch.call_in_python(function, args, options, has_effect=True)


def _size_class(size: int) -> int:
    """Any integer may be a size of the result, which is checked only after the draw."""
    return min(max(size, 0), PLURAL)
