"""Loops and branches over whole tensors, and sizes that data decides: the front ends' way to native control flow.

A body is traced once. It holds the stages that are made while its function runs, and captures the older ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.errors import DefinitionError, user_location
from tecomp.ir import expr as ir
from tecomp.ir import graph, make
from tecomp.ir.control import (
    MOST_TRIPS,
    Bind,
    Branch,
    Loop,
    is_made_since,
    is_on_integers,
    made_since,
    region_of,
    stand_in,
    variables_needed,
)
from tecomp.ir.printer import format_shape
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
    return tuple(map(wrap, _with_sizes_bound(outputs, age)))


def _counted(
    start: Size,
    stop: Size,
    step: int,
    body: Callable[..., Sequence[Tensor]],
    inits: Sequence[graph.Tensor],
    running: int | None,
    name: str,
) -> list[graph.Tensor]:
    age = ir.next_serial()
    index = ir.Var(name, nonnegative=proved(start >= 0 if step > 0 else stop >= -1))
    states = list(map(stand_in, inits))
    results = _traced(lambda: body(as_size(index), *map(wrap, states)), age, "a loop's body")
    _check_alike(states, results, "a loop carries {}, but its body gives {}")
    changed = [k for k, state in enumerate(states) if results[k] is not state]
    if not changed:
        return list(inits)
    changed += [] if running is None or running in changed else [running]
    inputs = list(dict.fromkeys([*[states[k] for k in changed], *made_since(age, [results[k] for k in changed])[1]]))
    region = region_of(inputs, [results[k] for k in changed])
    init_of = dict(zip(states, inits, strict=True))
    arguments = [init_of.get(tensor, tensor) for tensor in inputs]
    flag = None if running is None else changed.index(running)
    op = Loop("loop", arguments, region, index, index_node(start), index_node(stop), step, flag, user_location())
    outputs = dict(zip(changed, _named(op, [inits[k] for k in changed]), strict=True))
    return [outputs.get(k, init) for k, init in enumerate(inits)]


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Sequence[Tensor]], carried: Sequence[Tensor]
) -> Tensors:
    """`while condition(*carried): carried = body(*carried)`."""

    def trip(index: Expr, running: Tensor, *values: Tensor) -> Tensors:
        new = tuple(body(*values))
        return (as_tensor(condition(*new)), *new)

    return loop(0, None, 1, trip, [as_tensor(condition(*carried)), *carried], running=0, name="trip")[1:]


def branch(predicate: Any, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]) -> Tensors:
    """`then() if predicate else otherwise()`. Only the chosen one is computed."""
    is_on_sizes = isinstance(predicate, Expr) and predicate.dtype == "bool" and is_on_integers(predicate.node)
    flags = [] if is_on_sizes else [as_tensor(predicate).node]
    for flag in flags:
        _check_flag(flag, "a branch's condition")
    age = ir.next_serial()
    firsts, seconds = [_traced(arm, ir.next_serial(), "a branch") for arm in (then, otherwise)]
    _check_alike(firsts, seconds, "one arm of a branch gives {}, but the other gives {}")
    differing = [k for k, first in enumerate(firsts) if first is not seconds[k] or is_made_since(first, age)]
    if not differing:
        return tuple(map(wrap, firsts))
    arms = [[results[k] for k in differing] for results in (firsts, seconds)]
    inputs = list(dict.fromkeys([*flags, *made_since(age, [*arms[0], *arms[1]])[1]]))
    regions, shapes = [region_of(inputs, results) for results in arms], [result.shape for result in arms[0]]
    condition = predicate.node if is_on_sizes else ir.TRUE
    op = Branch("branch", inputs, regions, shapes, condition, 0 if flags else None, user_location())
    outputs = dict(zip(differing, _named(op, arms[0]), strict=True))
    return tuple([wrap(outputs.get(k, first)) for k, first in enumerate(firsts)])


def size_from(value: Any, name: str = "size", nonnegative: bool = False) -> Size:
    """An integer as a formula of variables, which a shape or a slice can use. If data decides it, a new variable.

    Outside every body, `bind_sizes` must then see the graph. With `nonnegative`, a negative value counts as 0.
    """
    if isinstance(value, Tensor) and value.ndim:
        raise DefinitionError(f"a size must be one integer, but {value.name} has rank {value.ndim}")
    node = index_node(value() if isinstance(value, Tensor) else value, "a size or a loop's bound")
    if node.pure:
        return as_size(make.maximum(node, 0) if nonnegative else node)
    (source,) = graph.Compute(name, (), (), [node], user_location()).outputs
    return as_size(ir.Var(name, nonnegative=nonnegative, source=source))


def bind_sizes(roots: Sequence[Tensor]) -> list[Tensor]:
    """The same tensors, computed where the variables of `size_from` have their values."""
    return list(map(wrap, _with_sizes_bound(tensor_nodes(list(roots), "the results"), 0)))


def _with_sizes_bound(results: Sequence[graph.Tensor], age: int) -> list[graph.Tensor]:
    """Each variable from data that is younger than `age` gets a region, which holds all that was made after it."""
    results = list(results)
    while unbound := [var for var in _variables(results, age) if var.source and var.serial > age]:
        var = max(unbound, key=lambda var: var.serial)
        assert var.source is not None
        inside = list(dict.fromkeys([result for result in results if is_made_since(result, var.serial)]))
        for result in [result for result in inside if any(var in size.free for size in result.shape)]:
            raise DefinitionError(
                f"data decides the shape of {result.op.label}, {format_shape(result.shape)}, "
                "so it cannot leave a loop, a branch or a kernel; write it into an array of a fixed size"
            )
        inputs = list(dict.fromkeys([var.source, *made_since(var.serial, inside)[1]]))
        op = Bind("bind", inputs, region_of(inputs, inside), [x.shape for x in inside], var, var.source.op.location)
        outputs = dict(zip(inside, _named(op, inside), strict=True))
        results = [outputs.get(result, result) for result in results]
    return results


def _variables(results: Sequence[graph.Tensor], age: int) -> frozenset[ir.Var]:
    ops = made_since(age, results)[0]
    return variables_needed([*ops, *[cell for op in ops if isinstance(op, graph.Scan) for cell in op.cell]])


def _traced(body: Callable[[], Sequence[Tensor]], age: int, what: str) -> list[graph.Tensor]:
    return _with_sizes_bound(tensor_nodes(body(), f"the result of {what}"), age)


def _named(op: graph.Operation, like: Sequence[graph.Tensor]) -> tuple[graph.Tensor, ...]:
    for output, other in zip(op.outputs, like, strict=True):
        output.name = other.name
    return op.outputs


def _check_flag(flag: graph.Tensor, role: str) -> None:
    if flag.dtype != "bool" or flag.shape:
        raise DefinitionError(f"{role} must be one bool, but is {flag.dtype} of shape {format_shape(flag.shape)}")


def _check_alike(firsts: Sequence[graph.Tensor], seconds: Sequence[graph.Tensor], message: str) -> None:
    if len(firsts) != len(seconds):
        raise DefinitionError(message.format(f"{len(firsts)} tensors", len(seconds)))
    for pair in zip(firsts, seconds, strict=True):
        if len({(tensor.dtype, len(tensor.shape)) for tensor in pair}) > 1:
            raise DefinitionError(message.format(*[f"{x.dtype} of shape {format_shape(x.shape)}" for x in pair]))
