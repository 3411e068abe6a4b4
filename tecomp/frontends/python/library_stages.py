"""A library's function that has no formula, as a stage that calls back into Python.

The types and sizes of its results are learned by calling it on samples, once for each set of sizes. Each real call is
checked against that, so a function whose results' sizes depend on the values is an error.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tecomp.errors import DefinitionError, user_location
from tecomp.frontends.python import numbers, ufuncs
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.capture import at_line, current, refusal, suspended
from tecomp.frontends.python.memory import fresh, stand_in
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.operands import tensor_of
from tecomp.frontends.python.steps import Step, gathered
from tecomp.frontends.python.trees import Structure, flatten, unflatten
from tecomp.ir import dtypes, graph
from tecomp.lang.expr import index_node
from tecomp.lang.tensor import Tensor, wrap

_is_sampling = ContextVar("is_sampling", default=False)

_MOST_RESULTS = 64
_PRIMES = (5, 7, 11, 13, 17, 19, 23, 29)  # stand for sizes that only the kernel knows
_CHANGE_THEIR_FIRST = frozenset(
    [np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal, np.copyto, operator.setitem, *ufuncs.IN_PLACE]
    + [method(name) for name in ("sort", "partition", "put")]
)
_SEE_MEMORY = frozenset(
    "shares_memory may_share_memory as_strided nditer isfortran byte_bounds view setflags resize byteswap getfield "
    "strides flags base data ctypes flat".split()
)


class _Result(NamedTuple):
    kind: type  # np.ndarray, or the type of a scalar
    dtype: str
    shape: tuple[int, ...]
    is_view: bool


class _Function:
    """The call, on the values of its traced operands. One that it writes to is copied, and is its first result."""

    def __init__(self, run: Callable[..., Any], operands: Sequence[Any], written: int | None, name: str) -> None:
        self._run, self._written, self._name = run, written, at_line(name)
        self._kinds = [x.kind if isinstance(x, Number) else x.plain_type for x in operands]
        self._dtypes = [dtypes.to_numpy(tensor_of(x).dtype) for x in operands]
        self._is_catching, self._last = current().is_catching, threading.local()
        self.outcome = functools.lru_cache(maxsize=256)(self._outcome)

    def _results(self, arrays: Sequence[Any]) -> tuple[list[Any], Structure]:
        values = [x.view() if kind is np.ndarray else kind(x[()]) for kind, x in zip(self._kinds, arrays, strict=True)]
        for value in [value for value in values if isinstance(value, np.ndarray)]:
            value.flags.writeable = False
        if self._written is None:
            return flatten(self._run(*values))
        values[self._written] = target = values[self._written].copy()
        result = self._run(*values)
        return flatten((target, ... if result is target else result))

    def _outcome(self, shapes: Sequence[Any], known: Sequence[Any]) -> tuple[Structure, tuple[Any, ...]]:
        """`known` has the value of each operand that is an integer and may decide a size, else None."""
        for attempt in (2, 1):
            with contextlib.suppress(Exception):
                return self._sampled(shapes, known, attempt)
        return self._sampled(shapes, known, 0)

    def _sampled(self, shapes: Sequence[Any], known: Sequence[Any], attempt: int) -> tuple[Structure, tuple[Any, ...]]:
        parts = zip(shapes, self._dtypes, known, strict=True)
        samples = [_sample(shape, dtype, attempt) if x is None else np.array(x, dtype) for shape, dtype, x in parts]
        token = _is_sampling.set(True)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                leaves, structure = self._results(samples)
        finally:
            _is_sampling.reset(token)
        return structure, tuple([_described(leaf, samples) for leaf in leaves])

    def first(self, results: Sequence[tuple[int, np.dtype[Any]]], *arrays: Any) -> Any:
        """The last of the arrays holds the sizes that the results should have."""
        try:
            leaves, _ = self._results(arrays[: len(self._kinds)])
        except Exception as error:
            if self._is_catching:
                raise DefinitionError(f"{self._name} raised {error!r}, which a `try` cannot catch under jit") from error
            raise
        self._last.values = values = [np.asarray(leaves[place]) for place, _ in results]
        sizes = iter(arrays[-1].tolist())
        for value, (_, dtype) in zip(values, results, strict=True):
            if value.dtype.newbyteorder("=") != dtype or value.shape != tuple([next(sizes, -1) for _ in value.shape]):
                raise DefinitionError(
                    f"{self._name} gave {value.dtype} of shape {value.shape}, so its values decide its result's dtype "
                    "or shape; call it outside the jit function"
                )
        return values[0]

    def later(self, place: int, first: Any) -> Any:
        value, self._last.values[place] = self._last.values[place], None
        return value


def is_sampling() -> bool:
    """Whether the function that asks was called on samples."""
    return _is_sampling.get()


def _sample(shape: tuple[int, ...], dtype: np.dtype[Any], attempt: int) -> Any:
    """Values that most functions take: increasing positive floats, positive definite matrices, small integers."""
    count = int(np.prod(shape))
    if dtype.kind in "biu":
        return (np.arange(count) if attempt == 2 else np.full(count, attempt)).astype(dtype).reshape(shape)
    if len(shape) > 1:
        return np.broadcast_to(np.eye(shape[-2], shape[-1]) * 0.5 + attempt / 8, shape).astype(dtype)
    return np.linspace(0.25, 0.75, count).astype(dtype).reshape(shape) * dtype.type(3 - attempt)


def _described(leaf: Any, operands: Sequence[Any]) -> Any:
    if type(leaf) in (np.ndarray, *numbers.DTYPES) or isinstance(leaf, np.generic):
        array = np.asarray(leaf)
        is_view = any(np.may_share_memory(array, operand) for operand in operands)
        return _Result(type(leaf), array.dtype.name, array.shape, is_view)
    return leaf if leaf is None or leaf is ... else type(leaf).__name__


def _form(outcome: tuple[Structure, tuple[Any, ...]]) -> Any:
    structure, results = outcome
    return structure, [x._replace(shape=tuple(np.minimum(x.shape, 2))) if type(x) is _Result else x for x in results]


def _size_in(outcome: Any, place: int, axis: int) -> int:
    return int(outcome[1][place].shape[axis])


def target_of(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """The argument that the call writes to, if it is known to."""
    is_at = isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    if is_at or any(function is each for each in _CHANGE_THEIR_FIRST):
        return args[0] if args else None
    out: Any = args[function.nin :] if isinstance(function, np.ufunc) else ()
    out = out or options.get("out")
    return out[0] if isinstance(out, tuple) and len(out) == 1 else out


def sees_memory(function: Any, options: dict[str, Any]) -> bool:
    """Whether it could tell that it was given a copy."""
    return getattr(function, "__name__", "") in _SEE_MEMORY or options.get("order") in ("K", "A")


def staged(run: Callable[..., Any], operands: Sequence[Any], target: Any, name: str) -> Any:
    """`run(*operands)`. With a `target` among those, gives its new value and the result, which is `...` for itself."""
    capture, tensors = current(), list(map(tensor_of, operands))
    written = next((at for at, operand in enumerate(operands) if operand is target), None)
    function, sizes = _Function(run, operands, written, name), _Sizes(tensors)
    step = Step(function.outcome, gathered(sizes.shapes), gathered(tuple(map(_known_integer, operands))))
    try:
        structure, _ = capture.fix(Step(_form, step))
    except TypeError:
        raise  # as it would for any values
    except Exception as error:
        raise refusal(f"{name} has no formula, and refused samples of its arguments: {error!r}") from error
    with suspended():
        results = list(step.value[1])
    for kind in [x.dtype if type(x) is _Result else x for x in results]:
        if len(results) > _MOST_RESULTS or (isinstance(kind, str) and kind not in dtypes.ALL):
            what = f"{len(results)} results" if len(results) > _MOST_RESULTS else f"a {kind}"
            raise refusal(f"{name} gives {what} here, which compiled code cannot hold; call it outside the function")
    places = [place for place, result in enumerate(results) if type(result) is _Result]
    shapes = [
        [sizes.formula(Step(_size_in, step, place, axis)) for axis in range(len(results[place].shape))]
        for place in places
    ]
    expected = tensor_of([numbers.from_formula(index_node(size)) for shape in shapes for size in shape])
    inputs = [x.node for x in (*tensors, expected)]
    call: Any = functools.partial(function.first, [(place, dtypes.to_numpy(results[place].dtype)) for place in places])
    for at, (place, shape) in enumerate(zip(places, shapes, strict=True)):
        sized = list(map(index_node, shape))
        (output,) = graph.Callback(name, sized, results[place].dtype, inputs, call, user_location()).outputs
        capture.made.append(output)
        inputs, call = inputs if at else [output], functools.partial(function.later, at + 1)
        results[place] = _traced(wrap(output), results[place], operands, name)
    return unflatten(structure, results)


class _Sizes:
    """Those of the operands. A result's size that equals one is taken for it, behind a guard."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        nodes = dict.fromkeys([size for tensor in tensors for size in tensor.node.shape])
        steps = {node: current().step_of(node) for node in nodes}
        unknown = [node for node, step in steps.items() if step is None]
        self._values: dict[Any, Any] = steps | dict(zip(unknown, _PRIMES, strict=False))
        self.shapes = tuple([tuple([self._values[size] for size in tensor.node.shape]) for tensor in tensors])

    def formula(self, step: Step) -> Any:
        if step.value < 2:
            return step.value
        for node, value in self._values.items():
            if getattr(value, "value", value) == step.value and current().fix(Step(operator.eq, step, value)):
                return numbers.formula(numbers.from_formula(node))
        return numbers.formula(numbers.from_step(step, "size"))


def _known_integer(operand: Any) -> Step | None:
    if isinstance(operand, Number):
        return operand.step if operand.kind is int else None
    return operand.window.step if operand.on_host and operand.dtype.kind in "iu" else None


def _traced(tensor: Tensor, result: _Result, operands: Sequence[Any], name: str) -> Any:
    if result.kind in numbers.DTYPES:
        return Number(tensor().node, None)
    array = Array(fresh(tensor, stand_in(tensor)), is_scalar=result.kind is not np.ndarray)
    for each in [x for x in (array, *operands) if isinstance(x, Array) and result.is_view]:
        each.window.root_memory.obstacle = f"{at_line(name)} made a view of it that tecomp cannot follow"
    return array
