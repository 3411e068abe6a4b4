"""What one read in a formula adds to the cotangent of the tensor that it reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tecomp.autodiff.domains import Domain
from tecomp.ir.expr import Expr, Var
from tecomp.ir.traverse import substitute_all


class Contribution(NamedTuple):
    """`cotangent[indices] += value` at each point of `domain`."""

    domain: Domain
    indices: tuple[Expr, ...]
    value: Expr

    def moved(self, domain: Domain, values: Mapping[Var, Expr]) -> Contribution:
        """On the same points in other coordinates, in which the old variables have `values`."""
        *indices, value = substitute_all([*self.indices, self.value], values)
        return Contribution(domain, tuple(indices), value)
