"""An op with fixed ranks and attributes, whose graphs can be written down."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tecomp.autodiff.gradient import pull_back
from tecomp.errors import ArgumentError, GradientError
from tecomp.ir import dtypes, graph, limits
from tecomp.lang import te
from tecomp.lang.expr import describe

if TYPE_CHECKING:
    from tecomp.registry.op import Op


class Trace(NamedTuple):
    """The op for one choice of dtypes."""

    inputs: tuple[graph.Tensor, ...]  # placeholders, each size of which is a variable of its own
    outputs: tuple[graph.Tensor, ...]
    heads: tuple[graph.Tensor, ...]  # a placeholder for the cotangent of each output
    gradients: tuple[graph.Tensor | None, ...] | None  # for each float input; None if the op has no gradient


@dataclass(frozen=True, eq=False)
class Specialization:
    op: Op
    ranks: tuple[int, ...]
    attrs: Mapping[str, Any]

    @staticmethod
    def of(op: Op, ranks: Any, attrs: Mapping[str, Any]) -> Specialization:
        listed = isinstance(ranks, tuple | list) and len(ranks) == len(op.signature.inputs)
        if not listed or not all(type(rank) is int and 0 <= rank <= limits.MAX_RANK for rank in ranks):
            raise ArgumentError(f"ranks must list the rank of each input of {op.signature}, but got {describe(ranks)}")
        return Specialization(op, tuple(ranks), attrs)

    def traces(self) -> list[Trace]:
        """One for each choice of dtypes that has a kernel."""
        return [self._trace(types) for types in self.op.input_dtypes()]

    def _trace(self, types: list[str]) -> Trace:
        operands = [
            te.placeholder([te.size_var(f"{slot.name}.shape[{axis}]") for axis in range(rank)], dtype, slot.name)
            for slot, rank, dtype in zip(self.op.signature.inputs, self.ranks, types, strict=True)
        ]
        result = self.op.join(operands, self.attrs)
        inputs, outputs = tuple([operand.node for operand in operands]), result.outputs
        heads = tuple([graph.Placeholder("head", x.shape, x.dtype).outputs[0] for x in outputs])
        varied, reached = ([x for x in side if dtypes.kind(x.dtype) in "fc"] for side in (inputs, outputs))
        try:
            found = dict(zip(varied, pull_back(reached, [heads[x.index] for x in reached], varied), strict=True))
        except GradientError:
            return Trace(inputs, outputs, heads, None)
        return Trace(inputs, outputs, heads, tuple(map(found.get, inputs)))
