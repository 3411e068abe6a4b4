"""The table of operators, and how a node finds its meaning.

An entry is a function of a `Node`, then the inputs (None where one is left out), then the attributes by keyword. Its
signature says what is supported: an attribute that it does not name, or a value outside a `Literal`, is refused.
Its results are cast to the dtypes that ONNX infers.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar

import onnx

from tecomp.errors import DefinitionError, LibraryError
from tecomp.frontends.onnx.reading import attribute_value

F = TypeVar("F", bound=Callable[..., Any])

OLDEST_OPSET, NEWEST_OPSET = 11, 29
OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(names: str) -> Callable[[F], F]:
    """Enter a function under each of the `names`, which spaces separate."""

    def enter(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def formula_of(node: onnx.NodeProto) -> Callable[..., Any] | None:
    return None if domain_of(node.domain) else OPERATORS.get(node.op_type)


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema:
    """The definition in force, if a formula or a function of ONNX's gives its meaning."""
    domain = domain_of(node.domain)
    name = f"{domain}.{node.op_type}" if domain else node.op_type
    if domain not in opsets:
        raise LibraryError(f"the model uses {name}, but names no opset for its domain")
    opset = opsets[domain]
    if not domain and opset > NEWEST_OPSET:
        raise DefinitionError(f"opset {opset} is not supported; the newest is {NEWEST_OPSET}")
    schema = _schema(node.op_type, max(opset, 0), domain)
    if schema is None or not (formula_of(node) or schema.has_function or schema.has_context_dependent_function):
        raise DefinitionError(f"the operator {name} is not supported")
    # An older opset serves wherever it means what the oldest supported one does.
    if not domain and opset < OLDEST_OPSET and _schema(name, OLDEST_OPSET, "").since_version != schema.since_version:
        raise DefinitionError(
            f"{name} of opset {opset} is not supported; onnx.version_converter can bring the model to {OLDEST_OPSET}"
        )
    return schema


@functools.cache
def _schema(name: str, opset: int, domain: str) -> Any:
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # the name or the opset of a damaged file may be no text or no int32
        return None


def unsupported_attributes(node: onnx.NodeProto) -> list[str]:
    """A line for each."""
    if (formula := formula_of(node)) is None:
        return []
    choices, lines = _choices(formula), []
    for attribute in node.attribute:
        if attribute.name not in choices:
            lines.append(f"the attribute {attribute.name} of {node.op_type} is not supported")
        elif (allowed := choices[attribute.name]) and not attribute.ref_attr_name:
            value = attribute_value(attribute)
            if value not in allowed:
                listing = ", ".join(map(repr, allowed))
                lines.append(f"{attribute.name}={value!r} of {node.op_type} is not supported, only {listing}")
    return lines


@functools.cache
def _choices(formula: Callable[..., Any]) -> dict[str, tuple[Any, ...]]:
    """The values that each attribute may have; none if it may have any."""
    return {
        name: typing.get_args(parameter.annotation) if typing.get_origin(parameter.annotation) is Literal else ()
        for name, parameter in inspect.signature(formula, eval_str=True).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
