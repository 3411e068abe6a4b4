"""The contracts of loop bodies and of the arms of branches.

Each is like a kernel's, with the indices around it among its variables. What the prover cannot settle for all trips is
checked when the region starts, or where the element is read.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tecomp.arith.facts import Facts
from tecomp.arith.intervals import Interval, interval
from tecomp.arith.sealing import may_be_huge
from tecomp.contract.accesses import RegionAccesses, Sites, add_site
from tecomp.contract.arguments import with_cells
from tecomp.contract.messages import Refusal
from tecomp.contract.size_checks import SizeCheck, SizeChecks, byte_counts, check, facts_of, saying
from tecomp.errors import DefinitionError
from tecomp.ir import dtypes, make
from tecomp.ir.control import MOST_TRIPS, Branch, Control, Loop, Region
from tecomp.ir.expr import Expr, Var
from tecomp.ir.graph import Operation, Placeholder, Tensor, copy_of, operations
from tecomp.ir.printer import format_expr
from tecomp.ir.program import EntryCheck
from tecomp.ir.traverse import free_variables

# A call is refused if a variable that some loop's subscripts add up is larger. Then no trip need look for overflow.
_LARGEST = 2**60
_MOST_SIGNS = 3  # variables whose signs are told apart, each of which doubles the cases


@dataclass(frozen=True, eq=False)
class Body:
    """A graph that becomes one program, with all that its code may assume: that of a kernel, or of a region."""

    name: str
    arrays: tuple[Tensor, ...]  # the placeholders that it reads, and the tensors that it fills
    updates: Mapping[Tensor, Tensor]
    variables: tuple[Var, ...]
    conditions: tuple[Expr, ...]
    facts: Facts
    checked: Mapping[Operation, tuple[Expr, ...]]  # the formulas of those with checks in the kernel
    checks: tuple[EntryCheck, ...] = ()
    inner: dict[Control, tuple[Body, ...]] = field(default_factory=dict)  # for each region of its operations

    def formulas(self, op: Operation) -> tuple[Expr, ...]:
        return self.checked.get(op) or op.expressions()

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (*[x for x in self.arrays if not isinstance(x.op, Placeholder)], *self.updates.values())


class _Magnitude(NamedTuple):
    """Where a variable lies, provided that none of the kernel's variables in `rests_on` is larger than `_LARGEST`."""

    interval: Interval
    rests_on: frozenset[Var] = frozenset()


def _any_value(var: Var) -> Interval:
    if dtypes.is_float(var.dtype):
        return -float("inf"), float("inf")
    low, high = dtypes.integer_range(var.dtype)
    return 0 if var.nonnegative else low, high


