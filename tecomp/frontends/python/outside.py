"""Values that come from outside the function. Each becomes an input, a guarded constant, or a watched object."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import operator
import types
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tecomp.errors import ArgumentError
from tecomp.frontends.python import aliasing, inputs, libraries, numbers, writes
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import current, suspended
from tecomp.frontends.python.libraries import Behaviour
from tecomp.frontends.python.memory import fresh
from tecomp.frontends.python.steps import Step, has_type, identical, within
from tecomp.frontends.python.trees import assemble, map_leaves
from tecomp.frontends.python.watched import Mode, Watched, subject_of, target_of, watch
from tecomp.lang.expr import Symbolic, describe
from tecomp.ops.operands import is_array, view_array

CONTAINERS = (list, dict, set, collections.deque)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum), type(np.random.default_rng))
_NEVER_CHANGE = (str, bytes, enum.Enum, np.dtype, np.finfo, np.iinfo, types.CodeType, type(None), type(Ellipsis))


def adopt(step: Step, label: str, mode: Mode) -> Any:
    """What the function sees of the value that `step` gives. `label` says where it lies, as in `self.w[0]`."""
    with suspended():
        value = step.value
    if isinstance(value, Array | numbers.Number) or current().is_own_function(value):
        return value
    if isinstance(value, Watched) and subject_of(value).capture is current():
        return value
    value = target_of(value)
    kind = type(value)
    if kind in (int, float, complex) or (isinstance(value, np.generic) and inputs.is_supported(value.dtype)):
        return _number(step, label, mode)
    if isinstance(value, np.ndarray) or (mode is Mode.ARGUMENT and is_array(value)):
        return _array(step, label, mode)
    if isinstance(value, tuple) and not has_methods(kind):
        return _tuple(step, label, mode)
    if isinstance(value, types.MethodType | types.BuiltinMethodType | functools.partial) and not _is_function(value):
        return _bound(step, label)
    if isinstance(value, type | types.ModuleType | Symbolic) or _is_function(value) or _is_ours(value):
        current().require(Step(operator.is_, step, value))
        return held(value, label)
    if value is None and step.drawn:
        return None
    if _is_value(value):
        return current().fix(step)
    return _object(step, label, mode)


def _is_function(value: Any) -> bool:
    owner = getattr(value, "__self__", None) if isinstance(value, _FUNCTIONS) else False
    return isinstance(owner, types.ModuleType | None)


def is_code(value: Any) -> bool:
    """Whether it is a class, a module or a function, and not an instance of the user's."""
    return isinstance(value, type) or not libraries.is_followed(type(value))


def _is_ours(value: Any) -> bool:
    """A jit function, an op, a kernel or a schedule."""
    return libraries.package_of(value) == "tecomp" and not is_array(value)


def _is_value(value: Any) -> bool:
    """Whether it never changes, and equal ones act alike."""
    kind: Any = type(value)
    if isinstance(value, (*_NEVER_CHANGE, int, float, slice)) or kind is object:
        return True
    if libraries.is_followed(kind) or not isinstance(value, Hashable) or is_array(value):
        return False
    return kind.__hash__ is not object.__hash__ or libraries.is_tool(value)


def has_methods(kind: type) -> bool:
    """Whether the user gave a tuple's subclass behaviour of its own."""
    members = [(name, x) for base in kind.__mro__ if libraries.is_followed(base) for name, x in vars(base).items()]
    return any(isinstance(x, property) or (libraries.is_followed(x) and name != "__new__") for name, x in members)


def _typed(step: Step, kind: type) -> None:
    """A warm call has chosen its attempts by the types of its arguments. A draw is taken to keep its type."""
    capture = current()
    if step in capture.parameters:
        capture.kernel_guards.append(Step(has_type, step, kind))
    elif not step.drawn:
        capture.require(Step(has_type, step, kind))


def _number(step: Step, label: str, mode: Mode) -> Any:
    capture, value = current(), step.value
    if mode is Mode.CAPTURED and not identical(capture.history.numbers.setdefault(label, value), value):
        capture.history.changing.add(label)
    if (
        mode is Mode.STATIC
        or capture.options.joins
        or (mode is Mode.CAPTURED and label not in capture.history.changing)
    ):
        return capture.fix(step)
    _typed(step, type(value))
    if isinstance(value, np.generic):
        tensor = inputs.new_scalar(Step(np.asarray, step), label)
        return Array(fresh(tensor, step), is_scalar=True, on_host=True)
    if type(value) is int and not step.drawn:
        if mode is Mode.ARGUMENT and not numbers.LEAST <= value <= numbers.GREATEST:
            raise ArgumentError(f"{label} is a Python integer of more than 64 bits; pass a float or an np.uint64")
        if numbers.LEAST <= value <= numbers.GREATEST:
            capture.kernel_guards.append(Step(within, step, numbers.LEAST, numbers.GREATEST))
    number = numbers.from_step(step, label)
    if mode is Mode.ARGUMENT:
        capture.arguments |= number.node.free
    return number


