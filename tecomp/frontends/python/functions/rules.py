"""What rules are made of.

A rule takes the arguments of the function that it stands for. It works on tensors, or calls NumPy on the traced arrays.
An option that it lacks, or for which it raises `NoFormula`, leaves the call to NumPy.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tecomp.frontends.python import numbers, ufuncs
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.memory import restated
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import (
    Fresh,
    NoFormula,
    Viewed,
    Written,
    fixed,
    operand_of,
    size_of,
    tensor_of,
)
from tecomp.frontends.python.trees import assemble, map_leaves
from tecomp.ir import dtypes
from tecomp.lang.expr import Symbolic
from tecomp.lang.tensor import Tensor
from tecomp.ops import reductions
from tecomp.ops.methods import FUNCTIONS
from tecomp.ops.sizes import Needs, proved, same

Rule = Callable[..., Any]

# Parameters that decide the form of the graph, and those that are sizes, by the names that NumPy and `ops` give them.
FIXED_PARAMETERS = frozenset("axis axes axis1 axis2 keepdims decimals mode dtype optimize".split())
_SIZES = frozenset("shape shift reps pad_width k".split())
_SEQUENCES = frozenset("arrays operands".split())
_signature = functools.cache(inspect.signature)


class Table(dict[Any, Rule]):
    """Rules, by the function that each stands for."""

    def of(self, *functions: Any) -> Callable[[Rule], Rule]:
        """Enter a rule whose arrays are views or copies just as its own calls of NumPy made them."""

        def enter(rule: Rule) -> Rule:
            self.update(dict.fromkeys(functions, rule))
            return rule

        return enter

    def new(self, *functions: Any) -> Callable[[Rule], Rule]:
        """Enter a rule whose results are all new arrays or scalars."""

        def enter(rule: Rule) -> Rule:
            self.of(*functions)(functools.wraps(rule)(lambda *args, **options: _new(rule(*args, **options))))
            return rule

        return enter


def _new(result: Any) -> Any:
    if isinstance(result, Fresh | Written):
        return result
    if isinstance(result, tuple | list):
        return assemble(type(result), None, *map(_new, result))
    if isinstance(result, Array):
        return result.tensor if result.is_scalar else Fresh(result.tensor)
    if isinstance(result, np.ndarray):
        return Fresh(tensor_of(result))
    return tensor_of(result) if isinstance(result, np.generic) else result


def call(function: Any, *args: Any, **options: Any) -> Any:
    """For a function such as `np.zeros`, which does not hand its traced arguments over by itself."""
    return current().python.call_numpy(function, args, options)


def as_array(value: Any) -> Any:
    """`np.asarray(value)`, or the scalar that `value` is. It may be a tensor."""
    found = value if isinstance(value, Array) else call(np.asarray, value)
    if not isinstance(found, Array) or found.dtype.name not in dtypes.ALL:
        raise NoFormula(f"has no formula for values of dtype {found.dtype}")
    return found


def axis_of(axis: Any, rank: int) -> int:
    return normalize_axis_index(fixed(axis), rank)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """None stands for all."""
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(fixed(axis), rank)


def forbid(condition: Any, error: type[Exception], message: str) -> None:
    """Raise now if `condition` is known to hold, and else in each call in which any element of it does."""
    if not isinstance(condition, Symbolic):
        if np.any(condition):
            raise error(message)
    else:
        current().check(reductions.any(tensor_of(condition)), error, message)


def on_samples(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """What NumPy gives for operands of the same types and ranks, with one element each."""

    def sample(x: Any) -> Any:
        if isinstance(x, Array):
            return x.dtype.type(0) if x.is_scalar else np.zeros((1,) * x.ndim, x.dtype)
        return x.kind() if isinstance(x, Number) else x

    with np.errstate(all="ignore"):
        return function(*map_leaves(sample, args), **options)


def weak_or_array(value: Any) -> Any:
    return value if numbers.is_number(value) else as_array(value)


def holds(condition: Any) -> bool:
    """A test of sizes, behind a guard. A size that data or a loop's index decides can have none."""
    if isinstance(condition, Number):
        if proved(condition.formula) or proved(~condition.formula):
            return proved(condition.formula)
        raise NoFormula("has no formula for a size that data or a loop's index decides")
    return bool(condition)


def differ(first: Sequence[Any], second: Sequence[Any]) -> Any:
    """Whether two shapes do: a bool, or a number that the kernel computes."""
    pairs = [pair for pair in zip(first, second, strict=False) if not same(*size_of(pair))]
    return len(first) != len(second) or functools.reduce(operator.or_, [a != b for a, b in pairs], False)


def is_empty(x: Any) -> bool:
    """Whether it is so in every call."""
    return any(same(size, 0) for size in x.tensor.shape)


def delivered(result: Any, out: Any) -> Any:
    """`result`, or its write to the `out=` of a function that is no ufunc."""
    if out is None:
        return result
    value = result.tensor if isinstance(result, Fresh) else tensor_of(result)
    if ufuncs.writable(out).dtype.name != value.dtype or out.ndim != value.ndim:
        raise NoFormula(f"has a formula only for an out= of rank {value.ndim} and dtype {value.dtype}")
    needs = Needs("out")
    needs.equal_shapes(value.shape, out.tensor.shape, "it must have the shape of the result")
    return ufuncs.stored(restated(value, value.shape, needs), out)


def bind(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> inspect.BoundArguments:
    try:
        return _signature(function).bind(*args, **options)
    except TypeError as error:
        raise NoFormula(f"has no formula for these arguments: {error}") from None


def _argument(name: str, value: Any) -> Any:
    if name in FIXED_PARAMETERS:
        return fixed(value)
    if name in _SIZES:
        return size_of(value)
    if name in _SEQUENCES:
        return tuple([item if isinstance(item, str) else tensor_of(item) for item in value])
    if name == "constant_values":
        return map_leaves(operand_of, value)
    return value if isinstance(value, str | None) else operand_of(value)


def itself(x: Tensor) -> Tensor:
    return x


def by_operator(function: Callable[..., Tensor], keeps_rank_0: bool = False) -> Rule:
    """The rule of a function that `ops` has."""

    def rule(*args: Any, out: Any = None, order: Any = "C", **options: Any) -> Any:
        if order != "C":
            raise NoFormula(f"has no formula with order={order!r}")
        bound = bind(function, args, {name: x for name, x in options.items() if name != "dtype" or x is not None})
        bound.arguments.update({name: _argument(name, value) for name, value in bound.arguments.items()})
        result = function(*bound.args, **bound.kwargs)
        return delivered(Fresh(result) if keeps_rank_0 else result, out)

    return rule


def same_name(name: str) -> Rule:
    return by_operator(FUNCTIONS[name], keeps_rank_0=name in ("roll", "tile", "pad"))


def view(function: Callable[..., Tensor], **how: bool) -> Rule:
    def rule(a: Any, *args: Any, **options: Any) -> Any:
        array = as_array(a)
        bound = bind(function, (None, *args), options)
        rest = {name: _argument(name, value) for name, value in list(bound.arguments.items())[1:]}
        select = functools.partial(function, **rest)
        return select(array.tensor) if array.is_scalar else Viewed(array, select, **how)

    return rule
