"""Loops and branches over whole tensors, and sizes that data decides: the front ends' way to native control flow.

A body is traced once. It holds the stages that are made while its function runs, and captures the older ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.errors import DefinitionError, user_location
from tecomp.ir import expr as ir
from tecomp.ir import graph, make
from tecomp.ir.control import MOST_TRIPS, is_on_integers
from tecomp.ir.printer import format_shape
from tecomp.ir.regions import branch_of, loop_of, measured, with_sizes_bound
from tecomp.ir.traverse import walk
from tecomp.lang.expr import Expr, index_node
from tecomp.lang.tensor import Tensor, tensor_nodes, wrap
from tecomp.ops.operands import as_tensor
from tecomp.ops.sizes import Needs, Size, as_size, proved
from tecomp.ops.slicing import count_steps

Tensors = tuple[Tensor, ...]


def loop(
    start: Any,
    stop: Any,
    step: Any,
    body: Callable[..., Sequence[Tensor]],
    carried: Sequence[Tensor],
    *,
    running: int | None = None,
    name: str = "i",
) -> Tensors:
    """`for i in range(start, stop, step): carried = body(i, *carried)`. A `stop` of None never comes.

    `carried[running]` is a bool of rank 0, which ends the loop as soon as it is false before a trip.
    `name` is that of the index.
    """
    age, inits = ir.next_serial(), tensor_nodes(list(carried), "what a loop carries")
    if running is not None:
        _check_flag(inits[running], "a loop's condition")
    first, stride = size_from(start), size_from(step)
    if isinstance(stride, int) and stride == 0:
        raise DefinitionError("a loop's step is 0")
    last = None if stop is None else size_from(stop)
    if isinstance(stride, int):
        last = first + (MOST_TRIPS if stride > 0 else -MOST_TRIPS) if last is None else last
        outputs = _counted(first, last, stride, body, inits, running, name)
    else:
        needs = Needs("loop")
        needs.that(stride != 0, "its step is 0")
        trips = MOST_TRIPS if last is None else count_steps(first, last, stride)
        outputs = _counted(0, trips, 1, lambda trip, *rest: body(first + trip * stride, *rest), inits, running, name)
        for op in {output.op for output in outputs if output not in inits}:
            op.requires = tuple(needs.requirements)
    return tuple(map(wrap, with_sizes_bound(outputs, age)))


def _counted(
    start: Size,
    stop: Size,
    step: int,
    body: Callable[..., Sequence[Tensor]],
    inits: Sequence[graph.Tensor],
    running: int | None,
    name: str,
) -> list[graph.Tensor]:
    index = ir.Var(name, nonnegative=proved(start >= 0 if step > 0 else stop >= -1))

    def trip(*states: graph.Tensor) -> list[graph.Tensor]:
        return tensor_nodes(body(as_size(index), *map(wrap, states)), "the result of a loop's body")

    return loop_of(index, (index_node(start), index_node(stop), step), trip, inits, user_location(), running)


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Sequence[Tensor]], carried: Sequence[Tensor]
) -> Tensors:
    """`while condition(*carried): carried = body(*carried)`."""

    def trip(index: Expr, running: Tensor, *values: Tensor) -> Tensors:
        new = tuple(body(*values))
        return (as_tensor(condition(*new)), *new)

    return loop(0, None, 1, trip, [as_tensor(condition(*carried)), *carried], running=0, name="trip")[1:]


def branch(
    predicate: Any,
    then: Callable[[], Sequence[Tensor]],
    otherwise: Callable[[], Sequence[Tensor]],
    since: int | None = None,
) -> Tensors:
    """`then() if predicate else otherwise()`. Only the chosen one is computed.

    With `since`, a serial number, the arms also hold the stages that were made after it.
    """
    is_on_sizes = isinstance(predicate, Expr) and predicate.dtype == "bool" and is_on_integers(predicate.node)
    flag = None if is_on_sizes else as_tensor(predicate).node
    if flag:
        _check_flag(flag, "a branch's condition")

    def traced(arm: Callable[[], Sequence[Tensor]]) -> Callable[[], list[graph.Tensor]]:
        return lambda: tensor_nodes(arm(), "the result of a branch")

    condition = predicate.node if is_on_sizes else ir.TRUE
    return tuple(map(wrap, branch_of(condition, flag, traced(then), traced(otherwise), user_location(), since)))


def size_from(value: Any, name: str = "size", nonnegative: bool = False) -> Size:
    """An integer as a formula of variables, which a shape or a slice can use. If data decides it, a new variable.

    Outside every body, `bind_sizes` must then see the graph. With `nonnegative`, a negative value counts as 0.
    """
    if isinstance(value, Tensor) and value.ndim:
        raise DefinitionError(f"a size must be one integer, but {value.name} has rank {value.ndim}")
    node = index_node(value() if isinstance(value, Tensor) else value, "a size or a loop's bound")
    if is_size_formula(node):
        return as_size(make.maximum(node, 0) if nonnegative else node)
    return as_size(measured(name, node, nonnegative, user_location()))


def is_size_formula(node: ir.Expr) -> bool:
    """Whether it reads no data and takes no power. The prover can do nothing with either, but can with a variable."""
    return node.pure and not any(isinstance(each, ir.Call) and each.op == "power" for each in walk(node))


def bind_sizes(roots: Sequence[Tensor]) -> list[Tensor]:
    """The same tensors, computed where the variables of `size_from` have their values."""
    return list(map(wrap, with_sizes_bound(tensor_nodes(list(roots), "the results"), 0)))


def _check_flag(flag: graph.Tensor, role: str) -> None:
    if flag.dtype != "bool" or flag.shape:
        raise DefinitionError(f"{role} must be one bool, but is {flag.dtype} of shape {format_shape(flag.shape)}")
