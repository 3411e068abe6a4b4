"""A `jit` function that is called on tensors, and so joins their graph. The tensors themselves never change."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tecomp.frontends.python import dispatch, failures, layouts, outside, tracing
from tecomp.frontends.python.capture import Capture, History, Inlined, Options, Traced, active
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.results import as_symbols
from tecomp.frontends.python.steps import value_of
from tecomp.frontends.python.trees import flatten, map_leaves, unflatten
from tecomp.frontends.python.watched import Watched
from tecomp.lang import scope
from tecomp.lang.expr import Symbolic
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_tensor, is_array


def has_symbols(arguments: Any) -> bool:
    return any(
        isinstance(leaf, Symbolic | Traced) or (isinstance(leaf, Watched) and active())
        for leaf in flatten(arguments)[0]
    )


def call(function: Inlined, args: Sequence[Any], options: dict[str, Any], plain: Callable[..., Any]) -> Any:
    """Inside a formula, `plain` takes the scalars as they are."""
    if active() is not None:
        if (
            any(isinstance(leaf, Traced | Number | Watched) for leaf in flatten((args, options))[0])
            or scope.in_formula()
        ):
            return function._inline(args, options)
        return as_symbols(function._inline(*map_leaves(entering, (args, options))))
    if scope.in_formula() and not isinstance(plain, Inlined):
        return plain(*args, **options)

    def run(capture: Capture) -> Any:
        result = as_symbols(function._inline(*map_leaves(entering, (args, options))))
        stores, once = tracing.finish()
        for store in (*stores, *once):
            store.function(value_of(store.owner), store.name, as_symbols(store.value))
        leaves, structure = flatten(result)
        bound = iter(failures.raised_by_kernel([leaf for leaf in leaves if isinstance(leaf, Tensor)]))
        return unflatten(structure, [next(bound) if isinstance(leaf, Tensor) else leaf for leaf in leaves])

    return tracing.captured(History(), Options(joins=True, unrolls=True), run)


def entering(leaf: Any) -> Any:
    if not (isinstance(leaf, Tensor) or is_array(leaf)):
        return outside.held(leaf)
    array = dispatch.traced(as_tensor(leaf))
    array.window.root_memory.layout = functools.partial(layouts.in_order, array.tensor)
    return array
