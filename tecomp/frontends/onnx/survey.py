"""What a model uses that is not supported, as far as its text shows. It covers branches that no call has taken."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import onnx

from tecomp.errors import DefinitionError, LibraryError
from tecomp.frontends.onnx.reading import declared_dtype, dtype_of, subgraphs
from tecomp.frontends.onnx.table import opsets_of, schema_of, unsupported_attributes

_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype"}

Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]


def _refusal(check: Callable[..., Any], *arguments: Any) -> list[str]:
    try:
        check(*arguments)
    except DefinitionError as error:
        return [str(error)]
    return []


def survey_values(graph: onnx.GraphProto) -> list[str]:
    """Its inputs, outputs and initializers."""
    typed = [value for value in (*graph.input, *graph.output) if value.type.WhichOneof("value")]
    typed = [value for value in typed if value.type.tensor_type.elem_type or not value.type.HasField("tensor_type")]
    lines = [line for value in typed for line in _refusal(declared_dtype, value)]
    lines += [line for tensor in graph.initializer for line in _refusal(dtype_of, tensor.data_type)]
    return lines + ["sparse initializers are not supported"] * bool(graph.sparse_initializer)


def survey_node(
    node: onnx.NodeProto, opsets: Mapping[str, int], functions: Functions, callers: tuple[object, ...] = ()
) -> list[str]:
    """The node, its subgraphs, and the function that it calls."""
    key = (node.domain, node.op_type, node.overload)
    if key in callers:
        raise LibraryError(f"the model's function {node.op_type} calls itself")
    if key in functions:
        inner = {**opsets, **opsets_of(functions[key].opset_import)}
        lines = [line for part in functions[key].node for line in survey_node(part, inner, functions, (*callers, key))]
    else:
        lines = _refusal(schema_of, node, opsets) or unsupported_attributes(node)
        codes = [entry.i for entry in node.attribute if entry.name in _TYPE_ATTRIBUTES]
        codes += [entry.t.data_type for entry in node.attribute]
        lines = lines or [line for code in codes if code for line in _refusal(dtype_of, code)]
    for graph in subgraphs(node):
        lines += survey_values(graph)
        lines += [line for part in graph.node for line in survey_node(part, opsets, functions, callers)]
    return lines
