"""`jacobian` and `hessian`: one derivative for each element of the inputs or of the outputs, all in one batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.autodiff.batching import batch
from tecomp.autodiff.forward import push_forward
from tecomp.autodiff.gradient import pull_back
from tecomp.autodiff.stages import fresh_axes
from tecomp.driver.jit import JitFunction, static_parameters
from tecomp.driver.sources import Application, Transform, argument_numbers, as_value, is_numeric, node_of
from tecomp.errors import DefinitionError, public
from tecomp.frontends.python import outside
from tecomp.frontends.python.capture import current
from tecomp.frontends.python.trees import flatten, unflatten
from tecomp.ir import graph, make
from tecomp.ir.expr import Const, Read, Var
from tecomp.lang.expr import describe, wrap
from tecomp.ops.sizes import proved

Tensors = Sequence[graph.Tensor]


def _prefers_reverse(inputs: Tensors, outputs: Tensors) -> bool:
    """Whether there are fewer outputs than inputs. If the call's sizes decide that, the trace guards the answer."""
    given, made = [make.total([make.product(x.shape) for x in side]) for side in (inputs, outputs)]
    fewer = make.lt(made, given)
    if proved(wrap(fewer)) or proved(wrap(make.negate(fewer))):
        return proved(wrap(fewer))
    if (step := current().step_of(fewer)) is not None:
        return bool(current().fix(step))
    return max(len(x.shape) for x in outputs) < max(len(x.shape) for x in inputs)


def _for_each_element(
    x: graph.Tensor, derive: Callable[[graph.Tensor, graph.Tensor], Tensors], leading: bool
) -> Tensors:
    """What `derive` gives for each unit tensor like `x`, whose axes are `leading` in the results or else last."""
    position, axes = [Var("element") for _ in x.shape], fresh_axes(x.shape)
    one = make.select(make.all_of(map(make.eq, axes, position)), Const(1, x.dtype), Const(0, x.dtype))
    results = singles = derive(x, graph.Compute("unit", x.shape, axes, [one], x.op.location).outputs[0])
    kept = [[False] * len(x.shape) for _ in singles]
    for axis in reversed(range(len(x.shape))):
        wholes = batch(results, position[axis], x.shape[axis])
        results = [whole or result for whole, result in zip(wholes, results, strict=True)]
        for flags, whole in zip(kept, wholes, strict=True):
            flags[axis] = bool(whole)
    blocks: list[graph.Tensor] = []
    for single, result, flags in zip(singles, results, kept, strict=True):
        outer, inner = fresh_axes(x.shape), fresh_axes(single.shape)
        element = Read(result, [*[axis for axis, flag in zip(outer, flags, strict=True) if flag], *inner])
        shape, order = (x.shape + single.shape, outer + inner) if leading else (single.shape + x.shape, inner + outer)
        blocks += graph.Compute("jacobian", shape, order, [element], x.op.location).outputs
    return blocks


def _blocks(inputs: Tensors, outputs: Tensors) -> Sequence[Tensors]:
    """For each output, its derivative by each input."""
    if not inputs or not outputs:
        return [[] for _ in outputs]
    if _prefers_reverse(inputs, outputs):
        return [_for_each_element(y, lambda y, unit: pull_back([y], [unit], inputs), leading=True) for y in outputs]
    columns = [_for_each_element(x, lambda x, unit: push_forward(outputs, {x: unit}), leading=False) for x in inputs]
    return list(zip(*columns, strict=True))


class _Jacobian(Transform):
    def __init__(self, function: Callable[..., Any], argnums: Any) -> None:
        super().__init__(function, "what jacobian differentiates")
        self._several, self._places = argument_numbers(argnums)

    def _inline(self, args: Sequence[Any], options: dict[str, Any]) -> Any:
        call = Application(self._function, args, options, self._places)
        leaves, structure = flatten(outside.mirrored(call.result))
        for leaf in [leaf for leaf in leaves if leaf is not None and not is_numeric(leaf)]:
            raise DefinitionError(f"{self._name} must return arrays and numbers, but gave {describe(leaf)}")
        rows = _blocks(call.inputs, [node_of(leaf) for leaf in leaves if leaf is not None])
        trees = (call.arranged(map(as_value, row)) for row in rows)
        return unflatten(
            structure, [None if x is None else next(trees) if self._several else next(trees)[0] for x in leaves]
        )


@public
def jacobian(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> JitFunction:
    """A `jit` function for the derivative of each result of `f` by each element of the arguments at `argnums`.

    Its shape is the result's, followed by the argument's. It uses reverse mode if there are fewer results than inputs.

    >>> tecomp.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return JitFunction(_Jacobian(f, argnums), static_parameters(f) or ())


@public
def hessian(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> JitFunction:
    """A `jit` function for the second derivatives of `f`: the `jacobian` of its `jacobian`.

    >>> tecomp.hessian(lambda x: x[0] * x[0] * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    return jacobian(jacobian(f, argnums), argnums)
