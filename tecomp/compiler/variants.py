"""A function's variants: one for each layout of its arrays and class of sizes, compiled when a call first needs it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from tecomp import progress
from tecomp.arith.evaluate import evaluator
from tecomp.compiler.machine_code import compiled, loaded
from tecomp.compiler.plan import Plan, plan, typical_plan
from tecomp.compiler.variant_cache import Variant, cached_variant
from tecomp.errors import deep_stack
from tecomp.ir.expr import Expr, Var
from tecomp.ir.function import Function
from tecomp.lowering.arguments import Layout
from tecomp.runtime import cache
from tecomp.runtime.frames import FunctionFrame
from tecomp.runtime.llvm import COMPILING
from tecomp.runtime.variant_table import VariantTable
from tecomp.target import Target

VARIANT = "tecomp_variant"

_in_use: weakref.WeakValueDictionary[tuple[str, str], Variants] = weakref.WeakValueDictionary()


def variants_of(function: Function, target: Target) -> Variants:
    """Equal functions share theirs, in every kernel of the process."""
    key = function.key, repr(target)
    with COMPILING:
        found = _in_use.get(key)
        if found is None:
            found = _in_use[key] = Variants(function, target)
    return found


class Variants:
    def __init__(self, function: Function, target: Target) -> None:
        self._function, self._target = function, target
        self._loaded: list[tuple[tuple[Layout, ...], tuple[Expr, ...]]] = []  # the layouts and conditions of each
        self.codes: list[bytes] = []  # the object code of each
        self._steady: dict[Var, Any] | None = None  # the variables that had one value whenever a variant was needed
        self._checked: Plan | None = None
        self.table = VariantTable(self._add_variant)

    def check_schedule(self, function: Function) -> None:
        """Some illegal schedules show only once they are lowered. The cache remembers the legal ones.

        `function` equals this one, and has the names for a message.
        """
        key = ("legal", function.key, repr(self._target))
        if cache.read(key) is None:
            checked = typical_plan(function, self._target)
            _ = checked.optimized
            self._checked = checked if function is self._function else None
            cache.write(key, b"")

    def _add_variant(self, address: int) -> None:
        values, layouts = FunctionFrame(self._function).read(address)
        holds = evaluator(values)
        with COMPILING, deep_stack:
            if any(known == layouts and all(map(holds, conditions)) for known, conditions in self._loaded):
                return  # another thread was first
            before = values if self._steady is None else self._steady
            self._steady = {var: value for var, value in before.items() if values[var] == value}
            with progress.step(f"compiling {self._function.outputs[-1].op.label}"):
                variant = cached_variant(
                    self._function, self._target, layouts, holds, lambda: self._compile(layouts, holds)
                )
            library = loaded(variant.code, [VARIANT], self._target, {})
            self.table.add(library[VARIANT], library)
            self._loaded.append((layouts, variant.conditions))
            self.codes.append(variant.code)

    def _compile(self, layouts: tuple[Layout, ...], holds: Callable[[Expr], bool]) -> Variant:
        chosen = self._checked
        if not chosen or chosen.layouts != layouts or not all(map(holds, chosen.answers)):
            steady = frozenset(self._steady or ())

            def grant(condition: Expr) -> bool:
                """Nothing is assumed of a size that has varied, so that it soon has code for every case."""
                return condition.free <= steady and bool(holds(condition))

            chosen = plan(self._function, self._target, layouts, lambda question, default: bool(holds(question)), grant)
        return Variant(chosen.answers, compiled({VARIANT: chosen.variant(chosen.answers)}, self._target))
