"""Tracing a body that the run may skip or repeat."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tecomp.errors import BoundsError, ShapeError, TecompError
from tecomp.frontends.python import unused, writes
from tecomp.frontends.python.capture import current, refusal
from tecomp.frontends.python.flow.state import Place, Snapshot
from tecomp.frontends.python.memory import Region
from tecomp.ir import expr as ir
from tecomp.ir import make

_DEEPEST = 100


def prepare() -> None:
    """Before a branch or a loop."""
    if len(current().regions) >= _DEEPEST:
        raise refusal(f"more than {_DEEPEST} compiled branches and loops are nested; write a recursion as a loop")
    if current().options.settles_early:
        writes.settle()


@contextlib.contextmanager
def entered(region: Region, facts: Mapping[ir.Expr, bool]) -> Iterator[None]:
    """On leaving, each older memory is as it was, and `region.after` has what the body made of it."""
    capture = current()
    opposites = {make.negate(condition): not holds for condition, holds in facts.items()}
    before = capture.formulas, capture.assumed, capture.made
    capture.formulas, capture.assumed = dict(capture.formulas), {**capture.assumed, **facts, **opposites}
    capture.made = []
    capture.regions.append(region)
    capture.forget_views()
    try:
        yield
    finally:
        capture.regions.pop()
        capture.formulas, capture.assumed, capture.made = before
        region.undo()
        capture.forget_views()


def close(region: Region, snapshot: Snapshot, dead: Sequence[Place], result: Any) -> None:
    """At the end of a body."""
    values = [value for place, value in snapshot.changes().items() if place not in dead]
    unused.keep_errors([values, result, [memory.tensor for memory in region.noted]], region.age)


def attempted(body: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """Its result, or the error that it raises, which becomes that of the calls that reach it."""
    try:
        return body(), None
    except Exception as error:
        if isinstance(error, TecompError | RecursionError | MemoryError) and not isinstance(
            error, ShapeError | BoundsError
        ):
            raise
        if (refused := current().refused) is not None:
            raise refused from None
        current().python.fail(True, error.with_traceback(None))
        return None, error
