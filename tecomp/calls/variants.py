"""A kernel's variants: one for each layout of the arrays and class of sizes, compiled when a call first needs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tecomp.arith.evaluate import evaluate
from tecomp.codegen.module import emit_module
from tecomp.compiler.plan import Plan, plan
from tecomp.contract import Contract
from tecomp.ir import make
from tecomp.ir.expr import Expr, Var
from tecomp.ir.graph import Callback
from tecomp.ir.loops import Fail, If, Invoke, Let, statements
from tecomp.ir.traverse import free_variables
from tecomp.lowering.arguments import Layout
from tecomp.runtime import cache, pool
from tecomp.runtime.entry import Entry
from tecomp.runtime.frames import FrameLayout
from tecomp.runtime.llvm import COMPILING, Library, compile_object
from tecomp.storage.definition import Definition
from tecomp.storage.variants import Variant, cached_variant
from tecomp.target import Target

RUN, GUARD = "tecomp_run", "tecomp_guard"

Conditions = tuple[Expr, ...]  # on the variables: they all hold for the calls of one size class


class Loaded(NamedTuple):
    conditions: Conditions
    callbacks: tuple[Callback, ...]  # in the order that the code numbers them
    library: Library


class Variants:
    """Each variant that is loaded is also offered to the native `entry`."""

    def __init__(
        self, definition: Definition, contract: Contract, target: Target, layout: FrameLayout, entry: Entry
    ) -> None:
        self._definition, self._contract, self._target = definition, contract, target
        self._layout, self._entry = layout, entry
        self._loaded: dict[tuple[Layout, ...], tuple[Loaded, ...]] = {}
        self._dense: tuple[Layout, ...] = tuple(["dense" for _ in layout.tensors])
        self._typical: tuple[Plan, Conditions] | None = None

    def typical(self) -> Plan:
        """The plan for large, contiguous arrays."""
        if self._typical is None:
            self._typical = self._plan(self._dense, lambda question, default: default)
        return self._typical[0]

    def check_schedule(self) -> None:
        """Some illegal schedules show only once they are lowered. The cache remembers the legal ones."""
        key = ("legal", self._definition.fingerprint(), repr(self._target))
        if cache.read(key) is None:
            _ = self.typical().program
            cache.write(key, b"")

    def choose(self, layouts: tuple[Layout, ...], values: Mapping[Var, Any]) -> Loaded:
        answer = functools.partial(_answer, values)
        if found := self._find(layouts, answer):
            return found
        with COMPILING:
            return self._find(layouts, answer) or self._load(layouts, answer)

    def _find(self, layouts: tuple[Layout, ...], answer: Callable[[Expr], bool]) -> Loaded | None:
        for loaded in self._loaded.get(layouts, ()):
            if all(map(answer, loaded.conditions)):
                return loaded
        return None

    def _load(self, layouts: tuple[Layout, ...], answer: Callable[[Expr], bool]) -> Loaded:
        contract, compile = self._contract, functools.partial(self._compile, layouts, answer)
        variant = cached_variant(self._definition, contract.variables, self._target, layouts, answer, compile)
        library = Library(variant.code, (RUN, GUARD), pool.imports_for(variant.code))
        stages = [contract.operations[position] for position in variant.callbacks]
        loaded = Loaded(variant.conditions, tuple([op for op in stages if isinstance(op, Callback)]), library)
        self._loaded[layouts] = (*self._loaded.get(layouts, ()), loaded)
        self._entry.add_variant(layouts, library[GUARD], library[RUN], library)
        return loaded

    def _compile(self, layouts: tuple[Layout, ...], answer: Callable[[Expr], bool]) -> Variant:
        if self._typical and layouts == self._dense and all(map(answer, self._typical[1])):
            result, conditions = self._typical
        else:
            result, conditions = self._plan(layouts, lambda question, default: answer(question))
        layout = self._layout
        values = [Let(var, layout.load(layout.variable[var], var.dtype)) for var in free_variables(conditions)]
        guard = layout.scalar_program("guard", (*values, If(make.negate(make.all_of(conditions)), (Fail(1),))))
        source = emit_module({RUN: layout.fitted(result.program, result.strides), GUARD: guard}, self._target)
        invoked = [stmt.callback for stmt in statements(result.program.body) if isinstance(stmt, Invoke)]
        callbacks = tuple(map(self._contract.operations.index, invoked))
        return Variant(conditions, compile_object(source, self._target), callbacks)

    def _plan(self, layouts: tuple[Layout, ...], answer: Callable[[Expr, bool], bool]) -> tuple[Plan, Conditions]:
        conditions: dict[Expr, None] = {}

        def decide(question: Expr, default: bool) -> bool:
            reply = answer(question, default)
            conditions[question if reply else make.negate(question)] = None
            return reply

        script, auto, name = self._definition.script, self._definition.auto, self._definition.name
        by_tensor = dict(zip(self._layout.tensors, layouts, strict=True))
        return plan(self._contract, script, auto, self._target, by_tensor, decide, name), tuple(conditions)


def _answer(values: Mapping[Var, Any], question: Expr) -> bool:
    return bool(evaluate(question, values))
