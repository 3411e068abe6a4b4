"""Nodes that stand for other nodes: a model's own functions, and the operators that ONNX defines as functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from tecomp.errors import DefinitionError
from tecomp.frontends.onnx.reading import subgraphs


def standard_function(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, opset: int, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto:
    """The onnx package's body for `node`, whose inputs have `types`, with the schema's default attributes."""
    generic = schema.has_function
    versions = schema.function_opset_versions if generic else schema.context_dependent_function_opset_versions
    version = max([version for version in versions if version <= opset], default=min(versions))
    if generic:
        body = schema.get_function_with_opset_version(version)
    else:
        serialized = [entry.SerializeToString() for entry in types]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), serialized)
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise DefinitionError("ONNX gives no definition for these inputs and attributes")
    function.attribute_proto.extend(
        [entry.default_value for entry in schema.attributes.values() if entry.default_value.name]
    )
    return function


def instantiated(function: onnx.FunctionProto, call: onnx.NodeProto, absent: set[str]) -> list[onnx.NodeProto]:
    """The function's nodes, with the call's attributes in place of references to them, and no `absent` inputs."""
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    body = onnx.GraphProto(node=function.node)
    _bind(body, attributes, absent)
    return list(body.node)


def _bind(body: onnx.GraphProto, attributes: Mapping[str, onnx.AttributeProto], absent: set[str]) -> None:
    for node in body.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for inner in subgraphs(node):
            _bind(inner, attributes, absent)
        for place, attribute in reversed(list(enumerate(node.attribute))):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in attributes:
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
            elif reference:
                del node.attribute[place]
