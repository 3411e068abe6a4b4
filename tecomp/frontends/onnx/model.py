"""`load`, and the model that it gives."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from tecomp.api.build import build
from tecomp.api.kernel import Kernel
from tecomp.api.profile import Profile
from tecomp.calls.gpu_caller import Proxy
from tecomp.errors import ArgumentError, BoundsError, DefinitionError, ShapeError, public
from tecomp.frontends.onnx.constants import constant
from tecomp.frontends.onnx.evaluation import Assumptions, Evaluator, NeedsFeed
from tecomp.frontends.onnx.inputs import Inputs
from tecomp.frontends.onnx.reading import Array, array_of, declared_shape, read_model
from tecomp.frontends.onnx.shortcuts import Shortcuts
from tecomp.frontends.onnx.survey import survey_values
from tecomp.frontends.onnx.translation import Translator
from tecomp.ir import graph
from tecomp.ir.expr import Var
from tecomp.ir.printer import format_expr
from tecomp.lang.tensor import Tensor
from tecomp.lazy import lazy
from tecomp.ops.operands import stage
from tecomp.ops.shapes import copy
from tecomp.ops.sizes import Needs

# The translations that a model keeps, each with its kernels. More would spare compilations and cost memory.
_MOST_TRANSLATIONS = 32


class Argument(NamedTuple):
    """An input or an output, as ONNX Runtime describes it. A size is a number, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class _Translation:
    """The model as a graph, for the calls that meet `assumptions`, with a kernel for each choice of outputs."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    assumptions: Assumptions
    kernels: dict[tuple[tuple[str, ...], str], Kernel] = field(default_factory=dict)

    def serves(self, feed: Mapping[str, Array], sizes: Mapping[Var, int]) -> bool:
        alike = feed.keys() == self.inputs.keys() and all(feed[name].ndim == x.ndim for name, x in self.inputs.items())
        return alike and self.assumptions.hold(sizes, feed)

    def kernel(self, names: tuple[str, ...], feed: Mapping[str, Array]) -> Kernel:
        """For the device that the feed is on."""
        target = "cuda" if _is_on_gpu(feed) else "llvm"
        if (names, target) not in self.kernels:
            results: dict[graph.Tensor, Tensor] = {}
            for x in map(self.outputs.__getitem__, names):
                own = copy(x) if x.node in results or not isinstance(x.node.op, graph.Compute) else x
                results[own.node] = own
            self.kernels[names, target] = build([*self.inputs.values(), *results.values()], target=target)
        return self.kernels[names, target]

    def standalone(self) -> Kernel:
        """A kernel whose outputs have the model's names, and which checks the conditions on sizes itself."""
        needs = Needs("model")
        for condition in self.assumptions.conditions:
            needs.requirements.append(graph.Requirement(condition, f"it was compiled for {format_expr(condition)}"))
        return build([*self.inputs.values(), *[stage(name, x.shape, x, needs) for name, x in self.outputs.items()]])


