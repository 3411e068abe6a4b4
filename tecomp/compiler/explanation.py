"""Says in words what a schedule does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tecomp.arith.facts import Facts
from tecomp.ir import dtypes, make
from tecomp.ir.graph import Callback, Scan, Tensor
from tecomp.ir.loops import GPU_AXES, Allocate, Block, Buffer, For, Launch, Procedure, blocks
from tecomp.ir.printer import format_expr, format_shape
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage

_MOST_NAMES = 20


def explain(schedule: Schedule, groups: Sequence[Sequence[Stage]], program: Procedure) -> list[str]:
    inlined = [stage.name for stage in schedule.stages.values() if stage.inlined]
    more = f" and {len(inlined) - _MOST_NAMES} more" if len(inlined) > _MOST_NAMES else ""
    lines = [f"inlined: {', '.join(inlined[:_MOST_NAMES]) or 'nothing'}{more}"]
    for *guests, host in groups:
        lines.append(f"{host.name}: {_describe(host)}")
        for guest in guests:
            where = f"fused into {guest.place.stage.name} at {guest.place.axis.name}" if guest.place else "once a step"
            lines.append(f"  {guest.name}: {where}; {_describe(guest)}")
    buffers = list(dict.fromkeys(_scratch(program.body, schedule.facts, private=False)))
    return [*lines, "scratch:" + ("" if buffers else " none"), *[f"  {line}" for line in buffers]]


def describe_buffer(buffer: Buffer | Tensor, facts: Facts) -> str:
    size = format_expr(facts.simplify(make.product([*buffer.shape, dtypes.itemsize(buffer.dtype)])))
    return f"{buffer.name} {format_shape(buffer.shape)} {buffer.dtype}: {size} bytes"


def _describe(stage: Stage) -> str:
    if isinstance(stage.op, Scan | Callback):
        return "a loop over steps" if isinstance(stage.op, Scan) else "run by Python"

    def marked(kind: str) -> str:
        return ", ".join([leaf.name for leaf in stage.leaves if stage.kinds.get(leaf) == kind])

    loops = Counter([root for leaf in stage.leaves for root in stage.roots_of[leaf]])
    split = [root.name for root in stage.known_axes if loops[root] > 1]
    facts = {
        "tiled along": ", ".join(split),
        "threaded over": marked("parallel"),
        **{f"{axis} over": marked(axis) for axis in GPU_AXES},
        "vectorized over": marked("vectorized"),
        "unrolled over": marked("unrolled"),
        "operands packed at": ", ".join([pack.at.name for pack in stage.packs]),
    }
    return "; ".join([f"{label} {names}" for label, names in facts.items() if names]) or "plain loops"


def _scratch(block: Block, facts: Facts, private: bool) -> list[str]:
    lines = []
    for stmt in block:
        if isinstance(stmt, Allocate) and stmt.buffer.scope == "scratch":
            lines.append(describe_buffer(stmt.buffer, facts) + " a thread" * private)
        if isinstance(stmt, Allocate) and stmt.buffer.scope == "shared":
            lines.append(describe_buffer(stmt.buffer, facts) + " of a block's shared memory")
        for inner in blocks(stmt):
            lines += _scratch(
                inner, facts, private or isinstance(stmt, Launch) or (isinstance(stmt, For) and stmt.kind == "parallel")
            )
    return lines
