"""All that a kernel is made from."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tecomp.ir.expr import Var
from tecomp.ir.graph import Tensor
from tecomp.storage.encode import Encoder

if TYPE_CHECKING:
    from tecomp.schedule.script import Script


@dataclass(frozen=True, eq=False)
class Definition:
    args: tuple[Tensor | Var, ...]
    script: Script | None
    auto: bool
    target: str  # as the user wrote it, so that "llvm" means whichever CPU runs it
    name: str

    def fingerprint(self) -> str:
        """A cache key, the same in every process.

        It leaves out what no compiled code depends on: source lines, the values of hidden arrays, and the
        functions of callbacks.
        """
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        encoder = Encoder(locations=False)
        args = encoder.add(self.args)
        schedule = self.script and (encoder.add(self.script.roots), self.script.steps)
        text = ascii([encoder.entries(), args, schedule, self.auto, self.name])
        return hashlib.sha256(text.encode()).hexdigest()