def _array(step: Step, label: str, mode: Mode) -> Any:
    capture, value = current(), step.value
    array = view_array(value) if mode is Mode.ARGUMENT else value
    if not inputs.acts_as_ndarray(type(array)) or not inputs.is_supported(array.dtype):
        if mode is not Mode.ARGUMENT:
            return _object(step, label, mode)
        if not inputs.is_supported(array.dtype):
            raise ArgumentError(f"{label} has dtype {array.dtype}, but tecomp has only {inputs.SUPPORTED}")
        raise ArgumentError(
            f"{label} is a {type(value).__name__}, whose operators differ from an array's; pass np.asarray({label})"
        )
    if id(value) in capture.array_objects:
        known, first = capture.array_objects[id(value)]
        if capture.options.unifies:
            capture.require(Step(operator.is_, step, first))
            return known
        capture.repeats_an_array = True
    symbolic = mode in (Mode.ARGUMENT, Mode.SIZED_RESULT)
    view = inputs.new_input(step, label, symbolic=symbolic, data=mode is Mode.ARGUMENT)
    result = Array(view)
    written = [other for other in capture.inputs if other.root_memory.is_checked]
    if written and any(other in written for other in aliasing.overlapping(view)):
        writes.join_overlapping(view)
    capture.array_objects.setdefault(id(value), (result, step))
    return result


def _tuple(step: Step, label: str, mode: Mode) -> Any:
    value = step.value
    if not isinstance(value, tuple) or (mode in (Mode.STATIC, Mode.CAPTURED) and _is_constant(value, label, mode)):
        return current().fix(step)
    _typed(step, type(value))
    if not step.drawn:
        current().require(Step(operator.eq, Step(len, step), len(value)))
    names = getattr(value, "_fields", None)
    labels = [f"{label}.{names[at]}" if names else f"{label}[{at}]" for at in range(len(value))]
    items = [adopt(Step(operator.getitem, step, at), name, mode) for at, name in enumerate(labels)]
    return assemble(type(value), None, *items)


def _is_constant(value: tuple[Any, ...], label: str, mode: Mode) -> bool:
    """Whether one guard will do for the whole tuple."""
    if not all(type(item) in (int, float, bool, str, type(None)) for item in value):
        return False
    if mode is Mode.STATIC:
        return True
    numbers_seen = current().history.numbers
    if identical(first := numbers_seen.setdefault(label, value), value):
        return True
    if isinstance(first, tuple):
        numbers_seen.update({f"{label}[{at}]": item for at, item in enumerate(first)})
    return False


def _bound(step: Step, label: str) -> Any:
    """A method or a partial function, from its parts."""
    value = step.value
    _typed(step, type(value))

    def part(name: str) -> Any:
        return adopt(Step(getattr, step, name), f"{label}.{name}", Mode.CAPTURED)

    if isinstance(value, functools.partial):
        return functools.partial(part("func"), *part("args"), **part("keywords"))
    if isinstance(value, types.MethodType) and libraries.is_followed(value.__func__):
        return types.MethodType(part("__func__"), part("__self__"))
    if isinstance(value, types.MethodType) and _is_ours(value.__func__) and not isinstance(value.__func__, _FUNCTIONS):
        return types.MethodType(part("__func__"), part("__self__"))
    if getattr(value.__self__, value.__name__, None) != value:  # it was bound under another name
        return _object(step, label, Mode.CAPTURED)
    return getattr(part("__self__"), value.__name__ if step.drawn else part("__name__"))


