"""Simplifies the index arithmetic and the conditions inside a whole formula, and leaves its values as they are."""

from __future__ import annotations

from tecomp.arith.facts import Facts
from tecomp.ir import dtypes, make
from tecomp.ir.expr import FALSE, TRUE, Call, Checked, Expr, Load, Range, Read, Reduce, Select, Var
from tecomp.ir.traverse import substitute_all, walk

COMPARISONS = ("lt", "le", "eq", "ne")


class FormulaSimplifier:
    """Remembers its results, so one object should serve all the expressions at one place."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._done: dict[Expr, Expr] = {}

    def index(self, value: Expr) -> Expr:
        """A subscript, a size or a loop bound."""
        return self.facts.simplify(value if value.pure else self.value(value))

    def value(self, root: Expr) -> Expr:
        done = self._done
        for node in walk(root, enter=lambda node: node not in done and not isinstance(node, Reduce | Read | Load)):
            if node not in done:
                done[node] = self._node(node)
        return done[root]

    def _node(self, node: Expr) -> Expr:
        if isinstance(node, Read | Load):
            return node.with_args([self.index(arg) for arg in node.args])
        if isinstance(node, Reduce):
            first = node.value(0)
            if first not in self._done:
                self._done[first] = self._reduction(first)
            simplified = self._done[first]
            assert isinstance(simplified, Reduce)
            return simplified.value(node.index)
        args = tuple([self._done[arg] for arg in node.args])
        if isinstance(node, Select):
            return make.select(*args)
        if isinstance(node, Checked) and args[1] is TRUE:
            return args[0]
        node = node if args == node.args else node.with_args(args)
        match node:
            case Call(op, (a, _)) if op in COMPARISONS and a.dtype == dtypes.INDEX and node.pure:
                return TRUE if self.facts.prove(node) else FALSE if self.facts.prove(node, False) else node
            case Call("not", (a,)) if a.dtype == "bool":
                return make.negate(a)
        return node

    def _reduction(self, node: Reduce) -> Reduce:
        inner, ranges = self, []
        renamed: dict[Var, Expr] = {}
        for var, *bounds in node.ranges:
            start, stop = [inner.index(bound) for bound in substitute_all(bounds, renamed)]
            if var in inner.facts.ranges:  # an enclosing reduction runs over the same axis
                fresh = renamed[var] = Var(var.name)
                var = fresh
            ranges.append(Range(var, start, stop))
            inner = FormulaSimplifier(inner.facts.with_range(var, start, make.sub(stop, 1)))
        *sources, where = [inner.value(part) for part in substitute_all([*node.sources, node.where], renamed)]
        return Reduce(node.reducer, sources, ranges, where, [self.value(value) for value in node.init])
