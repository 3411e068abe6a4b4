"""Python values as the tensors that leave a branch or go round a loop.

A value has a *form*: its containers, and for each leaf a type, with a slot for what varies. A variable whose values
have several forms gets a tag beside their slots, and is a `Choice` afterwards.

An array normally leaves as a value, in a memory of its own, and `sharing` notices if a write could tell. An *exact*
branch or loop instead keeps each older array as itself, so that every pattern of sharing is a form of its own.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecomp.frontends.python import magnitudes, numbers, outside, sharing
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import at_line, current
from tecomp.frontends.python.flow.choices import NOTHING, Choice, Missing, chosen, narrowed
from tecomp.frontends.python.memory import Memory, View, restated, stand_in
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.steps import identical
from tecomp.frontends.python.trees import Structure, flatten, unflatten
from tecomp.ir import dtypes, make
from tecomp.ir import expr as ir
from tecomp.lang import te
from tecomp.lang.expr import Expr, as_expr, wrap
from tecomp.lang.tensor import Tensor
from tecomp.lang.tensor import wrap as wrap_tensor
from tecomp.ops import creation, elementwise
from tecomp.ops.operands import as_tensor
from tecomp.ops.sizes import Needs, Shape, same

Slot = Tensor | Expr
_VARIES = object()


@dataclasses.dataclass
class _Leaf:
    kind: str  # "number", "scalar" or "array"; "object" for one that stays itself; "alias" for an earlier array again
    dtype: str = ""
    shape: Shape = ()
    value: Any = _VARIES  # the object, the earlier leaf's position, or a constant
    slot: Any = None
    origins: frozenset[Memory] = frozenset()
    is_count: bool = False  # see `magnitudes`

    @property
    def varies(self) -> bool:
        return self.value is _VARIES

    def held(self) -> Slot:
        slot: Slot = self.slot if self.varies else te.const(self.value, self.dtype)
        return slot


class Case(NamedTuple):
    condition: ir.Expr
    structure: Structure
    leaves: list[_Leaf]
    widest: Slot | None = None  # if it is a case of a `Choice` that has one

    @property
    def has_arrays(self) -> bool:
        return any(leaf.kind == "array" or is_array(leaf.value) for leaf in self.leaves)

    @property
    def missing(self) -> Missing | None:
        found: list[Missing] = [leaf.value for leaf in self.leaves if isinstance(leaf.value, Missing)]
        return found[0] if found else None


class Boundary(NamedTuple):
    """What values are to cross. `is_old` tells the containers that stay themselves."""

    age: int
    is_exact: bool
    is_loop: bool
    is_old: Callable[[Any], bool]


class _Kept:
    def __init__(self, value: Any) -> None:
        self.value = value


def is_array(value: Any) -> bool:
    return isinstance(value, Array) and not value.is_scalar


def cases_of(value: Any, boundary: Boundary) -> list[Case]:
    def see(node: Any) -> Any:
        node = narrowed(node, facts)
        return _Kept(node) if boundary.is_old(node) else outside.opened(node)

    widest = _leaf(value.widest, boundary).slot if type(value) is Choice and value.widest is not None else None
    found, pending = [], list[tuple[ir.Expr, dict[ir.Expr, bool]]]([(ir.TRUE, current().assumed)])
    while pending:
        condition, facts = pending.pop()
        values, structure = flatten(value, see)
        choice = next((x for x in values if type(x) is Choice), None)
        if choice is not None:
            for test, _ in choice.cases[::-1]:
                known = {other.node: other is test for other, _ in choice.cases}
                pending.append((make.all_of([condition, test.node]), facts | known))
        elif structure is not None or values[0] is not NOTHING:
            found.append(Case(condition, structure, _leaves(values, boundary), widest))
    return found


def _leaves(values: Sequence[Any], boundary: Boundary) -> list[_Leaf]:
    leaves: list[_Leaf] = []
    for value in values:
        earlier = [at for at, leaf in enumerate(leaves) if leaf.kind == "array" and values[at] is value]
        leaves.append(_Leaf("alias", value=earlier[0]) if earlier else _leaf(value, boundary))
    if boundary.is_exact:
        memories = [x.window.root_memory for x, leaf in zip(values, leaves, strict=True) if leaf.kind == "array"]
        if len(set(memories)) < len(memories):
            return [
                _Leaf("object", value=_lost("two views of a new array")) if x.kind == "array" else x for x in leaves
            ]
    return leaves


def _lost(what: str) -> Missing:
    return Missing(at_line(f"{what} cannot leave a compiled loop or branch, nor pass from one trip to the next"))


def _leaf(value: Any, boundary: Boundary) -> _Leaf:
    if type(value) is _Kept:
        return _Leaf("object", value=value.value)
    if isinstance(value, Number):
        return _Leaf("number", numbers.DTYPES[value.kind], slot=value.formula, is_count=magnitudes.is_count(value.node))
    if type(value) in numbers.DTYPES and (type(value) is not int or numbers.LEAST <= value <= numbers.GREATEST):
        is_count = type(value) is int and magnitudes.is_count(ir.Const(value))
        return _Leaf("number", numbers.DTYPES[type(value)], value=value, is_count=is_count)
    if isinstance(value, np.generic) and value.dtype.name in dtypes.ALL:
        return _Leaf("scalar", value.dtype.name, value=value)
    if not isinstance(value, Array) or value.dtype.name not in dtypes.ALL:
        return _Leaf("object", value=value)
    if value.is_scalar:
        return _Leaf("scalar", value.dtype.name, slot=value.tensor)
    memory, tensor = value.window.root_memory, value.tensor
    if boundary.is_exact and memory.born < boundary.age:
        is_new_view = boundary.is_loop and value.born > boundary.age
        return _Leaf("object", value=_lost("a view of an array that is also written") if is_new_view else value)
    variables = [var for size in tensor.node.shape for var in size.free]
    if any(var.serial > boundary.age and var not in current().variables for var in variables):
        return _Leaf("object", value=_lost("an array whose size is decided inside it"))
    origins = frozenset([memory] if memory.sources or not boundary.is_exact else [])
    return _Leaf("array", tensor.dtype, tensor.shape, slot=tensor, origins=origins)


def as_slot_tensor(slot: Slot) -> Tensor:
    node = slot.node
    return wrap_tensor(node.tensor) if isinstance(node, ir.Read) and not node.args else as_tensor(slot)


def _scalar(slot: Slot) -> Expr:
    return slot() if isinstance(slot, Tensor) else slot


def select(options: Sequence[tuple[ir.Expr, Slot]]) -> Slot:
    result = options[-1][1]
    for condition, slot in options[-2::-1]:
        if isinstance(slot, Tensor) and slot.ndim:
            result = elementwise.where(as_tensor(wrap(condition)), slot, result)
        elif (_scalar(slot).node, _scalar(result).node) == (ir.FALSE, ir.TRUE):
            result = wrap(make.negate(condition))
        else:
            result = wrap(make.select(condition, _scalar(slot).node, _scalar(result).node))
    return result


class Union:
    """The forms that one variable takes. With `trusting`, sizes that no guard can compare must turn out equal."""

    def __init__(self, trusting: bool) -> None:
        self.forms: list[Case] = []
        self._trusting = trusting

    def admit(self, cases: Sequence[Case], constants: bool = True) -> bool:
        """Whether the slots have changed. Without `constants`, even the first number of a type gets one."""
        changed = False
        for case in cases:
            if (place := self.place_of(case)) is None:
                leaves = [dataclasses.replace(leaf, slot=None) for leaf in case.leaves]
                self.forms.append(case._replace(leaves=leaves))
                changed, place = True, -1
            for leaf, other in zip(self.forms[place].leaves, case.leaves, strict=True):
                leaf.origins |= other.origins
                if leaf.is_count and not other.is_count:
                    changed, leaf.is_count = True, False
                if leaf.dtype and not leaf.varies and not (constants and identical(leaf.value, other.value)):
                    changed, leaf.value = True, _VARIES
        return changed

    def forget_counts(self) -> None:
        for leaf in [leaf for form in self.forms for leaf in form.leaves]:
            leaf.is_count = False

    def place_of(self, case: Case) -> int | None:
        for place, form in enumerate(self.forms):
            if form.structure == case.structure and all(map(self._fits, form.leaves, case.leaves)):
                return place
        return None

    def _fits(self, a: _Leaf, b: _Leaf) -> bool:
        if (a.kind, a.dtype, len(a.shape)) != (b.kind, b.dtype, len(b.shape)):
            return False
        if a.dtype:
            return all(map(self._is_equal, a.shape, b.shape))
        if isinstance(a.value, Missing) and isinstance(b.value, Missing):
            return a.value.reason == b.value.reason
        return a.value is b.value or (type(a.value) in (int, str, bytes, range) and identical(a.value, b.value))

    def _is_equal(self, a: Any, b: Any) -> bool:
        if same(a, b):
            return True
        step = current().step_of(make.eq(as_expr(a).node, as_expr(b).node))
        return self._trusting if step is None else bool(current().fix(step))

    def _slots(self) -> Iterator[tuple[int, int, _Leaf]]:
        for place, form in enumerate(self.forms):
            yield from [(place, at, leaf) for at, leaf in enumerate(form.leaves) if leaf.varies]

    @property
    def width(self) -> int:
        return len(list(self._slots())) + (len(self.forms) > 1)

    def _widest(self) -> int | None:
        """The form that can hold the others' values too, if all are numbers."""
        forms = [form for form in self.forms if not form.missing]
        leaves = [form.leaves[0] for form in forms if form.structure is None]
        if len(leaves) < max(len(forms), 2) or any(leaf.kind not in ("number", "scalar") for leaf in leaves):
            return None
        strong = [leaf for leaf in leaves if leaf.kind == "scalar"]
        samples = [dtypes.to_numpy(x.dtype) if x in strong else np.zeros((), x.dtype).item() for x in leaves]
        dtype = np.result_type(*samples)
        for leaf in [leaf for leaf in leaves if leaf.kind == "number" and leaf.dtype == "int64" and dtype.kind in "iu"]:
            low, high = dtypes.integer_range(dtype.name)
            if dtype != "int64" and (leaf.varies or not low <= leaf.value <= high):
                return None
        holders = [leaf for leaf in strong or leaves if leaf.dtype == dtype.name and leaf.varies]
        return next((at for at, form in enumerate(self.forms) if holders and form.leaves[0] is holders[0]), None)

    def pack(self, cases: Sequence[Case], fillers: Sequence[Slot] | None = None) -> list[Slot]:
        """A slot that none of the cases uses takes its filler, or zeros."""
        placed = [(self.place_of(case), case) for case in cases]
        slots, widest = [], self._widest()
        if len(self.forms) > 1:
            tags = [(case.condition, self._tag(place)) for place, case in placed]
            slots.append(select(tags) if tags else self._tag(0))
        whole = cases[0].widest if len(cases) > 1 and not any(case.missing for case in cases) else None
        for place, at, leaf in self._slots():
            options = [
                (case.condition, _conformed(case.leaves[at].held(), leaf))
                for own, case in placed
                if own == place or (place == widest and not case.missing)
            ]
            if place == widest and whole is not None and whole.node.dtype == leaf.dtype:
                slots.append(whole)
            elif options:
                slots.append(select(options))
            else:
                zeros = creation.zeros(leaf.shape, leaf.dtype) if leaf.kind == "array" else te.const(0, leaf.dtype)
                slots.append(fillers[len(slots)] if fillers else zeros)
        return slots

    def _tag(self, place: int | None) -> Expr:
        """Of two forms it is a flag, which a loop can accumulate: `total = 0` turns into NumPy's float just once."""
        widest = self._widest()
        is_set = place == (1 if widest is None else widest)
        return te.const(is_set, "bool") if len(self.forms) == 2 else te.const(place, "int64")

    def unused(self, cases: Sequence[Case]) -> list[bool]:
        """For each slot, whether it is a number's that none of the cases needs."""
        places = {self._widest(), *map(self.place_of, cases)}
        return [
            *[False] * (len(self.forms) > 1),
            *[at not in places and x.kind != "array" for at, _, x in self._slots()],
        ]

    def origins(self) -> list[frozenset[Memory]]:
        """For each slot of an array, the memories that it may be."""
        return [leaf.origins for _, _, leaf in self._slots() if leaf.kind == "array"]

    def unpack(self, slots: Sequence[Slot], site: Any, among: Sequence[Case] = ()) -> tuple[Any, list[Any]]:
        """The value, and for each slot its new memory or None. If any cases are given, it is one of them."""
        if not self.forms:
            return NOTHING, []
        tagged, memories = len(self.forms) > 1, list[Any]([None] * len(slots))
        positions, values = iter(range(tagged, len(slots))), []
        placed = [(self.place_of(case), case) for case in among] or list(enumerate(self.forms))
        for place, form in enumerate(self.forms):
            items: list[Any] = []
            for leaf in form.leaves:
                if not leaf.varies:
                    items.append(items[leaf.value] if leaf.kind == "alias" else leaf.value)
                    continue
                items.append(_value(leaf, slots[at := next(positions)]))
                if leaf.kind == "array":
                    origins = [case.leaves[len(items) - 1].origins for own, case in placed if own == place]
                    memories[at] = sharing.merged(items[-1].window.root_memory, frozenset().union(*origins), site)
            values.append(unflatten(form.structure, items, outside.held))
        tests = [_has_tag(slots[0], self._tag(place)) for place in range(len(values))] if tagged else [None]
        cases: Any = [(tests[place], values[place]) for place in range(len(values)) if place in dict(placed)]
        widest = self._widest()
        return chosen(cases, None if widest is None else values[widest]), memories


def _has_tag(slot: Slot, tag: Expr) -> Any:
    held = _scalar(slot).node
    return wrap(held if tag.node is ir.TRUE else make.negate(held) if tag.node is ir.FALSE else make.eq(held, tag.node))


def _conformed(slot: Slot, leaf: _Leaf) -> Slot:
    if leaf.kind != "array":
        return slot if slot.node.dtype == leaf.dtype else _scalar(slot).astype(leaf.dtype)
    assert isinstance(slot, Tensor)
    needs = Needs("a compiled loop")
    needs.equal_shapes(slot.shape, leaf.shape, "an array must keep its shape from one trip to the next")
    return restated(slot, leaf.shape, needs)


def _value(leaf: _Leaf, slot: Slot) -> Any:
    if leaf.kind == "number":
        node = _scalar(slot).node
        if leaf.is_count:
            magnitudes.note_count(node)
        return node.value if isinstance(node, ir.Const) else Number(node, current().step_of(node))
    tensor = as_slot_tensor(slot)
    memory = Memory(tensor, stand_in(tensor))
    memory.layout = functools.partial(sharing.unknown_layout, tensor)
    return Array(View(memory), is_scalar=leaf.kind == "scalar")