class Regions:
    """Fills in `inner` for a kernel's body and for all inside it."""

    def __init__(self, kernel: Body, ops: Sequence[Operation], sites: Sites) -> None:
        self._sites, self._name = sites, kernel.name
        self.variables: dict[Var, None] = {}
        self.described: dict[str, None] = {}
        self._limited: set[Var] = set()
        self._magnitudes = {var: _Magnitude(_any_value(var)) for var in kernel.variables}
        for var in [var for var in kernel.variables if var.dtype == dtypes.INDEX]:
            self._magnitudes[var] = _Magnitude((0 if var.nonnegative else -_LARGEST, _LARGEST), var.free)
        self._enter(kernel, ops)

    def checks(self) -> Iterator[SizeCheck]:
        """Those that the call must make for the regions."""
        for var in free_variables(self._limited):
            failure = make.any_of([make.lt(_LARGEST, var), make.lt(var, -_LARGEST)])
            message = f"{self._name}: the subscripts in its loops cannot take a number beyond 2**60"
            yield from check(failure, Refusal.SHAPE, saying(message), var)

    def _enter(self, outer: Body, ops: Sequence[Operation]) -> None:
        for op in [op for op in ops if isinstance(op, Control)]:
            outer.inner[op] = tuple([self._body(outer, op, region) for region in op.regions])

    def _body(self, outer: Body, op: Control, region: Region) -> Body:
        outputs, updates = _targets(op, region)
        ops = [each for each in operations([*outputs, *updates.values()]) if not isinstance(each, Placeholder)]
        stages, given = with_cells(ops), _given(op, region)
        defined = [op.defines] if op.defines else []
        inputs = {each.outputs[0] for each in operations(region.results) if isinstance(each, Placeholder)}
        if op.defines in outer.variables or not inputs.issubset(region.parameters):
            raise DefinitionError(f"{self._name}: what exists only inside {op.label} is used outside, or the reverse")
        unbounded = outer.facts.unbounded.union(defined if self._define(op, outer.facts) else ())
        sizes, facts = SizeChecks(), outer.facts.assuming(make.all_of(given))
        for parameter in region.parameters:  # they exist, so their sizes are good
            list(sizes.of_operation(parameter.op))
        # That the indices are in range comes first, since it settles most of the rest.
        wanted = [each for stage in stages for each in sizes.of_indices(stage)]
        wanted += [each for stage in stages for each in sizes.of_operation(stage)]
        wanted += [each for pair in zip(op.outputs, region.results, strict=True) for each in sizes.of_update(*pair)]
        wanted += byte_counts([tensor for stage in stages for tensor in stage.outputs], region.parameters, ())
        checks: dict[Expr, EntryCheck] = {}
        for each in wanted:
            if not facts.prove(each.failure, False) and not self._is_impossible(each.failure):
                checks.setdefault(each.failure, EntryCheck(each.failure, add_site(self._sites, each)))
                facts = facts.assuming(each.failure, False)
        conditions = tuple(dict.fromkeys([*outer.conditions, *given, *_signs(defined, facts), *sizes.conditions]))
        facts = facts_of(conditions, unbounded)
        accesses = RegionAccesses(ops, facts, sizes.faults, self._sites)
        searches = [each for each in accesses.checks if each.search]
        for entry in [each for each in accesses.checks if not each.search and each.failure not in checks]:
            if not self._is_impossible(entry.failure):
                checks[entry.failure] = entry
        lines = [f"in {op.label}: {format_expr(make.negate(failure))}" for failure in checks]
        lines += [f"in {op.label}: {format_expr(make.negate(each.failure))}, or else a search" for each in searches]
        self.described.update(dict.fromkeys([*lines, *accesses.describe()]))
        arrays, variables = (*region.parameters, *outputs), (*outer.variables, *defined)
        body = Body(
            op.name, arrays, updates, variables, conditions, facts, accesses.checked, (*checks.values(), *searches)
        )
        self._enter(body, ops)
        return body

    def _define(self, op: Control, facts: Facts) -> bool:
        """Notes the variable that it defines. Gives whether that may be huge."""
        if op.defines is None:
            return False
        self.variables[op.defines] = None
        least, greatest = _any_value(op.defines)
        if not isinstance(op, Loop):
            self._magnitudes[op.defines] = _Magnitude((least, greatest))
            return True
        (low, high), rests_on = self._magnitude(op.start)
        reach = op.step * MOST_TRIPS
        span = max(low + min(reach, 0), least), min(high + max(reach, 0), greatest)
        self._magnitudes[op.defines] = _Magnitude(span, rests_on)
        return abs(op.step) > 2**8 or may_be_huge(op.start, facts.unbounded)

    def _magnitude(self, value: Expr) -> _Magnitude:
        span = interval(value, {var: self._magnitudes[var].interval for var in value.free})
        return _Magnitude(span, self._basis(value))

    def _basis(self, value: Expr) -> frozenset[Var]:
        return frozenset().union(*[self._magnitudes[var].rests_on for var in value.free])

    def _is_impossible(self, failure: Expr) -> bool:
        if _never(failure, {var: _any_value(var) for var in failure.free}):
            return True
        impossible = _never(failure, {var: self._magnitudes[var].interval for var in failure.free})
        self._limited.update(self._basis(failure) if impossible else ())
        return impossible


def _never(condition: Expr, box: Mapping[Var, Interval]) -> bool:
    """A negative subscript counts from the end, so each sign of a variable is taken by itself."""
    signed = [var for var in free_variables(box) if var.dtype == dtypes.INDEX and box[var][0] < 0 <= box[var][1]]
    halves = [[(var, (box[var][0], -1)), (var, (0, box[var][1]))] for var in signed[-_MOST_SIGNS:]]
    cases = ({**box, **dict(case)} for case in itertools.product(*halves))
    return not interval(condition, box)[1] or not any(interval(condition, case)[1] for case in cases)


def _targets(op: Control, region: Region) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
    """The results that get arrays of their own, and those that replace a parameter. Each is a stage of its own."""
    outputs: list[Tensor] = []
    updates: dict[Tensor, Tensor] = {}
    taken = set(region.parameters)
    for result, base in zip(region.results, op.bases, strict=True):
        if base is not None and result is region.parameters[base]:
            continue
        result = copy_of(result, result.name).outputs[0] if result in taken else result
        taken.add(result)
        if base is None:
            outputs.append(result)
        else:
            updates[region.parameters[base]] = result
    return outputs, updates


def _given(op: Control, region: Region) -> Sequence[Expr]:
    """What holds whenever the region runs."""
    if isinstance(op, Loop):
        return op.index_range
    if isinstance(op, Branch) and region is op.regions[0]:
        return [op.condition]
    return [make.negate(op.condition)] if isinstance(op, Branch) and op.flag is None else []


def _signs(variables: Sequence[Var], facts: Facts) -> list[Expr]:
    """For functions that use an index, but not the variables in its bounds."""
    return [each for var in variables for least in (0, 1) if facts.prove(each := make.le(least, var))]
