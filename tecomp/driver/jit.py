"""`jit`: a function that does what the plain one does, by way of the first of its traces whose guards hold."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, SupportsIndex, overload

from tecomp.api.kernel import Kernel
from tecomp.api.profile import Profile
from tecomp.driver.explanation import Explanation
from tecomp.driver.on_gpu import has_gpu_arrays, with_proxies
from tecomp.driver.routes import Attempts, Route, with_attempt
from tecomp.driver.standalone import standalone
from tecomp.driver.trace import Trace, TracedCall, finished
from tecomp.errors import ArgumentError, DefinitionError, ShapeError, public, warn
from tecomp.frontends.python import joining, operands, outside, tracing
from tecomp.frontends.python.capture import Capture, History, Inlined, Options, retrace, suspended
from tecomp.frontends.python.steps import parameter
from tecomp.frontends.python.trees import flatten
from tecomp.frontends.python.watched import Mode
from tecomp.lang.expr import describe
from tecomp.lazy import lazy

_MOST_TRACES = 256  # that are kept for one set of parameters; a call that none serves tries them all
_MANY_RETRACES = 8  # for arguments of the same types, dtypes and ranks, past which a warning is due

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


class JitFunction(Inlined):
    """What `jit` gives. Call it on arrays to run it, or on tensors to join their graph."""

    # The slot holds the script of the latest trace, so that a call enters no other Python function.
    __slots__ = ("__call__",)
    __call__: Callable[..., Any]
    _is_transform = False

    def __init__(self, function: Callable[..., Any], static: Iterable[str] = (), strict: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._static_parameters, self._strict = function, tuple(static), strict
        self._name = getattr(function, "__name__", type(function).__name__)
        self.__signature__ = self._signature = signature_of(function)
        for name in self._static_parameters:
            if name not in self._signature.parameters:
                raise DefinitionError(
                    f"static names {name!r}, which is not a parameter of {self._name}{self._signature}"
                )
        self._history, self._options = History(), Options(strict=strict)
        self._traces: dict[tuple[str, ...], tuple[Trace, ...]] = {}  # by the parameters given, the latest first
        self.__call__ = self._look_up
        self._direct: dict[tuple[type, ...], Attempts] = {}  # by the types of the arguments, if each is a parameter
        self._routes: dict[Hashable, Route] = {}  # for other calls, by their keywords and types
        self._retraces: dict[Hashable, int] = {}
        self._warned: set[str] = set()
        self._locks: dict[int, threading.RLock] = {}  # by process, since `fork` may copy one that is held

    def _look_up(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            for attempt in self._direct.get(tuple(map(type, args)), ()):
                result = attempt(*args)
                if result is not NotImplemented:
                    return result
        route = self._routes.get(Route.key(args, kwargs))
        result = NotImplemented if route is None else route.attempt(args, kwargs)
        return self._dispatch(args, kwargs) if result is NotImplemented else result

    @public
    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What is compiled for such arguments, what kept a loop sequential, and what runs in Python.

        >>> "vectorized" in tecomp.jit(lambda x: x + 1).explain(np.ones(4))
        True
        """
        trace = self._prepared(self._bind(args, kwargs))[0]
        return Explanation(trace.kernel, trace.notes)

    @public
    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """The time of each compiled group in a call with these arguments, with its lines. It changes no array.

        >>> [group.calls for group in tecomp.jit(lambda x: x + 1).profile(np.ones(4)).groups]
        [1]
        """
        trace, operands = self._prepared(self._bind(args, kwargs))
        found = trace.kernel.profile(*operands)
        return dataclasses.replace(found, notes=(*found.notes, *trace.notes))

    @public
    def kernel(self, /, *args: Any, **kwargs: Any) -> Kernel:
        """A `Kernel` for such arguments, to export or pickle. It takes their arrays and numbers, in order.

        >>> tecomp.jit(lambda x, scale: x * scale).kernel(np.ones(4), 0.5)
        <tecomp.Kernel <lambda>(x: float64[x.shape[0]], scale: float64) -> multiply: float64[x.shape[0]]>
        """
        with suspended():
            return standalone(self._apply, self._bind(args, kwargs), self._static_parameters, self._name)

    def _prepared(self, arguments: dict[str, Any]) -> tuple[Trace, Sequence[Any]]:
        """The trace that would serve a call, and its kernel's arguments."""
        if joining.has_symbols(arguments):
            raise ArgumentError(f"{self._name} needs real arrays for this, not tensors")
        if has_gpu_arrays(arguments):
            prepared: tuple[Trace, Sequence[Any]] = with_proxies(self._for_gpu._prepared, arguments)
            return prepared
        with suspended():
            for pins_ones in (False, True):
                for trace in self._traces.get(tuple(arguments), ()):
                    operands = trace.operands(*arguments.values())
                    if operands is not NotImplemented and trace.accepts(operands):
                        return trace, operands
                trace, traced = self._trace(arguments, self._options._replace(pins_ones=pins_ones))
                if trace.accepts(operands := traced.operands()):
                    break
        return trace, operands

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{self._name}{self._signature}: {error}") from None

    def _apply(self, arguments: Mapping[str, Any]) -> Any:
        bound = self._signature.bind_partial()
        bound.arguments.update(arguments)
        return tracing.call_function(self._function, bound.args, bound.kwargs)

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        static = self._static_parameters
        arguments = self._bind(args, options).items()
        return self._apply({name: operands.fixed(x, name) if name in static else x for name, x in arguments})

    @public
    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = self._bind(args, kwargs)
        if joining.has_symbols(arguments):
            return joining.call(self, args, kwargs, self._function)
        with suspended():
            if has_gpu_arrays(arguments):
                return with_proxies(lambda given: self._for_gpu._serve(given, lambda trace: None), arguments)
            return self._serve(arguments, functools.partial(self._keep_warm, args, kwargs))

    @lazy
    def _for_gpu(self) -> JitFunction:
        """A twin that keeps the traces for a GPU."""
        twin = JitFunction(self._function, self._static_parameters, self._strict)
        twin._options = twin._options._replace(on_gpu=True)
        return twin

    def _serve(self, arguments: dict[str, Any], keep_warm: Callable[[Trace], None]) -> Any:
        names, tried = tuple(arguments), set[Trace]()
        refusal: ShapeError | None = None
        traced = None
        while traced is None:
            for trace in [each for each in self._traces.get(names, ()) if each not in tried]:
                tried.add(trace)
                try:
                    result = trace.run(*arguments.values())
                except ShapeError as error:
                    if not trace.may_broadcast:
                        raise
                    refusal, result = error, NotImplemented
                if result is not NotImplemented:
                    keep_warm(trace)
                    return result
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if tried.issuperset(self._traces.get(names, ())):  # else another thread has just traced it
                    trace, traced = self._trace(arguments, self._options._replace(pins_ones=bool(refusal)))
        try:
            result = traced.complete()
        except ShapeError:
            if trace.may_broadcast and trace in self._traces.get(names, ()):
                return self._serve(arguments, keep_warm)
            raise
        if trace in self._traces.get(names, ()):
            keep_warm(trace)
        return result

    def _trace(self, arguments: dict[str, Any], options: Options) -> tuple[Trace, TracedCall]:
        def run(capture: Capture) -> tuple[Capture, Trace, TracedCall]:
            capture.parameters = steps = list(map(parameter, arguments.values()))
            result = self._apply({name: self._adopt(name, step) for name, step in zip(arguments, steps, strict=True)})
            if capture.compares_identity and capture.repeats_an_array:
                raise retrace(unifies=True)
            return capture, *finished(capture, result, self._name, self._look_up)

        capture, trace, traced = tracing.captured(self._history, options, run)
        if not capture.unrepeatable:
            names = tuple(arguments)
            self._traces[names] = (trace, *self._traces.get(names, ())[: _MOST_TRACES - 1])
        self._warn_of(capture, arguments)
        return trace, traced

    def _adopt(self, name: str, step: Any) -> Any:
        if name not in self._static_parameters:
            return outside.adopt(step, name, Mode.ARGUMENT)
        for leaf in flatten(step.value)[0]:
            if not isinstance(leaf, Hashable):
                raise ArgumentError(f"a static argument must be hashable, unlike {describe(leaf)}")
        return outside.adopt(step, name, Mode.STATIC)

    def _warn_of(self, capture: Capture, arguments: dict[str, Any]) -> None:
        kinds = [(type(x), getattr(x, "dtype", None), getattr(x, "ndim", None)) for x in flatten(arguments)[0]]
        key = repr(
            [
                kinds,
                [
                    [min(size, 2) for size in view.root_memory.source.value.shape]
                    for view in capture.inputs
                    if view.root_memory.source
                ],
            ]
        )
        self._retraces[key] = count = self._retraces.get(key, -1) + 1
        messages = {stage: stage for stage in capture.python_stages}
        if capture.unrepeatable:
            messages["again"] = f"{self._name} is traced again at each call, since {capture.unrepeatable}"
        elif count >= _MANY_RETRACES:
            messages["again"] = (
                f"{self._name} has been traced {count + 1} times for arguments of the same kinds: a value that "
                "Python itself needs, such as a key, an axis or the length of a loop, keeps changing"
            )
        for topic, message in messages.items():
            if topic not in self._warned:
                self._warned.add(topic)
                warn(message)

    def _keep_warm(self, args: tuple[Any, ...], kwargs: dict[str, Any], trace: Trace) -> None:
        """Let later calls of the same form try this trace first."""
        key, attempt = Route.key(args, kwargs), trace.attempt
        route = self._routes.get(key) or Route(self._signature, len(args), tuple(kwargs))
        if route.is_direct:
            kinds, self.__call__ = tuple(map(type, args)), trace.call
            self._direct[kinds] = with_attempt(self._direct.get(kinds, ()), attempt)
        else:
            route.attempts = with_attempt(route.attempts, attempt)
            self._routes[key] = route

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jit function {self._name}{self._signature}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """By way of a Python function, so that each pickler chooses between name and value as it does for those."""
        if not self._replaces_function():
            return _unpickled, (self._function, self._static_parameters, self._strict)
        if int(protocol) < 4:  # these follow a dotted name by pickling each object on the way, and so this one again
            return self._function.__qualname__
        return _unpickled, (self._importable, self._static_parameters, self._strict)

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


def _unpickled(function: Callable[..., Any], static: tuple[str, ...], strict: bool = False) -> JitFunction:
    """Pickles name this function, so it keeps its place and its parameters."""
    if (owner := _owners.get(id(function))) is not None:
        return owner
    return JitFunction(function, static, strict)


@overload
def jit(function: Callable[..., Any], *, static: str | Iterable[str] = (), strict: bool = False) -> JitFunction: ...
@overload
def jit(
    function: None = None, *, static: str | Iterable[str] = (), strict: bool = False
) -> Callable[[Callable[..., Any]], JitFunction]: ...
@public
def jit(function: Callable[..., Any] | None = None, *, static: str | Iterable[str] = (), strict: bool = False) -> Any:
    """Compile a function of NumPy arrays. The result does what the function does, or raises a `TecompError`.

    One trace serves all sizes, and all values of the numbers among the arguments, but for the parameters named in
    `static`. With `strict`, a stage that would run in Python is an error.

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
        return functools.partial(jit, static=names, strict=strict)
    if not callable(function):
        raise DefinitionError(f"jit takes a function, but got {describe(function)}")
    return JitFunction(function, names, bool(strict))
