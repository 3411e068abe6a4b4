"""Why a call is refused, in the user's terms."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from tecomp.arith.evaluate import evaluate
from tecomp.errors import BoundsError, ShapeError, deep_stack
from tecomp.ir.expr import Expr, Var
from tecomp.ir.graph import Operation, Tensor
from tecomp.ir.printer import format_expr
from tecomp.ir.traverse import free_variables

Values = Mapping[Var, Any]
Fault = Literal["outside", "zero divisor", "overflow"]

_MOST_SHOWN = 12  # variables at the end of a message


class Refusal(enum.IntEnum):
    """What compiled checks return."""

    SHAPE = 1
    BOUNDS = 2
    MEMORY = 3
    UNDECIDED = 4  # a sufficient condition failed, and only a search can tell

    def error(self, message: str) -> Exception:
        return {Refusal.SHAPE: ShapeError, Refusal.BOUNDS: BoundsError, Refusal.MEMORY: MemoryError}[self](message)


def assignments(variables: Iterable[Var], values: Values) -> str:
    """` (m=3, n=4)`, or nothing."""
    shown = [f"{var.name}={values[var]}" for var in variables if var in values]
    return f" ({', '.join(shown[:_MOST_SHOWN])}{', …' * (len(shown) > _MOST_SHOWN)})" if shown else ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Subject(NamedTuple):
    """One subscript of an access to `tensor`; with no tensor, `indices` are the ends of a range."""

    op: Operation
    verb: str
    tensor: Tensor | None
    indices: tuple[Expr, ...]
    axis: int
    step: Var | None = None  # of a scan, if this subscript must be an earlier one

    def __str__(self) -> str:
        if self.tensor is None:
            return f"{self.op.label} {self.verb} range({', '.join(map(format_expr, self.indices))})"
        before, after = "…, " * (self.axis > 0), ", …" * (self.axis < len(self.indices) - 1)
        return f"{self.op.label} {self.verb} {self.tensor.name}[{before}{format_expr(self.indices[self.axis])}{after}]"

    def outside(self, index: int, values: Values) -> str:
        assert self.tensor is not None
        name, rank = self.tensor.name, len(self.indices)
        if self.step is not None:
            during = f" during step {values[self.step]}" if self.step in values else ""
            return f"at step {index}{during}, but a scan reads only earlier steps, from 0 on"
        size = evaluate(self.tensor.shape[self.axis], values)
        if rank > 2:
            return f"at index {index} on axis {self.axis}, but {name} has size {size} on that axis"
        position, unit = ("index", "element") if rank == 1 else (("row", "column")[self.axis],) * 2
        return f"at {position} {index}, but {name} has {counted(size, unit)}"


class Site(NamedTuple):
    """A way in which a use of index arithmetic fails. `context` are the other expressions that decide it."""

    subject: Subject
    fault: Fault
    context: tuple[Expr, ...]

    @property
    def refusal(self) -> Refusal:
        return Refusal.SHAPE if self.fault == "zero divisor" else Refusal.BOUNDS

    def error(self, detail: int, values: Values, point: Values | None = None) -> Exception:
        """`values` are the call's variables, and `point` the loop indices if they are known."""
        with deep_stack:
            what = {"zero divisor": "with a divisor of 0", "overflow": "with arithmetic that overflows int64"}
            what["overflow"] += "" if self.subject.tensor else ", or with 2**62 steps or more"
            text = what.get(self.fault) or self.subject.outside(detail, {**values, **(point or {})})
            shape = self.subject.tensor.shape if self.subject.tensor else ()
            variables = free_variables([*self.subject.indices, *shape, *self.context])
            return self.refusal.error(f"{self.subject} {text}{assignments(variables, values)}")