def _object(step: Step, label: str, mode: Mode) -> Any:
    capture, value = current(), target_of(step.value)
    kind = type(value)
    is_data = isinstance(value, (*CONTAINERS, tuple)) or dataclasses.is_dataclass(value)
    is_opaque = not (is_data or libraries.is_followed(kind) or isinstance(value, types.SimpleNamespace))
    if mode is Mode.ARGUMENT and is_opaque and not isinstance(value, np.random.Generator | np.random.RandomState):
        hint = (
            "pass its .to_numpy()"
            if libraries.package_of(value) == "pandas"
            else f"to use it as it is, name it in static={label!r}"
        )
        raise ArgumentError(f"{label} holds {describe(value)}, which is neither an array nor a number; {hint}")
    _typed(step, kind)
    if id(value) in capture.watched:
        first = subject_of(capture.watched[id(value)])
        capture.require(Step(operator.is_, step, first.step or first.target))
    elif step.drawn and not is_opaque:
        capture.cannot_repeat(f"{label} gives a new {kind.__name__} at each call")
    inner = mode if is_data and mode is not Mode.STATIC else Mode.RESULT if step.drawn else Mode.CAPTURED
    return watch(value, step, label, inner, is_opaque)


def held(value: Any, label: str = "") -> Any:
    """What the function sees of an object that needs no guard: it made it, or one has been added."""
    kind = type(value)
    if isinstance(value, Watched | Symbolic) or current().is_own_function(value):
        return value
    if isinstance(value, type):
        return value if _stays_real(value) else watch(value, None, label or value.__name__)
    if isinstance(value, types.ModuleType) or _is_function(value) or (_is_ours(value) and callable(value)):
        return watch(value, None, label)
    if libraries.is_followed(kind) and not _stays_real(kind):
        return watch(value, None, label or kind.__name__)
    return value


def _stays_real(kind: type) -> bool:
    """Classes that Python or NumPy must recognize, and whose instances cannot hide state."""
    if issubclass(kind, BaseException | enum.Enum | np.generic | np.dtype | np.ndarray | Symbolic):
        return True
    if libraries.is_followed(kind):
        return issubclass(kind, tuple) and not has_methods(kind)
    watched = kind in (type, super, object, range) or libraries.behaviour_of(kind) in (
        Behaviour.EFFECT,
        Behaviour.READING,
    )
    return not watched


def attribute_names(instance: Watched) -> tuple[str, ...]:
    """Those that an object of the user's has set."""
    target = target_of(instance)
    slots = [
        name
        for kind in type(target).__mro__
        for name, x in vars(kind).items()
        if isinstance(x, types.MemberDescriptorType)
    ]
    names = instance.__dict__ if type(target).__dictoffset__ else ()
    return (*[name for name in slots if hasattr(target, name)], *names)


def mirrored(tree: Any) -> Any:
    """`tree` with plain containers in place of watched ones. All that they hold is read."""
    return map_leaves(opened, tree)


def opened(leaf: Any) -> Any:
    if not isinstance(leaf, Watched) or isinstance(target := subject_of(leaf).target, type):
        return leaf
    if isinstance(target, dict):
        return assemble(type(target), tuple(leaf), *[mirrored(x) for x in leaf.values()])
    if isinstance(target, list | tuple):
        return assemble(type(target), None, *map(mirrored, leaf))
    if dataclasses.is_dataclass(target):
        names = attribute_names(leaf)
        return assemble(type(target), names, *[mirrored(getattr(leaf, name)) for name in names])
    return type(target)(leaf) if type(target) in CONTAINERS else leaf


def for_library(tree: Any) -> Any:
    """As `mirrored`, and with classes, modules and the libraries' own functions as they are."""

    def real(leaf: Any) -> Any:
        if not isinstance(leaf, Watched) or subject_of(leaf).step is not None:
            return leaf
        target = subject_of(leaf).target
        return target if is_code(target) and not (_is_function(target) and libraries.is_followed(target)) else leaf

    return map_leaves(real, mirrored(tree))


def is_foreign_array(leaf: Any) -> bool:
    return isinstance(leaf, Watched) and is_array(target_of(leaf)) and not isinstance(target_of(leaf), np.ndarray)


def foreign_array(leaf: Any) -> Any:
    """Another library's captured array, as an input."""
    if not is_foreign_array(leaf):
        return leaf
    subject = subject_of(leaf)
    assert subject.step is not None
    return Array(inputs.new_input(subject.step, subject.label, symbolic=False, data=False))


def describe_first(leaves: Sequence[Any]) -> str:
    subject = next(subject_of(leaf) for leaf in leaves if isinstance(leaf, Watched))
    hint = " (use its .to_numpy())" if libraries.package_of(subject.target) == "pandas" else ""
    return f"{subject.label}, a {type(subject.target).__name__}{hint}"
