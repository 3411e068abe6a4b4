"""`jit`: a function of tensors as a function of arrays, traced once for each signature."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, SupportsIndex, overload

import numpy as np

from tecomp.driver.jit_routes import Attempts, Route, flatten_call
from tecomp.driver.jit_symbols import FIXED_TYPES, PLURAL, ArrayKind, Symbols, fixed_kind
from tecomp.driver.jit_trace import Trace
from tecomp.driver.jit_trees import flatten, leaf_paths, map_leaves, unflatten
from tecomp.errors import ArgumentError, DefinitionError, public
from tecomp.lang.expr import Expr, describe
from tecomp.lang.tensor import Tensor
from tecomp.lazy import lazy
from tecomp.ops.operands import as_tensor, is_array, view_array

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Some built-in functions do not tell theirs, and are taken to accept anything."""
    try:
        return inspect.signature(function)
    except ValueError:
        return _ANY_ARGUMENTS


def static_parameters(function: Callable[..., Any]) -> tuple[str, ...] | None:
    """Those of a `jit` function or an op, less the one that a bound method has filled. None for a plain function."""
    names = getattr(function, "_static_parameters", None)
    if names is None:
        return None
    return tuple([name for name in signature_of(function).parameters if name in names])


class JitFunction:
    """What `jit` gives. Call it on arrays to run it, or on tensors to join their graph."""

    def __init__(self, function: Callable[..., Any], static: Iterable[str] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static_parameters = function, tuple(static)
        self._name = getattr(function, "__name__", type(function).__name__)
        self._signature = signature_of(function)
        for name in self._static_parameters:
            if name not in self._signature.parameters:
                raise DefinitionError(
                    f"static names {name!r}, which is not a parameter of {self._name}{self._signature}"
                )
        self._traces: dict[Hashable, Trace] = {}
        self._direct: dict[tuple[type, ...], Attempts] = {}  # by the types of positional arrays and numbers
        self._routes: dict[Hashable, Route] = {}  # for other calls, by their structure and the types of their leaves
        self._locks: dict[int, threading.RLock] = {}  # by process, since `fork` may copy one that is held

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            for attempt in self._direct.get(tuple(map(type, args)), ()):
                result = attempt(*args)
                if result is not NotImplemented:
                    return result
        leaves, structure = flatten_call(args, kwargs)
        route = self._routes.get((structure, *map(type, leaves)))
        result = NotImplemented if route is None else route.attempt(leaves)
        return self._dispatch(args, kwargs) if result is NotImplemented else result

    @public
    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            arguments = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{self._name}{self._signature}: {error}") from None
        trees = {name: flatten(value) for name, value in arguments.items()}
        if any(isinstance(leaf, Tensor | Expr) for leaves, _ in trees.values() for leaf in leaves):
            return self._apply(arguments, lambda name: map_leaves(_joined, arguments[name]))
        values: list[Any] = []
        kinds = {name: self._kinds(name, leaves, values) for name, (leaves, _) in trees.items()}
        key = tuple([(name, structure, kinds[name]) for name, (_, structure) in trees.items()])
        trace = self._traces.get(key) or self._trace(key, arguments, kinds)
        result = trace.run(values)
        self._keep_warm(args, kwargs, trace)
        return result

    def _kinds(self, name: str, leaves: Sequence[Any], values: list[Any]) -> tuple[Hashable, ...]:
        """What a trace may assume of each leaf of an argument. Those that it takes at run time join `values`."""
        kinds: list[Hashable] = []
        for leaf in leaves:
            if name in self._static_parameters or isinstance(leaf, FIXED_TYPES):
                kinds.append(fixed_kind(leaf))
            elif is_array(leaf) or isinstance(leaf, np.generic):
                array = np.asarray(leaf) if isinstance(leaf, np.generic) else view_array(leaf)
                dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
                kinds.append(ArrayKind(dtype, tuple([size if size < PLURAL else PLURAL for size in array.shape])))
                values.append(array)
            elif isinstance(leaf, int | float | complex):
                kind: type = int if isinstance(leaf, int) else float if isinstance(leaf, float) else complex
                kinds.append(kind)
                values.append(np.array(leaf) if kind is complex else kind(leaf))
            else:
                raise ArgumentError(
                    f"{self._name}: {name} holds {describe(leaf)}, which is neither an array nor a number; "
                    f"to fix it when the function is traced, use jit(static={name!r})"
                )
        return tuple(kinds)

    def _trace(self, key: Hashable, arguments: dict[str, Any], kinds: dict[str, tuple[Hashable, ...]]) -> Trace:
        symbols = Symbols()

        def symbolic(name: str) -> Any:
            leaves, structure = flatten(arguments[name])
            items = zip(leaves, leaf_paths(structure, name), kinds[name], strict=True)
            return unflatten(
                structure, [x if type(kind) is tuple else symbols.add(path, kind) for x, path, kind in items]
            )

        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if key not in self._traces:
                self._traces[key] = Trace(self._name, symbols, self._apply(arguments, symbolic))
        return self._traces[key]

    def _apply(self, arguments: dict[str, Any], symbolic: Callable[[str], Any]) -> Any:
        """Call the function with its static arguments, and with `symbolic(name)` for each of the others."""
        bound = self._signature.bind_partial()
        static = self._static_parameters
        bound.arguments.update({name: x if name in static else symbolic(name) for name, x in arguments.items()})
        return self._function(*bound.args, **bound.kwargs)

    def _keep_warm(self, args: tuple[Any, ...], kwargs: dict[str, Any], trace: Trace) -> None:
        """Let later calls of the same form try this trace's native entry first."""
        leaves, structure = flatten_call(args, kwargs)
        form = (structure, *map(type, leaves))
        if form not in self._routes:
            self._routes[form] = Route(self._signature, self._static_parameters, args, kwargs)
        route = self._routes[form]
        attempts = route.remember(leaves, trace.attempt)
        if route.is_direct:
            self._direct[tuple(map(type, args))] = attempts

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jit function {self._name}{self._signature}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """By way of a Python function, so that each pickler chooses between name and value as it does for those."""
        if not self._replaces_function():
            return _unpickled, (self._function, self._static_parameters)
        if int(protocol) < 4:  # these follow a dotted name by pickling each object on the way, and so this one again
            return self._function.__qualname__
        return _unpickled, (self._importable, self._static_parameters)

    def _replaces_function(self) -> bool:
        """Whether the function's name leads here, as after `@jit`, so that `pickle` cannot find the function by it."""
        if not isinstance(self._function, types.FunctionType):
            return False
        found: Any = sys.modules.get(self._function.__module__)
        for part in self._function.__qualname__.split("."):
            found = getattr(found, part, None)
        return found is self

    @lazy
    def _importable(self) -> types.FunctionType:
        """A copy of the function, named for the place where it is kept."""
        source: Any = self._function
        twin = types.FunctionType(source.__code__, source.__globals__, None, source.__defaults__, source.__closure__)
        twin.__dict__.update(source.__dict__)
        for name in ("__name__", "__module__", "__doc__", "__kwdefaults__"):
            setattr(twin, name, getattr(source, name))
        twin.__qualname__ = f"{source.__qualname__}._importable"
        _owners[id(twin)] = self
        return twin


# By the id of an `_importable`, which lives as long as its owner.
_owners: weakref.WeakValueDictionary[int, JitFunction] = weakref.WeakValueDictionary()


def _unpickled(function: Callable[..., Any], static: tuple[str, ...]) -> JitFunction:
    """Pickles name this function, so it keeps its place and its parameters."""
    if (owner := _owners.get(id(function))) is not None:
        return owner
    return JitFunction(function, static)


def _joined(leaf: Any) -> Any:
    return as_tensor(leaf) if is_array(leaf) else leaf


@overload
def jit(function: Callable[..., Any], *, static: str | Iterable[str] = ()) -> JitFunction: ...
@overload
def jit(function: None = None, *, static: str | Iterable[str] = ()) -> Callable[[Callable[..., Any]], JitFunction]: ...
@public
def jit(function: Callable[..., Any] | None = None, *, static: str | Iterable[str] = ()) -> Any:
    """Turn a function of tensors into a function of arrays, which is traced once for all sizes.

    Arguments and results may be nested tuples, lists and dicts. Arrays and numbers are run-time values. Strings,
    bools, None and the parameters named in `static` are fixed in the trace.

    >>> @tecomp.jit
    ... def centred(x):
    ...     return x - x.mean(axis=-1, keepdims=True)
    >>> centred(np.array([1.0, 2.0, 6.0]))
    array([-2., -1.,  3.])
    """
    names = tuple(static) if isinstance(static, Iterable) and not isinstance(static, str) else (static,)
    if not all(isinstance(name, str) for name in names):
        raise DefinitionError(f"static takes the names of parameters, but got {describe(static)}")
    if function is None:
        return functools.partial(jit, static=names)
    if not callable(function):
        raise DefinitionError(f"jit takes a function, but got {describe(function)}")
    return JitFunction(function, names)
