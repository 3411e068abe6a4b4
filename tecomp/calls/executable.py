"""A kernel's program as native code: the procedure for its steps, with a binder for each form of call."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tecomp import progress
from tecomp.arith.evaluate import evaluator
from tecomp.calls.arguments import Form, parameters
from tecomp.calls.recording import Recording
from tecomp.compiler.binder import BINDER, binder
from tecomp.compiler.machine_code import compiled, loaded
from tecomp.compiler.probes import Group, Probes, Reading
from tecomp.compiler.steps import RUN, lower_program
from tecomp.compiler.variants import Variants, variants_of
from tecomp.contract import Contract
from tecomp.contract.messages import assignments
from tecomp.errors import public
from tecomp.ir import frame
from tecomp.ir.control import all_operations
from tecomp.ir.expr import FALSE, Expr, Var
from tecomp.ir.graph import Callback, Operation, Tensor
from tecomp.ir.program import Program
from tecomp.lazy import lazy
from tecomp.runtime import interrupts
from tecomp.runtime.array_rules import ArrayRule, array_rules
from tecomp.runtime.arrays import Array, may_overlap
from tecomp.runtime.cache import cached
from tecomp.runtime.callbacks import Callbacks
from tecomp.runtime.cuda import requests
from tecomp.runtime.entry import Entry
from tecomp.runtime.frames import CallFrame
from tecomp.runtime.llvm import COMPILING, Library
from tecomp.runtime.variant_table import compilation_failure
from tecomp.storage.definition import Definition
from tecomp.target import Target
from tecomp.transforms.pipeline import make_program
from tecomp.transforms.recomputing import stores_too_much, worth_recomputing

_PROCEDURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)  # such a call gives up the GIL


class Executable:
    """The program is made, and compiled, when it is first needed. Its functions compile their variants themselves."""

    def __init__(
        self,
        definition: Definition,
        contract: Contract,
        target: Target,
        hidden: Mapping[Tensor, Any],
        recomputed: frozenset[Operation] = frozenset(),
    ) -> None:
        self._hidden, self._recomputed = hidden, recomputed
        self._frugal: dict[frozenset[Operation], Executable] = {}  # for calls at which this one would store too much
        self._definition, self._contract, self._target = definition, contract, target
        self._slots = CallFrame(contract.arrays, contract.variables, contract.inner_variables)
        self._sites: dict[int, int] = {}  # the program's, once there is one
        self._fail = public(functools.partial(_raise_failure, contract, self._slots, self._sites))
        self._stages: list[Callback] = []  # the program's, once there is one
        self._callbacks = functools.partial(Callbacks, self._stages, bool(target.gpu))
        calls_python = any(isinstance(op, Callback) for op in all_operations(contract.operations))
        self.entry = Entry(
            self._slots, {} if target.gpu else hidden, self._fail, self._callbacks if calls_python else None
        )
        self._native = self.entry.available and not (recomputed or target.gpu)
        self._libraries: dict[Form, Library] = {}
        self._codes: dict[Form, bytes] = {}
        self._probed: dict[bool, tuple[Probes, Library]] = {}  # by whether it counts

    @lazy
    def program(self) -> Program:
        with progress.step(f"planning {self._definition.name}"):
            return make_program(self._contract, self._definition.script, self._definition.auto, self._recomputed)

    @lazy
    def rules(self) -> dict[Tensor, ArrayRule]:
        return array_rules(self.program)

    @lazy
    def functions(self) -> list[Variants]:
        return [variants_of(function, self._target) for function in self.program.functions.values()]

    def check_schedule(self) -> None:
        for variants, function in zip(self.functions, self.program.functions.values(), strict=True):
            variants.check_schedule(function)

    def load(self, form: Form) -> None:
        """From now on the native entry takes calls of this form, if it can, and so does `run`."""
        if form in self._libraries:
            return
        with COMPILING, progress.step(f"compiling {self._definition.name}"):
            if form in self._libraries:
                return
            code = self._codes[form] = cached(self._key(form), functools.partial(self._compile, form))
            library = self._linked(code, [RUN, *[BINDER] * self._native])
            if self._native:
                named = {name: self._contract.keywords[name] for name in form.names}
                positional, allocates = parameters(self._contract, form.with_outputs), not form.with_outputs
                procedures = library[BINDER], library[RUN]
                self.entry.add_form(self.rules, positional, named, allocates, procedures, (library, self.functions))
            self._libraries[form] = library

    def recording(self) -> Recording | None:
        """None unless the native entry, with no help, has taken a call that gives only the input arrays."""
        form, contract = Form(False, ()), self._contract
        if not self._native or form not in self._libraries or self._stages or contract.scalars or contract.updates:
            return None
        arrays = [(x.dtype, len(x.shape), int(self.rules[x].role)) for x in contract.arrays]
        counts, variants = (len(contract.variables), len(contract.inner_variables)), [x.codes for x in self.functions]
        return Recording(arrays, *counts, self._codes[form], variants)

    def run(self, form: Form, arrays: Mapping[Tensor, Array], values: Mapping[Var, Any]) -> None:
        """For what only Python can accept: bounds that took a long search, interleaved arrays, huge scratch."""
        if frugal := self._frugal_for(arrays, values):
            frugal.load(form)
            return frugal.run(form, arrays, values)
        return self._run(self._libraries[form], self._slots.pack(arrays, values))

    def probe(self, arrays: Mapping[Tensor, Array], values: Mapping[Var, Any], counting: bool) -> dict[Group, Reading]:
        """Run a copy of the program that times its groups, and with `counting` also counts their work."""
        if frugal := self._frugal_for(arrays, values):
            return frugal.probe(arrays, values, counting)
        if counting not in self._probed:
            with COMPILING, progress.step(f"compiling {self._definition.name} with clocks"):
                procedure = lower_program(
                    self.program, self._slots, self._target, probes := Probes(self._slots, counting)
                )
                self._probed[counting] = probes, self._linked(compiled({RUN: procedure}, self._target), [RUN])
        probes, library = self._probed[counting]
        words = self._slots.pack(arrays, values, probes.words)
        self._run(library, words)
        return probes.read(list(words))

    def _linked(self, code: bytes, names: Sequence[str]) -> Library:
        tables = {frame.FUNCTION_TABLE.format(k): each.table.address for k, each in enumerate(self.functions)}
        self._sites.update(self.program.sites)
        self._stages[:] = self.program.callbacks
        return loaded(code, names, self._target, tables)

    def _run(self, library: Library, words: ctypes.Array[ctypes.c_int64]) -> None:
        def run(callback: int) -> int:
            words[frame.CALLBACK], words[frame.INTERRUPT] = callback, interrupts.watch()
            status: int = _PROCEDURE(library[RUN])(words)
            if self._target.gpu and (error := requests.take_failure()):
                raise error
            return status

        if status := self._callbacks().during(run):
            self._fail(ctypes.addressof(words), status)

    @lazy
    def _stores_too_much(self) -> Expr:
        return FALSE if self._recomputed else stores_too_much(self.program)

    def _frugal_for(self, arrays: Mapping[Tensor, Array], values: Mapping[Var, Any]) -> Executable | None:
        """It reads the inputs later than this one, so none of them may be an output too."""
        holds, pairs = evaluator(values), self.program.overwrites.items()
        if not holds(self._stores_too_much) or any(may_overlap(arrays[a], arrays[b]) for a, bs in pairs for b in bs):
            return None
        ops = worth_recomputing(self.program, self._contract.operations, holds)
        if ops and ops not in self._frugal:
            self._frugal.setdefault(ops, Executable(self._definition, self._contract, self._target, self._hidden, ops))
        return self._frugal.get(ops)

    def _key(self, form: Form) -> tuple[str, ...]:
        definition = self._definition.fingerprint(self._contract.variables)
        return RUN, definition, self.program.key, repr(self._target), repr(form), repr(self._native)

    def _compile(self, form: Form) -> bytes:
        procedures = {RUN: lower_program(self.program, self._slots, self._target)}
        if self._native:
            named = [self._contract.keywords[name] for name in form.names]
            procedures[BINDER] = binder(
                self._contract, self._slots, form.with_outputs, named, in_python=True, declined=self._stores_too_much
            )
        return compiled(procedures, self._target)


def _raise_failure(
    contract: Contract, slots: CallFrame, sites: Mapping[int, int], address: int, status: int
) -> NoReturn:
    """The error of a program that returned `status`, with its frame at `address`."""
    if status == frame.NOT_COMPILED:
        raise compilation_failure()
    if status in (frame.INTERRUPTED, frame.CALLBACK_FAILED, frame.DEVICE_FAILED):  # their own errors came first
        raise KeyboardInterrupt
    values = slots.values(address)
    if status == frame.OUT_OF_MEMORY:
        raise MemoryError(
            f"{contract.name} cannot allocate its scratch memory{assignments(contract.variables, values)}"
        )
    detail = ctypes.c_int64.from_address(address + 8 * frame.DETAIL).value
    raise contract.sites[sites[status]].error(detail, values)
