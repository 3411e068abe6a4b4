"""A branch on data or on a loop's index. Both arms are traced, and what they leave is merged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.frontends.python.capture import current, refusal
from tecomp.frontends.python.flow import regions
from tecomp.frontends.python.flow.choices import UNBOUND, Choice, narrowed
from tecomp.frontends.python.flow.forms import Boundary, Case, Slot, Union, as_slot_tensor, cases_of, select
from tecomp.frontends.python.flow.state import Place, Site, Snapshot
from tecomp.frontends.python.memory import Memory, Region, stand_in
from tecomp.ir import expr as ir
from tecomp.ir import graph
from tecomp.lang.expr import Expr
from tecomp.ops import control


class _Arm:
    def __init__(self, body: Callable[[], Any], facts: dict[ir.Expr, bool], snapshot: Snapshot, site: Site) -> None:
        self.region, self._facts, self._snapshot = Region(), facts, snapshot
        with regions.entered(self.region, facts):
            self.result, self.error = regions.attempted(body)
            regions.close(self.region, snapshot, site.dead, self.result)
        self.changes = snapshot.undo()

    def value(self, place: Place) -> Any:
        return self.changes[place] if place in self.changes else self._snapshot.before(place)

    def cases(self, places: Sequence[Place], boundary: Boundary) -> list[Case]:
        """Of the tuple of what the places hold, or of the one. An arm that raises leaves only the note of that."""
        if self.error is not None and places[0].holder is not current().status:
            return []
        values = tuple(map(self.value, places))
        with regions.entered(Region(), self._facts):
            for memory, (tensor, step) in self.region.after.items():
                memory.update(tensor, step)
            return cases_of(values if len(values) > 1 else values[0], boundary)

    def holds(self, memory: Memory) -> Any:
        return self.region.after[memory][0] if memory in self.region.after and not self.error else memory.tensor


def branch(condition: Expr, then: Callable[[], Any], otherwise: Callable[[], Any], site: Site) -> Any:
    """`then() if condition else otherwise()`, with all that they change."""
    regions.prepare()
    snapshot, result, age = Snapshot(site.roots), Place({None: None}), ir.next_serial()
    arms = [_Arm(body, {condition.node: holds}, snapshot, site) for body, holds in ((then, True), (otherwise, False))]
    for arm in arms:
        arm.changes[result] = arm.result
    if arms[0].error and arms[1].error:
        raise _always(arms[0].error, arms[1].error)
    places = [place for place in {**arms[0].changes, **arms[1].changes} if place not in site.dead]
    for place in [place for place in places if arms[0].value(place) is arms[1].value(place)]:
        places.remove(place)
        place.set(arms[0].value(place))
    _merge(condition, arms, places, Boundary(age, site.is_exact, False, snapshot.holds), site)
    for place in site.dead:
        place.set(UNBOUND)
    return result.get()


def _always(first: Exception, second: Exception) -> Exception:
    if type(first) is type(second):
        return first
    return refusal(f"this branch raises either way: {first!r} or {second!r}")


def _merge(condition: Expr, arms: Sequence[_Arm], places: Sequence[Place], boundary: Boundary, site: Site) -> None:
    groups: dict[tuple[Place, ...], list[list[Case]]]
    groups = {(place,): [arm.cases([place], boundary) for arm in arms] for place in places}
    joint = [key for key, sides in groups.items() if any(case.has_arrays for side in sides for case in side)]
    if boundary.is_exact and len(joint) > 1:
        together = tuple([place for (place,) in joint])
        groups = {key: sides for key, sides in groups.items() if key not in joint}
        groups[together] = [arm.cases(together, boundary) for arm in arms]
    unions = {key: Union(trusting=False) for key in groups}
    for key, sides in groups.items():
        unions[key].admit([*sides[0], *sides[1]])
        for case in [case for side in sides for case in side if case.missing and not key[0].is_variable]:
            raise refusal(case.missing.reason)  # type: ignore[union-attr]
    memories = list(dict.fromkeys([memory for arm in arms for memory in arm.region.after if not arm.error]))
    firsts, seconds = [
        [*map(arm.holds, memories), *[slot for key, sides in groups.items() for slot in unions[key].pack(sides[at])]]
        for at, arm in enumerate(arms)
    ]
    for at, (mine, theirs) in enumerate([(firsts, seconds), (seconds, firsts)]):
        unused = [flag for key, sides in groups.items() for flag in unions[key].unused(sides[at])]
        for k in [k for k, flag in enumerate(unused, len(memories)) if flag and _is_old(theirs[k], boundary.age)]:
            mine[k] = theirs[k]  # so that the branch need not change it
    outputs = iter(_selected(condition, firsts, seconds, boundary.age))
    for memory in memories:
        tensor = as_slot_tensor(next(outputs))
        memory.update(tensor, stand_in(tensor))
    for key, union in unions.items():
        value, _ = union.unpack([next(outputs) for _ in range(union.width)], site.key)
        for place, each in zip(key, value if len(key) > 1 else [value], strict=True):
            place.set(each)


def _selected(condition: Expr, firsts: Sequence[Slot], seconds: Sequence[Slot], age: int) -> Sequence[Slot]:
    """Formulas of variables stay formulas, so that the compiler can reason about them."""
    if all(isinstance(slot, Expr) and slot.node.pure and not _is_inner(slot, age) for slot in (*firsts, *seconds)):
        return [select([(condition.node, a), (ir.TRUE, b)]) for a, b in zip(firsts, seconds, strict=True)]
    results = [list(map(as_slot_tensor, slots)) for slots in (firsts, seconds)]
    outputs = control.branch(condition, lambda: results[0], lambda: results[1], since=age)
    current().made += [output.node for output in outputs]
    return outputs


def _is_old(slot: Slot, age: int) -> bool:
    node = slot.node
    tensor = node.tensor if isinstance(node, ir.Read) and not node.args else node
    return isinstance(tensor, graph.Tensor) and tensor.op.serial < age


def _is_inner(slot: Expr, age: int) -> bool:
    return any(var.source is not None and var.serial > age for var in slot.node.free)


def on_each_case(choice: Choice, body: Callable[[], Any], site: Site) -> Any:
    """Run `body` once for each case, in which `narrowed` gives that case alone."""
    remaining = narrowed(choice)
    if type(remaining) is not Choice:
        return body()
    return branch(remaining.cases[0][0], body, lambda: on_each_case(choice, body, site), site)
