"""Sorts the uses of index arithmetic into those that are proved, checked at the call, or checked in the kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tecomp.arith.facts import Facts
from tecomp.contract.faults import Faults, either, every
from tecomp.contract.in_kernel import KernelCheck, with_checks
from tecomp.contract.messages import Fault, Site, Subject
from tecomp.contract.scopes import Scope
from tecomp.contract.search import Search, Searched
from tecomp.contract.size_checks import SizeCheck
from tecomp.contract.sufficient import Safety, Sufficiency
from tecomp.contract.uses import Place, Use, uses
from tecomp.ir import make
from tecomp.ir.expr import FALSE, TRUE, Expr
from tecomp.ir.graph import Operation, Scatter
from tecomp.ir.printer import format_expr
from tecomp.ir.program import EntryCheck
from tecomp.ir.traverse import replace

_FAULTS: tuple[Fault, ...] = ("outside", "zero divisor", "overflow")

Sites = dict[int, Site | SizeCheck | Searched]  # by the numbers that compiled code reports, from 1


def add_site(sites: Sites, site: Site | SizeCheck | Searched) -> int:
    sites[len(sites) + 1] = site
    return len(sites)


class Accesses:
    """Raises the error of a use that fails whatever the call. Adds the ways in which the kernel may fail to `sites`."""

    def __init__(self, operations: Sequence[Operation], facts: Facts, faults: Faults, sites: Sites) -> None:
        self._faults, self._sufficiency = faults, Sufficiency(faults)
        self.searches: list[tuple[Expr, Search]] = []  # each with a condition that makes it needless
        self._sites = sites
        self._bounds: dict[Expr, Subject] = {}
        self._numbered: dict[tuple[Operation, Place], KernelCheck] = {}
        self._subjects: dict[KernelCheck, Subject] = {}
        self._in_kernel: dict[Operation, dict[Place, KernelCheck]] = defaultdict(dict)
        for op in operations:
            root = Scope(facts)
            for use in uses(op, root):
                self._settle(use)
            root.forget_facts()
        self.checked = {op: with_checks(op, checks) for op, checks in self._in_kernel.items()}

    def _settle(self, use: Use) -> None:
        if not use.by_data:
            self._at_call(use, self._sufficiency.ways(use.scope, use.value, use.limit))
            return
        check = self._number(use)
        if not self._settled_without_data(use):
            self._in_kernel[use.subject.op][use.place] = check

    def _number(self, use: Use) -> KernelCheck:
        """Sites are numbered whether or not they are proved, so that stored code never depends on the prover."""
        key = use.subject.op, use.place
        if key not in self._numbered:
            numbers = [add_site(self._sites, Site(use.subject, fault, ())) for fault in _FAULTS]
            self._numbered[key] = KernelCheck(use.limit, *numbers)
            self._subjects[self._numbered[key]] = use.subject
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
        return lines + [f"in the kernel: {self._subjects[check]}" for check in checks]


class RegionAccesses(Accesses):
    """Those of a region, whose variables change while the kernel runs. `checks` are made whenever it starts."""

    def __init__(self, operations: Sequence[Operation], facts: Facts, faults: Faults, sites: Sites) -> None:
        self.checks: list[EntryCheck] = []
        super().__init__(operations, facts, faults, sites)

    def _settle(self, use: Use) -> None:
        if use.limit is None and isinstance(use.place[0], Scatter):  # the extent of an axis, which is no formula
            site = add_site(self._sites, Site(use.subject, "overflow", ()))
            self.checks.append(EntryCheck(self._faults.overflow(use.value), site))
            return
        check = self._number(use)
        scope = use.scope.without_data(use.expressions) if use.by_data else use.scope
        ways = self._sufficiency.ways(scope, use.value, use.limit) if scope else []
        fits = either([way.fits for way in ways if way.inside is TRUE])
        if fits is TRUE or fits.free:
            self.checks.append(EntryCheck(make.negate(fits), check.overflow))
        elif use.scope.ranges and not use.by_data and (sufficient := either(map(every, ways))).free:
            search = Search(use, self._faults)
            site = add_site(self._sites, Searched(search))
            self.checks.append(EntryCheck(make.negate(sufficient), site, search.statements()))
        elif not use.by_data or Safety(TRUE, TRUE) not in self._sufficiency.ways(use.scope, use.value, use.limit):
            self._in_kernel[use.subject.op][use.place] = check
