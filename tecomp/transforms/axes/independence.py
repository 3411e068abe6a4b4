"""Whether the trips of a loop can be taken all at once: none reads or writes what another writes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.ir import make
from tecomp.ir.expr import FALSE, TRUE, Call, Const, Expr, Read, Select, Var
from tecomp.ir.graph import Compute, Operation, Scatter, Tensor, is_move
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import combine, reads, rewrite, substitute, substitute_all, walk
from tecomp.transforms.axes.affine import Irregular

Subscripts = tuple[Expr, ...]

_REDUCERS = {"add": "sum", "sub": "sum", "mul": "prod", "min": "min", "max": "max"}


class Dependent(Irregular):
    def __init__(self, result: Tensor) -> None:
        super().__init__(f"a trip may need what an earlier one computed at {result.op.location}")


def is_view(op: Operation) -> bool:
    return isinstance(op, Compute) and all(map(is_move, op.bodies))


def constant_of(tensor: Tensor) -> Const | None:
    body = tensor.op.bodies[tensor.index] if isinstance(tensor.op, Compute) and not tensor.op.requires else None
    return body if isinstance(body, Const) and not tensor.shape else None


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
        return combine(builtin_reducer(self.reducer, old.dtype), [old], [total])[0]


def accumulation(result: Tensor, state: Tensor, following: Collection[Operation], trips: Trips) -> Accumulation:
    """What a trip adds to `state`. `following` are the stages between that and `result`."""
    op = result.op

    def expanded(node: Expr) -> Expr:
        if not isinstance(node, Read) or node.tensor.op not in following:
            return constant_of(node.tensor) or node if isinstance(node, Read) and not node.args else node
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

    def is_own(node: Expr) -> bool:
        normal = trips.facts.normal
        return isinstance(node, Read) and node.tensor is state and [*map(normal, node.args)] == [*map(normal, indices)]

    found = added_term(value, is_own) if fixed else None
    anywhere = substitute_all(indices, {axis: Var(axis.name) for axis in op.axes})
    if found is None or not all(trips.never_meet(at, anywhere) for at in reads_of([state], [found[1]])):
        raise Dependent(result)
    return Accumulation(*found, indices)


def added_term(value: Expr, is_own: Callable[[Expr], bool]) -> tuple[str, Expr] | None:
    """A reducer and a term, if `value` is a chain of one operation that has the old value among its operands."""
    if value.dtype == "bool":
        return _flag_term(value, is_own)
    tops = [node for node in walk(value, enter=lambda node: isinstance(node, Select)) if isinstance(node, Call)]
    kinds = dict.fromkeys([_REDUCERS[x.op] for x in tops if x.op in _REDUCERS and x.dtype == value.dtype])

    def without_own(node: Expr, kind: str) -> Expr | None:
        if is_own(node):
            return builtin_reducer(kind, node.dtype).identities[0]
        if isinstance(node, Select):
            then, otherwise = [without_own(arm, kind) for arm in node.args[1:]]
            return None if then is None or otherwise is None else node.with_args([node.args[0], then, otherwise])
        if not isinstance(node, Call) or _REDUCERS.get(node.op) != kind:
            return None
        left, right = node.args
        for first, second in ((left, right), (right, left))[: 1 if node.op == "sub" else 2]:
            if is_own(first):
                return Call("neg", second) if node.op == "sub" else second
            if (rest := without_own(first, kind)) is not None:
                return Call(node.op, rest, second)
        return None

    return next(((kind, term) for kind in kinds if (term := without_own(value, kind)) is not None), None)


def _flag_term(value: Expr, is_own: Callable[[Expr], bool]) -> tuple[str, Expr] | None:
    """A flag that stays set once it is set accumulates by `max`, and one that stays cleared by `min`."""

    def given(old: Expr) -> Expr:
        def rule(node: Expr) -> Expr:
            match node:
                case Select(args=(_, then, otherwise)) if then is otherwise and isinstance(then, Const):
                    return then
                case Select():
                    return make.select(*node.args)
                case Call("not", (operand,)) if node.dtype == "bool":
                    return make.negate(operand)
                case Call("or" | "max" | "and" | "min" as op, args) if node.dtype == "bool":
                    decisive = TRUE if op in ("or", "max") else FALSE
                    return decisive if decisive in args else node
            return old if is_own(node) else node

        return rewrite(value, rule, enter=lambda node: not node.pure)

    if_set, if_cleared = given(TRUE), given(FALSE)
    return ("max", if_cleared) if if_set is TRUE else ("min", if_set) if if_cleared is FALSE else None
