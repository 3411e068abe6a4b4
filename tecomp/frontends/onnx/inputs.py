"""A model's inputs: their placeholders, and the sizes that a feed gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tecomp.calls.gpu_caller import proxy
from tecomp.errors import ArgumentError, ShapeError
from tecomp.frontends.onnx.evaluation import MOST_FIXED
from tecomp.frontends.onnx.reading import Array, declared_dtype, declared_shape
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.lang import te
from tecomp.lang.expr import wrap
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import is_array, view_array
from tecomp.runtime.ndarray import on_gpu


class Inputs:
    """Each dimension that is not a number is a variable, which the inputs that give it one name share."""

    def __init__(self, declared: Sequence[onnx.ValueInfoProto], optional: set[str]) -> None:
        self.required = [value.name for value in declared if value.name not in optional]
        self._dtypes = {value.name: dtypes.to_numpy(declared_dtype(value)) for value in declared}
        self._shapes = {value.name: declared_shape(value) for value in declared}
        self._variables: dict[str | tuple[str, int], Var] = {}

    def variables(self, ranks: Mapping[str, int]) -> list[Var]:
        """Those of these inputs, in an order that is the same in every process."""
        sizes = [size for name, rank in ranks.items() for size in self._sizes(name, rank)]
        return list(dict.fromkeys([size for size in sizes if isinstance(size, Var)]))

    def declared_ranks(self) -> dict[str, int]:
        """Those of the required inputs that have one."""
        return {name: len(shape) for name in self.required if (shape := self._shapes[name]) is not None}

    def placeholder(self, name: str, rank: int) -> Tensor:
        shape = [size if isinstance(size, int) else wrap(size) for size in self._sizes(name, rank)]
        return te.placeholder(shape, self._dtypes[name], name)

    def _sizes(self, name: str, rank: int) -> list[int | Var]:
        shape = self._shapes[name]
        return [
            size
            if isinstance(size, int)
            else self._variables.setdefault(size or (name, axis), Var(size or f"{name}_{axis}", nonnegative=True))
            for axis, size in enumerate([None] * rank if shape is None else shape)
        ]

    def bind(self, feed: Any) -> tuple[dict[str, Array], dict[Var, int]]:
        """The feed's arrays, in the model's order, and the value of each variable."""
        if not isinstance(feed, Mapping):
            raise ArgumentError(f"a feed is a dict from input names to arrays, not {type(feed).__name__}")
        faults = [f"lacks {name!r}" for name in self.required if name not in feed]
        faults += [f"has the unknown name {name!r}" for name in feed if name not in self._dtypes]
        if faults:
            raise ArgumentError(f"the feed {' and '.join(faults)}; the model's inputs are {self.required}")
        arrays = {name: self._array(name, feed[name]) for name in self._dtypes if name in feed}
        values: dict[Var, int] = {}
        for name, array in arrays.items():
            sizes = self._sizes(name, array.ndim)
            if len(sizes) != array.ndim:
                raise ShapeError(f"the input {name!r} has shape {array.shape}, but must be {self._shapes[name]}")
            for axis, (size, length) in enumerate(zip(sizes, array.shape, strict=True)):
                wanted = size if isinstance(size, int) else values.setdefault(size, length)
                if length != wanted:
                    reason = f"must be {size}" if isinstance(size, int) else f"{size.name} is already {wanted}"
                    raise ShapeError(f"the input {name!r} has size {length} on axis {axis}, but {reason}")
        return arrays, values

    def _array(self, name: str, value: Any) -> Array:
        if not (is_array(value) or isinstance(value, np.generic)):
            raise ArgumentError(f"the input {name!r} must be an array, not {type(value).__name__}")
        if remote := on_gpu(value):
            array: Array = proxy(remote, with_values=remote.outline.size <= MOST_FIXED)
        else:
            array = np.asarray(value) if isinstance(value, np.generic) else view_array(value)
        if array.dtype != self._dtypes[name]:
            raise ArgumentError(f"the input {name!r} must be {self._dtypes[name]}, but is {array.dtype}")
        return array
