"""Operators that read or write at positions that a tensor holds. Only `x[indices]` takes negative ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecomp import ops
from tecomp.errors import DefinitionError
from tecomp.frontends.torch.table import Call, operator
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import element, replaced, stage
from tecomp.ops.scatter import scatter
from tecomp.ops.sizes import Needs, Shape
from tecomp.ops.slicing import from_end

_COMBINES = {None: "set", "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


def _with_an_axis(*tensors: Tensor) -> list[Tensor]:
    """PyTorch lets a scalar stand for a vector of one element."""
    return [x if x.ndim else ops.expand_dims(x, 0) for x in tensors]


@operator("embedding")
def embedding(call: Call, table: Tensor, indices: Tensor, *options: Any) -> Tensor:
    return stage(call.name, call.shape, lambda *i: table(indices(*i[:-1]), i[-1]))


@operator("index_select")
def index_select(call: Call, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    x, indices = _with_an_axis(x, indices)
    axis = dim % x.ndim
    picked = stage(
        call.name, replaced(x.shape, axis, *indices.shape), lambda *i: x(*replaced(i, axis, indices(i[axis])))
    )
    return picked if call.shape else ops.squeeze(picked)


@operator("gather")
def gather(call: Call, x: Tensor, dim: int, indices: Tensor, *, sparse_grad: bool) -> Tensor:
    x, indices = _with_an_axis(x, indices)
    picked = stage(call.name, indices.shape, lambda *i: x(*replaced(i, dim % x.ndim, indices(*i))))
    return picked if call.shape else ops.squeeze(picked)


@operator("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_add scatter_reduce.two")
def scatter_along(
    call: Call, x: Tensor, dim: int, indices: Tensor, source: Any, reduce: Any = None, *, include_self: bool = True
) -> Tensor:
    if reduce not in _COMBINES or not include_self:
        raise DefinitionError(f"reduce={reduce!r} with include_self={include_self} is not supported")
    base, indices = _with_an_axis(x, indices)
    if indices.ndim != base.ndim:  # then they are empty
        return x

    def value(*i: Any) -> Any:
        return te.const(source(*i[: source.ndim]) if isinstance(source, Tensor) else source, call.dtype)

    combine = "add" if call.name == "scatter_add" else _COMBINES[reduce]
    written = scatter(base, indices.shape, lambda *i: replaced(i, dim % base.ndim, indices(*i)), value, combine)
    return written if call.shape else ops.squeeze(written)


class _Key:
    """What `x[indices]` selects, where None is a whole axis: its shape, and where each element lies in `x`."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self._x, self._picks = x, {axis: each for axis, each in enumerate(indices) if each is not None}
        if any(each.dtype in ("bool", "uint8") for each in self._picks.values()):
            raise DefinitionError("a mask selects a number of elements that data decides")
        self._picked = Needs("index").broadcast(*[each.shape for each in self._picks.values()])
        first, last = min(self._picks), max(self._picks)
        self._at = first if last - first + 1 == len(self._picks) else 0
        whole = [size for axis, size in enumerate(x.shape) if axis not in self._picks]
        self.shape: Shape = (*whole[: self._at], *self._picked, *whole[self._at :])

    def place(self, *i: Any) -> list[Any]:
        end = self._at + len(self._picked)
        whole = iter([*i[: self._at], *i[end:]])
        return [
            from_end(element(self._picks[axis], i[self._at : end], self._picked), size)
            if axis in self._picks
            else next(whole)
            for axis, size in enumerate(self._x.shape)
        ]


@operator("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    key = _Key(x, indices)
    return stage(call.name, key.shape, lambda *i: x(*key.place(*i)))


@operator("index_put _unsafe_index_put")
def index_put(call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    mask, values = indices[0], ops.astype(values, call.dtype)
    if len(indices) == 1 and mask is not None and mask.dtype == "bool" and not values.ndim:
        chosen = ops.expand_dims(mask, range(mask.ndim, x.ndim))
        return ops.where(chosen, x + values if accumulate else values, x)
    key = _Key(x, indices)
    if values.ndim > len(key.shape):
        values = ops.squeeze(values, range(values.ndim - len(key.shape)))
    return scatter(x, key.shape, key.place, lambda *i: element(values, i, key.shape), "add" if accumulate else "set")
