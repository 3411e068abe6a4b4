"""Timing a kernel."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from tecomp.notebook import rich_view

_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))


@dataclass(frozen=True, repr=False)
class Timing:
    """Seconds per call: one figure in `results` for each repeat."""

    results: tuple[float, ...]
    _flops: float | None  # None if the count depends on more than sizes
    _bytes: int  # in the arguments and the outputs

    _repr_html_ = rich_view("timing_html")

    @property
    def mean(self) -> float:
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        return statistics.median(self.results)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.results)

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    @property
    def gflop_per_s(self) -> float | None:
        return None if self._flops is None else self._flops / self.median / 1e9

    @property
    def gb_per_s(self) -> float:
        return self._bytes / self.median / 1e9

    def __repr__(self) -> str:
        spread = f" ({duration(self.min)} to {duration(self.max)})" if len(self.results) > 1 else ""
        speed = f", {figure(self.gflop_per_s)} GFLOP/s" if self.gflop_per_s else ""
        return f"median {duration(self.median)}{spread}{speed}, {figure(self.gb_per_s)} GB/s"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    unit, scale = next((pair for pair in _UNITS if seconds >= pair[1]), _UNITS[-1])
    return f"{figure(seconds / scale)} {unit}"


def time_calls(
    call: Callable[[], object], number: int, repeat: int, least_seconds: float, finish: Callable[[], object] = tuple
) -> tuple[float, ...]:
    """`number` grows until a repeat lasts `least_seconds`. `finish` waits for the calls that were made."""
    results: list[float] = []
    while len(results) < repeat:
        finish()
        start = time.perf_counter()
        for _ in itertools.repeat(None, number):
            call()
        finish()
        elapsed = max(time.perf_counter() - start, 1e-9)
        if elapsed >= least_seconds:
            results.append(elapsed / number)
        else:
            number = math.ceil(number * min(1.2 * least_seconds / elapsed, 100))
    return tuple(results)
