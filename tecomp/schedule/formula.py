"""What a stage computes once inlined stages are written into it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.formulas import FormulaSimplifier
from tecomp.arith.polynomial import Poly
from tecomp.arith.sealing import opaque, seal
from tecomp.autodiff.derivatives import guarded_factors
from tecomp.ir import dtypes, make
from tecomp.ir.expr import ZERO, Call, Checked, Expr, Read, Reduce, Select, Var
from tecomp.ir.graph import Compute, Scatter, is_move, sole_reduction
from tecomp.ir.traverse import eager_args, replace, rewrite_all, substitute, walk
from tecomp.schedule.schedule import Schedule
from tecomp.schedule.stage import Stage

NEARBY = 4  # elements; lanes at most this far apart are loaded as whole vectors and shuffled


class Formula(NamedTuple):
    """`bodies` read the values of the stage's reduction, if it has one, as the variables `results`."""

    bodies: tuple[Expr, ...]
    reduction: Reduce | None
    results: tuple[Var, ...]
    scatters: bool = False  # the bodies are then a condition, subscripts and the value to write

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.bodies, self.reduction) if self.reduction else self.bodies

    def operands(self, shared: Collection[Var]) -> list[Expr]:
        """The largest parts of the reduction's sources that are always read, and do not vary along `shared`."""
        assert self.reduction is not None
        reducing = {span.var for span in self.reduction.ranges}
        found, seen, stack = [], set(), list(reversed(self.reduction.sources))
        while stack:
            node = stack.pop()
            if node in seen or node.pure or node.free.isdisjoint(reducing):
                continue
            seen.add(node)
            # A comparison of an operand is cheaper to repeat than to store beside it.
            if node.free.isdisjoint(shared) and not (isinstance(node, Call) and node.dtype == "bool"):
                found.append(node)
            elif not isinstance(node, Read):
                stack += reversed(eager_args(node))
        return found

    def lanes(self, vector_bytes: int) -> int:
        """How many of its widest values fit in a vector. A reduction's source counts alone: the time goes there."""
        roots = self.reduction.sources[:1] if self.reduction else self.bodies
        nodes = walk(*roots, enter=lambda node: not isinstance(node, Read))
        values = [*(roots[-1:] if self.scatters else roots), *[node for node in nodes if not node.pure]]
        return vector_bytes // max([dtypes.itemsize(dtypes.component(node.dtype)) for node in values])


def fuse_multiplies(bodies: Sequence[Expr]) -> tuple[Expr, ...]:
    """Decide which multiplies fuse with an add. It is done on each stage's own formula, before anything moves, so
    that an element has one value wherever it is computed."""
    uses = Counter([arg for node in walk(*bodies) for arg in node.args])
    fusable = {node for node, count in uses.items() if count == 1 and isinstance(node, Call) and node.op == "mul"}

    def rule(old: Expr, new: Expr) -> Expr:
        if isinstance(new, Call) and new.op in ("add", "sub") and dtypes.is_float(new.dtype):
            for side in (1, 0):
                if old.args[side] in fusable:
                    (a, b), addend = new.args[side].args, new.args[1 - side]
                    if new.op == "sub":
                        a, addend = (Call("neg", a), addend) if side else (a, Call("neg", addend))
                    return Call("fma", a, b, addend)
        return new

    return rewrite_all(bodies, rule) if fusable else tuple(bodies)


def cotangent_product(node: Expr) -> Expr | None:
    """`g * d`, if `node` is that product as gradients write it: exactly zero where `g` is."""
    return node.args[2] if guarded_factors(node) else None


def is_view(stage: Stage) -> bool:
    return isinstance(stage.op, Compute) and all(map(is_move, stage.bodies))


def stage_facts(facts: Facts, stage: Stage) -> Facts:
    """What holds at every point of a stage."""
    for axis, size in zip(stage.axes, stage.shape, strict=True):
        facts = facts.with_range(axis, ZERO, make.sub(size, 1))
    return facts


def _rounded(element: Expr) -> Expr:
    """No product that it may turn out to be, once its conditions are decided, fuses with a reader's sum."""
    done: dict[Expr, Expr] = {}
    for node in walk(element, enter=lambda node: isinstance(node, Select)):
        if isinstance(node, Select):
            done[node] = node.with_args([node.args[0], *[done[arm] for arm in node.args[1:]]])
        else:
            done[node] = Call("rounded", node) if isinstance(node, Call) and node.op == "mul" else node
    return done[element]


def _with_checks(value: Expr, indices: Sequence[Expr], axes: Sequence[Var], body: Expr) -> Expr:
    """An inlined element still fails at a bad index from data, even if its formula has no use for the index."""
    if all(index.pure for index in indices):
        return value
    passed_on = {index for node in walk(body, eager=True) if isinstance(node, Read) for index in node.args}
    dropped = [index for index, axis in zip(indices, axes, strict=True) if axis not in passed_on]
    for check in walk(*dropped, enter=lambda node: not isinstance(node, Checked), eager=True):
        if isinstance(check, Checked):
            value = check.with_args([value, *check.args[1:]])
    return value


class Inliner:
    """Expands reads of inlined stages. It remembers them, so make a new one after any directive that inlines."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._elements: dict[Expr, Expr] = {}

    def expand(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return rewrite_all(roots, lambda old, new: self._element(new), enter=lambda node: not node.pure)

    def _element(self, node: Expr) -> Expr:
        stage = self._schedule.producers.get(node.tensor) if isinstance(node, Read) else None
        if stage is None or not stage.inlined:
            return Select(*node.args, eager=True) if cotangent_product(node) else node
        assert isinstance(node, Read)
        node = Read(node.tensor, [Poly.of(index).to_expr() for index in node.args])
        if node not in self._elements:
            body = fuse_multiplies(stage.bodies)[stage.outputs.index(node.tensor)]
            value = self.expand([substitute(body, dict(zip(stage.axes, node.args, strict=True)))])[0]
            if dtypes.kind(value.dtype) in "fc":
                value = _rounded(value)
            elif isinstance(value, Call) and value.dtype == dtypes.INDEX:
                value = opaque(value)  # it may wrap
            self._elements[node] = _with_checks(value, node.args, stage.axes, body)
        return self._elements[node]

    def simplified(self, stage: Stage, bodies: Sequence[Expr], data: Sequence[Var] = ()) -> tuple[Expr, ...]:
        """Formulas over the stage's axes, expanded. The variables in `data` may have any value."""
        facts = stage_facts(self._schedule.facts, stage)
        sealed = seal(self.expand(bodies), stage.axes, facts.unbounded.union(data))
        return tuple(map(FormulaSimplifier(facts).value, sealed))

    def formula(self, stage: Stage) -> Formula:
        bodies = fuse_multiplies(stage.bodies) if isinstance(stage.op, Compute) else stage.bodies
        reduction = sole_reduction(bodies) if stage.reduction else None
        results: tuple[Var, ...] = stage.carry[2:] if stage.carry else ()
        if reduction:
            results = tuple([Var(reduction.reducer.name, source.dtype) for source in reduction.sources])
            values: dict[Expr, Expr] = {reduction.value(index): var for index, var in enumerate(results)}
            bodies = (*[replace(body, values) for body in bodies], reduction)
        bodies = self.simplified(stage, bodies, results)
        if reduction is None:
            return Formula(bodies, None, (), isinstance(stage.op, Scatter))
        assert isinstance(bodies[-1], Reduce)
        return Formula(bodies[:-1], bodies[-1], results)
