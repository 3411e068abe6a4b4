"""Where values lie in frames (ir/frame.py): that of a kernel's call, and those that its program passes to functions."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tecomp.ir import dtypes, frame, make
from tecomp.ir.expr import ONE, ZERO, Const, Expr, Load, Reinterpret, Var
from tecomp.ir.function import Function
from tecomp.ir.graph import Tensor
from tecomp.ir.loops import Block, Buffer, Clock, OwnFrame, Procedure, Store
from tecomp.runtime.arrays import Array, element_strides, layout_of

if TYPE_CHECKING:
    from tecomp.lowering.arguments import Layout

ITSELF = frame.HEADER  # the frame's own address, through which the binder and the program reach every slot
LONG = ITSELF + 1  # whether the work is long enough to give up the GIL
NOTES = ("layout", "low", "high")  # what the native entry notes about each array
DENSE, GENERAL = -1, -2  # in a slot, any other layout is its axis of unit stride


def layout_code(layout: Layout) -> int:
    return DENSE if layout == "dense" else layout[0] if layout else GENERAL


def as_word(value: Expr) -> Expr:
    """The int64 that a slot holds for it."""
    if dtypes.is_float(value.dtype):
        return Reinterpret(make.cast(value, "float64"), dtypes.INDEX)
    return make.cast(value, dtypes.INDEX)


def _read(address: int, slot: int, dtype: str = dtypes.INDEX) -> Any:
    kind = ctypes.c_double if dtypes.is_float(dtype) else ctypes.c_int64
    return dtypes.represent(kind.from_address(address + 8 * slot).value, dtype)


class CallFrame:
    """Serves the binder, which solves and checks a call's sizes, and then the program.

    After `LONG` come the arrays' addresses, the variables, and every array's strides, sizes and notes. Last, for
    the message of a failure, the program keeps the `inner` variables there, which loops and data define.
    """

    def __init__(self, tensors: Sequence[Tensor], variables: Sequence[Var], inner: Sequence[Var]) -> None:
        self.tensors, self.variables = tuple(tensors), tuple(variables)
        slots = itertools.count(LONG + 1)
        self.address = {tensor: next(slots) for tensor in tensors}
        self.variable = {var: next(slots) for var in variables}
        self.strides = {tensor: [next(slots) for _ in tensor.shape] for tensor in tensors}
        self.sizes = {tensor: [next(slots) for _ in tensor.shape] for tensor in tensors}
        first = next(slots)
        self.notes = {tensor: first + len(NOTES) * number for number, tensor in enumerate(tensors)}
        self.layout = {tensor: slot + NOTES.index("layout") for tensor, slot in self.notes.items()}
        self.inner = {var: slot for slot, var in enumerate(inner, first + len(NOTES) * len(tensors))}
        self.words = first + len(NOTES) * len(tensors) + len(inner)
        self._slots = Buffer("frame", dtypes.INDEX, (Const(self.words),), (ONE,), "argument")

    def load(self, slot: int, dtype: str = dtypes.INDEX) -> Expr:
        word = Load(self._slots, (Const(slot),))
        return make.cast(Reinterpret(word, "float64") if dtypes.is_float(dtype) else word, dtype)

    def store(self, slot: int, value: Expr) -> Store:
        return Store(self._slots, (Const(slot),), as_word(value))

    def procedure(self, name: str, body: Block, buffers: Sequence[Buffer] = ()) -> Procedure:
        """Its statements may use `load` and `store`. If given `buffers` for the arrays, those and the variables too."""
        return Procedure(
            name, (self._slots, Var("long"), *buffers, *self.variables) if buffers else (self._slots,), body
        )

    def own_copy(self) -> OwnFrame:
        return OwnFrame(self._slots)

    def clock(self, slot: int) -> Clock:
        return Clock(self._slots, slot)

    def pack(
        self, arrays: Mapping[Tensor, Array], values: Mapping[Var, Any], spare: int = 0
    ) -> ctypes.Array[ctypes.c_int64]:
        """A frame for the program, followed by `spare` words."""
        words = (ctypes.c_int64 * (self.words + spare))()
        words[ITSELF] = ctypes.addressof(words)
        for tensor, array in arrays.items():
            words[self.address[tensor]], words[self.layout[tensor]] = array.ctypes.data, layout_code(layout_of(array))
            for slot, stride in zip(self.strides[tensor], element_strides(array), strict=True):
                words[slot] = stride
        for var, slot in self.variable.items():
            value = values[var]
            words[slot] = struct.unpack("q", struct.pack("d", value))[0] if dtypes.is_float(var.dtype) else value
        return words

    def values(self, address: int) -> dict[Var, Any]:
        """The variables in the frame at `address`."""
        return {var: _read(address, slot, var.dtype) for var, slot in (self.variable | self.inner).items()}


class FunctionFrame:
    """After the header come the addresses of a function's arrays, and then the parameters `scalars`.

    Those are its variables, each array's layout, each array's strides (unset if it is dense), and, if it has
    callbacks, the number of its first.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self.layouts = [Var(f"{tensor.name}.layout") for tensor in function.arrays]
        self.strides = function.strides
        self.first_callback = Var("callback")
        self.scalars = self.arranged(function.variables, self.layouts, self.strides, self.first_callback)

    def arranged(
        self, variables: Sequence[Any], layouts: Sequence[Any], strides: Sequence[Sequence[Any]], first_callback: Any
    ) -> tuple[Any, ...]:
        """In the order of `scalars`."""
        return (*variables, *layouts, *itertools.chain(*strides), *[first_callback] * bool(self._function.callbacks))

    def has_layouts(self, layouts: Sequence[Layout]) -> Expr:
        pairs = zip(self.layouts, layouts, strict=True)
        differences = [make.binary("xor", var, layout_code(layout)) for var, layout in pairs]
        return make.eq(functools.reduce(functools.partial(make.binary, "or"), differences), ZERO)

    def read(self, address: int) -> tuple[dict[Var, Any], tuple[Layout, ...]]:
        """The variables and the strides, and the layouts, in the frame at `address`."""
        slots = itertools.count(frame.HEADER + len(self._function.arrays))
        values = {var: _read(address, next(slots), var.dtype) for var in self._function.variables}
        codes = [_read(address, next(slots)) for _ in self.layouts]
        values |= {var: _read(address, next(slots)) for var in itertools.chain(*self.strides)}
        return values, tuple(["dense" if code == DENSE else () if code == GENERAL else (code,) for code in codes])
