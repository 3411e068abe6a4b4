"""Expressions: the one kind of value in both the tensor graph and the loop IR.

Nodes are immutable and interned, so equal expressions are the same object and `is` compares them.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tecomp.ir import dtypes
from tecomp.ir.interning import WeakTable
from tecomp.ir.primitives import PRIMITIVES

if TYPE_CHECKING:
    from tecomp.ir.graph import Tensor
    from tecomp.ir.loops import Buffer

E = TypeVar("E", bound="Expr")

# Keys hold ids, never nodes: a live node keeps its operands alive, and freeing a long chain must not recurse.
_interned = WeakTable()
_NO_VARIABLES: frozenset[Var] = frozenset()
_common_integers: dict[int, Const] = {}
next_serial = itertools.count(1).__next__  # numbers variables and operations in the order in which they are made


class Expr:
    __slots__ = ("__weakref__", "args", "depth", "dtype", "free", "normal_form", "pure", "rank")

    dtype: str
    args: tuple[Expr, ...]  # every operand, for generic traversal
    free: frozenset[Var]
    depth: int
    pure: bool  # touches no memory, cannot fail and holds no loop, so it may be evaluated anywhere
    normal_form: Any  # these two are None until `arith.polynomial` remembers its answers in them
    rank: Any

    def with_args(self, args: Sequence[Expr]) -> Expr:
        """The same operation on other operands."""
        return self


def _node(cls: type[E], key: Any, dtype: str, args: Sequence[Expr], pure: bool, **fields: Any) -> E:
    key = (cls, key, *map(id, args))
    return _existing(key) or _new(cls, key, dtype, args, pure, fields)


def _existing(key: Any) -> Any:
    reference = _interned.get(key)
    return reference and reference()


def _new(cls: type[E], key: Any, dtype: str, args: Sequence[Expr], pure: bool, fields: dict[str, Any]) -> E:
    node = object.__new__(cls)
    free, depth = _NO_VARIABLES, 0
    for arg in args:
        if not arg.free <= free:
            free = free | arg.free if free else arg.free
        if arg.depth > depth:
            depth = arg.depth
        pure = pure and arg.pure
    node.dtype, node.args, node.free, node.depth, node.pure = dtype, tuple(args), free, depth + 1, pure
    node.normal_form = node.rank = None
    for name, value in fields.items():
        setattr(node, name, value)
    winner: E = _interned.claim(key, node)
    return winner


class Var(Expr):
    """A size, a scalar parameter or a loop index. Its identity counts; its name is a label.

    `role` is what operators may assume while a graph is defined: a "plural" size is at least 2; a "number" is an
    integer that nobody meant as a size, so it may be negative where a size may not; an "index" exists only inside a
    formula. One with a `source` is to get the value of that tensor from a `control.Bind`.
    """

    __slots__ = ("name", "nonnegative", "role", "serial", "source")

    def __init__(
        self,
        name: str,
        dtype: str = dtypes.INDEX,
        nonnegative: bool = False,
        role: str = "",
        source: Tensor | None = None,
    ) -> None:
        self.name, self.nonnegative, self.role, self.source = name, nonnegative, role, source
        self.dtype, self.args, self.free, self.depth, self.pure = dtype, (), frozenset([self]), 0, True
        self.normal_form = self.rank = None
        self.serial = next_serial()  # order of creation: sort by it wherever a set's order would show


class Const(Expr):
    __slots__ = ("value",)
    value: Any

    def __new__(cls, value: Any, dtype: str = dtypes.INDEX) -> Const:
        if dtype == dtypes.INDEX and type(value) is int and value in _common_integers:
            return _common_integers[value]
        value = dtypes.represent(value, dtype)
        key = value if isinstance(value, int) else struct.pack("dd", value.real, value.imag)
        return _node(cls, (dtype, key), dtype, (), True, value=value)


class CotangentZero(Const):
    """The 0 in `0 if g == 0 else g * d`, as gradients write a product. It tells that from a branch of the user's."""

    __slots__ = ()

    def __new__(cls, dtype: str) -> CotangentZero:
        return _node(cls, dtype, dtype, (), True, value=0.0)


class Call(Expr):
    """An operation from `PRIMITIVES`. Every operand is evaluated."""

    __slots__ = ("op",)
    __match_args__ = ("op", "args")
    op: str

    def __new__(cls, op: str, *args: Expr) -> Call:
        key = (cls, op, *map(id, args))
        found: Call | None = _existing(key)
        if found:
            return found
        dtype = args[0].dtype
        match PRIMITIVES[op].result:
            case "bool" | "float32" as fixed:
                dtype = fixed
            case "component":
                dtype = dtypes.component(dtype)
            case "complex":
                dtype = "complex64" if dtype == "float32" else "complex128"
        return _new(cls, key, dtype, args, True, {"op": op})

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Call(self.op, *args)


class Cast(Expr):
    """NumPy's `astype`, except that a float saturates when it becomes an integer, NaN to 0."""

    __slots__ = ()

    def __new__(cls, value: Expr, dtype: str) -> Cast:
        return _node(cls, dtype, dtype, (value,), True)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Cast(args[0], self.dtype)


