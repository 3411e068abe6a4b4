"""Attributes and special methods of watched objects, found as Python finds them."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import types
from collections.abc import Sequence
from typing import Any

from tecomp.frontends.python import containers, dispatch, draws, libraries, outside, reports
from tecomp.frontends.python.bytecode import is_tallying
from tecomp.frontends.python.capture import Inlined, Traced, as_user, current
from tecomp.frontends.python.libraries import Behaviour
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.outside import adopt, held
from tecomp.frontends.python.places import Key, Store
from tecomp.frontends.python.steps import Step, lacks
from tecomp.frontends.python.watched import Mode, Subject, Watched, subject_of, target_of, watch

_ABSENT = object()
_CODE = (type, types.ModuleType, types.FunctionType)
_BUILT_IN = (types.MethodDescriptorType, types.WrapperDescriptorType)


def plain_type(value: Any) -> type:
    """The type that the plain function would see."""
    if isinstance(value, Traced):
        return value.plain_type
    return value.kind if isinstance(value, Number) else type(target_of(value))


def _is_local(subject: Subject) -> bool:
    return subject.step is None and not isinstance(subject.target, _CODE)


def _is_librarys(subject: Subject) -> bool:
    """A library's module, class or function, or one of ours."""
    target = subject.target
    return subject.step is None and not libraries.is_followed(target if isinstance(target, _CODE) else type(target))


def _lookup(classes: Sequence[type], name: str) -> tuple[type | None, Any]:
    """The first of the classes that defines `name`, and what it defines. Those before it must not come to."""
    for kind in classes:
        if name in vars(kind):
            return kind, vars(kind)[name]
        if libraries.is_followed(kind) and not name.startswith("__"):
            current().require_once((id(kind), name), Step(lacks, vars(kind), name))
    return None, _ABSENT


def _key(target: Any, name: str) -> Key:
    """An attribute and the entry of `__dict__` that holds it are one place."""
    storage = getattr(target, "__dict__", None) if type(target).__dictoffset__ else None
    return id(storage if type(storage) is dict else target), name


def get(owner: Watched, name: str) -> Any:
    subject = subject_of(owner)
    target = subject.target
    if name == "__signature__":
        return inspect.signature(target)
    if subject.is_opaque:
        return _of_opaque(owner, name)
    if _is_librarys(subject):
        return _of_library(target, name)
    classes = target.__mro__ if isinstance(target, type) else type(target).__mro__
    kind, member = _lookup(classes, name)
    is_metadata = name.startswith("__") and name.endswith("__") and name != "__dict__"
    if is_metadata and (not callable(member) or name == "__new__"):
        return getattr(target, name)
    try:
        return _found(owner, name, kind, member)
    except AttributeError:
        if isinstance(target, type) or _lookup(classes, "__getattr__")[0] is None:
            raise
    return call_special(owner, "__getattr__", [name], {})


def _found(owner: Watched, name: str, kind: type | None, member: Any) -> Any:
    subject, capture = subject_of(owner), current()
    target, key = subject.target, _key(subject.target, name)
    if isinstance(target, types.ModuleType):
        capture.scopes.flush()
    is_class = isinstance(target, type)
    storage = {} if is_class or not type(target).__dictoffset__ else vars(target)
    in_slot = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType) or (
        isinstance(target, tuple) and name in getattr(target, "_fields", ())
    )
    if key in capture.places.stores or (
        not is_class and (in_slot or (name in storage and not isinstance(member, property)))
    ):
        return _own(subject, name)
    if (
        not is_class
        and not _is_local(subject)
        and type(target).__dictoffset__
        and not name.startswith("__")
        and not isinstance(member, property)
    ):
        capture.require_once((key, "unset"), Step(lacks, Step(getattr, subject.step or target, "__dict__"), name))
    if kind is None:
        for base in target.__mro__ if is_class else type(target).__mro__:
            if (id(base), name) in capture.places.stores:
                return capture.places.stores[id(base), name].value
        if is_class and hasattr(type(target), name):
            return getattr(target, name)
        raise AttributeError(f"{type(target).__name__!r} object has no attribute {name!r}")
    return bound(owner, kind, name)


def _own(subject: Subject, name: str) -> Any:
    target, places = subject.target, current().places
    if _is_local(subject):
        return object.__getattribute__(target, name)
    key = _key(target, name)
    places.note_use(key, is_tallying())
    if key not in places.stores and not hasattr(target, name):  # a slot that is not set
        current().fix(Step(hasattr, subject.step or target, name))
    return places.read(key, Step(getattr, subject.step or target, name), f"{subject.label}.{name}", subject.mode)


