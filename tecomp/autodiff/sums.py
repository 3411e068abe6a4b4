"""The sum of a cotangent over a domain, in the form that the scheduler makes fast.

That form is a plain reduction of a product, each of whose operands depends on few loop variables. So conditions go
inside the operands, and whatever is the same for all terms goes after the sum.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from tecomp.arith.facts import Facts
from tecomp.arith.polynomial import Poly
from tecomp.autodiff.derivatives import factors, scaled
from tecomp.autodiff.domains import Domain, inside, within
from tecomp.autodiff.paths import Guards, can_evaluate, is_safe
from tecomp.autodiff.stages import Maker, when
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, ZERO, Call, Const, Expr, Range, Read, Reduce, Var
from tecomp.ir.reducers import builtin_reducer
from tecomp.ir.traverse import rewrite, substitute


def summed(term: Expr, domain: Domain, axes: Sequence[Range], maker: Maker, keep_guards: bool) -> Expr:
    """The sum of `term` over `domain`, at each point of `axes`.

    With `keep_guards`, no cotangent is read where the guards fail, even if it is in bounds there.
    """
    outside = within(maker.facts, axes)
    renamed = {var: Var(var.name) for var in domain.variables}
    bounds, tests = domain.substituted(renamed)
    ranges = [Range(renamed[var], outside.simplify(start), outside.simplify(stop)) for var, start, stop in bounds]
    facts, inner = within(outside, ranges), frozenset(renamed.values())
    guards = _undecided(tests, facts)
    if FALSE in guards:
        return Const(0, term.dtype)
    term = _with_plain_subscripts(substitute(term, renamed), facts)
    if not ranges:
        return when(guards, term)

    def is_common(node: Expr) -> bool:
        return node.free.isdisjoint(inner) and is_safe(node, outside)

    common: list[Expr] = []
    while (pair := factors(term)) and is_common(pair[1]):
        term, common = pair[0], [pair[1], *common]
    masks = [guard for guard in guards if not keep_guards and not guard.pure and is_common(guard)]
    others = tuple([guard for guard in guards if guard not in masks])
    if masks and not is_safe(when(others, term), facts):
        masks, others = [], guards
    source = _Operands(inner, {span.var for span in axes}, facts, None if keep_guards else maker).guarded(term, others)
    result: Expr = Reduce(builtin_reducer("sum", term.dtype), [source], ranges)
    if common or masks:
        result = Read(maker.over(axes, result), [span.var for span in axes])
    for factor in common:
        result = scaled(result, factor)
    return when(masks, result)


def _undecided(guards: Guards, facts: Facts) -> Guards:
    left = []
    for guard in guards:
        if facts.prove(guard, truth=False):
            return (FALSE,)
        if not (facts.prove(guard) or _holds_undivided(guard, facts)):
            left.append(_with_plain_subscripts(guard, facts))
            facts = facts.assuming(guard)
    return tuple(left)


def _holds_undivided(guard: Expr, facts: Facts) -> bool:
    """`x // d < n` follows from `x < n * d`, which a reshape's requirement states."""
    match guard:
        case Call("lt", (index, size)) if index.dtype == dtypes.INDEX and index.pure:
            while isinstance(index := Poly.of(index).to_expr(), Call) and index.op == "floordiv":
                if not facts.prove(make.lt(0, index.args[1])):
                    return False
                index, size = index.args[0], make.mul(size, index.args[1])
            return size is not guard.args[1] and facts.prove(make.lt(index, size))
    return False


def _with_plain_subscripts(root: Expr, facts: Facts) -> Expr:
    """Simplified subscripts show which loop variables an operand depends on."""

    def rule(node: Expr) -> Expr:
        return node.with_args([facts.simplify(index) for index in node.args]) if isinstance(node, Read) else node

    return rewrite(root, rule, enter=lambda node: not node.pure)


class _Operands:
    """Puts the guards of a sum into its operands. With a `maker`, it may pad a cotangent in a stage of its own."""

    def __init__(self, inner: Set[Var], outer: Set[Var], facts: Facts, maker: Maker | None) -> None:
        self.inner, self.loops, self.facts, self.maker = inner, inner | outer, facts, maker

    def guarded(self, term: Expr, guards: Guards) -> Expr:
        """`when(guards, term)`. The cotangent takes all the guards, and a factor only those that it needs."""
        if guards and (pair := factors(term)):
            cotangent, factor = pair
            own = [guard for guard in guards if guard.free & self.loops <= factor.free]
            for safe in (factor, when(own, factor)):
                if is_safe(safe, self.facts):
                    return scaled(self.guarded(cotangent, guards), safe)
        if guards and isinstance(term, Read) and self.maker and (padded := self._padded(term, guards, self.maker)):
            return padded
        return when(guards, term)

    def _padded(self, read: Read, guards: Guards, maker: Maker) -> Expr | None:
        """Where a window slides over the cotangent's edges, a border of zeros spares every term their tests."""
        facts, shape, lows, rest = self.facts, list(read.tensor.shape), {}, guards
        for axis, (index, size) in enumerate(zip(read.args, read.tensor.shape, strict=True)):
            edges = [slack for test in inside(index, ZERO, size) for slack in facts.slacks(test)]
            tested = [
                x for x in rest if isinstance(x, Call) and x.op in ("lt", "le") and set(facts.slacks(x)) & {*edges}
            ]
            slides = index.pure and index.free & self.inner and index.free & (self.loops - self.inner)
            low, high = facts.bounds(index, self.loops) if slides and tested else (None, None)
            if low is not None and high is not None and can_evaluate(make.sub(high, low), maker.facts):
                lows[axis], rest = low, tuple([guard for guard in rest if guard not in tested])
                shape[axis] = maker.facts.simplify(make.maximum(make.add(make.sub(high, low), 1), 0))
        if not lows:
            return None

        def element(*position: Expr) -> Expr:
            indices = [make.add(index, lows.get(axis, 0)) for axis, index in enumerate(position)]
            tests = [test for axis in lows for test in inside(indices[axis], ZERO, read.tensor.shape[axis])]
            return when(tests, Read(read.tensor, indices))

        indices = [facts.simplify(make.sub(index, lows.get(axis, 0))) for axis, index in enumerate(read.args)]
        return when(rest, Read(maker.compute(shape, element), indices)) if all(x.pure for x in rest) else None
