"""Chooses, from all that a call has been checked for, what one function is told."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tecomp.arith.polynomial import is_ring_operation
from tecomp.ir.expr import Const, Expr, Var
from tecomp.ir.graph import Operation
from tecomp.ir.printer import Printer
from tecomp.ir.traverse import walk

# Conditions on one variable that are all passed on. A long graph has some for each stage, and then a function gets
# only those on sizes that it mentions.
_FEW = 16


class Preconditions:
    def __init__(self, conditions: Iterable[Expr]) -> None:
        self._by_variable: defaultdict[Var, list[Expr]] = defaultdict(list)  # each under its youngest variable
        self._by_atom: defaultdict[Expr, list[Expr]] = defaultdict(list)  # each under its rarest atom
        self._atoms = {condition: _atoms(condition) for condition in conditions}
        uses: defaultdict[Expr, int] = defaultdict(int)
        for atom in [atom for atoms in self._atoms.values() for atom in atoms]:
            uses[atom] += 1
        for condition, atoms in self._atoms.items():
            self._by_variable[max(condition.free, key=lambda var: var.serial)].append(condition)
            self._by_atom[min(atoms, key=uses.__getitem__)].append(condition)

    def of(self, variables: Sequence[Var], ops: Sequence[Operation]) -> tuple[Expr, ...]:
        """Those that speak of these variables alone, in an order that their names and ages do not decide."""
        groups = [self._by_variable[var] for var in variables]
        found = {condition for group in groups if len(group) <= _FEW for condition in group}
        if any(len(group) > _FEW for group in groups):
            nodes = set(walk(*[formula for op in ops for formula in op.sizes_and_formulas()]))
            candidates = [condition for node in nodes for condition in self._by_atom.get(node, ())]
            found.update([condition for condition in candidates if nodes.issuperset(self._atoms[condition])])
        known, printer = frozenset(variables), Printer()
        numbered: dict[Expr, str] = {var: f"v{number}" for number, var in enumerate(variables)}
        conditions = [condition for condition in found if condition.free <= known]
        return tuple(sorted(conditions, key=lambda condition: printer.expr(condition, numbered)))


def _atoms(condition: Expr) -> list[Expr]:
    """What it compares sums and products of."""

    def is_structure(node: Expr) -> bool:
        return bool(node.args) and (node.dtype == "bool" or is_ring_operation(node))

    return [
        node for node in walk(condition, enter=is_structure) if not is_structure(node) and not isinstance(node, Const)
    ]
