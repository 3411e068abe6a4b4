"""A kernel's native code as plain data, from which another process can call it with no graph and no contract.

It serves only the calls that go well with the code that the kernel had. For any other, the kernel must be built.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from tecomp.compiler.binder import BINDER
from tecomp.compiler.machine_code import loaded
from tecomp.compiler.steps import RUN
from tecomp.compiler.variants import VARIANT
from tecomp.ir import frame
from tecomp.ir.expr import ONE, Var
from tecomp.ir.graph import Placeholder
from tecomp.runtime.array_rules import ArrayRule, Role
from tecomp.runtime.arrays import Array
from tecomp.runtime.entry import Entry
from tecomp.runtime.frames import CallFrame
from tecomp.runtime.llvm import COMPILING
from tecomp.runtime.variant_table import VariantTable
from tecomp.target import Target


class Recording(NamedTuple):
    """Of the form of call that gives the inputs alone."""

    arrays: list[tuple[str, int, int]]  # the dtype, the rank and the role of each, with the hidden ones last
    variables: int
    inner_variables: int
    code: bytes  # of the binder and the program
    variants: list[list[bytes]]  # of each function


class _Unserved(Exception):
    """A check failed, or a function has no variant for the call."""


class Replay:
    """`hidden` has the arrays of the kernel's constants."""

    def __init__(self, recording: Recording, hidden: Sequence[Array], target: Target) -> None:
        tensors = [Placeholder("array", [ONE] * rank, dtype).outputs[0] for dtype, rank, _ in recording.arrays]
        rules = {x: ArrayRule(x, Role(role), ()) for x, (*_, role) in zip(tensors, recording.arrays, strict=True)}
        counts = recording.variables, recording.inner_variables
        slots = CallFrame(tensors, *[[Var("size") for _ in range(count)] for count in counts])
        given = len(tensors) - len(hidden)
        entry = Entry(slots, dict(zip(tensors[given:], hidden, strict=True)), _fail, None)
        with COMPILING:
            self._tables = [self._table(codes, target) for codes in recording.variants]
            imports = {frame.FUNCTION_TABLE.format(k): table.address for k, table in enumerate(self._tables)}
            library = loaded(recording.code, [BINDER, RUN], target, imports)
            inputs = [x for x in tensors[:given] if not rules[x].written]
            entry.add_form(rules, inputs, {}, True, (library[BINDER], library[RUN]), library)
        self._attempt: Callable[..., Any] = entry.function()

    def attempt(self, *inputs: Array) -> Any:
        """The outputs, or NotImplemented."""
        try:
            return self._attempt(*inputs)
        except _Unserved:
            return NotImplemented

    def _table(self, codes: Sequence[bytes], target: Target) -> VariantTable:
        table = VariantTable(self._add_no_variant)
        for code in codes:
            library = loaded(code, [VARIANT], target, {})
            table.add(library[VARIANT], library)
        return table

    def _add_no_variant(self, address: int) -> None:
        pass


def _fail(address: int, status: int) -> NoReturn:
    raise KeyboardInterrupt if status == frame.INTERRUPTED else _Unserved
