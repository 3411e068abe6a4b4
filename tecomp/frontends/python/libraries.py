"""Which code is followed while tracing, and how the libraries that are not followed behave."""

from __future__ import annotations

import collections.abc
import enum
import functools
import os
import sys
import threading
import types
from typing import Any

import numpy as np


class Behaviour(enum.Enum):
    CONSTANT = enum.auto()  # the same arguments give the same result
    PLUMBING = enum.auto()  # it passes traced values on untouched, or only reports: it runs as it is, while tracing
    READING = enum.auto()  # it reads state and changes none, so it runs again at each call
    EFFECT = enum.auto()  # it must run exactly once a call


def _rows(behaviour: Behaviour, names: str) -> dict[str, Behaviour]:
    return dict.fromkeys(names.split(), behaviour)


# By module, package or function; the longest name counts. A library that is not listed may have effects.
_BEHAVIOURS = {
    **_rows(Behaviour.CONSTANT, "numpy scipy ml_dtypes sympy mpmath math cmath fractions decimal numbers statistics"),
    **_rows(Behaviour.CONSTANT, "re string textwrap json struct ast"),
    **_rows(Behaviour.PLUMBING, "builtins itertools functools operator collections contextlib copy dataclasses abc"),
    **_rows(Behaviour.PLUMBING, "heapq bisect weakref threading thread logging warnings pprint traceback pdb tqdm"),
    **_rows(Behaviour.PLUMBING, "pytest unittest IPython matplotlib sys enum inspect typing types"),
    **_rows(Behaviour.READING, "os posix posixpath genericpath pathlib platform torch pandas jax jaxlib numba dask"),
    **_rows(Behaviour.READING, "numpy.load numpy.loadtxt numpy.genfromtxt numpy.fromfile numpy.memmap scipy.io"),
    **_rows(Behaviour.EFFECT, "numpy.random scipy.sparse.random scipy.stats.qmc posix.urandom builtins.input"),
    **_rows(Behaviour.EFFECT, "numpy.save numpy.savez numpy.savetxt"),
}
_DRAWS = ("rvs", "sample", "resample", "normal", "bernoulli", "multinomial", "poisson", "dropout")
_PACKAGES = frozenset(["tecomp", *[name.partition(".")[0] for name in _BEHAVIOURS]]) | sys.stdlib_module_names
_STANDARD_FOLDER = os.path.dirname(os.__file__)


def module_of(thing: Any) -> str:
    """Of a module, a class, a function or a method. For any other object, that of its class."""
    if isinstance(thing, types.ModuleType):
        return str(thing.__name__)
    if isinstance(thing, types.FunctionType):
        return str(thing.__globals__.get("__name__") or "")
    if isinstance(thing, types.MethodType):
        return module_of(thing.__func__ if type(thing.__func__) is types.FunctionType else thing.__self__)
    if isinstance(thing, types.BuiltinMethodType | types.MethodWrapperType) and thing.__self__ is not None:
        return module_of(thing.__self__)
    if isinstance(thing, types.MethodDescriptorType | types.WrapperDescriptorType):
        return module_of(thing.__objclass__)
    named = isinstance(thing, type | types.BuiltinFunctionType) or type(thing).__name__ == "cython_function_or_method"
    return str((thing if named else type(thing)).__module__ or "")


def package_of(thing: Any) -> str:
    return module_of(thing).partition(".")[0].lstrip("_")


@functools.cache
def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's own file may have such a name
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_FOLDER)
    return package.lstrip("_") in _PACKAGES


def is_followed(thing: Any) -> bool:
    """Whether a function, class or module is Python code of the user's, whose reads are guarded one by one.

    A library's wrapper of such a function is followed too.
    """
    if isinstance(thing, types.FunctionType):
        wrapped = getattr(thing, "__wrapped__", None)
        return not _is_library(module_of(thing)) or (package_of(thing) != "tecomp" and is_followed(wrapped))
    if isinstance(thing, type):
        return bool(thing.__flags__ & _MUTABLE_CLASS == _HEAP_TYPE) and not _is_library(module_of(thing))
    return isinstance(thing, types.ModuleType) and not _is_library(thing.__name__)


_HEAP_TYPE = 1 << 9
_MUTABLE_CLASS = _HEAP_TYPE | 1 << 8  # with the flag for immutable ones clear, as `class` makes them


def behaviour_of(function: Any) -> Behaviour:
    name, module = getattr(function, "__name__", ""), module_of(function).lstrip("_")
    if isinstance(function, types.FunctionType):
        module = (function.__module__ or module).lstrip("_")
    if package_of(function) in ("scipy", "torch", "pandas") and is_draw(name):
        return Behaviour.EFFECT
    parts = [*module.split("."), name]
    names = [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
    return next((_BEHAVIOURS[each] for each in names if each in _BEHAVIOURS), Behaviour.EFFECT)


def is_draw(name: str) -> bool:
    return name in _DRAWS or name.startswith("rand")


def is_tool(instance: Any) -> bool:
    """Whether it is a logger, a lock or the like, which holds nothing that a result could depend on."""
    holds_values = package_of(instance) in ("builtins", "functools", "collections", "itertools", "weakref", "types")
    return (
        not holds_values
        and not isinstance(instance, threading.local)
        and behaviour_of(type(instance)) is Behaviour.PLUMBING
    )


def is_stateful(instance: Any) -> bool:
    """Whether using a library's object may change it, as with a random generator, an iterator or a file."""
    if isinstance(instance, collections.abc.Iterator):
        return True
    readable = (collections.abc.Mapping, collections.abc.Sequence, collections.abc.Set, np.ndarray)
    if isinstance(instance, readable) or package_of(instance) == "tecomp":
        return False
    return behaviour_of(type(instance)) is Behaviour.EFFECT


def name_of(function: Any) -> str:
    """For messages: `np.linalg.inv`, `the method sort`."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", type(function).__name__)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return f"np.{name}" if owner is None else f"np.{owner.__name__}.{name}"
    module = getattr(function, "__module__", None) or ""
    if module == "numpy.ndarray":
        return f"the method {name}"
    return f"{module.replace('numpy', 'np', 1)}.{name}" if module.startswith("numpy") else str(name)
