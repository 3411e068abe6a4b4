"""Whether the trips of a loop can be taken all at once: none reads or writes what another writes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.ir import dtypes, make
from tecomp.ir.expr import TRUE, Call, Expr, Read, Var
from tecomp.ir.graph import Compute, Operation, Scatter, Tensor
from tecomp.ir.traverse import reads, rewrite, substitute, substitute_all
from tecomp.transforms.axes.affine import Irregular

Subscripts = tuple[Expr, ...]

_REDUCERS = {"add": "sum", "sub": "sum", "mul": "prod", "min": "min", "max": "max"}


class Dependent(Irregular):
    def __init__(self, result: Tensor) -> None:
        super().__init__(f"a trip may need what an earlier one computed at {result.op.location}")


def is_view(op: Operation) -> bool:
    return isinstance(op, Compute) and all(isinstance(x, Read) and all(i.pure for i in x.args) for x in op.bodies)


def element(read: Read) -> Expr:
    """The formula of the stage that it reads, at its subscripts."""
    op = read.tensor.op
    return substitute(op.expressions()[read.tensor.index], dict(zip(op.axes, read.args, strict=True)))


def reads_of(versions: Collection[Tensor], formulas: Sequence[Expr]) -> Iterator[Subscripts]:
    """At which the formulas read any of `versions`, directly or through views."""
    for read in reads(*formulas):
        while is_view(read.tensor.op) and isinstance(shown := element(read), Read):
            read = shown
        if read.tensor in versions:
            yield read.args


@dataclass(frozen=True)
class Trips:
    """`facts` hold at any two trips, whose indices are `index` and `other`."""

    index: Var
    other: Var
    facts: Facts

    def never_meet(self, read: Subscripts, written: Subscripts) -> bool:
        elsewhere = substitute_all(written, {self.index: self.other})
        pairs = zip(read, elsewhere, strict=True)
        return any(a.pure and b.pure and self.facts.prove(make.ne(a, b)) for a, b in pairs)

    def keep_apart(self, writes: Sequence[Scatter], read: Sequence[Subscripts]) -> bool:
        """Whether along some axis each trip has a position of its own, at which alone it meets what is written."""
        varying = {axis for write in writes for axis in write.axes}
        # The point that writes may be any, so it must not share its axes with the point that reads.
        anywhere = [substitute_all(w.indices, {axis: Var(axis.name) for axis in w.axes}) for w in writes]
        meeting = [at for at in read if not all(self.never_meet(at, written) for written in anywhere)]
        for axis, subscript in enumerate(writes[0].indices):
            position = Poly.of(subscript)
            if subscript.pure and position.slope(self.index) and varying.isdisjoint(subscript.free):
                others = [*meeting, *[write.indices for write in writes]]
                if all(Poly.of(at[axis]) == position for at in others):
                    return True
        return False


class Accumulation(NamedTuple):
    """Each trip combines `term` into the element of a carried tensor at `indices`, for each point of a domain."""

    reducer: str
    term: Expr
    indices: Subscripts

    def combined(self, old: Expr, total: Expr) -> Expr:
        return Call({"sum": "add", "prod": "mul"}.get(self.reducer, self.reducer), old, total)


def accumulation(result: Tensor, state: Tensor, following: Collection[Operation], trips: Trips) -> Accumulation:
    """What a trip adds to `state`. `following` are the stages between that and `result`."""
    op = result.op

    def expanded(node: Expr) -> Expr:
        if not isinstance(node, Read) or node.tensor.op not in following:
            return node
        if not isinstance(node.tensor.op, Compute) or not all(index.pure for index in node.args):
            raise Dependent(result)
        return rewrite(element(node), expanded, enter=lambda each: not each.pure)

    if isinstance(op, Scatter) and op.base is state and op.where is TRUE and (op.distinct or not op.axes):
        indices, value = op.indices, op.combined(Read(state, op.indices), op.value)
    elif isinstance(op, Compute):
        indices, value = op.axes, op.bodies[result.index]
    else:
        raise Dependent(result)
    value = rewrite(value, expanded, enter=lambda each: not each.pure)
    fixed = all(index.pure and trips.index not in index.free for index in indices)
    if not fixed or not isinstance(value, Call) or value.op not in _REDUCERS or dtypes.kind(value.dtype) == "b":
        raise Dependent(result)

    def is_own(node: Expr) -> bool:
        normal = trips.facts.normal
        return isinstance(node, Read) and node.tensor is state and [*map(normal, node.args)] == [*map(normal, indices)]

    def without_own(node: Expr) -> Expr | None:
        """The rest of a chain of one operation, if the element's old value is among its operands."""
        if not isinstance(node, Call) or _REDUCERS.get(node.op) != _REDUCERS[value.op]:
            return None
        left, right = node.args
        for first, second in ((left, right), (right, left))[: 1 if node.op == "sub" else 2]:
            if is_own(first):
                return Call("neg", second) if node.op == "sub" else second
            if (rest := without_own(first)) is not None:
                return Call(node.op, rest, second)
        return None

    term, anywhere = without_own(value), substitute_all(indices, {axis: Var(axis.name) for axis in op.axes})
    if term is None or not all(trips.never_meet(at, anywhere) for at in reads_of([state], [term])):
        raise Dependent(result)
    return Accumulation(_REDUCERS[value.op], term, indices)
