"""A recorded loop. Its body is traced until the forms of what it carries settle, which is most often at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecomp.frontends.python import numbers, sharing
from tecomp.frontends.python.capture import NO_FAILURE, current, refusal
from tecomp.frontends.python.flow import branches, regions
from tecomp.frontends.python.flow.choices import UNBOUND, Choice
from tecomp.frontends.python.flow.forms import Boundary, Case, Slot, Union, as_slot_tensor, cases_of, is_array
from tecomp.frontends.python.flow.state import Place, Site, Snapshot
from tecomp.frontends.python.memory import Memory, Region, stand_in
from tecomp.frontends.python.numbers import Number
from tecomp.ir import expr as ir
from tecomp.ir.control import MOST_TRIPS
from tecomp.lang import te
from tecomp.lang.expr import as_expr, index_node
from tecomp.lang.tensor import Tensor
from tecomp.ops import control

_MOST_PASSES = 9
_MOST_FORMS = 12  # of one variable; an operation on two of them has a branch for each pair
_HOPEFUL_PASSES = 3  # in which integers are taken for counts until they turn out not to be


class _Unsettled(BaseException):
    """The body must be traced again."""


class _Carried:
    """A place that the body changes. In an exact loop, all those that hold arrays are one."""

    def __init__(self, places: Sequence[Place], value: Any, boundary: Boundary) -> None:
        self.places, self.first = places, cases_of(value, boundary)
        self.value: Any = UNBOUND if is_array(value) and not boundary.is_exact else value
        self.union, self.last = Union(trusting=True), list[Case]()
        self.union.admit(self.first, constants=False)

    def assign(self, value: Any) -> None:
        for place, each in zip(self.places, value if len(self.places) > 1 else [value], strict=True):
            place.set(each)

    def cases(self, boundary: Boundary) -> list[Case]:
        values = tuple([place.get() for place in self.places])
        return cases_of(values if len(values) > 1 else values[0], boundary)

    def start(self, states: Sequence[Slot], site: Site) -> None:
        """Begin a trip."""
        value, self.memories = self.union.unpack(states, site.key)
        self._states = states
        self.assign(value)

    def packed(self, cases: Sequence[Case] | None) -> Sequence[Slot]:
        """The slots at the end of the trip. There are no cases if it always raises."""
        fillers = [
            state if own is None else _tensor(own) for state, own in zip(self._states, self.memories, strict=True)
        ]
        return fillers if cases is None else self.union.pack(cases, fillers)

    def finish(self, inits: Sequence[Tensor], outputs: Sequence[Tensor], site: Site, surely_runs: bool) -> None:
        is_unchanged = inits and all(a.node is b.node for a, b in zip(inits, outputs, strict=True))
        if is_unchanged and self.value is not UNBOUND:
            self.assign(self.value)
        else:
            self.assign(self.union.unpack(outputs, site.key, self.last if surely_runs else [])[0])

    def settle(self, last: list[Case], is_first_pass: bool) -> bool:
        """Whether the slots have changed. A constant that only starts the loop off then needs none."""
        self.last = last
        if not self.union.admit(last):
            return False
        if is_first_pass:
            self.union = Union(trusting=True)
            self.union.admit(self.first)
            self.union.admit(last, constants=False)
        return True


class Loop:
    """`trip(index)` runs the body once, and gives whether to go on, or None if only the bounds end the loop."""

    def __init__(self, site: Site, trip: Callable[[Any], Any]) -> None:
        regions.prepare()
        self._site, self._body = site, trip
        for place in site.dead:
            place.set(UNBOUND)
        self._snapshot, self._failure = Snapshot(site.roots), Place(current().status, "failure")
        self._boundary = Boundary(ir.next_serial(), site.is_exact, True, self._snapshot.holds)
        self._carried: dict[Place, _Carried] = {}
        self._opened: set[Place] = set()
        updated = [place for place in site.updated if not is_array(place.get())]
        for place in (self._failure, *site.rebound, *updated):
            self._carry(place)
        views = [array.window for array in list(current().arrays.values()) if not array.is_scalar]
        memories = dict.fromkeys([view.root_memory for view in (*current().inputs, *views)])
        self._memories = [memory for memory in memories if memory.step is not None and memory.step.data]

    def _carry(self, place: Place) -> None:
        self._carried[place] = _Carried([place], self._snapshot.before(place), self._boundary)
        self._snapshot.release(place)

    @property
    def _groups(self) -> list[_Carried]:
        return list(dict.fromkeys(self._carried.values()))

    def run(self, bounds: Sequence[Any], running: Any, surely_runs: bool) -> None:
        """`bounds` are those of a range. `running` is the test before the first trip, or None."""
        self._bounds, self._flags = bounds, [] if running is None else [as_expr(numbers.formula(running))]
        for self._pass in range(_MOST_PASSES):
            for each in self._groups if self._pass >= _HOPEFUL_PASSES else ():
                each.union.forget_counts()
            packed = [slot for each in self._groups for slot in each.union.pack(each.first)]
            inits = [*map(as_slot_tensor, [*self._flags, *packed]), *[_tensor(x) for x in self._memories]]
            try:
                outputs = control.loop(
                    bounds[0], bounds[1], bounds[2], self._trip, inits, running=0 if self._flags else None
                )
            except _Unsettled:
                if any(len(each.union.forms) > _MOST_FORMS for each in self._groups):
                    break
                continue
            current().made += [output.node for output in outputs]
            return self._finish(inits[len(self._flags) :], outputs[len(self._flags) :], surely_runs)
        raise refusal("the type or the shape of a variable keeps changing from one trip of this loop to the next")

    def _trip(self, index: Any, *states: Tensor) -> list[Tensor]:
        region, rest, groups = Region(set(self._memories)), iter(states[len(self._flags) :]), self._groups
        boundary = self._boundary._replace(age=region.age)
        if isinstance(index.node, ir.Var):
            current().ranges[index.node] = [index_node(MOST_TRIPS if x is None else x) for x in self._bounds[:2]]
        with regions.entered(region, {}):
            for each in groups:
                each.start([next(rest) for _ in range(each.union.width)], self._site)
            for memory in self._memories:
                region.note(memory)
                memory.tensor = next(rest)
            failure = self._failure.get()
            running, error = regions.attempted(lambda: self._split(Number(index.node, None)))
            regions.close(region, self._snapshot, self._site.dead, running)
            flags = [self._goes_on(False if error else running, failure)] if self._flags else []
            results = {
                each: each.cases(boundary) for each in groups if not error or each.places[0].holder is current().status
            }
            written, changes = list(map(_tensor, self._memories)), self._snapshot.undo()
        if self._settle(results, changes, region):
            raise _Unsettled
        changes.clear()
        self._check_sharing(region)
        packed = [slot for each in groups for slot in each.packed(results.get(each))]
        return [*map(as_slot_tensor, [*flags, *packed]), *written]

    def _split(self, index: Number) -> Any:
        """An exact loop has a copy of its body for each way in which its arrays are named."""
        joint = [place.get() for place, each in self._carried.items() if len(each.places) > 1]
        choice = next((value for value in joint if type(value) is Choice), None)
        if choice is None:
            return self._body(index)
        return branches.on_each_case(choice, lambda: self._body(index), self._site._replace(key=None))

    def _goes_on(self, running: Any, old_failure: Any) -> Slot:
        """An error ends a loop that might otherwise never end."""
        flag, failure = as_expr(numbers.formula(running)), self._failure.get()
        return flag if failure is old_failure else as_expr(te.all(flag, numbers.formula(failure) == NO_FAILURE))

    def _settle(self, results: dict[_Carried, list[Case]], changes: dict[Place, Any], region: Region) -> bool:
        """Take in what a pass has shown. Whether it showed anything new."""
        new = [place for place in changes if place not in self._carried and place not in self._site.dead]
        is_new = [each.settle(cases, not self._pass) for each, cases in results.items()]
        for place, each in list(self._carried.items()):
            for case in [case for case in results.get(each, ()) if case.missing and not place.is_variable]:
                raise refusal(case.missing.reason)  # type: ignore[union-attr]
            if place not in self._opened:
                self._open(place, changes)
        for place in new:
            self._carry(place)
        for memory in region.missing:
            memory.update(_tensor(memory), stand_in(_tensor(memory)))
            self._memories.append(memory)
        return any([*is_new, *new, *region.missing, self._boundary.is_exact and self._join()])

    def _open(self, place: Place, changes: dict[Place, Any]) -> None:
        """A list or the like that the body replaces, and leaves unchanged, is carried item by item from the start."""
        carried, holds = self._carried[place], self._snapshot.holds
        if len(carried.places) > 1 or not holds(carried.value) or holds(changes.get(place)):
            return
        if len(carried.union.forms) > 1 and not any(changed.is_within(carried.value) for changed in changes):
            self._opened.add(place)
            self._carried[place] = _Carried([place], carried.value, self._boundary._replace(is_old=lambda x: False))

    def _join(self) -> bool:
        groups = [each for each in self._groups if any(form.has_arrays for form in each.union.forms)]
        if len(groups) < 2:
            return False
        values = [x for each in groups for x in (each.value if len(each.places) > 1 else [each.value])]
        joint = _Carried([place for each in groups for place in each.places], tuple(values), self._boundary)
        self._carried |= dict.fromkeys(joint.places, joint)
        return True

    def _check_sharing(self, region: Region) -> None:
        """What one trip leaves shared is shared when the next one writes."""
        slots = []
        for each in self._groups:
            pairs = zip(filter(None, each.memories), each.union.origins(), strict=True)
            slots += [sharing.merged(memory, origins, self._site.key) for memory, origins in pairs]
        for memory in [x for x in region.touched if x in slots or x.born < region.age]:
            sharing.require_own(memory, slots)

    def _finish(self, inits: Sequence[Tensor], outputs: Sequence[Tensor], surely_runs: bool) -> None:
        for each in self._groups:
            width = each.union.width
            each.finish(inits[:width], outputs[:width], self._site, surely_runs)
            inits, outputs = inits[width:], outputs[width:]
        for memory, before, after in zip(self._memories, inits, outputs, strict=True):
            if after.node is not before.node:
                memory.update(after, stand_in(after))
        for place in self._site.dead:
            place.set(UNBOUND)


def _tensor(memory: Memory) -> Tensor:
    assert memory.tensor is not None
    return memory.tensor
