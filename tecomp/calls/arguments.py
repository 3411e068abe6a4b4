"""A call's arguments, matched to a kernel's parameters, checked for kind, and made plain."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecomp.contract import Contract
from tecomp.errors import ArgumentError, ShapeError
from tecomp.ir import dtypes
from tecomp.ir.expr import Var
from tecomp.ir.graph import Tensor
from tecomp.runtime import arrays
from tecomp.runtime.array_rules import ArrayRule, Role
from tecomp.runtime.arrays import Array


class Form(NamedTuple):
    """One way to call a kernel."""

    with_outputs: bool
    names: tuple[str, ...]  # of the variables given by name, in the call's order


def parameters(contract: Contract, with_outputs: bool) -> tuple[Tensor | Var, ...]:
    return tuple([arg for arg in contract.args if with_outputs or arg not in contract.outputs])


class Parameters:
    """Takes calls apart for one kernel."""

    def __init__(self, contract: Contract, as_array: Callable[[Any], Array | None] = arrays.as_array) -> None:
        self._contract, self._as_array = contract, as_array
        self.positional = {with_outputs: parameters(contract, with_outputs) for with_outputs in (False, True)}

    def match(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Form, dict[Any, Any]]:
        """The call's form, and an exact ndarray, int or float for each tensor and variable that it gives."""
        contract = self._contract
        with_outputs = len(args) == len(contract.args)
        if len(args) != len(self.positional[with_outputs]):
            some, every = [
                f"{len(items)} ({', '.join([item.name for item in items])})" for items in self.positional.values()
            ]
            raise ArgumentError(
                f"{contract.name} takes either {some} arguments and returns new outputs, or {every} and fills them; "
                f"it was given {len(args)}"
            )
        given: dict[Any, Any] = {
            item: self._number(item, value) if isinstance(item, Var) else self.array(item, value)
            for item, value in zip(self.positional[with_outputs], args, strict=True)
        }
        names = []
        for name, value in named.items():
            var = self._keyword(name)
            number = self._number(var, value)
            if var not in given:
                given[var] = number
                names.append(name)
            elif repr(number) != repr(given[var]):  # NaN agrees with itself
                raise ShapeError(f"{contract.name} was given {name} twice: as {given[var]}, and by name as {number}")
        return Form(with_outputs, tuple(names)), given

    def array(self, tensor: Tensor, value: Any) -> Array:
        try:
            array = self._as_array(value)
        except ArgumentError as error:
            raise ArgumentError(f"{describe(tensor)}: {error}") from None
        contract = self._contract
        if array is None or (isinstance(value, np.generic) and tensor in (*contract.outputs, *contract.updates)):
            raise ArgumentError(f"{describe(tensor)} must be an array of {tensor.dtype}, not {type(value).__name__}")
        wanted = dtypes.to_numpy(tensor.dtype)
        if array.dtype.type is wanted.type:
            return array
        if array.dtype.name != tensor.dtype:
            raise ArgumentError(
                f"{describe(tensor)} must have dtype {tensor.dtype}, but the array has {array.dtype}; nothing is cast"
            )
        return array.view(wanted.newbyteorder(array.dtype.byteorder))  # C's `long long` for its `long`, say

    def _keyword(self, name: str) -> Var:
        contract = self._contract
        if name not in contract.keywords:
            shared = sum(var.name == name for var in contract.variables) > 1
            raise ArgumentError(
                f"{contract.name} has {'several variables' if shared else 'no variable'} named {name!r}; "
                f"it takes {', '.join(contract.keywords) or 'none'} by name, and arrays by position"
            )
        return contract.keywords[name]

    def _number(self, var: Var, value: Any) -> int | float:
        floating = dtypes.is_float(var.dtype)
        array = arrays.as_array(value)
        plain = array.item() if array is not None and not array.ndim and array.dtype.name in dtypes.ALL else value
        if not isinstance(plain, numbers.Real if floating else numbers.Integral):
            kind = "a real number" if floating else "an integer"
            raise ArgumentError(f"{var.name} of {self._contract.name} must be {kind}, not {type(value).__name__}")
        number: Any = plain
        if not _fits(number, var.dtype):
            shown = number if abs(number) < 2**1024 else "the number"  # Python refuses to print a huge integer
            raise ArgumentError(f"{var.name} of {self._contract.name} is {var.dtype}, and {shown} is out of its range")
        return dtypes.represent(float(number), var.dtype).real if floating else int(number)


def _fits(number: Any, dtype: str) -> bool:
    if not dtypes.is_float(dtype):
        least, greatest = dtypes.integer_range(dtype)
        return bool(least <= number <= greatest)
    try:
        return math.isinf(number) or not math.isinf(abs(dtypes.represent(float(number), dtype)))
    except OverflowError:
        return False


def describe(tensor: Tensor) -> str:
    """For messages: `B (model.py:12)`."""
    return f"{tensor.name} ({tensor.op.location})" if tensor.op.location else tensor.name


def check_written(written: Mapping[Tensor, Array], rules: Mapping[Tensor, ArrayRule]) -> None:
    """The rules that no copy could make up for."""
    nouns = {tensor: "output" if rules[tensor].role is Role.OUTPUT else "updated input" for tensor in written}
    for tensor, array in written.items():
        if arrays.overlaps_itself(array):
            raise ArgumentError(
                f"the array for {nouns[tensor]} {describe(tensor)} overlaps itself (shape {array.shape}, "
                f"strides {array.strides}), so its elements cannot hold different values"
            )
        if not array.flags.writeable:
            raise ArgumentError(f"the array for {nouns[tensor]} {describe(tensor)} is read-only")
    for first, second in itertools.combinations(written, 2):
        if arrays.overlap(written[first], written[second]):
            noun = nouns[first] if nouns[first] == nouns[second] else "result"
            raise ArgumentError(f"the arrays for {noun}s {describe(first)} and {describe(second)} overlap")
