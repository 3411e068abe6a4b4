"""Walks a model's nodes in order, and gives each value a tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from tecomp.errors import DefinitionError, LibraryError, TecompError
from tecomp.frontends.onnx import operators  # noqa: F401 (importing it fills the table)
from tecomp.frontends.onnx.constants import constant
from tecomp.frontends.onnx.evaluation import Evaluator, NeedsFeed
from tecomp.frontends.onnx.functions import instantiated, standard_function
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.reading import array_of, attribute_value, code_of, dtype_of, subgraphs
from tecomp.frontends.onnx.survey import survey_node, survey_values
from tecomp.frontends.onnx.table import domain_of, formula_of, opsets_of, schema_of, unsupported_attributes
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import astype
from tecomp.ops.sizes import Size

# None stands for a value that could not be translated.
Scope = dict[str, Tensor | None]


class _Untranslated(Exception):
    """An input comes from a node that could not be translated."""


class Translator:
    def __init__(self, model: onnx.ModelProto, evaluator: Evaluator) -> None:
        self._model, self._evaluator = model, evaluator
        self._functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}

    def outputs(self, given: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
        """From the inputs and initializers. It goes on past a refusal, so that one error can list them all."""
        graph, opsets, scope = self._model.graph, opsets_of(self._model.opset_import), dict(given)
        refusals = survey_values(graph)
        for node in graph.node:
            found = survey_node(node, opsets, self._functions)
            try:
                if not found:
                    self._add(node, scope, opsets)
            except DefinitionError as error:
                found = [str(error)]
            except (NeedsFeed, _Untranslated):
                pass
            refusals += found
            scope.update({name: None for name in node.output if name not in scope})
        if refusals:
            raise DefinitionError("\n- ".join(["this model cannot be compiled:", *dict.fromkeys(refusals)]))
        try:
            return {value.name: _look_up(scope, value.name) for value in graph.output}
        except _Untranslated:
            raise NeedsFeed from None

    def _add(self, node: onnx.NodeProto, scope: Scope, opsets: Mapping[str, int]) -> None:
        try:
            results = self._results(node, scope, opsets)
        except TecompError as error:
            label = f"{node.op_type} node {node.name or ', '.join(node.output)!r}"
            raise type(error)(f"{label}: {str(error).removeprefix(f'{node.op_type}: ')}") from None
        if any(node.output[len(results) :]):
            raise DefinitionError(f"{node.op_type} with more than {len(results)} outputs is not supported here")
        scope.update({name: result for name, result in zip(node.output, results, strict=False) if name})

    def _results(self, node: onnx.NodeProto, scope: Scope, opsets: Mapping[str, int]) -> Sequence[Tensor | None]:
        inputs = [_look_up(scope, name) if name else None for name in node.input]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, opsets)
        schema, opset = schema_of(node, opsets), opsets[domain_of(node.domain)]
        if lines := unsupported_attributes(node):
            raise DefinitionError("; ".join(lines))
        dtypes = _checked_dtypes(schema, node, inputs)
        if (formula := formula_of(node)) is None:
            types = [onnx.TypeProto() if x is None else _type(x, x.shape) for x in inputs]
            return self._call(standard_function(schema, node, opset, types), node, inputs, opsets)

        def run(graph: onnx.GraphProto, arguments: Sequence[Tensor]) -> list[Tensor]:
            return self._subgraph(graph, arguments, scope, opsets)

        attributes = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
        made = formula(Node(node.op_type, opset, len(node.output), run, self._evaluator), *inputs, **attributes)
        results = [made] if isinstance(made, Tensor) else made
        return [astype(x, dtypes.get(name, x.dtype)) for name, x in zip(node.output, results, strict=False)]

    def _subgraph(
        self, graph: onnx.GraphProto, arguments: Sequence[Tensor], outer: Scope, opsets: Mapping[str, int]
    ) -> list[Tensor]:
        if len(arguments) != len(graph.input):
            raise LibraryError(f"its graph takes {len(graph.input)} inputs, but is given {len(arguments)}")
        scope = outer | {tensor.name: constant(array_of(tensor)) for tensor in graph.initializer}
        scope.update(zip([value.name for value in graph.input], arguments, strict=True))
        for node in graph.node:
            self._add(node, scope, opsets)
        return [_look_up(scope, value.name) for value in graph.output]

    def _call(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        inputs: Sequence[Tensor | None],
        opsets: Mapping[str, int],
    ) -> list[Tensor | None]:
        scope: Scope = {name: x for name, x in zip(function.input, inputs, strict=False) if x is not None}
        inner = {**opsets, **opsets_of(function.opset_import)}
        for node in instantiated(function, call, absent=set(function.input) - set(scope)):
            self._add(node, scope, inner)
        return [
            _look_up(scope, name) if used else None for name, used in zip(function.output, call.output, strict=False)
        ]


def _look_up(scope: Scope, name: str) -> Tensor:
    if name not in scope:
        raise LibraryError(f"the model uses {name!r} before anything defines it")
    if (tensor := scope[name]) is None:
        raise _Untranslated
    return tensor


def _type(x: Tensor, shape: Sequence[Size | None] | None) -> onnx.TypeProto:
    known = shape and [size if isinstance(size, int) else None for size in shape]
    return onnx.helper.make_tensor_type_proto(code_of(x.dtype), known)


def _checked_dtypes(schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Any]) -> dict[str, str]:
    """The dtypes that ONNX gives the outputs, once it has checked the attributes, and the inputs' dtypes and ranks."""
    if any(subgraphs(node)):
        missing = {name for name, entry in schema.attributes.items() if entry.required}
        if missing := missing - {attribute.name for attribute in node.attribute}:
            raise LibraryError(f"it is not valid ONNX: it lacks {', '.join(sorted(missing))}")
        return {}  # inference would need the types of all that the subgraphs read
    # Sizes are the formulas' to check. Given a rank, ONNX takes Resize's `sizes` of unknown length to be empty.
    ranked = node.op_type != "Resize"
    types = {
        name: _type(x, [None] * x.ndim if ranked else None) for name, x in zip(node.input, inputs, strict=True) if name
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        raise LibraryError(f"it is not valid ONNX: {error}") from None
    codes = {name: entry.tensor_type.elem_type for name, entry in inferred.items()}
    return {name: dtype_of(code) for name, code in codes.items() if code}
