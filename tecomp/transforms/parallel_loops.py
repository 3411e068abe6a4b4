"""Finds the loops of a program that threads can share: no trip touches what another writes, but to add to a total.

Runs last, since it is the buffers that must not be shared. A loop with simple trips has become an axis by then.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.contract.size_checks import facts_of
from tecomp.ir import dtypes, make
from tecomp.ir.control import Bind, Control, Loop, Region
from tecomp.ir.expr import FALSE, TRUE, ZERO, Checked, Read, Reduce, Var
from tecomp.ir.graph import Compute, Operation, Placeholder, Scatter, Tensor
from tecomp.ir.program import ControlStep, FunctionCall, Program, Step
from tecomp.ir.traverse import reads, rewrite_all, substitute_all, walk
from tecomp.transforms.axes.independence import Subscripts, added_term, constant_of, is_view, reads_of


def share_loops(program: Program) -> Program:
    def shared(step: Step) -> Step:
        if not isinstance(step, ControlStep) or not isinstance(step.op, Loop) or step.op.flag is not None:
            return step
        (body,) = program.regions[step.op]
        totals = _totals(step.op, body) if _has_long_trips(body) and not body.callbacks else None
        is_apart = totals is not None and _keeps_apart(step.op.index, body, program.variables)
        return replace(step, totals=totals) if is_apart else step

    return replace(program, steps=tuple(map(shared, program.steps)))


def _has_long_trips(body: Program) -> bool:
    ops = [op for call in body.calls for op in call.function.operations]
    loops = any(isinstance(op, Loop) for each in body.programs for op in each.regions)
    nodes = walk(*[formula for op in ops for formula in op.expressions()], enter=lambda node: not node.pure)
    return loops or any(size.free for op in ops for size in op.domain) or any(isinstance(x, Reduce) for x in nodes)


def _totals(loop: Loop, body: Program) -> dict[int, str] | None:
    """The reducer of each scalar that it changes, by position. None unless each is only added to."""
    found = {}
    for at in [at for at, array in enumerate(body.arrays) if array in body.updates and not array.shape]:
        kinds = _reducers(loop.body, at, at)
        if kinds is None or len(kinds) != 1 or dtypes.is_half(body.arrays[at].dtype):
            return None
        (found[at],) = kinds
    return found


def _reducers(region: Region, parameter: int, result: int) -> set[str] | None:
    """By which a result adds to a parameter, if nothing else in the region reads that or any sum on the way."""
    versions, kinds = {region.parameters[parameter]}, set[str]()
    latest = region.parameters[parameter]
    for op in region.operations:
        if versions.isdisjoint(op.inputs):
            continue
        if [tensor for tensor in op.inputs if tensor in versions] != [latest]:
            return None
        if isinstance(op, Control):
            found = _through(op, latest)
        elif isinstance(op, Compute) and len(op.bodies) == 1 and op.outputs[0].dtype == latest.dtype and not op.axes:
            found = _added_by(op, latest)
        else:
            return None
        if found is None:
            return None
        versions.add(latest := found[0])
        kinds |= found[1]
    others = [tensor for at, tensor in enumerate(region.results) if at != result]
    if (flag := constant_of(region.results[result])) in (TRUE, FALSE):
        latest, kinds = region.results[result], kinds | {"max" if flag is TRUE else "min"}
    return kinds if latest is region.results[result] and versions.isdisjoint(others) else None


def _added_by(op: Compute, total: Tensor) -> tuple[Tensor, set[str]] | None:
    own = Read(total, ())
    if op.bodies[0] is own:
        return op.outputs[0], set()
    found = added_term(op.bodies[0], lambda node: node is own)
    return None if found is None or own in reads(found[1]) else (op.outputs[0], {found[0]})


def _through(op: Control, total: Tensor) -> tuple[Tensor, set[str]] | None:
    """The output that carries the total on, and the reducers inside."""
    at = op.arguments.index(total)
    if op.arguments.count(total) > 1 or at == op.flag or (isinstance(op, Bind) and at == 0):
        return None
    for output in op.outputs[at : at + 1] if isinstance(op, Loop) else op.outputs:
        kinds = [_reducers(region, at, output.index) for region in op.regions]
        if None not in kinds:
            return output, set[str]().union(*filter(None, kinds))
    return None


class _Access(NamedTuple):
    subscripts: Subscripts
    writes: bool
    facts: Facts  # of its function, with the ranges of the axes


def _keeps_apart(index: Var, body: Program, outside: Sequence[Var]) -> bool:
    """Whether each array that it changes has an axis on which each trip has a stretch of its own."""
    changed = {array for array in body.updates if array.shape}
    touched: defaultdict[Tensor, list[_Access]] = defaultdict(list)
    for call, buffers in body.calls.items():
        for buffer, access in _accesses(call, buffers, changed):
            if access is None:
                return False
            touched[buffer].append(access)
    fixed, facts = frozenset(outside), facts_of(body.preconditions, frozenset())

    def is_own(accesses: Sequence[_Access], axis: int) -> bool:
        written = Poly.of(next(x.subscripts[axis] for x in accesses if x.writes))
        start = Poly({term: c for term, c in written.terms.items() if all(x.free <= fixed | {index} for x in term)})
        linear = start.linear_in(index) if start.pure else None
        if linear is None or not linear[0].terms:
            return False
        stretch = linear[0] if linear[0].constant is None else Poly.of(abs(linear[0].constant))

        def is_apart(access: _Access) -> bool:
            position = Poly.of(access.subscripts[axis])
            if not access.writes and position.pure and position.free <= fixed and stretch.constant == 1:
                return facts.prove(make.ne(position.to_expr(), start.to_expr()))
            inside = position - start
            return inside.pure and access.facts.nonnegative(inside) and access.facts.nonnegative(stretch - inside - 1)

        return all(map(is_apart, accesses))

    written = [(array, accesses) for array, accesses in touched.items() if any(x.writes for x in accesses)]
    return all(any(is_own(accesses, axis) for axis in range(len(array.shape))) for array, accesses in written)


def _accesses(
    call: FunctionCall, buffers: Sequence[Tensor], changed: Set[Tensor]
) -> Iterator[tuple[Tensor, _Access | None]]:
    """To each of the `changed` buffers, in the caller's variables. None stands for one to any element."""
    if changed.isdisjoint(buffers):
        return
    function = call.function
    values = dict(zip(function.variables, call.values, strict=True))
    known = facts_of(substitute_all(function.preconditions, values), frozenset())

    def access(op: Operation, subscripts: Subscripts, writes: bool) -> _Access:
        unchecked = rewrite_all(subscripts, lambda old, new: new.args[0] if isinstance(new, Checked) else new)
        facts = known
        for axis, size in zip(op.axes, substitute_all(op.domain, values), strict=True):
            facts = facts.with_range(axis, ZERO, make.sub(size, 1))
        return _Access(substitute_all(unchecked, values), writes, facts)

    ops = [op for op in function.operations if not isinstance(op, Placeholder)]
    readers = [op for op in ops if not is_view(op) or op.outputs[0] in function.outputs]
    for at, (array, buffer) in enumerate(zip(function.arrays, buffers, strict=True)):
        if buffer not in changed or (function.in_place and at == 0):
            continue
        if len(array.shape) != len(buffer.shape) or not all(isinstance(op, Compute | Scatter) for op in ops):
            yield buffer, None
        elif array in function.outputs:
            op = array.op
            yield buffer, access(op, op.indices, True) if function.in_place and isinstance(op, Scatter) else None
        elif any(op.base_of(op.outputs[0]) is array for op in ops):
            yield buffer, None
        else:
            yield from ((buffer, access(op, x, False)) for op in readers for x in reads_of([array], op.expressions()))
