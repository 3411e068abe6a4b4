"""Puts a constant in place of each known stage that the rest of the graph reads, and panels in place of weights."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tecomp.arith.evaluate import evaluate as evaluate_size
from tecomp.ir.expr import ONE, ZERO, Cast, Expr, Read
from tecomp.ir.graph import Compute, Constant, Operation, Tensor, copy_of, main_reduction
from tecomp.ir.traverse import reads
from tecomp.runtime.arrays import Array, aligned_copy
from tecomp.target import Target
from tecomp.transforms.constants.known import all_operations, known_operations, named_tensors, weights_of, with_reads
from tecomp.transforms.constants.layouts import choose_layouts
from tecomp.transforms.constants.panels import Packing, packed, packing_of

Job = tuple[Tensor, int]  # a known tensor, and the width of its panels or else 0


class Rearrangement(NamedTuple):
    """A view of an array, kept in row-major order or else in panels of this width."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int

    def stored(self, array: Array) -> Array:
        view = np.lib.stride_tricks.as_strided(array, self.shape, self.strides, writeable=False)
        return packed(view, self.width) if self.width else aligned_copy(view)


_origins: weakref.WeakKeyDictionary[Constant, tuple[object, Rearrangement]] = weakref.WeakKeyDictionary()
# Kernels that do the same work on the same constants share the result.
_results: weakref.WeakValueDictionary[Hashable, Constant] = weakref.WeakValueDictionary()


def fold(
    roots: Sequence[Tensor],
    target: Target,
    describe: Callable[[Tensor], Hashable],
    evaluate: Callable[[Sequence[Tensor]], Sequence[Array]],
) -> list[Tensor]:
    """`describe` gives equal values for graphs of equal structure, and `evaluate` computes known tensors."""
    roots = roots if target.gpu else choose_layouts(roots)
    ops = all_operations(roots)
    known, named = known_operations(ops), named_tensors(ops, roots)
    packings = {
        op: packing_of(op, weights, target) for op in ops if not target.gpu and (weights := weights_of(op, known))
    }
    whole = _worth_storing(ops, known, roots, packings)
    jobs = [*[(x, 0) for x in whole], *[(each.source, each.width) for each in packings.values() if each]]
    results = _run(jobs, describe, evaluate)
    copies: dict[Tensor, Tensor] = {}
    for op in ops:
        packing = packings.get(op)

        def element(old: Read, new: Read, packing: Packing | None = packing) -> Expr:
            if packing and old is packing.read:
                return Read(results[packing.source, packing.width], packing.indices)
            return Read(copies.get(old.tensor, old.tensor), new.args)

        new = with_reads(op, element, copies)
        for old, made in zip(op.outputs, new.outputs, strict=True):
            if stored := results.get((old, 0)):
                copies[old] = copy_of(stored, old.name).outputs[0] if old in named else stored
            elif made is not old:
                copies[old] = made
    return [copies.get(root, root) for root in roots]


def origin_of(constant: Constant) -> tuple[object, Rearrangement | None]:
    """The `identity` of the constant whose elements it holds, and how. That is its own if `fold` computed them."""
    return _origins.get(constant, (constant.identity, None))


def _worth_storing(
    ops: Sequence[Operation],
    known: set[Operation],
    roots: Sequence[Tensor],
    packings: Mapping[Operation, Packing | None],
) -> list[Tensor]:
    """The last known stages on each path from a constant, but for those that cost nothing or would fill memory."""
    elements: dict[Operation, int] = {}  # for each operation that depends on constants, how many it is made from
    for op in [op for op in ops if op in known]:
        sources = [min(elements[x.op], _count(x)) for x in op.inputs if x.op in elements]
        if isinstance(op, Constant) or sources:
            elements[op] = sum(sources) if sources and not main_reduction(op) else _count(op.outputs[0])
    needed, stored = set(roots), []
    for op in reversed(ops):
        if needed.isdisjoint(op.outputs) or isinstance(op, Constant):
            continue
        if op in elements and _count(op.outputs[0]) <= elements[op] and not _keeps_rows(op) and not _widens(op):
            stored += [x for x in op.outputs if x in needed]
        else:
            packing = packings.get(op)
            gone = packing.read.tensor if packing and _is_only_use(op, packing.read) else None
            needed.update([x for x in op.operands() if x is not gone])
    return stored


