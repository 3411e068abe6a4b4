"""`Profile`: where the time of one call goes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from tecomp.api.machine import Machine
from tecomp.api.timing import duration, figure
from tecomp.compiler.probes import Group, Reading
from tecomp.errors import Location
from tecomp.ir.control import Loop
from tecomp.notebook import rich_view

_SECONDS, _MOST_RUNS = 0.2, 101  # for the timed runs together
_MOST_SHOWN = 12  # groups; the others are summed up in one row
_MOST_LINES = 4  # shown for one group
_BAR = 10  # characters, for all of the time


@dataclass(frozen=True)
class Row:
    """One compiled group, with its totals for the call. A rate is None where data decides the work."""

    name: str
    lines: tuple[Location, ...]
    seconds: float
    calls: int
    gflop_per_s: float | None
    gb_per_s: float | None
    limit: str | None  # "arithmetic" or "memory", whichever it is nearer to
    efficiency: float | None  # its share of that limit

    def _cells(self, total: float) -> list[str]:
        rates = [figure(rate) if rate else "" for rate in (self.gflop_per_s, self.gb_per_s)]
        near = "" if self.efficiency is None else f"{self.efficiency:.0%} of {self.limit}"
        return [duration(self.seconds), f"{self.seconds / (total or 1):.0%}", f"{self.calls:,}", *rates, near]

    def _sources(self) -> list[str]:
        shown = [f"{line}  {line.text}".rstrip() for line in self.lines]
        rest = len(shown) - _MOST_LINES
        return shown if rest <= 1 else [*shown[:_MOST_LINES], f"and {rest} more lines"]


@dataclass(frozen=True, repr=False)
class Profile:
    """`groups` has the slowest first. `notes` say what kept a loop sequential, and what ran in Python."""

    name: str
    groups: tuple[Row, ...]
    notes: tuple[str, ...]

    _HEADINGS = ("time", "share", "calls", "GFLOP/s", "GB/s", "limit")
    _repr_html_ = rich_view("profile_html")

    @property
    def seconds(self) -> float:
        return sum([row.seconds for row in self.groups])

    def _headline(self) -> str:
        return f"{duration(self.seconds)} in {len(self.groups)} group{'s' * (len(self.groups) != 1)}"

    def _shown(self) -> list[Row]:
        rest = self.groups[_MOST_SHOWN:]
        if len(rest) < 2:
            return list(self.groups)
        seconds, calls = sum([row.seconds for row in rest]), sum([row.calls for row in rest])
        return [*self.groups[:_MOST_SHOWN], Row(f"{len(rest)} others", (), seconds, calls, None, None, None, None)]

    def __repr__(self) -> str:
        rows, total = self._shown(), self.seconds
        table = [list(self._HEADINGS), *[row._cells(total) for row in rows]]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        head, *aligned = ["  ".join(map(str.rjust, cells, widths)) for cells in table]
        lines = [f"{self.name}: {self._headline()}", f"{'':{_BAR}}  {head}  group"]
        for row, cells in zip(rows, aligned, strict=True):
            lines.append(f"{'#' * round(_BAR * row.seconds / (total or 1)):{_BAR}}  {cells}  {row.name}")
            lines += [f"{'':{_BAR}}    {source}" for source in row._sources()]
        return "\n".join([*lines, *self.notes])


def profile(name: str, run: Callable[[bool], dict[Group, Reading]], notes: Sequence[str], machine: Machine) -> Profile:
    """The first run counts, and the second compiles. The times are those of the median run among the rest."""
    counted, runs = run(True), list[dict[Group, Reading]]()
    run(False)
    end = time.perf_counter() + _SECONDS
    while not runs or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(run(False))
    median = sorted(runs, key=lambda each: sum([x.nanoseconds for x in each.values()]))[len(runs) // 2]
    timed = dict(zip(counted, median.values(), strict=True))
    alike: dict[Hashable, list[Group]] = {}
    for group in [group for group in counted if timed[group].calls]:
        what = group.what
        alike.setdefault((what if isinstance(what, Loop) else what.function.key, _lines(group)), []).append(group)
    rows = []
    for groups in alike.values():
        readings = [counted[each]._replace(nanoseconds=timed[each].nanoseconds) for each in groups]
        rows.append(_row(groups[0], Reading(*map(sum, zip(*readings, strict=True))), machine))
    return Profile(name, tuple(sorted(rows, key=lambda row: -row.seconds)), tuple(notes))


def _lines(group: Group) -> tuple[Location, ...]:
    ops = [*group.operations, *[group.what] * isinstance(group.what, Loop)]
    return tuple(sorted({location for op in ops if (location := getattr(op, "location", None))}))


def _row(group: Group, total: Reading, machine: Machine) -> Row:
    what, seconds = group.what, max(total.nanoseconds, 1) / 1e9
    name = "loop" if isinstance(what, Loop) else what.writes[-1].op.name
    if not isinstance(what, Loop) and what.function.callbacks:
        return Row(f"{name}, in Python", _lines(group), seconds, int(total.calls), None, None, None, None)
    if math.isnan(total.flops) or not total.traffic:
        return Row(name, _lines(group), seconds, int(total.calls), None, None, None, None)
    size = 0 if isinstance(what, Loop) else total.traffic / total.calls  # a loop's small steps work in the first cache
    shares = {"arithmetic": total.effort / machine.flops_per_second()}
    shares["memory"] = total.traffic / machine.bytes_per_second(size)
    limit = max(shares, key=shares.__getitem__)
    rates = [amount / seconds / 1e9 for amount in (total.flops, total.traffic)]
    return Row(
        name, _lines(group), seconds, int(total.calls), rates[0], rates[1], limit, min(shares[limit] / seconds, 1)
    )
