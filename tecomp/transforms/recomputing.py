"""Chooses the intermediates that are too large to store, and that each reader had better compute again.

The scores of attention, or all the distances between some points, grow with the square of the inputs. With one reader
they are fused into it, but a gradient gives them several. Computing them again, a tile of rows at a time, costs a few
times the arithmetic, so it is done only at a call where they would dwarf the arguments.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, Call, Const, Expr, Read, Reduce
from tecomp.ir.graph import Compute, Operation, Shape, main_reduction
from tecomp.ir.program import FunctionCall, Program
from tecomp.ir.traverse import walk

_LEAST_ELEMENTS = 1 << 25
_TIMES_THE_ARGUMENTS = 8
_MOST_READERS = 12  # each repeats the work


def stores_too_much(program: Program) -> Expr:
    """A condition on the variables: whether any tensor that passes between its functions is oversized."""
    given, stored = {tensor.shape for tensor in program.arrays}, _stored(program)
    shapes = [shape for shape in dict.fromkeys([op.shape for op in stored]) if len(shape) > 1 and shape not in given]
    limit = _limit(program) if shapes else FALSE
    return make.any_of([_exceeds(shape, limit) for shape in shapes if _may_be_large(shape)])


def worth_recomputing(program: Program, ops: Sequence[Operation], holds: Callable[[Expr], Any]) -> frozenset[Operation]:
    """Of the graph's `ops`, from which `program` was made. `holds` evaluates a condition at the sizes of a call."""
    limit, stored, results = _limit(program), set(_stored(program)), {*program.outputs, *program.updates.values()}
    large = [op for op in ops if op.inputs or isinstance(op, Compute) if holds(_exceeds(op.outputs[0].shape, limit))]
    readers: defaultdict[Operation, list[Operation]] = defaultdict(list)
    for op in ops:
        for tensor in op.inputs:
            readers[tensor.op].append(op)
    chosen: set[Operation] = set()
    for group in _connected(large, readers):
        outside = list({reader: None for op in group for reader in readers[op] if reader not in group})
        needed_whole = any(not isinstance(op, Compute) or not results.isdisjoint(op.outputs) for op in group)
        reduced = len(outside) <= _MOST_READERS and all(map(main_reduction, outside))
        if reduced and not needed_whole and not stored.isdisjoint(group) and _is_repeatable(group, outside):
            chosen.update(group)
    return frozenset(chosen)


def _stored(program: Program) -> list[Compute]:
    calls = [step for step in program.steps if isinstance(step, FunctionCall) and step.function.is_automatic]
    origins = [call.origins.get(tensor.op) for call in calls for tensor in call.function.outputs]
    return [op for op in origins if isinstance(op, Compute)]


def _elements(shape: Shape) -> Expr:
    """A float, which cannot overflow."""
    return make.balanced([make.cast(size, "float64") for size in shape], Const(1, "float64"), make.mul)


def _limit(program: Program) -> Expr:
    counts = Counter([tensor.shape for tensor in program.arrays])
    terms = [make.mul(_elements(shape), count * _TIMES_THE_ARGUMENTS) for shape, count in counts.items()]
    return make.maximum(make.balanced(terms, Const(0, "float64"), make.add), _LEAST_ELEMENTS)


def _exceeds(shape: Shape, limit: Expr) -> Expr:
    return make.lt(limit, _elements(shape))


def _may_be_large(shape: Shape) -> bool:
    count = make.constant(make.product(shape))
    return count is None or count > _LEAST_ELEMENTS


def _connected(ops: Sequence[Operation], readers: Mapping[Operation, Sequence[Operation]]) -> Iterator[list[Operation]]:
    """The groups that reads join, each with its producers first."""
    left = set(ops)
    for first in ops:
        found, pending = set(), [first]
        while pending:
            if (op := pending.pop()) in left:
                left.remove(op)
                found.add(op)
                pending += [*readers[op], *[tensor.op for tensor in op.inputs]]
        if found:
            yield [op for op in ops if op in found]


def _is_repeatable(group: Sequence[Operation], outside: Sequence[Operation]) -> bool:
    """Whether its reductions are cheap to repeat, and may round differently each time.

    One that feeds another would be repeated for each of its terms. And the gradient of a maximum looks for the
    element that equals it, which must therefore have the same bits as when the maximum was found.
    """
    summed: set[Operation] = set()  # those whose values come from a reduction in the group
    for op in (*group, *outside):
        nodes, inexact = walk(*op.expressions()), set[Expr]()
        for node in nodes:
            is_read = isinstance(node, Read) and node.tensor.op in summed
            if is_read or not inexact.isdisjoint(node.args) or (isinstance(node, Reduce) and op in group):
                inexact.add(node)
        if any(map(_compares_values, inexact)):
            return False
        if op in group and inexact:
            if any(isinstance(node, Reduce) and not inexact.isdisjoint(node.args) for node in nodes):
                return False
            summed.add(op)
    return True


def _compares_values(node: Expr) -> bool:
    is_comparison = isinstance(node, Call) and node.op in ("eq", "ne", "lt", "le")
    return is_comparison and dtypes.is_float(node.args[0].dtype) and not any(arg.pure for arg in node.args)
