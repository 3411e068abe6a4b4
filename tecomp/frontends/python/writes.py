"""A write through any view, as the next version of the tensor at its root."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python import aliasing, layouts, sharing
from tecomp.frontends.python.capture import current, refusal, retrace
from tecomp.frontends.python.memory import Memory, Replay, View, restated
from tecomp.frontends.python.steps import Step
from tecomp.ir import expr as ir
from tecomp.ir import graph
from tecomp.ir.traverse import substitute_all
from tecomp.lang import te
from tecomp.lang.expr import call, index_node, wrap
from tecomp.lang.tensor import Tensor
from tecomp.lang.tensor import wrap as wrap_tensor
from tecomp.ops.operands import stage
from tecomp.ops.scatter import scatter
from tecomp.ops.sizes import Needs, same

# From an array's tensor: a view of the elements to write, and their values, in that view's shape and dtype.
Change = Callable[[Tensor], tuple[Tensor, Tensor]]


def write(view: View, change: Change, replay: Replay, combine: str = "set") -> None:
    """`replay` makes the same change to a real array. `combine` is as in `scatter`."""
    memory = _prepared(view)
    assert memory.tensor is not None and memory.step is not None
    copy = Step(np.copy, memory.step)
    step = Step(_first, copy, replay(view.replayed(copy)))
    memory.update(tensor := _assigned(memory.tensor, *change(view.tensor), combine), step)
    current().made.append(tensor.node)
    for region in current().regions:
        region.touched |= memory.origins


def _first(first: Any, other: Any) -> Any:
    return first


def _prepared(view: View) -> Memory:
    _decide(view)
    root, memory = view.lineage[0], view.root_memory
    if memory.obstacle:
        raise refusal(f"this array cannot be written under jit, since {memory.obstacle}; write to a copy")
    if view.readonly:
        raise aliasing.read_only()
    if memory.tensor is None:
        make_traced(root)
    elif memory.source is not None and not memory.is_checked:
        aliasing.check_writable(root)
        join_overlapping(root)
        view.root_memory.is_checked = True
    sharing.require_own(view.root_memory)
    return view.root_memory


def make_traced(root: View) -> None:
    """A constant array is to be written with what only the call knows."""
    memory = root.root_memory
    memory.tensor, memory.step = root.tensor, root.step
    memory.layout = functools.partial(Step, np.asarray, root.constant)


def _settled_too_late() -> BaseException:
    if current().options.settles_early:
        return refusal("this array shares memory with one that a loop or a branch is the first to name; pass a copy")
    return retrace(settles_early=True)


def settle() -> None:
    """Find out now which arrays share memory, since a write inside a branch or a loop no longer could."""
    capture = current()
    for array in list(capture.arrays.values()):
        _decide(array.window)
    for root in list(capture.inputs) if not capture.regions else ():
        if root.memory is not None:
            join_overlapping(root)


def join_overlapping(root: View) -> None:
    """Make the inputs that share memory with this one views of one input, which keeps what was written to them."""
    members = aliasing.overlapping(root)
    if len(members) == 1:
        return
    if current().regions:
        raise _settled_too_late()
    for member in members:
        _decide(member)
        sharing.require_own(member.root_memory)
    before = [(member, member.root_memory) for member in members]
    joined = aliasing.join(members)
    for member, memory in before:
        joined.is_checked |= memory.is_checked
        if memory.is_written and memory is not joined:
            assert joined.tensor is not None and memory.tensor is not None
            joined.tensor = _assigned(joined.tensor, member.tensor, memory.tensor)
        current().writes += 1


def _assigned(root: Tensor, target: Tensor, value: Tensor, combine: str = "set") -> Tensor:
    """The next version of `root`, in which the elements that `target` shows are `value`, or are combined with it."""
    while target is not root:
        target, value = _written_through(root, target, value, combine)
        combine = "set"
    return restated(value, root.shape)


def _written_through(root: Tensor, target: Tensor, value: Tensor, combine: str) -> tuple[Tensor, Tensor]:
    """A tensor that is nearer to `root`, and its whole new value.

    Subscripts are composed as far as possible. One that comes from data stops that: it is checked against the very
    view that it indexes.
    """
    top = node = target.node
    assert isinstance(top.op, graph.Compute)
    indices: Sequence[ir.Expr] = top.op.axes
    needs = Needs("write")
    while node is not root.node and all(index.pure for index in indices):
        op = node.op
        assert isinstance(op, graph.Compute)
        body = op.bodies[0]
        if not isinstance(body, ir.Read):
            if node is not top:
                break
            whole = wrap_tensor(op.inputs[0])
            return whole, _with_part(whole, body.op, value)  # type: ignore[attr-defined]
        needs.requirements += op.requires
        indices, node = substitute_all(body.args, dict(zip(op.axes, indices, strict=True))), body.tensor
    base, axes = wrap_tensor(node), top.op.axes
    if combine == "set" and tuple(indices) == axes and all(map(same, base.shape, target.shape)):
        return base, restated(value, base.shape, needs)

    def position(*i: Any) -> list[Any]:
        return [wrap(x, weak=True) for x in substitute_all(indices, dict(zip(axes, map(index_node, i), strict=True)))]

    distinct = all(index.pure or index.free.isdisjoint(axes) for index in indices)
    return base, scatter(base, target.shape, position, lambda *i: value(*i), combine, distinct=distinct, needs=needs)


def _with_part(whole: Tensor, part: str, value: Tensor) -> Tensor:
    def formula(*i: Any) -> Any:
        parts = {"real": te.real(whole(*i)), "imag": te.imag(whole(*i)), part: value(*i)}
        return call("complex", parts["real"], parts["imag"])

    return stage(part, whole.shape, formula)


def _decide(written: View) -> None:
    """Settle which of the reshapes of this memory are views. Those that are copies get a memory of their own."""
    while pending := list(written.root_memory.undecided):
        memory = written.root_memory
        view = min(pending, key=lambda view: len(view.lineage))
        if current().regions and view.born < current().regions[-1].age:
            raise _settled_too_late()
        memory.undecided.discard(view)
        if _matters(view) and layouts.shares_memory(view):
            continue
        own = Memory(view.tensor, view.step)
        own.layout = layouts.deferred(view)
        view.memory, view.parent, view.readonly = own, None, False
        for other in pending:
            if other is not view and other.root_memory is own:
                memory.undecided.discard(other)
                own.undecided.add(other)


def _matters(view: View) -> bool:
    """Whether anything else could still see the memory that `view` may share."""
    memory = view.root_memory
    if memory.source is not None or view.readonly or view.lineage[0].constant is not None:
        return True
    lineages = [array.window.lineage for array in list(current().arrays.values())]
    return any(lineage[0].memory is memory and view not in lineage for lineage in lineages)
