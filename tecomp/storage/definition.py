"""All that a kernel is made from."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from tecomp.ir.expr import Var
from tecomp.ir.graph import Tensor
from tecomp.ir.script import Script
from tecomp.lazy import lazy
from tecomp.storage.encode import Encoder

DEFAULT_NAME = "kernel"


@dataclass(frozen=True, eq=False)
class Definition:
    args: tuple[Tensor | Var, ...]
    script: Script | None
    auto: bool
    target: str  # as the user wrote it, so that "llvm" means whichever CPU runs it
    name: str
    # Inputs, each with the tensor that a call leaves in its array. Formulas read the old values.
    updates: tuple[tuple[Tensor, Tensor], ...] = ()

    def fingerprint(self, variables: Sequence[Var] = ()) -> str:
        """A cache key for code that takes `variables` in this order, the same in every process.

        It leaves out what no compiled code depends on: source lines, the values of hidden arrays, and the
        functions of callbacks.
        """
        digest, positions = self._summary
        return ascii([digest, [positions[var] for var in variables]])

    @lazy
    def _summary(self) -> tuple[str, dict[Var, int]]:
        encoder = Encoder(locations=False)
        args = encoder.add(self.args)
        schedule = self.script and (encoder.add(self.script.roots), self.script.steps)
        updates = [encoder.add(pair) for pair in self.updates]
        text = ascii([encoder.entries(), args, updates, schedule, self.auto, self.name])
        return hashlib.sha256(text.encode()).hexdigest(), encoder.variables
