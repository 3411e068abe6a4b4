"""An operation on a `Choice`: once on its widest number if that gives the same, and else once for each case."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python import numbers, ufuncs
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.flow import branches
from tecomp.frontends.python.flow.choices import Choice, narrowed
from tecomp.frontends.python.flow.state import Site
from tecomp.frontends.python.trees import flatten, map_leaves


def has_choice(tree: Any) -> bool:
    return any(type(leaf) is Choice for leaf in flatten(tree)[0])


def on_cases(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    args, options = map_leaves(narrowed, (tuple(args), options))
    choices = [leaf for leaf in flatten((args, options))[0] if type(leaf) is Choice]
    if not choices:
        is_method = getattr(function, "__module__", "") == "numpy.ndarray"
        return function(*args, **options) if is_method else current().python.call(function, args, options)
    for place, choice in enumerate(args):
        if type(choice) is Choice and not options and _takes_widest(function, args, place):
            return on_cases(function, (*args[:place], choice.widest, *args[place + 1 :]), options)
    site = Site(None, [function, args, options])
    return branches.on_each_case(choices[0], lambda: on_cases(function, args, options), site)


def _kind(value: Any) -> Any:
    """As `ufunc.resolve_dtypes` takes it."""
    if isinstance(value, Array | np.generic):
        return value.dtype
    kind = numbers.weak_kind(value) if numbers.is_number(value) else None
    return np.dtype(bool) if kind is bool else kind


def _takes_widest(function: Any, args: Sequence[Any], place: int) -> bool:
    """Whether the operation would first convert each case to the widest one's dtype."""
    choice = args[place]
    if choice.widest is None:
        return False
    dtype = np.dtype(_kind(choice.widest))
    if function is operator.setitem:
        return place == 2 and isinstance(args[0], Array) and args[0].dtype == dtype
    ufunc = function if isinstance(function, np.ufunc) else (ufuncs.OPERATORS | ufuncs.IN_PLACE).get(function)
    others = [x for at, x in enumerate(args) if at != place]
    if ufunc is None or ufunc.nin != len(args) or not others or not isinstance(others[0], Array | np.generic):
        return False
    loops = set()
    for value in (choice.widest, *[value for _, value in choice.cases]):
        kinds = [_kind(value if at == place else x) for at, x in enumerate(args)]
        try:
            loops.add(ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout)))
        except TypeError:
            return False
    return len(loops) == 1 and loops.pop()[place] == dtype