def bound(owner: Watched, kind: type, name: str) -> Any:
    """What `kind` defines under `name`, for an instance or for a subclass."""
    subject, member = subject_of(owner), vars(kind)[name]
    target, is_class = subject.target, isinstance(subject.target, type)
    if isinstance(member, property) and not is_class:
        return current().python.call(_member(kind, name, member.fget, "fget"), [owner], {})
    if isinstance(member, functools.cached_property) and not is_class:
        value = current().python.call(_member(kind, name, member.func, "func"), [owner], {})
        set_own(owner, name, value)
        return value
    if isinstance(member, classmethod):
        return types.MethodType(
            _member(kind, name, member.__func__, "__func__"), held(target if is_class else type(target))
        )
    if isinstance(member, staticmethod):
        return _member(kind, name, member.__func__, "__func__")
    if isinstance(member, types.FunctionType | Inlined):
        function = _member(kind, name, member)
        return function if is_class else types.MethodType(function, owner)
    if isinstance(member, _BUILT_IN):
        return watch(member, None, name) if is_class else functools.partial(call_built_in, member, owner)
    if hasattr(type(member), "__get__"):  # any other descriptor
        if libraries.is_followed(type(member)):
            return _member(kind, name, member).__get__(
                None if is_class else owner, held(target if is_class else type(target))
            )
        return member.__get__(None, target) if is_class else member.__get__(owner, type(target))
    return _member(kind, name, member)


def _member(kind: type, name: str, value: Any, part: str = "") -> Any:
    if not libraries.is_followed(kind):
        return value
    step, places = Step(operator.getitem, vars(kind), name), current().places
    if part:
        return places.read((id(kind), (name, part)), Step(getattr, step, part), f"{kind.__qualname__}.{name}")
    places.note_use((id(kind), name), is_tallying())
    return places.read((id(kind), name), step, f"{kind.__qualname__}.{name}")


def call_built_in(member: Any, owner: Any, /, *args: Any, **options: Any) -> Any:
    """A method that a watched object has from `object`, `dict` or another class that is written in C."""
    name = member.__name__
    if not isinstance(owner, Watched):
        return as_user(member, owner, *args, **options)
    subject = subject_of(owner)
    if name == "__setattr__":
        return _assign(owner, *args)
    if name == "__getattribute__":
        return _found(owner, args[0], *_lookup(type(subject.target).__mro__, args[0]))
    if member.__objclass__ is object and name in ("__eq__", "__ne__", "__hash__"):
        current().compares_identity = True
        return member(subject.target, *map(target_of, args))
    if subject.step is not None and issubclass(member.__objclass__, (tuple, *outside.CONTAINERS)):
        return containers.call_method(owner, name, args, options)
    if not _is_local(subject) and name not in ("__init__", "__init_subclass__") and not reports.is_reporting():
        current().cannot_repeat(f"it calls {name} of {subject.label}")
    return member(subject.target, *args, **options)


def _assign(owner: Watched, name: str, value: Any) -> None:
    target = target_of(owner)
    kind, member = _lookup(type(target).__mro__, name)
    if isinstance(member, property) and member.fset and kind:
        current().python.call(_member(kind, name, member.fset, "fset"), [owner, value], {})
    elif kind and libraries.is_followed(type(member)) and hasattr(member, "__set__"):
        _member(kind, name, member).__set__(owner, value)
    else:
        set_own(owner, name, value)


def set_own(owner: Watched, name: str, value: Any) -> None:
    subject = subject_of(owner)
    target = subject.target
    write = setattr if isinstance(target, _CODE) else object.__setattr__
    if _is_local(subject):
        write(target, name, value)
    else:
        current().scopes.flush()
        current().places.write(_key(target, name), Store(write, subject.step or target, name, value))


def _of_library(target: Any, name: str) -> Any:
    value = getattr(target, name)
    if name.startswith("_") and not callable(value):
        return value
    if isinstance(value, type | types.ModuleType):
        return held(value)
    if callable(value) or (libraries.package_of(value) == "numpy" and type(value).__module__.startswith("numpy.lib")):
        return watch(value, None, name)
    if libraries.package_of(target) == "tecomp" or libraries.behaviour_of(target) is Behaviour.CONSTANT:
        return value
    return current().places.read((id(target), name), Step(getattr, target, name), name)


