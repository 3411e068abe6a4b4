"""Under which conditions each part of a formula is evaluated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from tecomp.arith.conditions import DIVISIONS, conjuncts
from tecomp.arith.facts import Facts
from tecomp.autodiff.derivatives import guarded_factors
from tecomp.ir import make
from tecomp.ir.expr import TRUE, Call, Expr, Read, Reduce, Select
from tecomp.ir.traverse import walk

# Conditions that all hold. Each may be evaluated only where those before it hold.
Guards: TypeAlias = tuple[Expr, ...]

_MOST_VISITS = 2_000  # in one proof of safety; a formula that needs more keeps its guards


def as_guards(conditions: Iterable[Expr]) -> Guards:
    """The simplest parts of conditions that all hold."""
    parts = [part if truth else make.negate(part) for condition in conditions for part, truth in conjuncts(condition)]
    return tuple([part for part in dict.fromkeys(parts) if part is not TRUE])


def own_nodes(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes outside every reduction, and the outermost reductions, operands first."""
    return walk(*roots, enter=lambda node: not isinstance(node, Reduce))


def operand_guards(node: Expr) -> Iterator[tuple[Expr, Guards]]:
    """Each operand that is evaluated at most once with `node`, and when."""
    if isinstance(node, Select) and not guarded_factors(node):
        condition, then, otherwise = node.args
        yield from ((condition, ()), (then, (condition,)), (otherwise, (make.negate(condition),)))
    elif not isinstance(node, Reduce):
        yield from ((operand, ()) for operand in node.args)


def join(paths: Sequence[Guards]) -> tuple[Guards, list[Guards]]:
    """The guards of taking any of `paths`, and what each one asks beyond their common start."""
    shared = 0
    while all(len(path) > shared and path[shared] is paths[0][shared] for path in paths):
        shared += 1
    rests = [path[shared:] for path in paths]
    singles = {rest[0] for rest in rests if len(rest) == 1}
    if not all(rests) or any(make.negate(guard) in singles for guard in singles):
        return paths[0][:shared], rests
    return (*paths[0][:shared], make.any_of(map(make.all_of, dict.fromkeys(rests)))), rests


def evaluation_guards(roots: Sequence[Expr]) -> dict[Expr, Guards]:
    """When each of the `own_nodes` is evaluated."""
    arrivals: dict[Expr, list[Guards]] = {root: [()] for root in roots}
    found: dict[Expr, Guards] = {}
    for node in reversed(own_nodes(roots)):
        found[node] = join(arrivals.pop(node))[0]
        for operand, guards in operand_guards(node):
            arrivals.setdefault(operand, []).append(found[node] + guards)
    return found


def is_safe(root: Expr, facts: Facts) -> bool:
    """Whether evaluating `root` provably cannot fail."""
    stack, seen = [(root, facts)], set()
    while stack:
        node, known = entry = stack.pop()
        if node.pure or entry in seen:
            continue
        seen.add(entry)
        if len(seen) > _MOST_VISITS:
            return False
        if isinstance(node, Read):
            if not all(_is_inside(*pair, known) for pair in zip(node.args, node.tensor.shape, strict=True)):
                return False
        elif isinstance(node, Reduce):
            stack += [(value, known) for value in node.init]
            for var, start, stop in node.ranges:
                if var in known.ranges or not (can_evaluate(start, known) and can_evaluate(stop, known)):
                    return False
                known = known.with_range(var, start, make.sub(stop, 1))
            stack += [(node.where, known), *[(source, _given((node.where,), known)) for source in node.sources]]
        else:
            stack += [(operand, _given(guards, known)) for operand, guards in operand_guards(node)]
    return True


def _given(guards: Guards, facts: Facts) -> Facts:
    useful = [part for part in as_guards(guards) if part.pure]
    return facts.assuming(make.all_of(useful)) if useful else facts


def can_evaluate(index: Expr, facts: Facts) -> bool:
    """Whether index arithmetic reads no data, and provably divides by no zero."""
    divisors = [node.args[1] for node in walk(index) if isinstance(node, Call) and node.op in DIVISIONS]
    return index.pure and all(facts.prove(make.ne(divisor, 0)) for divisor in divisors)


def _is_inside(index: Expr, size: Expr, facts: Facts) -> bool:
    return can_evaluate(index, facts) and facts.prove(make.le(0, index)) and facts.prove(make.lt(index, size))
