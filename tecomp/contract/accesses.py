"""Sorts the uses of index arithmetic into those that are proved, checked at the call, or checked in the kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tecomp.arith.facts import Facts
from tecomp.contract.faults import Faults, either, every
from tecomp.contract.in_kernel import KernelCheck, with_checks
from tecomp.contract.messages import Fault, Site, Subject
from tecomp.contract.scopes import Scope
from tecomp.contract.search import Search
from tecomp.contract.sufficient import Safety, Sufficiency
from tecomp.contract.uses import Place, Use, uses
from tecomp.ir.expr import FALSE, TRUE, Expr
from tecomp.ir.graph import Operation
from tecomp.ir.printer import format_expr
from tecomp.ir.traverse import replace

_FAULTS: tuple[Fault, ...] = ("outside", "zero divisor", "overflow")


class Accesses:
    """Raises the error of a use that fails whatever the call."""

    def __init__(self, operations: Sequence[Operation], facts: Facts, faults: Faults) -> None:
        self._faults, self._sufficiency = faults, Sufficiency(faults)
        self.searches: list[tuple[Expr, Search]] = []  # each with a condition that makes it needless
        self.sites: dict[int, Site] = {}
        self._bounds: dict[Expr, Subject] = {}
        self._numbered: dict[tuple[Operation, Place], KernelCheck] = {}
        self._in_kernel: dict[Operation, dict[Place, KernelCheck]] = defaultdict(dict)
        for op in operations:
            for use in uses(op, Scope(facts)):
                if not use.by_data:
                    self._at_call(use, self._sufficiency.ways(use.scope, use.value, use.limit))
                    continue
                check = self._number(use)
                if not self._settled_without_data(use):
                    self._in_kernel[use.subject.op][use.place] = check
        self.checked = {op: with_checks(op, checks) for op, checks in self._in_kernel.items()}

    def _number(self, use: Use) -> KernelCheck:
        """Sites are numbered whether or not they are proved, so that stored code never depends on the prover."""
        key = use.subject.op, use.place
        if key not in self._numbered:
            numbers = range(len(self.sites) + 1, len(self.sites) + 1 + len(_FAULTS))
            self.sites.update(zip(numbers, [Site(use.subject, fault, ()) for fault in _FAULTS], strict=True))
            self._numbered[key] = KernelCheck(use.limit, *numbers)
        return self._numbered[key]

    def _at_call(self, use: Use, ways: list[Safety]) -> None:
        condition = either(map(every, ways))
        if condition is TRUE:
            return
        search = Search(use, self._faults)
        if not search.is_constant:
            self.searches.append((condition, search))
            self._bounds.setdefault(either([way.inside for way in ways]), use.subject)
        elif error := search.error({}):
            raise error

    def _settled_without_data(self, use: Use) -> bool:
        """Whether the use is safe whatever the data, at all sizes but those at which it could overflow."""
        wider = use.scope.without_data(use.expressions)
        if wider is not None:
            ways = [way for way in self._sufficiency.ways(wider, use.value, use.limit) if way.inside is TRUE]
            if any(way.fits is not FALSE for way in ways):
                self._at_call(use._replace(scope=wider), ways)
                return True
        return Safety(TRUE, TRUE) in self._sufficiency.ways(use.scope, use.value, use.limit)

    def describe(self) -> list[str]:
        lines = []
        for condition, subject in self._bounds.items():
            if condition is not TRUE:
                text = format_expr(replace(condition, self._sufficiency.comparisons))
                shortcut = "" if condition is FALSE else f"{text}, or else "
                lines.append(f"at the call: {shortcut}a search, since {subject}")
        checks = [check for checks in self._in_kernel.values() for check in checks.values()]
        return lines + [f"in the kernel: {self.sites[check.outside].subject}" for check in checks]