def _is_only_use(op: Operation, read: Read) -> bool:
    return [other for other in reads(*op.expressions()) if other.tensor is read.tensor] == [read]


def _count(x: Tensor) -> int:
    return math.prod(_shape(x))


def _shape(x: Tensor) -> list[int]:
    return [evaluate_size(size, {}) for size in x.shape]


def _view(op: Operation) -> Read | None:
    body = op.bodies[0] if isinstance(op, Compute) and len(op.bodies) == 1 and not op.requires else None
    return body if isinstance(body, Read) and all(index.pure for index in body.args) else None


def _keeps_rows(op: Operation) -> bool:
    """Whether it only shows another tensor, and neighbours stay neighbours."""
    if (read := _view(op)) is None:
        return False
    axes = [axis for axis, size in zip(op.axes, op.domain, strict=True) if size is not ONE]
    indices = [index for index, size in zip(read.args, read.tensor.shape, strict=True) if size is not ONE]
    return not axes or not indices or axes[-1] in indices[-1].free


def _widens(op: Operation) -> bool:
    """Whether it only casts 8- or 16-bit integers to int32. A contraction is quicker if it sees them narrow."""
    match op.expressions():
        case (Cast(args=(Read(dtype="int8" | "uint8" | "int16"),), dtype="int32"),):
            return isinstance(op, Compute)
    return False


def _run(
    jobs: Sequence[Job],
    describe: Callable[[Tensor], Hashable],
    evaluate: Callable[[Sequence[Tensor]], Sequence[Array]],
) -> dict[Job, Tensor]:
    def key(x: Tensor, width: int) -> Hashable:
        return describe(x), width, *[op.identity for op in all_operations([x]) if isinstance(op, Constant)]

    keys = {job: key(*job) for job in jobs}
    found = {key: result for key in keys.values() if (result := _results.get(key))}
    missing = {key: job for job, key in keys.items() if key not in found}
    views = {x: _unpermuted(x) for x, _ in missing.values()}
    computed = list(dict.fromkeys([base for base, _ in views.values() if not isinstance(base.op, Constant)]))
    arrays = dict(zip(computed, evaluate(computed) if computed else (), strict=True))
    for name, (x, width) in missing.items():
        base, permute = views[x]
        array = permute(base.op.array if isinstance(base.op, Constant) else arrays[base])
        layout = Rearrangement(array.shape, array.strides, width)
        array = array if base is x and not width else layout.stored(array)
        made = found[name] = _results[name] = Constant(x.name + ".panels" * bool(width), array, x.op.location)
        if isinstance(base.op, Constant):
            _origins[made] = base.op.identity, layout
    return {job: found[key].outputs[0] for job, key in keys.items()}


def _unpermuted(x: Tensor) -> tuple[Tensor, Callable[[Array], Array]]:
    """What `x` shows with its axes in another order, and the view that gives it. That takes no compilation."""
    read = _view(x.op)
    if read is None:
        return x, lambda array: array
    sizes: dict[Expr, Expr] = dict(zip(x.op.axes, x.shape, strict=True))
    pairs = list(zip(read.args, read.tensor.shape, strict=True))
    order = [index for index, size in pairs if size is not ONE]
    axes = [axis for axis, size in sizes.items() if size is not ONE]
    whole = all(sizes.get(index) is size or (index is ZERO and size is ONE) for index, size in pairs)
    if not whole or len(order) != len(axes) or set(order) != set(axes):
        return x, lambda array: array
    base, inner = _unpermuted(read.tensor)
    return base, lambda array: np.squeeze(inner(array)).transpose([*map(order.index, axes)]).reshape(_shape(x))