class Model:
    """An ONNX model, with the methods of ONNX Runtime's `InferenceSession`. `load` makes one."""

    __module__ = "tecomp.onnx"

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._proto = proto
        if survey_values(proto.graph):  # no tensors can be made, but the error lists the nodes' faults too
            names = [value.name for value in (*proto.graph.input, *proto.graph.initializer)]
            names += [tensor.values.name for tensor in proto.graph.sparse_initializer]
            Translator(proto, Evaluator({}, None, None)).outputs(dict.fromkeys(names))
        arrays = {tensor.name: array_of(tensor) for tensor in proto.graph.initializer}
        self._weights = {name: constant(array, name) for name, array in arrays.items()}
        self._inputs = Inputs(proto.graph.input, optional=set(self._weights))
        self._output_names = tuple([value.name for value in proto.graph.output])
        # A message's memory is freed only with the message, so a copy without the weights takes its place.
        proto.graph.ClearField("initializer")
        self._proto = onnx.ModelProto.FromString(proto.SerializeToString())
        self._recent: tuple[_Translation, ...] = ()
        constants = [x.node.op for x in self._weights.values() if isinstance(x.node.op, graph.Constant)]
        self._shortcuts = Shortcuts(self._proto, arrays, constants, self._inputs)
        if not self._shortcuts:
            _ = self._general  # so that `load` reports what is not supported

    @lazy
    def _general(self) -> _Translation | None:
        try:
            return self._translate(None, None)
        except NeedsFeed:
            return None

    @public
    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        """The named outputs, or all for None, as new arrays. `input_feed` maps each input's name to an array."""
        names = tuple(output_names or self._output_names)
        if isinstance(output_names, str) or any(name not in self._output_names for name in names):
            raise ArgumentError(f"output_names must be a list from {list(self._output_names)}, not {output_names!r}")
        feed, sizes = self._inputs.bind(input_feed)
        on_cpu = not _is_on_gpu(feed)
        results = self._shortcuts.attempt(names, feed, sizes) if on_cpu else NotImplemented
        if results is NotImplemented:
            translation = self._translation(feed, sizes)
            results = (kernel := translation.kernel(names, feed))(*feed.values())
            if on_cpu:
                self._shortcuts.record(names, feed, translation.assumptions, kernel)
        return [results] if len(names) == 1 else list(results)

    def get_inputs(self) -> list[Argument]:
        """The `name`, `type` and `shape` of each input that a feed must have."""
        return [_argument(value) for value in self._proto.graph.input if value.name in self._inputs.required]

    def get_outputs(self) -> list[Argument]:
        """The `name`, `type` and `shape` of each output, as the model declares them."""
        return [*map(_argument, self._proto.graph.output)]

    @public
    def explain(self, input_feed: Mapping[str, Any] | None = None) -> str:
        """What is assumed of the inputs, then `Kernel.explain`. With a feed, for the calls that are like it."""
        translation = self._chosen(input_feed)
        assumed = [*map(format_expr, translation.assumptions.conditions)]
        assumed += [f"{name} == {array.tolist()}" for name, array in translation.assumptions.fixed.items()]
        story = translation.kernel(
            self._output_names, {} if input_feed is None else self._inputs.bind(input_feed)[0]
        ).explain()
        return f"compiled again unless: {', '.join(assumed)}\n{story}" if assumed else story

    @public
    def profile(self, input_feed: Mapping[str, Any]) -> Profile:
        """As `Kernel.profile`, for a run that gives all outputs."""
        feed, sizes = self._inputs.bind(input_feed)
        return self._translation(feed, sizes).kernel(self._output_names, feed).profile(*feed.values())

    @public
    def export_library(self, path: str | os.PathLike[str], input_feed: Mapping[str, Any] | None = None) -> None:
        """As `Kernel.export_library`, with the weights. It takes the inputs in order, then the outputs.

        An input whose values decide a shape gets them from `input_feed`, and is no argument of the library.
        """
        translation = self._chosen(input_feed)
        if fixed := translation.assumptions.fixed:
            feed, sizes = self._inputs.bind(input_feed)
            rest = {name: array for name, array in feed.items() if name not in fixed}
            translation = self._translate(rest, sizes, {name: constant(array) for name, array in fixed.items()})
        translation.standalone().export_library(path)

    def __repr__(self) -> str:
        return f"<tecomp.onnx.Model ({', '.join(self._inputs.required)}) -> ({', '.join(self._output_names)})>"

    def _chosen(self, input_feed: Mapping[str, Any] | None) -> _Translation:
        if input_feed is not None:
            return self._translation(*self._inputs.bind(input_feed))
        if self._general is None:
            raise DefinitionError("this model's graph depends on its inputs' sizes or values, so give an input_feed")
        return self._general

    def _translation(self, feed: Mapping[str, Array], sizes: Mapping[Var, int]) -> _Translation:
        if self._general is not None and self._general.serves(feed, sizes):
            return self._general
        recent = self._recent  # no lock: threads that race at worst translate twice
        found = next((entry for entry in recent if entry.serves(feed, sizes)), None) or self._translate(feed, sizes)
        self._recent = (found, *[entry for entry in recent if entry is not found])[:_MOST_TRANSLATIONS]
        return found

    def _translate(
        self,
        feed: Mapping[str, Array] | None,
        sizes: Mapping[Var, int] | None,
        constants: Mapping[str, Tensor] | None = None,
    ) -> _Translation:
        """For a call, or with None for the usual one, in which sizes that meet are equal and none is 0."""
        ranks = self._inputs.declared_ranks() if feed is None else {name: x.ndim for name, x in feed.items()}
        inputs = {name: self._inputs.placeholder(name, rank) for name, rank in ranks.items()}
        evaluator = Evaluator({x.node.op: name for name, x in inputs.items()}, sizes, feed)
        given = {**dict.fromkeys(self._inputs.required), **self._weights, **inputs, **(constants or {})}
        try:
            return _Translation(inputs, Translator(self._proto, evaluator).outputs(given), evaluator.assumptions)
        except (ShapeError, BoundsError):
            if feed is None and evaluator.assumptions.conditions:
                raise NeedsFeed from None  # the fault may lie in what was assumed
            raise


def _is_on_gpu(feed: Mapping[str, Array]) -> bool:
    return any(isinstance(array, Proxy) for array in feed.values())


def _argument(value: onnx.ValueInfoProto) -> Argument:
    element = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()
    return Argument(value.name, f"tensor({element})", declared_shape(value) or [])


@public
def load(model: str | os.PathLike[str] | bytes | onnx.ModelProto) -> Model:
    """Read an ONNX model from a path, bytes or a `ModelProto`. Its named dimensions stay symbolic.

    Whatever is not supported raises one `DefinitionError` that lists it all, and a damaged file a `LibraryError`.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    >>> tecomp.onnx.load(onnx.parser.parse_model(text)).run(None, {"x": np.float32([-1, 2])})
    [array([0., 2.], dtype=float32)]
    """
    return Model(read_model(model))