class Reinterpret(Expr):
    """The same bits as another dtype of the same size."""

    __slots__ = ()

    def __new__(cls, value: Expr, dtype: str) -> Reinterpret:
        return _node(cls, dtype, dtype, (value,), True)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Reinterpret(args[0], self.dtype)


class Select(Expr):
    """`args` is (condition, then, otherwise). Only the chosen branch touches memory or can fail.

    The compiler marks it `eager` once it knows that evaluating both branches is safe.
    """

    __slots__ = ("eager",)
    eager: bool

    def __new__(cls, condition: Expr, then: Expr, otherwise: Expr, *, eager: bool = False) -> Select:
        return _node(cls, eager, then.dtype, (condition, then, otherwise), True, eager=eager)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Select(*args, eager=self.eager)


class Read(Expr):
    """An element of a tensor. `args` are the int64 subscripts."""

    __slots__ = ("tensor",)
    tensor: Tensor

    def __new__(cls, tensor: Tensor, indices: Sequence[Expr]) -> Read:
        return _node(cls, id(tensor), tensor.dtype, indices, False, tensor=tensor)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Read(self.tensor, args)


class Load(Expr):
    """An element of a buffer, in the loop IR. `args` are the int64 subscripts."""

    __slots__ = ("buffer",)
    buffer: Buffer

    def __new__(cls, buffer: Buffer, indices: Sequence[Expr]) -> Load:
        return _node(cls, id(buffer), buffer.dtype, indices, False, buffer=buffer)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Load(self.buffer, args)


class Checked(Expr):
    """`args` is (value, condition, detail): the value if the condition holds.

    If it does not, the kernel stops and reports `site`, a positive number, with the int64 detail.
    """

    __slots__ = ("site",)
    site: int

    def __new__(cls, value: Expr, condition: Expr, detail: Expr, site: int) -> Checked:
        return _node(cls, site, value.dtype, (value, condition, detail), False, site=site)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Checked(args[0], args[1], args[2], self.site)


@dataclass(frozen=True, eq=False)
class Reducer:
    """A commutative, associative way to combine tuples of values: `results`, over `left` and `right`."""

    kind: str  # sum, prod, min, max, argmin, argmax or custom
    name: str
    left: tuple[Var, ...]
    right: tuple[Var, ...]
    results: tuple[Expr, ...]
    identities: tuple[Expr, ...]


class Range(NamedTuple):
    """`var` runs over [start, stop), which is empty if stop <= start."""

    var: Var
    start: Expr
    stop: Expr


class Reduce(Expr):
    """Value number `index` of a reduction. A range may use the variables of the ranges before it.

    `sources` are evaluated only where `where` holds. The result starts from `init`, or from the identities if
    that is empty.
    """

    __slots__ = ("index", "init", "ranges", "reducer", "sources", "where")
    reducer: Reducer
    sources: tuple[Expr, ...]
    ranges: tuple[Range, ...]
    where: Expr
    init: tuple[Expr, ...]
    index: int

    def __new__(
        cls,
        reducer: Reducer,
        sources: Sequence[Expr],
        ranges: Sequence[Range],
        where: Expr | None = None,
        init: Sequence[Expr] = (),
        index: int = 0,
    ) -> Reduce:
        where = TRUE if where is None else where
        free = where.free.union(*[source.free for source in sources])
        for var, start, stop in reversed(ranges):
            free = (free - {var}) | start.free | stop.free
        free = free.union(*[value.free for value in (*init, *reducer.identities)])
        free |= _NO_VARIABLES.union(*[result.free for result in reducer.results]) - {*reducer.left, *reducer.right}
        args = (*sources, where, *[bound for span in ranges for bound in span[1:]], *init)
        key = (id(reducer), index, tuple([id(span.var) for span in ranges]))
        return _node(
            cls, key, sources[index].dtype, args, False, reducer=reducer, sources=tuple(sources),
            ranges=tuple(ranges), where=where, init=tuple(init), index=index, free=free,
        )  # fmt: skip

    def with_args(self, args: Sequence[Expr]) -> Expr:
        count = len(self.sources)
        bounds = iter(args[count + 1 :])
        ranges = [Range(span.var, next(bounds), next(bounds)) for span in self.ranges]
        return Reduce(self.reducer, args[:count], ranges, args[count], tuple(bounds), self.index)

    @property
    def bounds(self) -> tuple[Expr, ...]:
        """The start and the stop of each range, in turn."""
        return self.args[len(self.sources) + 1 :][: 2 * len(self.ranges)]

    @property
    def ranges_from_data(self) -> bool:
        return not all(bound.pure for bound in self.bounds)

    def value(self, index: int) -> Reduce:
        """Another value of the same reduction."""
        return Reduce(self.reducer, self.sources, self.ranges, self.where, self.init, index)


_common_integers.update({value: Const(value) for value in range(-64, 1025)})
TRUE, FALSE = Const(True, "bool"), Const(False, "bool")
ZERO, ONE = Const(0), Const(1)
