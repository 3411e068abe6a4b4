"""What an op takes and gives: its inputs, outputs, dtypes and attributes."""

from __future__ import annotations

import inspect
import itertools
import keyword
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tecomp.errors import ArgumentError, DefinitionError
from tecomp.ir import dtypes
from tecomp.lang.expr import Expr, describe

# The values that may stand for an attribute of each type. None may stand for none of them.
_ACCEPTED: dict[type, Any] = {
    bool: bool | np.bool_, int: numbers.Integral, float: numbers.Real, tuple: tuple | list, list: tuple | list,
}  # fmt: skip


class Slot(NamedTuple):
    """An input or an output."""

    name: str
    type: str  # a dtype, or a key of the signature's `types`

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    types: Mapping[str, tuple[str, ...]]
    attrs: Mapping[str, Any]  # a default, or the Python type of a required attribute

    def __str__(self) -> str:
        attrs = [f"{name}: {x.__name__}" if isinstance(x, type) else f"{name}={x!r}" for name, x in self.attrs.items()]
        return f"{self.name}({', '.join([*map(str, self.inputs), *attrs])}) -> {', '.join(map(str, self.outputs))}"

    def parameters(self) -> inspect.Signature:
        kind = inspect.Parameter
        inputs = [kind(slot.name, kind.POSITIONAL_OR_KEYWORD) for slot in self.inputs]
        attrs = [
            kind(name, kind.KEYWORD_ONLY, default=kind.empty if isinstance(default, type) else default)
            for name, default in self.attrs.items()
        ]
        return inspect.Signature([*inputs, *attrs])

    def choices(self) -> Iterator[dict[str, str]]:
        """Every way to give a dtype to each type of the inputs."""
        names = [name for name in self.types if any(slot.type == name for slot in self.inputs)]
        for combination in itertools.product(*[self.types[name] for name in names]):
            yield dict(zip(names, combination, strict=True))

    def allowed(self, slot: Slot, chosen: Mapping[str, str]) -> tuple[str, ...]:
        """The dtypes that `slot` may have, once some types are `chosen`."""
        return (chosen[slot.type],) if slot.type in chosen else self.types.get(slot.type, (slot.type,))

    def choose(self, slot: Slot, dtype: str, chosen: dict[str, str], error: type[Exception] = ArgumentError) -> None:
        """Check that `slot` may have `dtype`, and add what follows to `chosen`."""
        if dtype not in (allowed := self.allowed(slot, chosen)):
            reason = f", which {slot.type} already is" if slot.type in chosen else ""
            raise error(f"{self}: {slot.name} is {dtype}, but must be {' or '.join(allowed)}{reason}")
        if slot.type in self.types:
            chosen[slot.type] = dtype

    def complete(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The value of every attribute."""
        for name in attrs:
            if name not in self.attrs:
                raise ArgumentError(f"{self} has no attribute {name}")
        values = {}
        for name, default in self.attrs.items():
            if name in attrs:
                values[name] = self._attribute(name, attrs[name])
            elif isinstance(default, type):
                raise ArgumentError(f"{self} needs a value for the attribute {name}")
            else:
                values[name] = default
        return values

    def _attribute(self, name: str, value: Any) -> Any:
        default = self.attrs[name]
        kind = default if isinstance(default, type) else object if default is None else type(default)
        if isinstance(value, Expr) and dtypes.kind(value.dtype) in {int: "iu", float: "iuf"}.get(kind, ""):
            return value
        if not isinstance(value, _ACCEPTED.get(kind, kind)) or (isinstance(value, bool) and kind in (int, float)):
            raise ArgumentError(f"{self}: {name} must be of type {kind.__name__}, but got {describe(value)}")
        return kind(value) if kind in _ACCEPTED else value


def dtype_list(choices: Any, role: str) -> tuple[str, ...]:
    """One dtype, or a list of them."""
    listed = choices if isinstance(choices, tuple | list | set | frozenset) else [choices]
    if not listed or any(choice is None for choice in listed):
        raise DefinitionError(f"{role} must be one or more dtypes, but got {describe(choices)}")
    names = dict.fromkeys(map(dtypes.canonical, listed))
    return tuple(sorted(names) if isinstance(choices, set | frozenset) else names)


def _identifier(name: Any, role: str) -> str:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise DefinitionError(f"{role} must be a Python identifier, but got {describe(name)}")
    return name


def _mapping(items: Any, role: str) -> dict[str, Any]:
    if not isinstance(items, Mapping | None):
        raise DefinitionError(f"{role} must be a dict, but got {describe(items)}")
    return {_identifier(name, f"a key of {role}"): value for name, value in (items or {}).items()}


def _slots(specs: Any, types: Mapping[str, Any], role: str) -> tuple[Slot, ...]:
    if not isinstance(specs, tuple | list):
        raise DefinitionError(f'{role} must be a list such as ["a: T", "b: int32"], but got {describe(specs)}')
    slots = []
    for spec in specs:
        if not isinstance(spec, str) or spec.count(":") != 1:
            raise DefinitionError(f'each of {role} must be written "name: type", but got {describe(spec)}')
        name, kind = map(str.strip, spec.split(":"))
        if kind not in types and kind not in dtypes.ALL:
            raise DefinitionError(f"in {role}, {kind!r} is neither a dtype nor a key of types, which has {list(types)}")
        slots.append(Slot(_identifier(name, f"a name in {role}"), kind))
    return tuple(slots)


def _refuse_repeats(names: Sequence[str], role: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise DefinitionError(f"{role} use the name {name} twice")


def parse_signature(name: Any, inputs: Any, outputs: Any, types: Any = None, attrs: Any = None) -> Signature:
    """From the arguments of `register_op`."""
    name = _identifier(name, "the name of an op")
    choices = {key: dtype_list(x, f"{key} in {name}") for key, x in _mapping(types, f"the types of {name}").items()}
    signature = Signature(
        name,
        _slots(inputs, choices, f"the inputs of {name}"),
        _slots(outputs, choices, f"the outputs of {name}"),
        choices,
        _mapping(attrs, f"the attrs of {name}"),
    )
    if not signature.outputs:
        raise DefinitionError(f"{name} must have an output")
    for key in choices:
        if key in (*dtypes.ALL, "device"):
            raise DefinitionError(f"a type of {name} cannot be called {key}")
    _refuse_repeats([*[slot.name for slot in signature.inputs], *signature.attrs], f"the inputs and attrs of {name}")
    _refuse_repeats([slot.name for slot in signature.outputs], f"the outputs of {name}")
    return signature
