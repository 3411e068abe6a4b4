"""The values of small tensors while a model is translated, as formulas of its sizes.

ONNX computes shapes, axes and conditions with ordinary operators. Those become stages like any others, and an
element is found by substituting its position into their formulas, so no operator is written twice.

What the formulas leave open, the feed decides. Each such answer is recorded in `Assumptions`, and the translation
serves just the calls that meet them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tecomp.api.build import build
from tecomp.arith.evaluate import apply, evaluate, evaluator
from tecomp.arith.facts import Facts
from tecomp.errors import DefinitionError, ShapeError
from tecomp.frontends.onnx.constants import stored_array
from tecomp.frontends.onnx.reading import Array
from tecomp.ir import graph, make
from tecomp.ir.control import variables_needed
from tecomp.ir.expr import FALSE, TRUE, Const, Expr, Read, Reduce, Select, Var
from tecomp.ir.traverse import combine, free_variables, substitute, substitute_all
from tecomp.lang import expr as scalars
from tecomp.lang.tensor import wrap
from tecomp.ops.shapes import copy

# An input of at most this many elements, in a vector, may decide shapes. Each new value costs a compilation, so a
# larger one is taken for data, and refused.
MOST_FIXED = 64
# The longest reduction that is written out, and so stays symbolic. A longer one runs as a kernel.
_MOST_TERMS = 256


class NeedsFeed(Exception):
    """The translation cannot go on without a call's sizes or values."""


class _NoFormula(Exception):
    """Substitution cannot give this element."""


@dataclass
class Assumptions:
    """What a translation takes for granted: conditions on the sizes, and the values of some inputs."""

    conditions: list[Expr] = field(default_factory=list)
    fixed: dict[str, Array] = field(default_factory=dict)

    def hold(self, sizes: Mapping[Var, int], feed: Mapping[str, Array]) -> bool:
        return all(map(evaluator(sizes), self.conditions)) and all(
            array.shape == feed[name].shape and array.tobytes() == feed[name].tobytes()
            for name, array in self.fixed.items()
        )


