"""A scan in which each element needs only its own last value, computed in the loops of the map that reads it.

The loop over steps may then lie inside the others, the last value stays in a register, and the scan is never stored.
"""

from __future__ import annotations

from typing import NamedTuple

from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.expr import ZERO, Const, Expr, Read, Reduce, Var
from tecomp.ir.graph import Compute, Operation, Scan, copy_of
from tecomp.ir.traverse import reads, replace, rewrite, substitute, substitute_all, walk
from tecomp.schedule.formula import Inliner, is_view, stage_facts
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Carry, Stage


class _Steps(NamedTuple):
    """How a map goes through a scan."""

    scan: Scan
    own: Read  # in the map's formula
    indices: tuple[Expr, ...]  # of that element in the scan
    axis: Var
    backwards: bool
    first: int  # the first step that it reads


def _is_columnwise(schedule: Schedule, scan: Scan) -> bool:
    """Whether it has one state, which its cell reads only one step back, in the same place, and with no reduction."""
    if len(scan.states) > 1 or make.constant(schedule.facts.simplify(scan.inits[0].shape[0])) not in (0, 1):
        return False
    cell = [schedule.producers[op.outputs[0]] for op in scan.cell]
    inside = {scan.states[0], *[tensor for stage in cell for tensor in stage.outputs]}
    for stage in cell:
        facts = stage_facts(schedule.facts, stage)
        lifted = [
            x for x in stage.inputs if x not in inside and x in schedule.producers and schedule.producers[x].stepped
        ]
        if stage.scheduled or lifted or any(isinstance(node, Reduce) for node in walk(*stage.bodies)):
            return False
        for read in [read for read in reads(*stage.bodies) if read.tensor in inside]:
            own = [make.sub(stage.axes[0], int(read.tensor is scan.states[0])), *stage.axes[1:]]
            if not all(x.pure for x in read.args) or [*map(facts.normal, read.args)] != [*map(facts.normal, own)]:
                return False
    return True


def _viewed(schedule: Schedule, read: Read) -> Read:
    """The element that it shows, past any views."""
    while (stage := schedule.producers.get(read.tensor)) and is_view(stage) and not stage.stepped:
        shown = stage.bodies[stage.outputs.index(read.tensor)]
        assert isinstance(shown, Read)
        read = Read(shown.tensor, substitute_all(shown.args, dict(zip(stage.axes, read.args, strict=True))))
    return read


def _as_map(stage: Stage) -> Operation:
    return copy_of(stage.outputs[0], stage.name) if isinstance(stage.op, Scan) else stage.op


def _steps_of(schedule: Schedule, stage: Stage, op: Operation) -> _Steps | None:
    bodies = op.expressions() if isinstance(stage.op, Scan) else stage.bodies
    if not isinstance(op, Compute) or stage.scheduled or stage.stepped or stage.carry:
        return None
    viewed = {own: _viewed(schedule, own) for own in reads(*bodies)}
    sources = {own: source.op for own, read in viewed.items() if (source := schedule.producers.get(read.tensor))}
    found = [(own, scan) for own, scan in sources.items() if isinstance(scan, Scan)]
    if len(found) != 1 or any(isinstance(node, Reduce) for node in walk(*bodies)):
        return None
    ((own, scan),), sizes = found, dict(zip(op.axes, op.shape, strict=True))
    step, *columns = indices = viewed[own].args
    moving = step.free & sizes.keys()
    if len(moving) != 1 or own not in walk(*bodies, eager=True) or not all(x.pure for x in (*indices, *own.args)):
        return None
    (axis,) = moving
    slope = Poly.of(step).slope(axis)
    first = schedule.facts.normal(substitute(step, {axis: ZERO if slope == 1 else make.sub(sizes[axis], 1)})).constant
    given = schedule.facts.normal(scan.inits[0].shape[0]).constant
    if slope not in (1, -1) or first is None or first not in (0, given) or any(axis in x.free for x in columns):
        return None
    return _Steps(scan, own, indices, axis, slope == -1, first) if _is_columnwise(schedule, scan) else None


def can_carry(schedule: Schedule, stage: Stage) -> bool:
    return _steps_of(schedule, stage, _as_map(stage)) is not None


def carry(schedule: Schedule, stage: Stage) -> None:
    """`stage` is a map that reads a scan, or is itself a scan, and then becomes such a map."""
    op = _as_map(stage)
    found = _steps_of(schedule, stage, op)
    if found is None:
        raise stage.fail("cannot carry a scan: choose a map that reads its steps in order, one for each element")
    stage.record("carry")
    scan, own, indices, axis, backwards, first = found
    for cell in scan.cell:
        schedule.producers[cell.outputs[0]].inlined = True
    previous, current = Var("previous", own.dtype), Var("current", own.dtype)
    (step,) = Inliner(schedule).expand([Read(scan.updates[0], indices)])
    update = rewrite(step, lambda node: previous if isinstance(node, Read) and node.tensor in scan.states else node)
    has_init = schedule.facts.simplify(scan.inits[0].shape[0]) is not ZERO
    init = Read(scan.inits[0], [ZERO, *indices[1:]]) if has_init else Const(0, own.dtype)
    start = init if has_init and not first else substitute(update, {previous: init})
    host = stage if op is stage.op else schedule.replace(stage, op)
    host.rewrite([*[replace(body, {own: current}) for body in host.bodies], start, update])
    host.carry, host.pinned = Carry(axis, backwards, previous, current), host.pinned or "it carries a scan"
