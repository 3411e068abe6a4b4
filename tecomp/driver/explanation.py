"""What `explain` gives for a `jit` function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecomp.api.kernel import Kernel
from tecomp.notebook import rich_view


class Explanation(str):
    """Text, which a notebook shows with a drawing of the stages."""

    _kernel: Kernel
    _notes: Sequence[str]

    _repr_html_ = rich_view("explanation_html")

    def __new__(cls, kernel: Kernel, notes: Sequence[str]) -> Explanation:
        text = super().__new__(cls, "\n".join([kernel.explain(), *notes]))
        text._kernel, text._notes = kernel, notes
        return text

    __repr__ = str.__str__

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)
