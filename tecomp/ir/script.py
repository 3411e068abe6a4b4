"""A schedule as data: the directives that were given, in order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tecomp.ir.graph import Tensor

# The kind of each argument of each directive. Stored kernels hold these, so a row never changes.
# An "axis" is a position in `Stage.known_axes`; a "stage" is `Stage.number`; a "place" is a stage and one of its axes.
STABLE: dict[str, tuple[str, ...]] = {
    "split": ("axis", "int"),
    "split_parts": ("axis", "int"),
    "fuse": ("axis", "axis"),
    "reorder": ("axes",),
    "vectorize": ("axis",),
    "unroll": ("axis",),
    "parallel": ("axis",),
    "compute_at": ("place",),
    "compute_inline": (),
    "compute_root": (),
    "cache_read": ("int", "stages"),
    "cache_write": (),
    "rfactor": ("axis", "int"),
    "bind": ("axis", "int"),
    "share": (),
}
EXPERIMENTAL: dict[str, tuple[str, ...]] = {
    "block": ("axis", "int", "int"),
    "spread": ("axis", "int", "int", "int", "axes"),
    "interleave": ("axis",),
    "accumulate_at": ("axis",),
    "widen": (),
    "pack": ("axis", "axis"),
    "absorb": ("stage",),
    "lift_reductions": (),
    "cache_totals": ("axis",),
    "mirror": ("axis", "axis"),
    "pair_terms": ("axis",),
    "group_bytes": ("axis",),
    "carry": (),
}
SIGNATURES = STABLE | EXPERIMENTAL


class Step(NamedTuple):
    directive: str
    stage: int
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Script:
    roots: tuple[Tensor, ...]
    steps: tuple[Step, ...]

    @property
    def stable(self) -> bool:
        """Whether later releases promise to replay it."""
        return all(step.directive in STABLE for step in self.steps)
