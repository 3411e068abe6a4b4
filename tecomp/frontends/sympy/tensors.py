"""SymPy formulas, lists and matrices on whole tensors. Those of one shape are one stage, and so share terms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tecomp import progress
from tecomp.arith.sympy_bridge import sympy
from tecomp.errors import DefinitionError, public
from tecomp.frontends.sympy.scalars import Translation
from tecomp.ir import dtypes, limits, make
from tecomp.ir import expr as ir
from tecomp.lang import scope, te
from tecomp.lang.expr import Expr, as_expr, describe, index_node, is_indexed, value_of, wrap
from tecomp.lang.promotion import common_dtype, promote, rank
from tecomp.lang.tensor import Tensor
from tecomp.ops.operands import as_tensor, broadcast_indices, is_array, strong
from tecomp.ops.sizes import Needs, Shape, at_most_one


class Part(NamedTuple):
    """`tensor[prefix]`, whose elements a symbol stands for."""

    tensor: Tensor
    prefix: tuple[int, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.tensor.shape[len(self.prefix) :]

    def element(self, indices: Sequence[Any], shape: Shape) -> Expr:
        return self.tensor(*self.prefix, *broadcast_indices(self.shape, indices, shape))


@dataclass(eq=False)
class Block:
    """One result: a formula, or the entries of a matrix in row-major order."""

    entries: list[Any]
    shape: tuple[int, ...]


def as_blocks(formulas: Any) -> Any:
    """Nested like `formulas`."""
    if isinstance(formulas, list | tuple | sympy().Tuple):
        return (list if isinstance(formulas, list) else tuple)(map(as_blocks, formulas))
    if isinstance(formulas, dict):
        return {key: as_blocks(value) for key, value in formulas.items()}
    if isinstance(formulas, sympy().MatrixExpr) and not isinstance(formulas, sympy().MatrixBase):
        if not all(sympy().sympify(size).is_Integer for size in formulas.shape):
            raise DefinitionError(
                f"a matrix formula needs a fixed shape, but has {formulas.shape}; use Indexed and Sum"
            )
        formulas = formulas.as_explicit()
    if isinstance(formulas, sympy().MatrixBase | sympy().NDimArray):
        return Block(
            list(map(sympy().sympify, np.array(formulas.tolist(), object).flat)), tuple(map(int, formulas.shape))
        )
    if not isinstance(formulas, sympy().Basic | int | float | complex):
        raise DefinitionError(f"expected a SymPy formula, a matrix or a list of them, but got {describe(formulas)}")
    return Block([sympy().sympify(formulas)], ())


def _each(function: Callable[[Block], Any], blocks: Any) -> Any:
    if isinstance(blocks, dict):
        return {key: _each(function, item) for key, item in blocks.items()}
    return function(blocks) if isinstance(blocks, Block) else type(blocks)([_each(function, item) for item in blocks])


def is_indexable(symbol: Any) -> bool:
    return isinstance(symbol, sympy().IndexedBase | sympy().MatrixSymbol)


class _Survey:
    """Which of some symbols each formula holds, as the bits of an integer. It refuses formulas that are too large."""

    def __init__(self, symbols: Sequence[Any], others: Iterable[Any]) -> None:
        self._bits = dict.fromkeys(others, 0) | {symbol: 1 << place for place, symbol in enumerate(symbols)}
        self._operations = 0

    def __call__(self, formula: Any) -> int:
        bits = self._bits.get(formula)
        if bits is None:
            bits = self._bits[formula] = functools.reduce(operator.or_, map(self, formula.args), 0)
            self._operations += max(len(formula.args) - 1, bool(formula.args))
            if self._operations > limits.MAX_NODES:
                raise DefinitionError(
                    f"the SymPy formulas have more than {limits.MAX_NODES} operations, which is the limit; "
                    "compile them in several parts"
                )
        return bits


@dataclass(eq=False)
class _Group:
    """Blocks of one shape."""

    shape: Shape
    blocks: list[Block]
    parts: dict[Any, Part]


def _groups(blocks: Sequence[Block], values: Mapping[Any, Any], needs: Needs) -> list[_Group]:
    """Two blocks have one shape if the formulas for it are equal, or if each has that of the same argument."""
    parts = {symbol: value for symbol, value in values.items() if isinstance(value, Part) and value.shape}
    survey, found = _Survey(list(parts), values), dict[Any, _Group]()
    for block in blocks:
        bits = functools.reduce(operator.or_, map(survey, block.entries), 0)
        used = {symbol: part for place, (symbol, part) in enumerate(parts.items()) if bits >> place & 1}
        shapes = {tuple(map(index_node, part.shape)): part.shape for part in used.values()}
        group = _Group(needs.broadcast(*shapes.values()), [block], used)
        filling = [
            key for key, shape in shapes.items() if list(map(at_most_one, shape)) == list(map(at_most_one, group.shape))
        ]
        keys = [tuple(map(index_node, group.shape)), *filling]
        others = dict.fromkeys([found[key] for key in keys if key in found])
        for other in others:
            other.blocks, other.parts = other.blocks + group.blocks, other.parts | group.parts
            found = {key: other if each is group else each for key, each in found.items()}
            group = other
        found.update(dict.fromkeys(keys, group))
    return list(dict.fromkeys(found.values()))


def _as_precise_as(result: Expr, given: Iterable[Any]) -> Expr:
    """A formula whose value comes from constants alone, as a `Piecewise` may, still has the precision of the data."""
    if not result.weak or rank(result.dtype) < rank("float64"):
        return result
    things = [x.tensor if isinstance(x, Part) else x for x in given]
    data = [dtypes.canonical(x.dtype) for x in things if hasattr(x, "dtype") and not (isinstance(x, Expr) and x.weak)]
    inexact = [dtype for dtype in data if rank(dtype) >= rank("float64")]
    if not data:
        return result
    precision = dtypes.component(functools.reduce(promote, inexact)) if inexact else "float64"
    return result.astype(promote(precision, "complex64") if dtypes.is_complex(result.dtype) else precision)


def _entries(block: Block, translation: Translation, values: Mapping[Any, Any]) -> list[Expr]:
    """In one dtype, unless all are weak integers."""
    entries = [as_expr(translation(entry)) for entry in block.entries]
    if all(entry.weak for entry in entries):
        entries = [_as_precise_as(entry, [*values.values(), *translation.known]) for entry in entries]
    if len(entries) <= 1:
        return entries
    dtype = common_dtype(*map(value_of, entries))
    return [entry.astype(dtype) for entry in entries]


def _chosen(entries: Sequence[ir.Expr], indices: Sequence[Any], shape: Sequence[int], low: int = 0) -> ir.Expr:
    """The entry at `indices`, by bisection. `shape[0]` counts the rows from `low` on."""
    if not shape:
        return entries[0]
    if shape[0] == 1:
        return _chosen(entries, indices[1:], shape[1:])
    half = shape[0] // 2
    middle = len(entries) // shape[0] * half
    first = _chosen(entries[:middle], indices, (half, *shape[1:]), low)
    second = _chosen(entries[middle:], indices, (shape[0] - half, *shape[1:]), low + half)
    return make.select(make.lt(index_node(indices[0]), low + half), first, second)


def _computed(group: _Group, values: Mapping[Any, Any], needs: Needs, as_floats: bool) -> dict[Block, Tensor]:
    entries: dict[Block, list[ir.Expr]] = {}
    stored: dict[ir.Expr, None] = {}

    def formulas(*i: Any) -> list[Expr]:
        parts = {x: part for x, part in values.items() if isinstance(part, Part) and not part.shape} | group.parts
        translation = Translation(
            {**values, **{x: part.element(i, group.shape) for x, part in parts.items()}}, as_floats
        )
        for block in group.blocks:
            entries[block] = [strong(entry).node for entry in _entries(block, translation, values)]
            stored.update({node: None for node in entries[block] if not (block.shape and isinstance(node, ir.Const))})
        return [wrap(node, weak=False) for node in stored] or [te.const(0.0)]

    outputs = te.compute(group.shape, formulas, "formula", requires=needs.requirements)
    tensors = dict(zip(stored, outputs, strict=False))

    def matrix(block: Block, *i: Any) -> Expr:
        rest = i[len(block.shape) :]
        reads = [tensors[node](*rest).node if node in tensors else node for node in entries[block]]
        return wrap(_chosen(reads, i, block.shape), weak=False) if reads else te.const(0, "float64")

    return {
        block: te.compute(
            block.shape + group.shape, functools.partial(matrix, block), "matrix", requires=needs.requirements
        )
        if block.shape
        else tensors[entries[block][0]]
        for block in group.blocks
    }


def as_tensors(
    blocks: Any, values: Mapping[Any, Any], needs: Needs, as_floats: bool, finish: Callable[[Tensor], Any] = lambda x: x
) -> Any:
    """`values` has a `Part` for each symbol that stands for the elements of a tensor. Those broadcast together."""
    listed: list[Block] = []
    _each(listed.append, blocks)
    found = {}
    with progress.step("translating SymPy's formulas"):
        for group in _groups(listed, values, needs):
            found.update(_computed(group, values, needs, as_floats))
    return _each(lambda block: finish(found[block]), blocks)


@public
def from_sympy(expr: Any, values: Mapping[Any, Any] | None = None) -> Any:
    """A SymPy formula, a matrix or a list of them, as ours. `values` maps its symbols to scalars or to whole tensors.

    An `IndexedBase` or a `MatrixSymbol` takes a tensor. The symbols that `to_sympy` gave need no entry. A matrix gives
    a tensor, or nested lists inside a formula.

    >>> import sympy
    >>> x, A = sympy.Symbol("x"), te.placeholder((8,), name="A")
    >>> te.from_sympy(sympy.diff(sympy.sin(x) / 2, x), {x: A(0)})
    cos(A[0]) / 2.0
    >>> te.from_sympy(sympy.Matrix([[x, 1], [0, x**2]]), {x: A}).shape
    (2, 2, 8)
    """
    blocks = as_blocks(expr)
    if not isinstance(values, Mapping | None) or not all(isinstance(key, sympy().Basic) for key in values or ()):
        raise DefinitionError(f"from_sympy takes a dict from SymPy symbols to values, but got {describe(values)}")
    given = {symbol: as_tensor(x) if is_array(x) else x for symbol, x in (values or {}).items()}
    wholes = {symbol: Part(x) for symbol, x in given.items() if isinstance(x, Tensor) and not is_indexable(symbol)}
    is_element = scope.in_formula() or any(map(is_indexed, given.values()))
    if wholes and not is_element:
        return as_tensors(blocks, given | wholes, Needs("from_sympy"), as_floats=False)
    translation = Translation(given)

    def scalars(block: Block) -> Any:
        if block.shape and not is_element:
            return as_tensors(block, given, Needs("from_sympy"), as_floats=False)
        entries = np.fromiter(_entries(block, translation, given), object)
        return entries.reshape(block.shape).tolist()

    return _each(scalars, blocks)
