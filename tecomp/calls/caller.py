"""Calls that the native entry declines: first calls, unusual arrays, and those that must be refused."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tecomp.calls.arguments import Form, Parameters, check_written
from tecomp.calls.executable import Executable
from tecomp.compiler.probes import Group, Reading
from tecomp.contract import Contract
from tecomp.errors import LibraryError, public
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.ir.graph import Placeholder, Tensor
from tecomp.runtime import arrays
from tecomp.runtime.array_rules import Role
from tecomp.runtime.arrays import Array
from tecomp.storage.definition import Definition
from tecomp.target import Target


class Caller:
    """Makes any call of one kernel, and teaches the native entry to make the next like it."""

    def __init__(self, definition: Definition, contract: Contract, target: Target) -> None:
        self._contract, self._target = contract, target
        self._parameters = Parameters(contract)
        self._hidden = {
            tensor: np.asarray(tensor.op.array) for tensor in contract.hidden if isinstance(tensor.op, Placeholder)
        }
        self.executable = Executable(definition, contract, target, self._hidden)
        self.attempt: Callable[..., Any] = self.executable.entry.function()

    @public
    def call(self, /, *args: Any, **named: Any) -> Any:
        form, given = self._parameters.match(args, named)
        result = self._attempt(form, given)
        if result is not NotImplemented:
            return result
        given |= {tensor: self._parameters.array(tensor, array) for tensor, array in self._hidden.items()}
        rules = self.executable.rules
        written = {tensor: given[tensor] for tensor, rule in rules.items() if rule.written and tensor in given}
        check_written(written, rules)
        usable = self._usable(given, written)
        # The native entry reads hidden inputs for itself, so it cannot be given stand-ins for them.
        is_native = all(usable[tensor] is given[tensor] for tensor in self._hidden)
        result = self._attempt(form, usable) if is_native else NotImplemented
        if result is NotImplemented:
            result = self._run(form, usable, is_native)
        for tensor, array in written.items():
            if usable[tensor] is not array:
                array[...] = usable[tensor]
        return result

    def measure(self, /, *args: Any, **named: Any) -> tuple[dict[Var, Any], int]:
        """The variables of a call, and the bytes in its arrays."""
        values = self._bind(self._hidden | self._given(args, named))
        sizes = [(self._contract.shape(tensor, values), tensor.dtype) for tensor in self._contract.arrays]
        return values, sum([math.prod(shape) * dtypes.itemsize(dtype) for shape, dtype in sizes])

    def prober(self, /, *args: Any, **named: Any) -> Callable[[bool], dict[Group, Reading]]:
        """`Executable.probe` for a call. Each run writes to copies, so all start from the same values."""
        given = self._given(args, named) | self._hidden
        self._check_target()
        values, rules = self._bind(given), self.executable.rules
        usable = self._usable(given, {})
        own = {tensor: usable[tensor] for tensor in rules.keys() & usable.keys()}
        own |= self._new_outputs(values)
        updated = {tensor: own[tensor] for tensor in self._contract.updates}
        own |= {tensor: np.empty_like(array, order="K") for tensor, array in updated.items()}

        def run(counting: bool) -> dict[Group, Reading]:
            for tensor, array in updated.items():
                own[tensor][...] = array
            return self.executable.probe(own, values, counting)

        return run

    def finish(self, /, *args: Any, **named: Any) -> None:
        """Wait for the calls that were made with these arguments. On a CPU they have ended already."""

    def _given(self, args: Any, named: Mapping[str, Any]) -> dict[Any, Any]:
        return self._parameters.match(args, named)[1]

    def _check_target(self) -> None:
        if obstacle := self._target.obstacle():
            raise LibraryError(f"{self._contract.name} was built for {self._target.text!r}, and {obstacle}")

    def _new_outputs(self, values: Mapping[Var, Any]) -> dict[Tensor, Array]:
        contract = self._contract
        return {x: arrays.new_output(contract.shape(x, values), dtypes.to_numpy(x.dtype)) for x in contract.outputs}

    def _bind(self, given: Mapping[Any, Any]) -> dict[Var, Any]:
        shapes = {item: value.shape for item, value in given.items() if isinstance(item, Tensor)}
        return self._contract.bind(shapes, {item: value for item, value in given.items() if isinstance(item, Var)})

    def _attempt(self, form: Form, given: Mapping[Any, Any]) -> Any:
        positional = [given[item] for item in self._parameters.positional[form.with_outputs]]
        keywords = self._contract.keywords
        return self.attempt(*positional, **{sys.intern(name): given[keywords[name]] for name in form.names})

    def _usable(self, given: Mapping[Any, Any], written: Mapping[Tensor, Array]) -> dict[Any, Any]:
        """The arguments and hidden inputs, with a stand-in for each array that compiled code cannot use in place."""
        usable, rules = dict(given), self.executable.rules
        for tensor in usable.keys() & rules.keys():
            array, dtype = usable[tensor], dtypes.to_numpy(tensor.dtype)
            if not arrays.is_addressable(array) or self._is_spoiled(tensor, array, written):
                is_read = rules[tensor].role is not Role.OUTPUT
                usable[tensor] = np.array(array, dtype, order="C") if is_read else arrays.new_output(array.shape, dtype)
        return usable

    def _is_spoiled(self, tensor: Tensor, array: Array, written: Mapping[Tensor, Array]) -> bool:
        """Whether the call could overwrite an input before it has read it."""
        rules = self.executable.rules
        return tensor not in written and any(
            arrays.may_overlap(array, other) and not (tensor in rules[by].overwrites and arrays.same(array, other))
            for by, other in written.items()
        )

    def _run(self, form: Form, usable: Mapping[Any, Any], is_native: bool) -> Any:
        contract = self._contract
        self._check_target()
        values = self._bind(usable)
        self.executable.load(form)
        result = self._attempt(form, usable) if is_native else NotImplemented
        if result is not NotImplemented:
            return result
        created = {} if form.with_outputs else self._new_outputs(values)
        given = {tensor: usable[tensor] for tensor in contract.arrays if tensor in usable}
        self.executable.run(form, given | created, values)
        results = tuple(created.values())
        return results[0] if len(results) == 1 else results or None
