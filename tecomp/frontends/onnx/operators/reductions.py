"""Operators that reduce, accumulate or order along axes."""

from __future__ import annotations

import operator as python
from collections.abc import Callable, Sequence
from typing import Any

from tecomp import ops
from tecomp.frontends.onnx.node import Node
from tecomp.frontends.onnx.recurrence import first_axis_to, recurrence, row
from tecomp.frontends.onnx.table import operator
from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.elementwise import mapped
from tecomp.ops.operands import replaced
from tecomp.ops.reductions import reduced
from tecomp.ops.sizes import Needs, product


def widened(x: Tensor) -> Tensor:
    """16-bit floats as float32, so that a result of several steps is rounded once."""
    return ops.astype(x, dtypes.working(x.dtype))


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    if not dtypes.is_integer(x.dtype):
        return ops.mean(x, axes)
    return mapped("mean", te.truncdiv, ops.sum(x, axes), product([x.shape[axis] for axis in axes]))


_REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMean": _mean,
    # Unlike NumPy's, these two have a value over no elements.
    "ReduceMax": lambda x, axes: reduced("max", te.max, x, axes),
    "ReduceMin": lambda x, axes: reduced("min", te.min, x, axes),
    "ReduceL1": lambda x, axes: ops.sum(ops.abs(x), axes),
    "ReduceL2": lambda x, axes: ops.sqrt(ops.sum(x * x, axes)),
    "ReduceSumSquare": lambda x, axes: ops.sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: ops.log(ops.sum(x, axes)),
    "ReduceLogSumExp": ops.logsumexp,
}


@operator(" ".join(_REDUCTIONS))
def reduce(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    along = node.axes(axes if given is None else given, x.ndim) or range(0 if noop_with_empty_axes else x.ndim)
    result = _REDUCTIONS[node.name](widened(x), along)
    return ops.expand_dims(result, along) if keepdims else result


@operator("ArgMax ArgMin")
def extreme_position(node: Node, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    find = ops.argmax if node.name == "ArgMax" else ops.argmin
    found = find(ops.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
    return ops.subtract(x.shape[axis] - 1, found) if select_last_index else found


@operator("CumSum CumProd")
def accumulate(node: Node, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = node.axis(node.number(axis), x.ndim)
    neutral, combine = (0, python.add) if node.name == "CumSum" else (1, python.mul)
    terms = widened(ops.flip(x, along) if reverse else x)

    def step(t: Tensor, totals: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following = [combine(totals[0], row(terms, t, along))]
        return following, totals if exclusive else following

    start = ops.full(replaced(x.shape, along), neutral, terms.dtype)
    result = first_axis_to(recurrence(node.name, x.shape[along], [start], step, node.holds)[1][0], along)
    return ops.flip(result, along) if reverse else result


@operator("TopK")
def top_k(node: Node, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    """Each of `k` passes finds the best element that ranks after the last one found. NaN is the greatest."""
    along, count, needs = node.axis(axis, x.ndim), node.size(k), Needs(node.name)
    needs.that((count >= 0) & (count <= x.shape[along]), f"k is {count}, but the axis has {x.shape[along]} elements")
    rows, j = replaced(x.shape, along), te.reduce_axis((0, x.shape[along]), name="j")

    def less(a: Any, b: Any) -> Any:
        return (a < b) | (te.isnan(b) & ~te.isnan(a)) if dtypes.is_float(x.dtype) else a < b

    def ranks_before(a: Any, a_at: Any, b: Any, b_at: Any) -> Any:
        better, worse = (less(b, a), less(a, b)) if largest else (less(a, b), less(b, a))
        return (b_at < 0) | ((a_at >= 0) & (better | (~worse & (a_at < b_at))))

    best = te.comm_reducer(
        lambda a, b: tuple([te.if_then_else(ranks_before(*a, *b), *pair) for pair in zip(a, b, strict=True)]),
        lambda value, position: (te.const(0, value), te.const(-1, position)),
    )

    def step(t: Tensor, last: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def formula(*i: Any) -> Any:
            value = x(*i[:along], j, *i[along:])
            is_left = (last[1](*i) < 0) | ranks_before(last[0](*i), last[1](*i), value, j)
            return best((value, te.if_then_else(is_left, j, -1).astype("int64")), axis=j)

        found = list(te.compute(rows, formula, node.name, requires=needs.requirements))
        return found, found

    start = [ops.zeros(rows, x.dtype), ops.full(rows, -1, "int64")]
    return [first_axis_to(found, along) for found in recurrence(node.name, count, start, step, node.holds)[1]]
