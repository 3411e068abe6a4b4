"""Turns one of AOTAutograd's graphs into another, which calls a kernel for each run of nodes that have formulas.

PyTorch runs the rest, and every view that is a result, so that results share memory just as they would without us.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._sympy.printers import PythonPrinter

from tecomp.errors import DefinitionError, warn
from tecomp.frontends.torch.segment import Segment, example_of, is_view
from tecomp.frontends.torch.sizes import SYMBOLIC, Symbols

aten = torch.ops.aten


def compile_graph(module: GraphModule, frozen: Mapping[Node, Any], strict: bool) -> GraphModule:
    splitter = _Splitter(module.graph, frozen)
    if splitter.refusals:
        listing = "; ".join([f"{name} ({reason})" for name, reason in splitter.refusals.items()])
        if strict:
            raise DefinitionError(f"tecomp cannot compile {listing}. Without strict=True, PyTorch runs those")
        warn(f"PyTorch runs {listing}")
    return GraphModule(module, splitter.graph)


class _Splitter:
    def __init__(self, source: Graph, frozen: Mapping[Node, Any]) -> None:
        self.graph, self.refusals = Graph(), dict[str, str]()
        self._symbols, self._frozen = Symbols(), frozen
        self._segment = Segment(self._symbols, frozen)
        self._placed: dict[Node, Node] = {}
        self._sources: dict[Any, tuple[Node, Any, int]] = {}  # for each symbol: a node, and how to ask it along an axis
        self._reads_strides = any(str(node.target).startswith("aten.as_strided") for node in source.nodes)
        for node in source.nodes:
            self._visit(node)
        self.graph.eliminate_dead_code(lambda node: node.is_impure() or node.target is not operator.getitem)

    def _visit(self, node: Node) -> None:
        if node.op != "call_function" or self._gives_new_symbol(node):
            self._place(node)
        elif node in self._segment.computed or _is_lazy(node) or node.target is aten._assert_tensor_metadata.default:
            pass
        elif _costs_nothing(node):
            self._place(node)
        else:
            try:
                if self._reads_strides and not _is_compact(example_of(node)):
                    raise DefinitionError("as_strided may need the gaps in its result")
                self._segment.add(node)
            except DefinitionError as error:
                self.refusals.setdefault(str(node.target), str(error))
                self._place(node)

    def _gives_new_symbol(self, node: Node) -> bool:
        """Whether it is a number that data decides, as that of `item()`."""
        return isinstance(example_of(node), SYMBOLIC) and node.target is aten._local_scalar_dense.default

    def _place(self, node: Node) -> Node:
        """The node of the new graph that gives its value."""
        if node in self._segment.computed:
            self._finish_segment()
        if node not in self._placed:
            example = example_of(node)
            if isinstance(example, SYMBOLIC) and node.op == "call_function" and not self._gives_new_symbol(node):
                self._placed[node] = self._number(example.node.expr)
            else:
                for argument in node.all_input_nodes:
                    self._place(argument)
                self._placed[node] = self.graph.node_copy(node, self._placed.__getitem__)
                self._note_symbols(self._placed[node], example)
        return self._placed[node]

    def _note_symbols(self, node: Node, example: Any) -> None:
        if isinstance(example, SYMBOLIC):
            self._sources.setdefault(example.node._expr, (node, None, 0))
            self._sources.setdefault(example.node.expr, (node, None, 0))
        elif isinstance(example, torch.Tensor) and example.layout == torch.strided:
            for ask, values in ((aten.sym_size.int, example.shape), (aten.sym_stride.int, example.stride())):
                for axis, value in enumerate(values):
                    if isinstance(value, torch.SymInt):
                        self._sources.setdefault(value.node.expr, (node, ask, axis))
        elif isinstance(example, tuple | list):
            for place, part in enumerate(example):
                self._note_symbols(self.graph.call_function(operator.getitem, (node, place)), part)

    def _number(self, formula: Any) -> Any:
        """It is worked out from the inputs, so that no tensor has to exist only to tell its size."""
        if formula in self._sources:
            node, ask, axis = self._sources[formula]
            if ask:
                self._sources[formula] = self.graph.call_function(ask, (node, axis)), None, 0
            return self._sources[formula][0]
        if formula.is_Symbol:
            raise DefinitionError(f"nothing in the graph gives the value of the size {formula}")
        symbols = sorted(formula.free_symbols, key=str)
        function = sympy.lambdify(symbols, formula, [{"math": math, "torch": torch}], PythonPrinter(), use_imps=False)
        function.__module__ = __name__
        return self.graph.call_function(function, tuple(map(self._number, symbols)))

    def _finish_segment(self) -> None:
        segment, self._segment = self._segment, Segment(self._symbols, self._frozen)

        def is_needed(node: Node) -> bool:
            users = [user for user in node.users if user not in segment.computed]
            return any(is_needed(user) if is_view(user) else _needs_data(user) for user in users)

        outputs = [node for node in segment.computed if is_needed(node)]
        runner, inputs, symbols = segment.compiled(outputs)
        call = self.graph.call_function(runner, (*map(self._place, inputs), *map(self._number, symbols)))
        for place, node in enumerate(outputs):
            self._placed[node] = self.graph.call_function(operator.getitem, (call, place))


def _is_lazy(node: Node) -> bool:
    return is_view(node) or isinstance(example_of(node), (*SYMBOLIC, int, float))


def _needs_data(node: Node) -> bool:
    asks_size = isinstance(example_of(node), SYMBOLIC) and node.target is not aten._local_scalar_dense.default
    return not asks_size and node.target is not aten._assert_tensor_metadata.default


def _costs_nothing(node: Node) -> bool:
    """Views with no formula, assertions, and `to_torch` functions, which are compiled already."""
    is_listed = str(node.target).startswith(("aten._assert", "aten.sym_constrain_range", "tecomp.call."))
    return is_listed or node.target is operator.getitem or bool(getattr(node.target, "is_view", False))


def _is_compact(example: Any) -> bool:
    if isinstance(example, tuple | list):
        return all(map(_is_compact, example))
    if not isinstance(example, torch.Tensor):
        return True
    return torch._prims_common.is_non_overlapping_and_dense_or_false(example) and str(example.storage_offset()) == "0"
