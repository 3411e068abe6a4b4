"""All that a kernel is made from."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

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

    @property
    def tensors(self) -> list[Tensor]:
        """Those among its arguments, and then the results of its updates."""
        return [*[arg for arg in self.args if isinstance(arg, Tensor)], *[new for _, new in self.updates]]

    def with_tensors(self, tensors: Sequence[Tensor]) -> Definition:
        """With these in place of its `tensors`."""
        new = dict(zip(self.tensors, tensors, strict=True))
        args = tuple([new[arg] if isinstance(arg, Tensor) else arg for arg in self.args])
        return replace(self, args=args, updates=tuple([(array, new[result]) for array, result in self.updates]))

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
