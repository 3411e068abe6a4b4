"""The strides that NumPy's arrays would have. They decide whether a reshape is a view, and NumPy itself is asked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecomp.frontends.python.capture import Capture, current, refusal
from tecomp.frontends.python.memory import Memory, View, evaluated
from tecomp.frontends.python.steps import Step, gathered
from tecomp.ir import dtypes, make
from tecomp.lang.tensor import Tensor


def shares_memory(view: View) -> bool:
    assert view.parent is not None
    capture, parent = current(), deferred(view.parent)()
    known = [all(capture.step_of(size) for size in each.tensor.node.shape) for each in (view.parent, view)]
    try:
        if all(known):
            return bool(capture.fix(Step(np.may_share_memory, view.replay(parent), parent)))
        if view.parent.tensor.ndim == 1 and capture.fix(Step(_has_no_gaps, parent)):
            return True
    except (IndexError, ValueError):  # the stand-in for a loop's index does not fit
        pass
    raise refusal("whether this reshape is a view depends on sizes that a loop or data decides; copy it")


def _has_no_gaps(vector: np.ndarray[Any, Any]) -> bool:
    return vector.strides == (vector.itemsize,)


def deferred(view: View) -> Callable[[], Step]:
    """Gives a step for an array with the view's strides, whatever becomes of the view. It may add guards."""
    memory, replays = view.root_memory, [each.replay for each in view.lineage[1:]]

    def layout() -> Step:
        step = _root_layout(memory)
        for replay in replays:
            step = replay(step)
        return step

    return layout


def in_order(tensor: Tensor, order: Sequence[int] | None = None) -> Step:
    """An array with no gaps, whose axes lie in `order` from the slowest to the fastest."""
    sizes = [current().step_of(size) for size in tensor.node.shape]
    if any(size is None for size in sizes):
        raise refusal("whether this is a view depends on strides, which are not known here; write to a copy")
    return Step(_empty, gathered(sizes), dtypes.to_numpy(tensor.dtype), tuple(order or range(tensor.ndim)))


def _root_layout(memory: Memory) -> Step:
    if memory.layout is not None:
        return memory.layout()
    if memory.source is not None and not memory.source.drawn:
        return memory.source
    assert memory.initial is not None and memory.first_step is not None
    if memory.initial.ndim < 2:
        return in_order(memory.initial)
    # NumPy lays a result out like its operands, so the order of this call holds where those of the inputs do.
    capture = current()
    for root in capture.inputs:
        source = root.root_memory.source
        if source is not None and not source.drawn and source.value.ndim > 1:
            capture.fix(Step(_traits, source))
    for size in memory.initial.node.shape:
        if size.args and (short := capture.step_of(make.le(size, 1))) is not None:
            capture.fix(short)
    if capture.epoch and any(_is_permuted(x) for x in _arrays(capture)):  # stand-ins are in C's order
        raise refusal("whether a reshape is a view depends on strides, which a loop or a branch hides here; copy it")
    return in_order(memory.initial, _order(evaluated(memory.first_step)))


def _arrays(capture: Capture) -> list[np.ndarray[Any, Any]]:
    return [view.root_memory.source.value for view in capture.inputs if view.root_memory.source]


def _is_permuted(array: np.ndarray[Any, Any]) -> bool:
    return _order(array) != tuple(range(array.ndim))


def _order(array: np.ndarray[Any, Any]) -> tuple[int, ...]:
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def _traits(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return _order(array), tuple(map(bool, array.strides)), array.flags.c_contiguous, array.flags.f_contiguous


def _empty(shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int]) -> np.ndarray[Any, Any]:
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))
