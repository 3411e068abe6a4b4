"""The array that a traced function sees. It has NumPy's attributes and operators, and is a tensor to `te` and `ops`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tecomp.errors import public
from tecomp.frontends.python import numbers, reports
from tecomp.frontends.python.capture import Traced, active, asked_by_tecomp, current, refusal, stale
from tecomp.frontends.python.memory import View, evaluated
from tecomp.frontends.python.numbers import NEEDS_DATA
from tecomp.frontends.python.steps import Step
from tecomp.frontends.python.trees import map_leaves
from tecomp.ir import dtypes, graph, make
from tecomp.lang import scope
from tecomp.lang.tensor import Tensor

MOST_UNROLLED = 256  # steps of a loop over a symbolic size; each is compiled, for each value of the size


@functools.cache
def method(name: str) -> Callable[..., Any]:
    """One function for an array's method, by which tables name it."""

    def call(array: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(array, name)(*args, **options)

    call.__name__, call.__module__ = name, "numpy.ndarray"
    return call


@functools.cache
def attribute(name: str) -> Callable[..., Any]:
    def read(array: Any) -> Any:
        return getattr(array, name)

    read.__name__, read.__module__ = name, "numpy.ndarray"
    return read


def _call(function: Any, *args: Any, **options: Any) -> Any:
    if (capture := active()) is not None:
        return capture.python.call_numpy(function, args, options)
    args, options = map_leaves(_outlived, (args, options))
    return function(*args, **options)


def _outlived(leaf: Any) -> Any:
    """An array that was made from constants still has its value after the trace, as in a callback."""
    if isinstance(leaf, Array) and (leaf := leaf._view.known) is None:
        raise stale()
    return leaf


def _operator(function: Any, reflected: bool = False) -> Any:
    return public(lambda self, *others: _call(function, *((*others, self) if reflected else (self, *others))))


def _operators(name: str) -> tuple[Any, Any, Any]:
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")

    def augmented(self: Array, other: Any) -> Any:
        return _call(plain if self.is_scalar else in_place, self, other)

    return _operator(plain), _operator(plain, reflected=True), public(augmented)


def _part(name: str) -> Any:
    def assign(self: Array, value: Any) -> None:
        getattr(self, name)[...] = value

    return property(_operator(attribute(name)), assign)


class Array(Tensor, Traced):
    """With `is_scalar` it stands for a NumPy scalar, and with `on_host` for one that Python computes."""

    def __init__(self, view: View, is_scalar: bool = False, on_host: bool = False) -> None:
        self._capture, self._view, self.is_scalar, self.on_host = current(), view, is_scalar, on_host
        self._capture.arrays[id(self)] = self
        self.born = 0 if view.given else view.born
        self.taken_by: tuple[Array, Any] | None = None  # the array and the key whose subscript it is

    @property
    def window(self) -> View:
        if self._capture is not active() and self._view.known is None:
            raise stale()
        return self._view

    @property
    def tensor(self) -> Tensor:
        """What it holds now."""
        return self.window.tensor

    @property
    def node(self) -> graph.Tensor:  # type: ignore[override]
        return self.tensor.node

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Array if asked_by_tecomp() else self.plain_type

    @property
    def plain_type(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> Any:
        known = self.window.constant
        return dtypes.to_numpy(self.node.dtype) if known is None else known.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        known = self.window.constant
        return tuple(map(numbers.from_formula, self.node.shape)) if known is None else known.shape

    @property
    def ndim(self) -> int:
        known = self.window.constant
        return len(self.node.shape) if known is None else known.ndim

    @property
    def size(self) -> Any:
        known = self.window.constant
        return numbers.from_formula(make.product(self.node.shape)) if known is None else known.size

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    T = property(_operator(attribute("T")))
    real, imag = _part("real"), _part("imag")

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __divmod__, __rdivmod__ = _operator(np.divmod), _operator(np.divmod, reflected=True)
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_operator, (operator.eq, operator.ne))
    __neg__, __pos__, __abs__, __invert__ = map(_operator, (operator.neg, operator.pos, operator.abs, operator.invert))
    __floor__, __ceil__, __trunc__, __round__ = map(_operator, (math.floor, math.ceil, math.trunc, round))
    __getitem__, __setitem__ = _operator(operator.getitem), _operator(operator.setitem)

    def _call_method(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        return _call(method(name), self, *args, **options)

    @public
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.plain_type, name):
            raise AttributeError(f"'numpy.{self.plain_type.__name__}' object has no attribute {name!r}")
        if callable(getattr(self.plain_type, name)):
            return functools.partial(public(_call), method(name), self)
        return _call(attribute(name), self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("shape", "dtype", "strides", "flat"):
            raise refusal(f"an array's {name} cannot be set under jit; use reshape, astype or `x[...] = value`")
        super().__setattr__(name, value)

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        return _call(function, *args, **options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __copy__(self) -> Any:
        return self.copy(order="K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy(order="K")

    def fixed(self, use: str, convert: Callable[[Any], Any]) -> Any:
        """`convert` of the real array, behind a guard."""
        if (known := self.window.known) is not None:
            return convert(known)
        if (step := self.window.step).data:
            raise refusal(NEEDS_DATA.format(use=use))
        return current().fix(Step(convert, step))

    def _number(self, use: str) -> Any:
        return self.fixed(use, operator.methodcaller("item"))

    @public
    def __bool__(self) -> bool:
        return bool(self.fixed(numbers.HIDDEN_BRANCH, bool))

    @public
    def __index__(self) -> int:
        return int(self.fixed("a Python integer", operator.index))

    @public
    def __hash__(self) -> int:
        if self.is_scalar and not asked_by_tecomp():
            return hash(self.fixed("a dict or a set", method("copy")))
        return id(self)

    @public
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """A copy that cannot be changed, since nothing would see the change."""
        array = np.array(self.fixed("code that tecomp cannot follow", np.array), dtype)
        array.flags.writeable = bool(copy)
        return array

    @public
    def __format__(self, spec: str) -> str:
        return self._text(asked_by_tecomp(), operator.methodcaller("__format__", spec))

    @public
    def __str__(self) -> str:
        return self._text(asked_by_tecomp(), str)

    @public
    def __repr__(self) -> str:
        return self._text(asked_by_tecomp(), repr)

    def _text(self, is_ours: bool, convert: Callable[[Any], str]) -> str:
        if (known := self._view.known) is not None:
            return convert(known)
        if self._capture is not active():
            return "<an array of a jit function's trace>"
        if is_ours or reports.is_reporting():
            return repr(self.tensor) if is_ours or self._view.step.data else convert(evaluated(self._view.step))
        return str(self.fixed("formatting", convert))

    def length(self) -> Any:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    @public
    def __len__(self) -> int:
        return int(numbers.fixed(self.length(), "len"))

    @public
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if scope.in_formula() and self.window.known is None:
            return iter(self.tensor)
        return map(self.__getitem__, unrolled(self.length()))

    @public
    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())


def unrolled(*bounds: Any) -> range:
    """`range(*bounds)`, whose bounds are fixed."""
    steps = range(*bounds)
    if any(_comes_from_arguments(bound) for bound in bounds) and len(steps) > MOST_UNROLLED:
        raise refusal(
            f"this loop would be compiled step by step for each value of its bounds, and has {len(steps)} steps, where "
            f"the limit is {MOST_UNROLLED}; write it with whole arrays or te.scan, or loop outside the jit function"
        )
    return steps


def _comes_from_arguments(bound: Any) -> bool:
    return isinstance(bound, numbers.Number) and any(
        var.role == "plural" or var in current().arguments for var in bound.node.free
    )