def _of_opaque(owner: Watched, name: str) -> Any:
    subject = subject_of(owner)
    if name.startswith("__array"):  # NumPy would read its memory with no guard
        raise AttributeError(name)
    if inspect.isroutine(getattr(subject.target, name)):
        return functools.partial(_call_opaque, owner, name)
    return adopt(Step(getattr, subject.step, name), f"{subject.label}.{name}", Mode.CAPTURED)


def _call_opaque(owner: Watched, name: str, /, *args: Any, **options: Any) -> Any:
    subject = subject_of(owner)
    assert subject.step is not None
    others = [subject_of(x) for x in (*args, *options.values()) if isinstance(x, Watched)]
    changes = name in ("__setattr__", "__setitem__", "__delitem__") or libraries.is_draw(name)
    if changes or any(each.is_opaque and libraries.is_stateful(each.target) for each in (subject, *others)):
        return draws.call_once(subject.step, name, args, options)
    return dispatch.call_in_python(Step(getattr, subject.step, name), args, options, has_effect=False)


def call_special(owner: Watched, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    subject = subject_of(owner)
    target = subject.target
    if name in ("__copy__", "__deepcopy__") and _lookup(type(target).__mro__, name)[0] is None:
        return _copied(owner, *args)
    if subject.is_opaque:
        return _special_of_opaque(owner, name, args, options)
    if name == "__call__" and (isinstance(target, _CODE) or _is_librarys(subject)):
        return current().python.call(owner, args, options)
    if name == "__instancecheck__":
        return issubclass(plain_type(args[0]), target) or isinstance(target_of(args[0]), target)
    if _is_librarys(subject) or isinstance(target, _CODE):
        if name == "__setattr__":
            return set_own(owner, *args)
        if name == "__getitem__" and not isinstance(target, type):  # as in `np.mgrid[...]`
            return dispatch.call_numpy(target.__getitem__, args, options)
        return getattr(type(target), name)(target, *map(target_of, args), **options)
    kind, _ = _lookup(type(target).__mro__, name)
    assert kind is not None
    return current().python.call(bound(owner, kind, name), args, options)


def _special_of_opaque(owner: Watched, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    function = getattr(operator, name, None) or getattr(operator, name.replace("__r", "__", 1), None)
    if function and outside.is_foreign_array(owner) and any(isinstance(x, Traced) for x in args):
        return dispatch.call_numpy(function, [owner, *args] if hasattr(operator, name) else [*args, owner], {})
    if name in ("__len__", "__bool__", "__int__", "__float__", "__index__", "__hash__", "__str__", "__repr__"):
        return current().fix(Step(operator.methodcaller(name), subject_of(owner).step))
    if name == "__iter__" and not libraries.is_stateful(target_of(owner)):
        return iter(adopt(Step(tuple, subject_of(owner).step), subject_of(owner).label, Mode.CAPTURED))
    if name == "__iter__" and hasattr(target_of(owner), "__next__"):
        return owner
    return _call_opaque(owner, name, *args, **options)


def _copied(owner: Watched, *memo: Any) -> Any:
    """`copy.copy`, or with a `memo`, `copy.deepcopy`."""
    subject = subject_of(owner)
    target = subject.target
    if subject.is_opaque:
        return draws.call_once(copy.deepcopy if memo else copy.copy, "__call__", [owner], {})
    if isinstance(target, _CODE) or _is_librarys(subject):
        return owner
    if type(target) in outside.CONTAINERS:
        return copy.deepcopy(owner.copy(), *memo) if memo else owner.copy()
    twin = object.__new__(type(target))
    for name in outside.attribute_names(owner):
        value = getattr(owner, name)
        object.__setattr__(twin, name, copy.deepcopy(value, *memo) if memo else value)
    return held(twin)


class Super:
    """`super(kind, owner)`."""

    def __init__(self, kind: type, owner: Watched) -> None:
        self.__found = kind, owner

    def __getattribute__(self, name: str) -> Any:
        kind, owner = object.__getattribute__(self, "_Super__found")
        target = target_of(owner)
        classes = (target if isinstance(target, type) else type(target)).__mro__
        base, _ = _lookup(classes[classes.index(kind) + 1 :], name)
        if base is None:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return bound(owner, base, name)
