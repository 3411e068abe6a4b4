"""Einstein summation: its notation, and the order in which operands are contracted."""

from __future__ import annotations

import collections
import itertools
import math
import re
import string
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tecomp.errors import DefinitionError, ShapeError, public
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_integer, as_tensor, listed
from tecomp.ops.precision import promoted, working
from tecomp.ops.products import Labelled, contraction, labelled
from tecomp.ops.sizes import Needs, Size, show

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_TYPICAL_SIZE = 256  # stands for a symbolic size when orders are compared; it can only affect speed


@public
def einsum(*operands: Any, optimize: Any = True) -> Tensor:
    """Einstein summation, in either of NumPy's notations. Operands are contracted in pairs, whatever `optimize` is.

    >>> ops.einsum("...ij,jk,k->...i", te.placeholder((7, 2, 3)), te.placeholder((3, 4)), te.placeholder((4,))).shape
    (7, 2)
    """
    subscripts, *arrays = operands if operands and isinstance(operands[0], str) else _from_sublists(operands)
    tensors, needs = [as_tensor(array) for array in arrays], Needs("einsum")
    terms, output = _parse(subscripts, tensors)
    sizes = _label_sizes(needs, tensors, terms)
    factors = [labelled(x, labels, sizes) for x, labels in zip(tensors, terms, strict=True)]
    dtype = promoted(*tensors)

    def contracted(places: Sequence[int]) -> Labelled:
        kept = _kept_labels(factors, places, output)
        return Labelled(contraction(needs, [factors[place] for place in places], kept, sizes, working(dtype)), kept)

    for place, factor in enumerate(factors if len(factors) > 1 else []):
        if set(_kept_labels(factors, [place], output)) != set(factor.labels) - {None}:
            factors[place] = contracted([place])
    while len(factors) > 2:
        pairs = itertools.combinations(range(len(factors)), 2)
        first, second = min(pairs, key=lambda pair: _cost(factors, pair, output, sizes))
        factors[first] = contracted([first, second])
        del factors[second]
    return contraction(needs, factors, output, sizes, dtype)


def _from_sublists(operands: Sequence[Any]) -> list[Any]:
    """`(a, [0, 1], b, [1, 2], [0, 2])` as `["AB,BC->AC", a, b]`."""
    if len(operands) < 2:
        raise DefinitionError("einsum takes subscripts and at least one operand")

    def letter(item: Any) -> str:
        if item is Ellipsis:
            return "..."
        if not 0 <= (number := as_integer(item, "einsum: a subscript")) < len(_LETTERS):
            raise ShapeError(f"einsum: subscript {number} is not in range({len(_LETTERS)})")
        return _LETTERS[number]

    paired = len(operands) // 2 * 2
    inputs = ",".join(["".join(map(letter, listed(term))) for term in operands[1:paired:2]])
    outputs = ["".join(map(letter, listed(term))) for term in operands[paired:]]
    return ["->".join([inputs, *outputs]), *operands[:paired:2]]


def _parse(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[list[Hashable]], list[Hashable]]:
    """The labels of each operand and of the result: letters, and negative numbers for the axes of an ellipsis."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    for text in (*texts, right):
        if not _TERM.fullmatch(text):
            raise ShapeError(f"einsum: {text!r} in {subscripts!r} is not letters with at most one ellipsis")
    if len(texts) != len(tensors):
        raise ShapeError(f"einsum: {subscripts!r} names {len(texts)} operands, but {len(tensors)} are given")
    spare = [x.ndim - len(text.replace("...", "")) for x, text in zip(tensors, texts, strict=True)]
    for x, text, count in zip(tensors, texts, spare, strict=True):
        if count < 0 or (count and "..." not in text):
            raise ShapeError(f"einsum: {text!r} does not fit {x.name} of shape {show(x.shape)}")
    uses = collections.Counter([letter for letter in left if letter in _LETTERS])
    if not arrow:
        right = "..." + "".join(sorted(letter for letter, count in uses.items() if count == 1))
    for letter in right.replace("...", ""):
        if not uses[letter] or right.count(letter) > 1:
            raise ShapeError(f"einsum: {letter!r} must be in an operand of {subscripts!r}, and only once in its result")
    if max(spare) and "..." not in right:
        raise ShapeError(f"einsum: the result of {subscripts!r} needs an ellipsis, as an operand's stands for axes")
    return list(map(_labels, texts, spare)), _labels(right, max(spare))


def _labels(text: str, spare: int) -> list[Hashable]:
    before, _, after = text.partition("...")
    return [*before, *range(-spare, 0), *after]


def _label_sizes(needs: Needs, tensors: Sequence[Tensor], terms: Sequence[Sequence[Hashable]]) -> dict[Hashable, Size]:
    """A label's sizes are equal within an operand, and broadcast between operands."""
    sizes: dict[Hashable, Size] = {}
    for number, (x, labels) in enumerate(zip(tensors, terms, strict=True)):
        own: dict[Hashable, Size] = {}
        for axis, (label, size) in enumerate(zip(labels, x.shape, strict=True)):
            name = repr(label) if isinstance(label, str) else "the ellipsis"
            message = f"axis {axis} of operand {number}, {x.name}, does not match the earlier axes of {name}"
            own[label] = needs.equal(own.get(label, size), size, message)
            sizes[label] = needs.broadcast_sizes(sizes.get(label, size), size, message)
    return sizes


def _kept_labels(
    factors: Sequence[Labelled], places: Sequence[int], output: Sequence[Hashable]
) -> tuple[Hashable, ...]:
    """The labels of the factors at `places` that the result or another factor still needs."""
    needed = {*output, *[label for place, x in enumerate(factors) if place not in places for label in x.labels]}
    own = dict.fromkeys([label for place in places for label in factors[place].labels])
    return tuple([label for label in own if label is not None and label in needed])


def _cost(
    factors: Sequence[Labelled], pair: Sequence[int], output: Sequence[Hashable], sizes: Mapping[Hashable, Size]
) -> tuple[int, int]:
    """The multiplications that a pair takes, then the elements that it leaves."""
    guesses = {label: size if isinstance(size, int) else _TYPICAL_SIZE for label, size in sizes.items()}
    visited = {label for place in pair for label in factors[place].labels} - {None}
    kept = _kept_labels(factors, pair, output)
    return math.prod([guesses[label] for label in visited]), math.prod([guesses[label] for label in kept])
