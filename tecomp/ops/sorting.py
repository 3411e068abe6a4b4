"""A stable sort, and the search of sorted values. Both compare the integers that `bits.ordinal` gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecomp.ir import dtypes
from tecomp.lang import te
from tecomp.lang.tensor import Tensor
from tecomp.ops import bits, control, creation, reductions, shapes
from tecomp.ops.elementwise import mapped
from tecomp.ops.operands import stage
from tecomp.ops.scatter import scatter
from tecomp.ops.sizes import Size, product, proved

_SHORT_ROW = 96  # the longest that is sorted by counting, which is quadratic but uses vectors
_LONG_ROW = 1 << 13  # the shortest for which fewer passes are worth more buckets
_REACH = 16  # the most values in one cell that comparisons with neighbours sort; each costs two for every value
_INDEX_BITS = 41  # below a cell's number, in one word


def sorting_order(x: Tensor) -> Tensor:
    """`np.argsort(x, kind="stable")` along the last axis, for real numbers."""
    *batch, length = x.shape
    rows = shapes.reshape(x, (product(batch), length))
    keys = mapped("key", bits.ordinal, rows)
    if proved(length <= _SHORT_ROW):
        return shapes.reshape(_by_counting(keys), x.shape)
    (order,) = control.branch(length <= _SHORT_ROW, lambda: [_by_counting(keys)], lambda: [_by_cells(rows, keys)])
    return shapes.reshape(order, x.shape)


def _by_counting(keys: Tensor) -> Tensor:
    """A key's place is the number of those that come before it."""
    other = te.reduce_axis((0, keys.shape[1]), "other")

    def formula(row: Any, i: Any) -> Any:
        mine, theirs = keys(row, i), keys(row, other)
        return te.sum(((theirs < mine) | ((theirs == mine) & (other < i))).astype("int32"), axis=other)

    ranks, empty = stage("rank", keys.shape, formula), creation.zeros(keys.shape, "int64")
    return scatter(empty, keys.shape, lambda r, i: [r, ranks(r, i)], lambda r, i: i.astype("int64"), distinct=True)


