"""Simplifies the index arithmetic and the conditions inside a whole formula, and leaves its values as they are."""

from __future__ import annotations

from tecomp.arith.conditions import compares_integers
from tecomp.arith.facts import Facts
from tecomp.ir import make
from tecomp.ir.expr import FALSE, ONE, TRUE, ZERO, Call, Checked, Expr, Load, Range, Read, Reduce, Select, Var
from tecomp.ir.traverse import substitute_all, walk


class FormulaSimplifier:
    """Remembers its results, so one object should serve all the expressions at one place."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._done: dict[Expr, Expr] = {}
        self._safe: dict[Expr, bool] = {}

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
            chosen = make.select(*args)
            if not isinstance(chosen, Select) or chosen.args != args or (args[1].pure and args[2].pure):
                return chosen
            return Select(*args, eager=node.eager or (self._is_safe(args[1]) and self._is_safe(args[2])))
        if isinstance(node, Checked) and args[1] is TRUE:
            return args[0]
        node = node if args == node.args else node.with_args(args)
        match node:
            case Call() if node.pure and compares_integers(node):
                return TRUE if self.facts.prove(node) else FALSE if self.facts.prove(node, False) else node
            case Call("not", (a,)) if a.dtype == "bool":
                return make.negate(a)
        return node

    def _is_safe(self, root: Expr) -> bool:
        """Whether it stays inside its tensors under any condition."""
        safe = self._safe
        for node in walk(root, enter=lambda node: not node.pure and node not in safe):
            if node not in safe:
                safe[node] = node.pure or (
                    not isinstance(node, Checked | Reduce | Load)
                    and all(safe[arg] for arg in node.args)
                    and (not isinstance(node, Read) or self._is_inside(node))
                )
        return safe[root]

    def _is_inside(self, read: Read) -> bool:
        return all(
            self.facts.prove(make.le(0, index)) and self.facts.prove(make.lt(index, size))
            for index, size in zip(read.args, read.tensor.shape, strict=True)
        )

    def _reduction(self, node: Reduce) -> Reduce:
        inner, ranges = self, []
        renamed: dict[Var, Expr] = {}
        for original, *bounds in node.ranges:
            var = original
            start, stop = [inner.index(bound) for bound in substitute_all(bounds, renamed)]
            if var in inner.facts.ranges:  # an enclosing reduction runs over the same axis
                var = renamed[original] = Var(var.name)
            ranges.append(Range(var, start, stop))
            if (start, stop) == (ZERO, ONE):
                renamed[original] = ZERO
            inner = FormulaSimplifier(inner.facts.with_range(var, start, make.sub(stop, 1)))
        *sources, where = [inner.value(part) for part in substitute_all([*node.sources, node.where], renamed)]
        return Reduce(node.reducer, sources, ranges, where, [self.value(value) for value in node.init])
