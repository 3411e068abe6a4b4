"""Walks and rewrites of expressions: linear in the number of distinct nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tecomp.ir.expr import Expr, Range, Read, Reduce, Reducer, Select, Var


def walk(*roots: Expr, enter: Callable[[Expr], bool] | None = None, eager: bool = False) -> list[Expr]:
    """Each distinct node once, operands first. The operands of a node that `enter` refuses are skipped.

    With `eager`, only the nodes that are evaluated whenever the roots are.
    """
    order: list[Expr] = []
    seen: set[Expr] = set()
    entered: list[tuple[Expr, Iterator[Expr]]] = []  # each with what is left of its own siblings
    siblings = iter(roots)
    while True:
        for node in siblings:
            if node not in seen:
                seen.add(node)
                if node.args and (enter is None or enter(node)):
                    entered.append((node, siblings))
                    siblings = iter(eager_args(node) if eager else node.args)
                    break
                order.append(node)
        else:
            if not entered:
                return order
            node, siblings = entered.pop()
            order.append(node)


def eager_args(node: Expr) -> tuple[Expr, ...]:
    """The operands that are evaluated whenever `node` is."""
    if isinstance(node, Select) and not node.eager:
        return node.args[:1]
    return () if isinstance(node, Reduce) else node.args


def reads(*roots: Expr) -> list[Read]:
    return [node for node in walk(*roots, enter=lambda node: not node.pure) if isinstance(node, Read)]


def free_variables(roots: Iterable[Expr]) -> list[Var]:
    """In order of creation."""
    return sorted({var for root in roots for var in root.free}, key=lambda var: var.serial)


def rewrite(root: Expr, rule: Callable[[Expr], Expr], enter: Callable[[Expr], bool] | None = None) -> Expr:
    """Rebuild from the leaves up, passing each node to `rule` once its operands are done."""
    return rewrite_all([root], lambda old, new: rule(new), enter)[0]


def rewrite_all(
    roots: Sequence[Expr], rule: Callable[[Expr, Expr], Expr], enter: Callable[[Expr], bool] | None = None
) -> tuple[Expr, ...]:
    """`rewrite` on several expressions, with a rule that sees each node as it was and with its new operands."""
    done: dict[Expr, Expr] = {}
    for node in walk(*roots, enter=enter):
        args = tuple(map(done.get, node.args, node.args))
        done[node] = rule(node, node if args == node.args else node.with_args(args))
    return tuple([done[root] for root in roots])


def replace(root: Expr, mapping: Mapping[Expr, Expr]) -> Expr:
    """Put other nodes in place of whole subexpressions, the outermost first."""
    done: dict[Expr, Expr] = {}
    for node in walk(root, enter=lambda node: node not in mapping):
        if node in mapping:
            done[node] = mapping[node]
        else:
            args = tuple([done[arg] for arg in node.args])
            done[node] = node if args == node.args else node.with_args(args)
    return done[root]


def substitute(root: Expr, mapping: Mapping[Var, Expr]) -> Expr:
    """Put expressions in place of free variables, all at once, with no capture by a reduction."""
    return root if root.free.isdisjoint(mapping) else substitute_all([root], mapping)[0]


def substitute_all(roots: Sequence[Expr], mapping: Mapping[Var, Expr]) -> tuple[Expr, ...]:
    """`substitute` on several expressions; the values of one reduction stay values of one reduction."""
    keys = frozenset(mapping)
    done: dict[Expr, Expr] = {}
    reductions: dict[Expr, Reduce] = {}
    pending = [root for root in reversed(roots) if not root.free.isdisjoint(keys)]
    while pending:
        node = pending[-1]
        if node in done:
            pass
        elif type(node) is Var:
            done[node] = mapping[node]
        elif type(node) is Reduce:
            first = node.value(0)
            if first not in reductions:
                reductions[first] = _substitute_reduction(first, {var: mapping[var] for var in node.free & keys})
            done[node] = reductions[first].value(node.index)
        else:
            for arg in reversed(node.args):
                if arg not in done and not arg.free.isdisjoint(keys):
                    pending.append(arg)
            if pending[-1] is not node:
                continue
            done[node] = node.with_args(tuple(map(done.get, node.args, node.args)))
        pending.pop()
    return tuple(map(done.get, roots, roots))


def _substitute_reduction(node: Reduce, mapping: dict[Var, Expr]) -> Reduce:
    incoming = {var for value in mapping.values() for var in value.free}
    inner, ranges = dict(mapping), []
    for var, start, stop in node.ranges:
        bound = Var(var.name) if var in incoming else var
        ranges.append(Range(bound, *substitute_all([start, stop], inner)))
        inner[var] = bound
    *sources, where = substitute_all([*node.sources, node.where], inner)
    reducer = node.reducer
    results, identities = substitute_all(reducer.results, mapping), substitute_all(reducer.identities, mapping)
    if (results, identities) != (reducer.results, reducer.identities):
        reducer = Reducer(reducer.kind, reducer.name, reducer.left, reducer.right, results, identities)
    return Reduce(reducer, sources, ranges, where, substitute_all(node.init, mapping))


def combine(reducer: Reducer, left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Expr, ...]:
    """One step of a reduction."""
    return substitute_all(reducer.results, dict(zip(reducer.left + reducer.right, (*left, *right), strict=True)))
