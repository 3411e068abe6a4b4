"""An op with fixed ranks and attributes, whose graphs can be written down."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tecomp.autodiff.gradient import pull_back
from tecomp.errors import ArgumentError, GradientError
from tecomp.ir import dtypes, graph, limits
from tecomp.lang import te
from tecomp.lang.expr import describe
from tecomp.registry.definition import OpDefinition
from tecomp.storage.op_library import OpForm


class Specialization:
    """What `op.specialize` gives, and `export_op_library` takes."""

    def __init__(self, op: OpDefinition, ranks: Any, attrs: Mapping[str, Any]) -> None:
        listed = isinstance(ranks, tuple | list) and len(ranks) == len(op.signature.inputs)
        if not listed or not all(type(rank) is int and 0 <= rank <= limits.MAX_RANK for rank in ranks):
            raise ArgumentError(f"ranks must list the rank of each input of {op.signature}, but got {describe(ranks)}")
        self._op, self._ranks, self._attrs = op, list(ranks), attrs

    def __repr__(self) -> str:
        attrs = "".join([f", {name}={value!r}" for name, value in self._attrs.items()])
        return f"{self._op.name}.specialize(ranks={self._ranks}{attrs})"

    def _forms(self) -> list[OpForm]:
        """One for each choice of dtypes that has a kernel."""
        return [self._form(types) for types in self._op.input_dtypes()]

    def _form(self, types: list[str]) -> OpForm:
        operands = [
            te.placeholder([te.size_var(f"{slot.name}.shape[{axis}]") for axis in range(rank)], dtype, slot.name)
            for slot, rank, dtype in zip(self._op.signature.inputs, self._ranks, types, strict=True)
        ]
        result = self._op.join(operands, self._attrs)
        inputs, outputs = tuple([operand.node for operand in operands]), result.outputs
        heads = tuple([graph.Placeholder("head", x.shape, x.dtype).outputs[0] for x in outputs])
        varied, reached = ([x for x in side if dtypes.kind(x.dtype) in "fc"] for side in (inputs, outputs))
        try:
            found = dict(zip(varied, pull_back(reached, [heads[x.index] for x in reached], varied), strict=True))
        except GradientError:
            return OpForm(self._attrs, inputs, outputs, heads, None)
        return OpForm(self._attrs, inputs, outputs, heads, tuple(map(found.get, inputs)))