def _by_cells(x: Tensor, keys: Tensor) -> Tensor:
    """Two digits say in which of many equal cells a value lies, and its few neighbours there settle its place.

    Only if distinct values crowd into one cell must all digits of the keys be sorted.
    """
    length, width = keys.shape[1], te.if_then_else(keys.shape[1] < _LONG_ROW, 8, 11)
    last = (1 << 2 * width) - 1
    finite = mapped("finite", lambda value: te.if_then_else(te.isfinite(value), value.astype("float64"), 0), x)
    low, high = [reductions.reduced("end", end, finite, (1,)) for end in (te.min, te.max)]
    scale = mapped("scale", lambda a, b: te.minimum(last / (b - a), 1e300), low, high)

    def cell(row: Any, i: Any) -> Any:
        place = te.clip((x(row, i).astype("float64") - low(row)) * scale(row), 0, last)
        return (te.if_then_else(te.isnan(x(row, i)), last, place).astype("int64") << _INDEX_BITS) | i

    words = stage("cell", keys.shape, cell)
    for shift in (_INDEX_BITS, _INDEX_BITS + width):
        (words,) = _dealt([words], [creation.zeros_like(words)], shift, width)
    rough = mapped("rough_order", lambda word: word & ((1 << _INDEX_BITS) - 1), words)
    near = stage("nearly_sorted", keys.shape, lambda row, i: keys(row, rough(row, i)))

    def is_crowded(row: Any, i: Any) -> Any:
        ends = [te.maximum(i - _REACH // 2, 0), te.minimum(i + _REACH // 2, length - 1)]
        shares = [(words(row, end) ^ words(row, i)) >> _INDEX_BITS == 0 for end in ends]
        is_far = [i >= _REACH // 2, i + _REACH // 2 < length]
        is_long = (shares[0] & is_far[0]) | (shares[1] & is_far[1])
        return te.if_then_else(i + 1 < length, near(row, i) > near(row, i + 1), False) & is_long

    def place(row: Any, i: Any) -> Any:
        found = i.astype("int64")
        for step in range(1, _REACH):
            found += te.if_then_else(i + step < length, near(row, i + step) < near(row, i), False).astype("int64")
            found -= te.if_then_else(i >= step, near(row, i - step) > near(row, i), False).astype("int64")
        return found

    def settled() -> list[Tensor]:
        places, empty = stage("place", keys.shape, place), creation.zeros_like(rough)
        return [scatter(empty, keys.shape, lambda r, i: [r, places(r, i)], lambda r, i: rough(r, i), distinct=True)]

    crowded = reductions.any(stage("crowded", keys.shape, is_crowded))
    return control.branch(crowded, lambda: [_by_digits(keys, width)], settled)[0]


def _by_digits(keys: Tensor, width: Size) -> Tensor:
    """A radix sort of the distances from the least key, from their lowest digit to the highest that any has."""
    least = reductions.reduced("least", te.min, keys, (0, 1))
    distances = mapped(
        "distance", lambda key, low: (key - low).astype(f"uint{8 * dtypes.itemsize(keys.dtype)}"), keys, least
    )
    span = reductions.reduced("span", te.max, distances, (0, 1))

    def is_unsorted(shift: Tensor, *arrays: Tensor) -> Tensor:
        return stage("unsorted", (), lambda: span() >> shift() != 0)

    def two_passes(shift: Tensor, *arrays: Tensor) -> list[Tensor]:
        """There and back, so that each array keeps its memory."""
        spare = _dealt(arrays[:2], arrays[2:], shift(), width)
        return [shift + 2 * width, *_dealt(spare, arrays[:2], shift() + width, width), *spare]

    first = [distances, stage("order", keys.shape, lambda row, i: i.astype("int64"))]
    state = [creation.zeros((), distances.dtype), *first, *map(creation.zeros_like, first)]
    return control.while_loop(is_unsorted, two_passes, state)[2]


def _dealt(sources: Sequence[Tensor], targets: Sequence[Tensor], shift: Any, width: Size) -> Sequence[Tensor]:
    """The keys and their companions, in the stable order of one digit of the keys, written over `targets`."""
    keys, buckets = sources[0], 1 << width
    rows, length = keys.shape

    def digit(row: Any, i: Any) -> Any:
        return (keys(row, i) >> shift).astype("int64") & (buckets - 1)

    def deal_row(row: Any, *arrays: Tensor) -> Sequence[Tensor]:
        counts = te.scatter_add((buckets,), (length,), lambda i: digit(row, i), lambda i: 1, "counts")

        def deal(i: Any, free: Tensor, *arrays: Tensor) -> list[Tensor]:
            place = stage("place", (), lambda: free(digit(row, i)))

            def write(target: Tensor, source: Tensor) -> Tensor:
                return scatter(target, (), lambda: [row, place()], lambda: source(row, i), distinct=True)

            taken = scatter(free, (), lambda: [digit(row, i)], lambda: place() + 1, distinct=True)
            return [taken, *map(write, arrays, sources)]

        return control.loop(0, length, 1, deal, [reductions.cumsum(counts) - counts, *arrays])[1:]

    return control.loop(0, rows, 1, deal_row, targets, name="row")


def insertion_points(ordered: Tensor, values: Tensor, after_equals: bool) -> Tensor:
    """`np.searchsorted` of real numbers of one dtype. Each step settles one bit of the answer."""
    keys, wanted = [mapped("key", bits.ordinal, x) for x in (ordered, values)]
    (length,) = keys.shape

    def advanced(found: Any, stride: Any, i: Sequence[Any]) -> Any:
        key = keys(te.minimum(found + stride, length) - 1)
        return te.if_then_else(key <= wanted(*i) if after_equals else key < wanted(*i), found + stride, found)

    def halve(found: Tensor, stride: Tensor) -> list[Tensor]:
        further = stage("search", values.shape, lambda *i: te.minimum(advanced(found(*i), stride(), i), length))
        return [further, stage("stride", (), lambda: stride() >> 1)]

    bit = te.reduce_axis((0, 62), "bit")
    power = te.const(1, "int64") << bit
    longest = stage("stride", (), lambda: te.max(te.if_then_else(power <= length, power, 0), axis=bit))
    return control.while_loop(lambda _, stride: stride > 0, halve, [creation.zeros(values.shape, "int64"), longest])[0]
