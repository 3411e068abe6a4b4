"""Where a call's values lie in its frame (ir/frame.py).

One frame serves the three programs of a call: the binder, which solves and checks the sizes; a variant's guard, which
says whether the call is of its size class; and the variant itself.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tecomp.ir import dtypes, frame, make
from tecomp.ir.expr import ONE, Const, Expr, Load, Reinterpret, Var
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import Block, Buffer, Procedure, Store
from tecomp.runtime.arrays import Array, element_strides

ITSELF = frame.HEADER  # the frame's own address, through which the binder and the guards reach every slot
LONG = ITSELF + 1  # whether the work is long enough to give up the GIL
NOTES = ("layout", "low", "high")  # what the native entry notes about each array


class FrameLayout:
    """After `LONG` come the arrays' addresses, the variables, and every array's strides, sizes and notes."""

    def __init__(self, tensors: Sequence[Tensor], variables: Sequence[Var]) -> None:
        self.tensors, self.variables = tuple(tensors), tuple(variables)
        slots = itertools.count(LONG + 1)
        self.address = {tensor: next(slots) for tensor in tensors}
        self.variable = {var: next(slots) for var in variables}
        self.strides = {tensor: [next(slots) for _ in tensor.shape] for tensor in tensors}
        self.sizes = {tensor: [next(slots) for _ in tensor.shape] for tensor in tensors}
        self.notes = next(slots)
        self.words = self.notes + len(NOTES) * len(tensors)
        self._slots = Buffer("frame", dtypes.INDEX, (Const(self.words),), (ONE,), "argument")

    def load(self, slot: int, dtype: str = dtypes.INDEX) -> Expr:
        word = Load(self._slots, (Const(slot),))
        return make.cast(Reinterpret(word, "float64") if dtypes.is_float(dtype) else word, dtype)

    def store(self, slot: int, value: Expr) -> Store:
        if dtypes.is_float(value.dtype):
            value = Reinterpret(make.cast(value, "float64"), dtypes.INDEX)
        return Store(self._slots, (Const(slot),), make.cast(value, dtypes.INDEX))

    def scalar_program(self, name: str, body: Block) -> Procedure:
        """A program whose statements use `load` and `store`."""
        return Procedure(name, (self._slots,), body)

    def fitted(self, program: Procedure, strides: Mapping[Var, tuple[Tensor, int]]) -> Procedure:
        """A planned program, with its parameters moved to their slots here."""
        unused = Var("unused")
        slots = {self.strides[tensor][axis]: var for var, (tensor, axis) in strides.items()}
        params = [unused, unused, *program.params[: len(self.tensors) + len(self.variables)]]
        while slots:
            params.append(slots.pop(frame.HEADER + len(params), unused))
        return replace(program, params=tuple(params))

    def pack(self, arrays: Mapping[Tensor, Array], values: Mapping[Var, Any]) -> ctypes.Array[ctypes.c_int64]:
        """A frame for a variant and its guard."""
        words = (ctypes.c_int64 * self.words)()
        words[ITSELF] = ctypes.addressof(words)
        for tensor, array in arrays.items():
            words[self.address[tensor]] = array.ctypes.data
            for slot, stride in zip(self.strides[tensor], element_strides(array), strict=True):
                words[slot] = stride
        for var, slot in self.variable.items():
            value = values[var]
            words[slot] = struct.unpack("q", struct.pack("d", value))[0] if dtypes.is_float(var.dtype) else value
        return words

    def values(self, address: int) -> dict[Var, Any]:
        """The variables in the frame at `address`."""
        words = ctypes.string_at(address, 8 * self.words)
        return {
            var: dtypes.represent(
                struct.unpack_from("d" if dtypes.is_float(var.dtype) else "q", words, 8 * slot)[0], var.dtype
            )
            for var, slot in self.variable.items()
        }
