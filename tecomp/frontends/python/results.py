"""What a traced function returns or stores, as the kernel's outputs and the steps that hand them over."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecomp.errors import DefinitionError
from tecomp.frontends.python import numbers, outside, sharing
from tecomp.frontends.python.arrays import Array
from tecomp.frontends.python.capture import refusal
from tecomp.frontends.python.flow.choices import Choice
from tecomp.frontends.python.memory import Memory
from tecomp.frontends.python.numbers import Number
from tecomp.frontends.python.steps import Step, gathered
from tecomp.frontends.python.trees import assemble, flatten, leaf_paths, map_leaves, unflatten
from tecomp.frontends.python.watched import Watched, subject_of, target_of
from tecomp.ir import graph
from tecomp.lang import te
from tecomp.lang.expr import Expr, describe
from tecomp.lang.tensor import Tensor, wrap
from tecomp.ops.operands import as_tensor, is_scalar
from tecomp.ops.shapes import copy


class Token:
    """An object that a transform makes while it is traced, and that every call returns."""


FIXED_TYPES = (str, bool, type(None), np.dtype, Token)  # results that stay as they are


class Outputs:
    """`kernel` is the step that runs the kernel. It gives one array, or a tuple if `tensors` has several."""

    def __init__(self, kernel: Step, taken: set[graph.Tensor]) -> None:
        self.tensors: list[Tensor] = []
        self._kernel, self._taken = kernel, taken
        self._steps: list[Step] = []
        self._memories: dict[Memory, Step] = {}
        self._objects: dict[int, Any] = {}

    def add(self, tensor: Tensor) -> Step:
        """Each is a new array, even an argument that is passed through or a tensor that is returned twice."""
        if any(var.source for size in tensor.node.shape for var in size.free):
            parcel = _Parcel()
            (sent,) = graph.Callback("result", (), "bool", [tensor.node], parcel.put).outputs
            return Step(parcel.take, self.add(wrap(sent)))
        if tensor.node in self._taken or isinstance(tensor.node.op, graph.Placeholder):
            tensor = copy(tensor)
        self._taken.add(tensor.node)
        self.tensors.append(tensor)
        self._steps.append(step := Step(operator.getitem, self._kernel, len(self._steps)))
        return step

    def close(self) -> None:
        if len(self.tensors) == 1:
            self._steps[0].become(self._kernel)

    def returned(self, result: Any, name: str) -> Step:
        step = self._tree(result, name, "result")
        is_whole = type(result) is tuple and len(result) > 1 and list(step.operands) == self._steps
        return self._kernel if is_whole else step

    def _tree(self, value: Any, name: str, root: str) -> Step:
        leaves, structure = flatten(outside.mirrored(value))
        paths = zip(leaves, leaf_paths(structure, root), strict=True)
        return gathered(unflatten(structure, [self._new_array(leaf, name, path) for leaf, path in paths]))

    def _chosen(self, choice: Choice, handed: Callable[[Any], Step]) -> Step:
        flags = [self.add(as_tensor(condition)) for condition, _ in choice.cases[:-1]]
        return Step(_first_that_holds, gathered(flags), gathered([handed(value) for _, value in choice.cases]))

    def _new_array(self, leaf: Any, name: str, path: str) -> Any:
        leaf = outside.foreign_array(leaf)
        if isinstance(leaf, FIXED_TYPES):
            return leaf
        if (
            type(leaf) is Choice
            and leaf.widest is not None
            and len({_dtype_of(x) for _, x in leaf.cases} | {_dtype_of(leaf.widest)}) == 1
        ):
            return self._new_array(leaf.widest, name, path)
        if type(leaf) is Choice:
            return self._chosen(leaf, lambda value: self._tree(value, name, path))
        if isinstance(leaf, Array) and (leaf.on_host or leaf.window.known is not None):
            return Step(_copied, leaf.window.step)
        if isinstance(leaf, Number):
            return self.add(as_tensor(leaf.formula)) if leaf.step is None else Step(np.array, leaf.step)
        if isinstance(leaf, Tensor | Expr):
            return self.add(as_tensor(leaf) if isinstance(leaf, Tensor) else te.compute((), lambda: leaf, name=path))
        if (is_scalar(leaf) or type(leaf) is np.ndarray) and np.asarray(leaf).dtype != object:
            return Step(_copied, np.array(leaf))
        raise DefinitionError(
            f"{name} gave {describe(target_of(leaf))} as its {path}; a jit function returns arrays, numbers, strings "
            "and None, in tuples, lists, dicts and dataclasses"
        )

    def stored(self, value: Any) -> Step:
        """For an attribute or the like, which gets just what the plain function would leave there."""
        return gathered(map_leaves(self._stored, value))

    def _stored(self, leaf: Any) -> Any:
        if id(leaf) not in self._objects:
            self._objects[id(leaf)] = leaf, self._real(leaf)
        return self._objects[id(leaf)][1]

    def _real(self, leaf: Any) -> Any:
        if type(leaf) is Choice:
            return self._chosen(leaf, self.stored)
        if isinstance(leaf, Number):
            return leaf.step or Step(np.ndarray.item, self.add(as_tensor(leaf.formula)))
        if isinstance(leaf, Array):
            return self._real_array(leaf)
        if not isinstance(leaf, Watched):
            return leaf
        target, step = subject_of(leaf)[:2]
        if step is not None or outside.is_code(target):
            return step or target
        if isinstance(target, (tuple, *outside.CONTAINERS)):
            raise refusal(f"a {type(target).__name__} that the function made cannot be stored; use a plain container")
        names = outside.attribute_names(leaf)
        return Step(assemble, type(target), names, *[self.stored(getattr(leaf, name)) for name in names])

    def _real_array(self, array: Array) -> Step:
        view = array.window
        if array.on_host:
            return view.step
        if array.is_scalar:
            return Step(operator.getitem, self.add(array.tensor), ())
        memory, root = view.root_memory, view.lineage[0]
        if memory not in self._memories:
            sharing.require_own(memory)
            if memory.source is not None:
                self._memories[memory] = memory.source
            elif memory.tensor is None:
                self._memories[memory] = Step(np.copy, root.step)
            elif root.constant is not None:
                self._memories[memory] = Step(_laid_out, self.add(root.tensor), root.constant)
            else:
                self._memories[memory] = self.add(root.tensor)
        return view.given or view.replayed(self._memories[memory])


class _Parcel(threading.local):
    """Takes an array whose size data decides out of the kernel, whose caller could not have allocated it."""

    def put(self, array: np.ndarray[Any, Any]) -> np.bool_:
        self._array = array
        return np.True_

    def take(self, sent: Any) -> Any:
        return vars(self).pop("_array")


def _dtype_of(value: Any) -> str | None:
    """That of the array in which a number or a scalar is returned."""
    if isinstance(value, Array | np.generic):
        return value.dtype.name
    return numbers.DTYPES[numbers.weak_kind(value)] if numbers.is_number(value) else None


def _first_that_holds(flags: Sequence[Any], values: Sequence[Any]) -> Any:
    return next((value for flag, value in zip(flags, values, strict=False) if flag), values[-1])


def _copied(array: Any) -> np.ndarray[Any, Any]:
    return np.array(array, order="C")


def _laid_out(values: np.ndarray[Any, Any], like: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    array = np.empty_like(like)
    array[...] = values
    return array


def as_symbols(result: Any) -> Any:
    """For a function that was called on tensors."""

    def leaf(value: Any) -> Any:
        if type(value) is Choice:
            raise refusal("data decides the type or the shape of this result, so it cannot be a tensor")
        if isinstance(value, Array):
            known = value.window.known
            return value.tensor if known is None else known.copy()
        return numbers.formula(target_of(value))

    return map_leaves(leaf, outside.mirrored(result))
