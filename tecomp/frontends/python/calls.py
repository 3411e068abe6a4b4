"""What a call means while tracing, by what is called."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tecomp.errors import public
from tecomp.frontends.python import attributes, dispatch, draws, libraries, operands, outside, reports
from tecomp.frontends.python.arrays import Array, method
from tecomp.frontends.python.capture import Inlined, Traced, active, as_user, current
from tecomp.frontends.python.flow import distribution
from tecomp.frontends.python.functions import FIXED_PARAMETERS
from tecomp.frontends.python.libraries import Behaviour
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.outside import held
from tecomp.frontends.python.python_builtins import BUILTINS
from tecomp.frontends.python.trees import map_leaves
from tecomp.frontends.python.watched import Watched, subject_of, target_of
from tecomp.lang import scope
from tecomp.lang.tensor import Tensor


def callee(function: Any) -> Any:
    """What rewritten code calls in place of `function`. Some built-in functions look at their caller's frame."""
    if active() is None:
        return function
    target = target_of(function)
    if reports.is_reporter(target):
        return reports.begin(target)
    if isinstance(target, types.BuiltinFunctionType) and target not in BUILTINS and _is_plumbing(target):
        return target
    return function if _runs_as_it_is(function) else functools.partial(_call, function)


def indexable(value: Any) -> Any:
    """NumPy's own scalars take no traced subscript, such as a mask."""
    is_scalar = issubclass(type(value), np.number | np.bool_) and active() is not None
    return dispatch.constant(np.asarray(value)) if is_scalar else value


@public
def _call(function: Any, /, *args: Any, **options: Any) -> Any:
    return call(function, args, options)


def _is_plumbing(function: Any) -> bool:
    return libraries.behaviour_of(function) is Behaviour.PLUMBING


def _runs_as_it_is(function: Any) -> bool:
    """Functions that this trace defined, and the methods of traced values."""
    if isinstance(function, Watched) or not callable(function):
        return not callable(function)
    inner = function.func if type(function) is functools.partial else function
    if isinstance(getattr(inner, "__self__", None), Traced | Number) or isinstance(inner, Traced):
        return True
    return current().is_own_function(inner) or (getattr(inner, "__module__", None) or "").startswith(__package__)


def call(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    if _runs_as_it_is(function):
        return function(*args, **options)
    if isinstance(function, Watched):
        subject = subject_of(function)
        is_instance = subject.step is not None or libraries.is_followed(type(subject.target))
        if subject.capture is active() and is_instance and not isinstance(subject.target, type):
            return attributes.call_special(function, "__call__", args, options)
        function = subject.target
    if type(function) is functools.partial:
        return call(function.func, [*function.args, *args], function.keywords | options)
    if type(function) is types.MethodType and _is_followed(target_of(function.__func__)):
        return call(function.__func__, [held(function.__self__), *args], options)
    if isinstance(function, Inlined):
        return _inlined(function, args, options)
    if libraries.is_followed(function):
        return _construct(function, args, options) if isinstance(function, type) else _run(function, args, options)
    if libraries.is_followed(type(function)):
        return attributes.call_special(held(function), "__call__", args, options)
    return _call_library(function, args, options)


def _inlined(function: Inlined, args: Sequence[Any], options: dict[str, Any]) -> Any:
    made = current().made
    count, result = len(made), function._inline(args, options)
    if function._is_transform:
        del made[count:]
    return result


def _is_followed(function: Any) -> bool:
    return isinstance(function, Inlined) or libraries.is_followed(function)


def _run(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    followed = current().scopes.followed(function)
    if followed.__code__ is function.__code__ and distribution.has_choice((args, options)):  # `is` would be wrong
        return distribution.on_cases(function, args, options)
    return followed(*args, **options)


def _construct(kind: type, args: Sequence[Any], options: dict[str, Any]) -> Any:
    watched = held(kind)
    if not isinstance(watched, Watched) or type(kind).__call__ is not type.__call__:
        return held(kind(*args, **options))
    new: Any = kind.__new__
    instance = held(new(kind) if new is object.__new__ else new(kind, *args, **options))
    if isinstance(target_of(instance), kind) and kind.__init__ is not object.__init__:  # type: ignore[misc]
        attributes.call_special(instance, "__init__", args, options)
    return instance


def _call_library(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    owner, package = getattr(function, "__self__", None), libraries.package_of(function)
    if distribution.has_choice((args, options)) and not reports.is_reporter(function):
        return distribution.on_cases(function, args, options)
    if isinstance(function, Hashable) and function in BUILTINS:
        return BUILTINS[function](*args, **options)
    if reports.is_reporter(function):
        return reports.begin(function)(*args, **options)
    if package == "tecomp":
        return _call_tecomp(function, args, options)
    if isinstance(owner, np.ndarray | np.generic):
        return dispatch.call_numpy(method(function.__name__), [owner, *args], options)
    if getattr(function, "__objclass__", None) is np.ndarray:
        return dispatch.call_numpy(method(function.__name__), args, options)
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType) and package == "builtins":
        return attributes.call_built_in(function, *args, **options)
    others = [subject_of(x) for x in (*args, *options.values()) if isinstance(x, Watched)]
    behaviour = libraries.behaviour_of(function)
    if behaviour is Behaviour.PLUMBING or isinstance(owner, Watched):
        if package == "dataclasses" and args:  # it asks an instance's type
            args = [outside.for_library(args[0]), *args[1:]]
        result = as_user(function, *args, **options)
        return held(result) if package == "dataclasses" else result
    if behaviour is Behaviour.EFFECT or any(x.is_opaque and libraries.is_stateful(x.target) for x in others):
        if owner is None or isinstance(owner, types.ModuleType):
            return draws.call_once(function, "__call__", args, options)
        return draws.call_once(owner, function.__name__, args, options)
    if behaviour is Behaviour.READING:
        return dispatch.call_in_python(function, args, options, has_effect=False)
    return dispatch.call_numpy(function, args, options)


def _call_tecomp(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`te` and `ops` work on tensors, with the meaning that they have anywhere. A kernel needs real arrays."""
    if not (inspect.isroutine(function) or isinstance(function, type) or hasattr(function, "_static_parameters")):
        return dispatch.call_in_python(function, args, options, has_effect=False)
    args, options = outside.for_library((list(args), options))
    fixed = FIXED_PARAMETERS.union(getattr(function, "_static_parameters", ()))
    names = _parameter_names(function)

    def argument(name: str, value: Any) -> Any:
        if name in fixed:
            return operands.fixed(value)
        return map_leaves(lambda leaf: dispatch.untraced(outside.foreign_array(leaf)), value)

    positional = [argument(names[at] if at < len(names) else "", value) for at, value in enumerate(args)]
    result = function(*positional, **{name: argument(name, value) for name, value in options.items()})
    return result if scope.in_formula() else map_leaves(_from_tecomp, result)


def _parameter_names(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values() if not isinstance(function, type) else ()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _from_tecomp(leaf: Any) -> Any:
    if isinstance(leaf, Tensor) and not isinstance(leaf, Array):
        return dispatch.traced(leaf, is_scalar=not leaf.ndim)
    return dispatch.constant(leaf)
