"""Calls that must run exactly once for each call of the function, in order: random draws above all."""

from __future__ import annotations

import copy
import functools
import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python import dispatch, library_stages, numbers
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current, suspended
from tecomp.frontends.python.flow import conditions, distribution
from tecomp.frontends.python.inputs import PLURAL
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.steps import Step, value_of
from tecomp.frontends.python.trees import flatten
from tecomp.frontends.python.watched import target_of

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def call_once(owner: Any, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`owner.name(*args, **options)`. `owner` may be a step."""
    if distribution.has_choice((args, options)):
        return distribution.on_cases(functools.partial(_call_once, owner, name), args, options)
    first: Any = args[0] if args else None
    if isinstance(first, Array) and first.ndim and name in ("shuffle", "permutation", "choice"):
        axis = numbers.fixed(options.get("axis", 0), "an axis")
        if name == "choice" and (first.window.step.data or first.ndim > 1):
            rest = {key: value for key, value in options.items() if key != "axis"}
            return first.take(call_once(owner, name, [first.shape[axis], *args[1:]], rest), axis)
        if name != "choice" and len(args) == 1:  # NumPy shuffles an array as it would its positions
            if name == "shuffle" and conditions.truth(first.size) is False:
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
    if _must_wait(args, options) and isinstance(value_of(owner), _GENERATORS):
        return _in_turn(owner, name, args, options)
    for leaf in flatten((tuple(args), options))[0]:
        if isinstance(leaf, Number) and leaf.kind is int and leaf.step and not leaf.step.drawn:
            current().fix(Step(_size_class, leaf.step))
    function = Step(getattr, owner, name)
    return dispatch.call_in_python(function, args, options, has_effect=True)


def _call_once(owner: Any, name: str, /, *args: Any, **options: Any) -> Any:
    return call_once(owner, name, args, options)


def _must_wait(args: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether the draw cannot be made before the kernel runs."""
    capture, leaves = current(), flatten((tuple(args), options))[0]
    is_data = [
        x.window.step.data if isinstance(x, Array) else x.step is None for x in leaves if isinstance(x, Array | Number)
    ]
    return bool(capture.regions) or isinstance(capture.status["turn"], Number) or any(is_data)


def _in_turn(owner: Any, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """A stage that takes a token from the draw before it, and gives one to the next."""
    capture, local = current(), threading.local()
    capture.handovers.append(Step(setattr, local, "generator", owner))
    spare = copy.deepcopy(value_of(owner))

    def draw(turn: Any, /, *args: Any, **options: Any) -> Any:
        return 0, getattr(spare if library_stages.is_sampling() else local.generator, name)(*args, **options)

    draw.__name__ = f"the random draw {name}"
    reason = "is inside a compiled loop or branch, or comes after one that is"
    capture.status["turn"], result = dispatch.call_in_library(draw, [capture.status["turn"], *args], options, reason)
    return result


def _size_class(size: int) -> int:
    """Any integer may be a size of the result, which is checked only after the draw."""
    return min(max(size, 0), PLURAL)
