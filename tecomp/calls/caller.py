"""Calls that the native entry declines: first calls, unusual arrays, and those that must be refused."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from tecomp.calls.arguments import Form, Parameters, check_outputs
from tecomp.calls.binder import binder_program
from tecomp.calls.variants import RUN, Loaded, Variants
from tecomp.codegen.module import emit_module
from tecomp.contract import Contract
from tecomp.contract.messages import assignments
from tecomp.errors import LibraryError, public
from tecomp.ir import dtypes, frame
from tecomp.ir.expr import Var
from tecomp.ir.graph import Callback, Placeholder, Tensor
from tecomp.runtime import arrays
from tecomp.runtime.arrays import Array
from tecomp.runtime.cache import cached
from tecomp.runtime.callbacks import Callbacks
from tecomp.runtime.entry import Entry
from tecomp.runtime.frames import FrameLayout
from tecomp.runtime.llvm import COMPILING, Library, compile_object
from tecomp.storage.definition import Definition
from tecomp.target import Target

BINDER = "tecomp_binder"

_PROGRAM = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)  # such a call gives up the GIL


class Caller:
    """Makes any call of one kernel, and teaches the native entry to make the next like it."""

    def __init__(self, definition: Definition, contract: Contract, target: Target) -> None:
        self._definition, self._contract, self._target = definition, contract, target
        self._parameters = Parameters(contract)
        self._hidden = {
            tensor: np.asarray(tensor.op.array) for tensor in contract.hidden if isinstance(tensor.op, Placeholder)
        }
        self._layout = FrameLayout(contract.arrays, contract.variables)
        self._fail = public(functools.partial(_raise_failure, contract, self._layout))
        self.entry = Entry(self._layout, contract.outputs, self._hidden, self._fail)
        self.attempt = self.entry.function()
        self.variants = Variants(definition, contract, target, self._layout, self.entry)
        self._forms: set[Form] = set()
        self._native = self.entry.available and not any(isinstance(op, Callback) for op in contract.operations)

    @public
    def call(self, /, *args: Any, **named: Any) -> Any:
        form, given = self._parameters.match(args, named)
        result = self._attempt(form, given)
        if result is not NotImplemented:
            return result
        outputs = {tensor: given[tensor] for tensor in self._contract.outputs if form.with_outputs}
        check_outputs(outputs)
        usable = self._usable(given, outputs)
        result = self._attempt(form, usable)
        if result is NotImplemented:
            result = self._run(form, usable)
        for tensor, array in outputs.items():
            if usable[tensor] is not array:
                array[...] = usable[tensor]
        return result

    def measure(self, /, *args: Any, **named: Any) -> tuple[dict[Var, Any], int]:
        """The variables of a call, and the bytes in its arrays."""
        values = self._bind(self._parameters.match(args, named)[1])
        sizes = [(self._contract.shape(tensor, values), tensor.dtype) for tensor in self._layout.tensors]
        return values, sum([math.prod(shape) * dtypes.itemsize(dtype) for shape, dtype in sizes])

    def _bind(self, given: Mapping[Any, Any]) -> dict[Var, Any]:
        everything = {**self._hidden, **given}
        shapes = {item: value.shape for item, value in everything.items() if isinstance(item, Tensor)}
        return self._contract.bind(shapes, {item: value for item, value in given.items() if isinstance(item, Var)})

    def _attempt(self, form: Form, given: Mapping[Any, Any]) -> Any:
        positional = [given[item] for item in self._parameters.positional[form.with_outputs]]
        keywords = self._contract.keywords
        return self.attempt(*positional, **{sys.intern(name): given[keywords[name]] for name in form.names})

    def _usable(self, given: Mapping[Any, Any], outputs: Mapping[Tensor, Array]) -> dict[Any, Any]:
        """The arguments and hidden inputs, with a stand-in for each array that compiled code cannot use in place."""
        usable = {**given, **{tensor: self._parameters.array(tensor, array) for tensor, array in self._hidden.items()}}
        for tensor in usable.keys() & self._layout.tensors:
            array, dtype = usable[tensor], dtypes.to_numpy(tensor.dtype)
            if tensor in outputs:
                usable[tensor] = array if arrays.is_addressable(array) else arrays.new_output(array.shape, dtype)
            elif not arrays.is_addressable(array) or any(arrays.may_overlap(array, out) for out in outputs.values()):
                usable[tensor] = np.array(array, dtype, order="C")
        return usable

    def _run(self, form: Form, usable: Mapping[Any, Any]) -> Any:
        contract, tensors = self._contract, self._layout.tensors
        if obstacle := self._target.obstacle():
            raise LibraryError(f"{contract.name} was built for {self._target.text!r}, and {obstacle}")
        values = self._bind(usable)
        layouts = tuple([arrays.layout_of(usable[tensor]) if tensor in usable else "dense" for tensor in tensors])
        variant = self.variants.choose(layouts, values)
        self._learn(form)
        result = self._attempt(form, usable)
        if result is not NotImplemented:
            return result
        created = {
            tensor: arrays.new_output(contract.shape(tensor, values), dtypes.to_numpy(tensor.dtype))
            for tensor in contract.outputs
            if not form.with_outputs
        }
        self._run_directly(
            variant, {tensor: usable[tensor] for tensor in tensors if tensor in usable} | created, values
        )
        results = tuple(created.values())
        return results[0] if len(results) == 1 else results or None

    def _run_directly(self, variant: Loaded, tensors: Mapping[Tensor, Array], values: Mapping[Var, Any]) -> None:
        """For what only Python can accept: callbacks, bounds that took a search, interleaved arrays."""
        words, callbacks = self._layout.pack(tensors, values), Callbacks(variant.callbacks)
        words[frame.CALLBACK] = callbacks.address
        status = _PROGRAM(variant.library[RUN])(words)
        if callbacks.errors:
            raise callbacks.errors.pop()
        if status:
            self._fail(ctypes.addressof(words), status)

    def _learn(self, form: Form) -> None:
        if not self._native or form in self._forms:
            return
        contract, target = self._contract, self._target

        def key() -> tuple[str, ...]:
            return BINDER, self._definition.fingerprint(contract.variables), repr(target), repr(form)

        def compile() -> bytes:
            return compile_object(emit_module({BINDER: binder_program(contract, self._layout, form)}, target), target)

        with COMPILING:
            if form not in self._forms:
                library = Library(cached(key, compile), [BINDER])
                named = {name: contract.keywords[name] for name in form.names}
                positional = self._parameters.positional[form.with_outputs]
                self.entry.add_form(positional, named, not form.with_outputs, library[BINDER], library)
                self._forms.add(form)


def _raise_failure(contract: Contract, layout: FrameLayout, address: int, status: int) -> NoReturn:
    """The error of a variant that returned `status`, with its frame at `address`."""
    values = layout.values(address)
    if status == frame.OUT_OF_MEMORY:
        raise MemoryError(f"{contract.name} cannot allocate its scratch memory{assignments(values, values)}")
    header = (ctypes.c_int64 * frame.HEADER).from_address(address)
    # Several threads may fail, and the status may be any one's. The detail belongs to the site in the frame.
    raise contract.sites[header[frame.SITE]].error(header[frame.DETAIL], values)
