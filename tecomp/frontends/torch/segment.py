"""A run of nodes that have formulas, and the kernel that computes them."""

from __future__ import annotations

import contextlib
import inspect
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from tecomp.api.build import build
from tecomp.api.constants import constant
from tecomp.errors import DefinitionError
from tecomp.frontends.torch import operators  # noqa: F401 (importing it fills the table)
from tecomp.frontends.torch.sizes import SYMBOLIC, Symbols, memory_order
from tecomp.frontends.torch.table import IMPLIED, Call, formula_of
from tecomp.frontends.torch.tensors import check_plain, dtype_of, to_array, to_tensor
from tecomp.ir import graph
from tecomp.ir.expr import Var
from tecomp.lang import expr as scalars
from tecomp.lang import te
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.elementwise import astype
from tecomp.ops.operands import stage
from tecomp.ops.shapes import transpose
from tecomp.ops.sizes import Needs, Shape, same

_NUMBER_DTYPES = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}


def example_of(node: Node) -> Any:
    """A tensor with no data, a symbolic number, or a sequence of those."""
    return node.meta.get("val")


def is_view(node: Node) -> bool:
    """Whether it shows an argument's memory, and has a formula. Either side computes it, where it is needed."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return formula_of(node.target) is not None and bool(node.target.is_view)


class Segment:
    """`frozen` has the tensor of each input that is taken for a constant."""

    def __init__(self, symbols: Symbols, frozen: Mapping[Node, Any]) -> None:
        self._symbols, self._frozen = symbols, frozen
        self.computed: dict[Node, None] = {}
        self._values: dict[Node, Any] = {}
        self._inputs: dict[graph.Operation, Node] = {}
        self._numbers: dict[Var, Node] = {}  # those that are no formula of the sizes
        self._seeds: list[Tensor] = []

    def add(self, node: Node) -> None:
        """Raises a `DefinitionError` that says why, if PyTorch must run it."""
        self._values[node] = self._translated(node)
        self.computed[node] = None
        for user in [user for user in node.users if user.target is operator.getitem]:
            self._values[user], self.computed[user] = self._values[node][user.args[1]], None

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._outside(node)
        return self._values[node]

    def _outside(self, node: Node) -> Any:
        example = example_of(node)
        if isinstance(example, SYMBOLIC):
            return self._number(node)
        if isinstance(example, int | float):
            return example
        if is_view(node):
            return (
                self._value(node.args[0])[node.args[1]] if node.target is operator.getitem else self._translated(node)
            )
        if not isinstance(example, torch.Tensor):
            raise DefinitionError(f"an argument is a {type(example).__name__}")
        check_plain(example)
        if node in self._frozen:
            return constant(to_array(self._frozen[node]))
        x = te.placeholder(self._symbols.shape(example), dtype_of(example.dtype), node.name)
        self._inputs[x.node.op] = node
        return x

    def _number(self, node: Node) -> Any:
        example = example_of(node)
        if isinstance(example, torch.SymInt):
            with contextlib.suppress(DefinitionError):
                return self._symbols.size(example)
        var = Var(node.name, _NUMBER_DTYPES[type(example)])
        self._numbers[var] = node
        return scalars.wrap(var, weak=True)

    def _translated(self, node: Node) -> Any:
        formula, example = formula_of(node.target), example_of(node)
        if formula is None:
            raise DefinitionError("it has no formula")
        examples = example if isinstance(example, tuple | list) else [example]
        for each in [each for each in examples if each is not None]:
            check_plain(each)
        shapes = [() if each is None else self._symbols.shape(each) for each in examples]
        dtypes = ["" if each is None else dtype_of(each.dtype) for each in examples]

        def promoted() -> str:
            return dtype_of(torch.result_type(*[_stand_in(argument) for argument in node.args[:2]]))

        call = Call(node.target.overloadpacket.__name__, shapes, dtypes, promoted, self._seed)
        args, options = torch.fx.node.map_arg(_arguments(node), self._value)
        try:
            inspect.signature(formula).bind(call, *args, **options)
        except TypeError:
            raise DefinitionError("this overload has no formula") from None
        made = formula(call, *args, **options)
        results = [
            None if each is None or x is None else _conformed(call.name, x, shape, dtype)
            for each, x, shape, dtype in zip(
                examples, [made] if isinstance(made, Tensor) else made, shapes, dtypes, strict=True
            )
        ]
        return results if examples is example else results[0]

    def _seed(self) -> Tensor:
        self._seeds.append(te.placeholder((), "int64", "seed"))
        return self._seeds[-1]

    def compiled(self, outputs: Sequence[Node]) -> tuple[Runner, list[Node], list[Any]]:
        """A function that gives `outputs`. It takes the values of these nodes, then those of these symbols."""
        orders = [memory_order(example_of(node)) for node in outputs]
        results = [transpose(self._values[node], order) for node, order in zip(outputs, orders, strict=True)]
        ops = graph.operations([x.node for x in results], lambda op: op.operands())
        formulas = [
            each for op in ops for each in (*op.sizes_and_formulas(), *[need.condition for need in op.requires])
        ]
        used = frozenset().union(*[formula.free for formula in formulas])
        inputs = [op for op in ops if op in self._inputs]
        numbers = [var for var in self._numbers if var in used]
        symbols = {symbol: var for symbol, var in self._symbols.variables.items() if var in used}
        kernel = build(
            [
                *self._seeds,
                *[wrap(op.outputs[0]) for op in inputs],
                *map(scalars.wrap, (*numbers, *symbols.values())),
                *results,
            ],
            name="torch",
        )
        nodes = [*map(self._inputs.__getitem__, inputs), *map(self._numbers.__getitem__, numbers)]
        return Runner(kernel, len(self._seeds), len(inputs), orders), nodes, list(symbols)


class Runner:
    """Calls a kernel on tensors, then numbers. Its results have the strides that PyTorch would give them."""

    __name__ = "tecomp_kernel"

    def __init__(self, kernel: Any, seeds: int, tensors: int, orders: Sequence[Sequence[int]]) -> None:
        self.kernel, self._seeds, self._tensors = kernel, seeds, tensors
        self._axes = [[order.index(axis) for axis in range(len(order))] for order in orders]

    def __call__(self, *args: Any) -> list[Any]:
        seeds = torch.randint(2**63 - 1, (self._seeds,), device="cpu").numpy() if self._seeds else ()
        made = self.kernel(*seeds, *map(to_array, args[: self._tensors]), *args[self._tensors :])
        results = made if len(self._axes) > 1 else [made]
        return [to_tensor(array.transpose(axes)) for array, axes in zip(results, self._axes, strict=True)]


def _arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    args, options = list(node.args), {}
    for argument in node.target._schema.arguments[len(args) :]:
        value = node.kwargs.get(argument.name, argument.default_value)
        if not argument.kwarg_only:
            args.append(value)
        elif argument.name not in IMPLIED:
            options[argument.name] = value
    return args, options


def _stand_in(argument: Any) -> Any:
    """Something that is promoted as the argument is."""
    example = example_of(argument) if isinstance(argument, Node) else argument
    if isinstance(example, torch.Tensor):
        return torch.empty([0] * example.ndim, dtype=example.dtype, device="meta")
    return example.node.pytype() if isinstance(example, SYMBOLIC) else example


def _conformed(name: str, x: Tensor, shape: Shape, dtype: str) -> Tensor:
    """With PyTorch's dtype, and its formulas for the sizes."""
    if x.ndim != len(shape) or not all(map(same, x.shape, shape)):
        needs, source = Needs(name), x
        needs.equal_shapes(x.shape, shape, "the result must have PyTorch's shape")
        x = stage(name, shape, lambda *i: source(*i), needs)
    return astype(x, dtype)
