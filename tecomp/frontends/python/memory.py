"""Arrays as NumPy has them: views of memory that writes change. In the graph, each write makes a new tensor."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python.capture import current, refusal, suspended
from tecomp.frontends.python.steps import Step, as_step, calling
from tecomp.ir import dtypes
from tecomp.ir import expr as ir
from tecomp.ir.graph import producers_first
from tecomp.lang.tensor import Tensor
from tecomp.lazy import lazy
from tecomp.ops import creation, shapes
from tecomp.ops.operands import as_tensor, stage
from tecomp.ops.sizes import Needs, Size, same

Select = Callable[[Tensor], Tensor]  # made of stages that each read one element, or one part of a complex one
Replay = Callable[[Step], Step]  # the same view, of a real array


class Memory:
    """What a root view holds now: as a tensor, and as the steps by which NumPy would get it."""

    def __init__(self, tensor: Tensor | None, step: Step | None, source: Step | None = None) -> None:
        self.tensor, self.step = tensor, step  # both are None while the root's `constant` is its value
        self.initial, self.source = tensor, source  # `source` gives the real array, if it is an input of the call
        self.given = source  # as the kernel takes it, which may be another library's array
        self.first_step = step
        self.layout: Callable[[], Step] | None = None  # an array with its strides, if `first_step` cannot tell them
        self.version = 0  # counts the changes to a constant
        self.undecided: weakref.WeakSet[View] = weakref.WeakSet()
        self.obstacle = ""  # why it cannot be written
        self.born = 0 if source else ir.next_serial()
        self.is_checked = False  # for an input: whether it is known to be fit for writing
        self.sources: frozenset[Memory] = frozenset()  # it may be one of these, by the choice of `site`
        self.site: Hashable = None
        self.is_a_source = False

    @property
    def origins(self) -> frozenset[Memory]:
        return frozenset(producers_first([self], lambda memory: list(memory.sources)))

    def update(self, tensor: Tensor, step: Step) -> None:
        regions = [region for region in current().regions if self.born < region.age]
        for region in regions:
            if region.carried is not None and self not in region.carried:
                region.missing[self] = None
        if regions:
            regions[-1].note(self)
        self.tensor, self.step = tensor, step
        current().writes += 1

    @property
    def is_written(self) -> bool:
        return self.tensor is not self.initial


class Region:
    """An arm of a recorded branch, or a trip of a loop, whose writes to older memories are undone at its end."""

    def __init__(self, carried: set[Memory] | None = None) -> None:
        self.age, self.carried = ir.next_serial(), carried
        self.missing: dict[Memory, None] = {}  # written, though the loop does not carry them
        self.touched: set[Memory] = set()  # all that its writes may have reached
        self.after: dict[Memory, tuple[Any, Any]] = {}
        self.noted: dict[Memory, tuple[Any, Any]] = {}  # as they were before

    def note(self, memory: Memory) -> None:
        self.noted.setdefault(memory, (memory.tensor, memory.step))

    def undo(self) -> None:
        for memory, before in self.noted.items():
            self.after[memory], (memory.tensor, memory.step) = (memory.tensor, memory.step), before


class View:
    """Either a root, which has a `memory`, or `select` of its `parent`.

    `constant` is the real array that it stands for while no traced value has been written to its memory.
    """

    def __init__(self, memory: Memory | None = None, constant: np.ndarray[Any, Any] | None = None) -> None:
        self.memory, self.constant = memory, constant
        self.parent: View | None = None
        self.given: Step | None = None  # the very object that it stands for, if the call has one
        self.readonly = constant is not None and not constant.flags.writeable
        self.born, self._read_at = ir.next_serial(), -1
        self._base: tuple[Tensor, int] | None = None
        self._copy: _Snapshot | None = None

    def attach(self, parent: View, select: Select, replay: Replay) -> View:
        self.memory, self.parent, self.select, self.replay = None, parent, select, replay
        self.readonly = self.readonly or parent.readonly
        self._read_at, self._base = -1, None
        return self

    @property
    def lineage(self) -> list[View]:
        """From its root to itself."""
        views = [self]
        while views[-1].parent is not None:
            views.append(views[-1].parent)
        return views[::-1]

    @property
    def root_memory(self) -> Memory:
        memory = self.lineage[0].memory
        assert memory is not None
        return memory

    @property
    def is_readonly(self) -> bool:
        return any(view.readonly for view in self.lineage)

    @property
    def known(self) -> np.ndarray[Any, Any] | None:
        return self.constant if self.constant is not None and self.root_memory.tensor is None else None

    def _snapshot(self, known: np.ndarray[Any, Any]) -> _Snapshot:
        if self._copy is None or self._copy.version != self.root_memory.version:
            self._copy = _Snapshot(known, self.root_memory.version)
        return self._copy

    @property
    def tensor(self) -> Tensor:
        if self.memory is not None and self.memory.tensor is not None:
            return self.memory.tensor
        if (known := self.known) is not None:
            return self._snapshot(known).tensor
        assert self.parent is not None
        writes = current().writes
        if self._read_at != writes:
            base = self.parent.tensor
            if self._base is None or self._base[0] is not base or self._base[1] != current().epoch:
                self._base, self._tensor = (base, current().epoch), self.select(base)
            self._read_at = writes
        return self._tensor

    @property
    def step(self) -> Step:
        """How NumPy would compute what it holds now."""
        if (known := self.known) is not None:
            return as_step(self._snapshot(known).array)
        return self.replayed(self.root_memory.step or self.lineage[0].step)

    def replayed(self, root: Step) -> Step:
        for view in self.lineage[1:]:
            root = view.replay(root)
        return root

    def may_be_copy(self) -> None:
        """Whether NumPy gave a view or a copy depends on strides, and matters only once something is written."""
        self.root_memory.undecided.add(self)


class _Snapshot:
    """A known array may be written later, so the graph and the steps get a copy."""

    def __init__(self, known: np.ndarray[Any, Any], version: int) -> None:
        self.array, self.version = np.array(known, order="K"), version
        self.array.flags.writeable = False

    @lazy
    def tensor(self) -> Tensor:
        flat = self.array.ravel("K")
        if flat.size and flat.tobytes() == flat[:1].tobytes() * flat.size:
            return creation.full(self.array.shape, flat[0])
        return as_tensor(self.array)


def fresh(tensor: Tensor, step: Step) -> View:
    return View(Memory(tensor, step))


def stand_in(tensor: Tensor) -> Step:
    """For a tensor that NumPy cannot compute: an array of its type and shape."""
    sizes = [current().step_of(size) or 2 for size in tensor.node.shape]
    return calling(np.zeros, [sizes, dtypes.to_numpy(tensor.dtype)], {}).marked(data=True)


def constant_view(array: np.ndarray[Any, Any]) -> View:
    """An array that was made while tracing. All that share its memory get one root."""
    owner, base = array, array.base
    while base is not None:
        owner, base = base if isinstance(base, np.ndarray) else owner, getattr(base, "base", None)
    roots = current().constants
    root = roots.get(id(owner))
    if root is None:
        root = roots[id(owner)] = View(Memory(None, None), owner)
    if array is owner:
        return root
    offset = array.ctypes.data - owner.ctypes.data

    def select(base: Tensor) -> Tensor:
        order = np.argsort(owner.strides, kind="stable")[::-1].tolist()
        if array.dtype != owner.dtype or not owner.transpose(order).flags.c_contiguous:
            raise refusal("a traced value was written to memory that this array views as another dtype; use a copy")
        steps = [stride // array.itemsize for stride in array.strides]
        return strided(shapes.ravel(shapes.transpose(base, order)), array.shape, offset // array.itemsize, steps)

    def replay(base: Step) -> Step:
        return Step(restrided, base, array.shape, offset, array.strides)

    return View(constant=array).attach(root, select, replay)


def strided(flat: Tensor, shape: Sequence[Size], offset: Size, steps: Sequence[int]) -> Tensor:
    return stage(
        "view", shape, lambda *i: flat(sum([index * step for index, step in zip(i, steps, strict=True)], offset))
    )


def restrided(dense: np.ndarray[Any, Any], shape: Sequence[int], offset: int, strides: Sequence[int]) -> Any:
    """A view of an array that has no gaps. `offset` and `strides` count bytes."""
    return np.ndarray(tuple(shape), dense.dtype, dense.ravel("K").view(np.uint8), offset, tuple(strides))


def restated(x: Tensor, shape: Sequence[Size], needs: Needs | None = None) -> Tensor:
    """`x` with other formulas for the same sizes."""
    if all(map(same, x.shape, shape)) and not (needs and needs.requirements):
        return x
    return stage(x.name, shape, lambda *i: x(*i), needs)


def evaluated(step: Step) -> Any:
    """What NumPy gives in this call, for a look at its type or its layout."""
    with suspended(), np.errstate(all="ignore"):
        return step.value