class Evaluator:
    """`inputs` names the model's placeholders. `sizes` and `feed` are those of a call, or None before any."""

    def __init__(
        self,
        inputs: Mapping[graph.Operation, str],
        sizes: Mapping[Var, int] | None,
        feed: Mapping[str, Array] | None,
    ) -> None:
        self.assumptions = Assumptions()
        self._inputs, self._sizes, self._feed = inputs, sizes, feed
        self._variables = frozenset(sizes or ()).union(*[size.free for op in inputs for size in op.outputs[0].shape])
        self._facts = Facts()
        self._values: dict[Expr, Expr] = {}

    def holds(self, condition: Expr, usually: bool | None = None) -> bool:
        """Whether a condition on the sizes is true. With no call to ask, it is taken to be as `usually`."""
        condition = self._facts.simplify(condition)
        if condition is TRUE or self._facts.prove(condition):
            return True
        if condition is FALSE or self._facts.prove(make.negate(condition)):
            return False
        self._check_sizes(condition)
        answer = usually if self._sizes is None else bool(evaluate(condition, self._sizes))
        if answer is None:
            raise NeedsFeed
        self._assume(condition if answer else make.negate(condition))
        return answer

    def number(self, formula: Expr) -> Const:
        """The value of a formula of the sizes. It fixes the formula if it is an integer, and else each size in it."""
        if isinstance(formula, Const):
            return formula
        self._check_sizes(formula)
        if self._sizes is None:
            raise NeedsFeed
        for part in [formula] if formula.dtype == "int64" else free_variables([formula]):
            self._assume(make.eq(part, evaluate(part, self._sizes)))
        return Const(evaluate(formula, self._sizes), formula.dtype)

    def elements(self, tensor: graph.Tensor) -> list[Expr]:
        """Each element in row-major order, as a formula of the sizes."""
        ops = graph.operations([tensor])
        inputs = [op for op in ops if isinstance(op, graph.Placeholder) and stored_array(op) is None]
        for op in inputs:
            self._check_fixable(op)
        positions = itertools.product(*[range(self.number(size).value) for size in tensor.shape])
        try:
            return [self._simplified(Read(tensor, [*map(Const, position)])) for position in positions]
        except _NoFormula:
            return [Const(value, tensor.dtype) for value in self._computed(tensor, inputs).ravel().tolist()]

    def reads_data(self, tensor: graph.Tensor) -> bool:
        """Whether it depends on more than constants, sizes and single bools, which have few values to translate for."""
        ops = graph.operations([tensor])
        inputs = [op for op in ops if isinstance(op, graph.Placeholder) and stored_array(op) is None]
        flags = [op for op in inputs if op in self._inputs and op.outputs[0].dtype == "bool"]
        single = [op for op in flags if make.constant(make.product(op.outputs[0].shape)) == 1]
        return len(single) < len(inputs) or not variables_needed(ops) <= self._variables

    def _check_sizes(self, formula: Expr) -> None:
        if not formula.free <= self._variables:
            raise DefinitionError("a shape, an axis or a condition depends on the number of a loop's trip")

    def _assume(self, condition: Expr) -> None:
        if condition not in self.assumptions.conditions:
            self.assumptions.conditions.append(condition)
            self._facts = self._facts.assuming(condition)

    def _check_fixable(self, op: graph.Operation) -> None:
        shape = op.outputs[0].shape
        if op not in self._inputs or len(shape) > 1 or not self.holds(make.le(make.product(shape), MOST_FIXED)):
            raise DefinitionError(
                f"a shape, an axis or a condition depends on the data in {op.name!r}; only constants, sizes, and "
                f"inputs that are scalars or vectors of up to {MOST_FIXED} elements can decide one"
            )

    def _array(self, op: graph.Operation) -> Array:
        if op not in self._inputs:
            array: Array = stored_array(op)
            return array
        if self._feed is None:
            raise NeedsFeed
        name = self._inputs[op]
        return self.assumptions.fixed.setdefault(name, np.array(self._feed[name]))

    def _computed(self, tensor: graph.Tensor, inputs: list[graph.Placeholder]) -> Array:
        """By a kernel, with every size that it uses fixed."""
        sizes = free_variables(variables_needed(graph.operations([tensor], lambda op: op.operands())))
        values = [*map(self._array, inputs), *[self.number(var).value for var in sizes]]
        kernel = build([*[wrap(op.outputs[0]) for op in inputs], *map(scalars.wrap, sizes), copy(wrap(tensor))])
        result: Array = kernel(*values)
        return result

    def _simplified(self, node: Expr) -> Expr:
        value = self._value(node)
        return self._facts.simplify(value) if value.args else value

    def _value(self, node: Expr) -> Expr:
        if isinstance(node, Const | Var):
            return node
        if node not in self._values:
            self._values[node] = self._derived(node)
        return self._values[node]

    def _derived(self, node: Expr) -> Expr:
        match node:
            case Read():
                return self._element(node.tensor, self._integers(node.args))
            case Reduce():
                return self._reduced(node)
            case Select():
                condition = self._simplified(node.args[0])
                if isinstance(condition, Const):
                    return self._value(node.args[1 if condition.value else 2])
                return make.select(condition, *map(self._value, node.args[1:]))
        args = [*map(self._value, node.args)]
        numbers = [arg.value for arg in args if isinstance(arg, Const)]
        return Const(apply(node, numbers), node.dtype) if len(numbers) == len(args) else node.with_args(args)

    def _integers(self, nodes: tuple[Expr, ...]) -> list[int]:
        values = [make.constant(self._simplified(node)) for node in nodes]
        if None in values:
            raise _NoFormula
        return [value for value in values if value is not None]

    def _element(self, tensor: graph.Tensor, position: list[int]) -> Expr:
        op = tensor.op
        for condition, message, _ in op.requires:
            if not self.holds(condition, usually=True):
                raise ShapeError(f"{op.name}: {message}")
        for index, size in zip(position, tensor.shape, strict=True):
            if index < 0 or not self.holds(make.lt(index, size), usually=True):
                raise _NoFormula  # a kernel finds out whether it is really read, and words the error
        if isinstance(op, graph.Placeholder):
            return Const(self._array(op).item(*position), tensor.dtype)
        if not isinstance(op, graph.Compute):
            raise _NoFormula
        return self._value(substitute(op.bodies[tensor.index], dict(zip(op.axes, map(Const, position), strict=True))))

    def _reduced(self, node: Reduce) -> Expr:
        axes = [span.var for span in node.ranges]
        bounds = self._integers(node.bounds)
        ranges = [*map(range, bounds[::2], bounds[1::2])]
        if node.where is not TRUE or math.prod(map(len, ranges)) > _MOST_TERMS:
            raise _NoFormula
        totals = node.init or node.reducer.identities
        for point in itertools.product(*ranges):
            terms = substitute_all(node.sources, dict(zip(axes, map(Const, point), strict=True)))
            totals = tuple(map(self._value, combine(node.reducer, totals, terms)))
        return self._value(totals[node.index])
