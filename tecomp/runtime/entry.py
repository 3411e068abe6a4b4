"""The tables that lead the native entry (entry.ll), and the Python functions made of it.

A table is an array of 8-byte words. Tables are only ever added, and each is linked in once it is complete, so a
call in another thread sees each of them whole or not at all.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tecomp.errors import public
from tecomp.ir import dtypes, frame
from tecomp.ir.expr import Var
from tecomp.ir.graph import Tensor
from tecomp.runtime import arrays, frames, interrupts
from tecomp.runtime.array_rules import ArrayRule, Role
from tecomp.runtime.callbacks import Callbacks
from tecomp.runtime.frames import CallFrame
from tecomp.runtime.llvm import COMPILING
from tecomp.runtime.ndarray import NDArray
from tecomp.runtime.shared import immortal, permanent_library, python_imports

MAX_FRAME_WORDS = 16_384  # the frame is on the stack of the calling thread, which may be small

_OBJECTS = {
    "ndarray": np.ndarray, "wrapper": NDArray, "int": int, "float": float, "none": None,
    "not_implemented": NotImplemented,
}  # fmt: skip
_RECORDS = {
    "kernel": "forms tensors tensor_count output_count written_count hidden frame_words".split(),
    "form": "next positional named names parameters parameter_count allocates binder run".split(),
    "tensor": "is_tensor dtype shift rank written address strides sizes notes overwrites".split(),
    "number": "is_tensor floating least greatest slot".split(),
    "notes": list(frames.NOTES),
    "objects": list(_OBJECTS),
}

_HEAD = object.__basicsize__ // 8  # what every object begins with, which is longer in free-threaded Python
# Offsets are in words. `_structures_match` holds them against real objects.
_CONSTANTS = {
    **{f"{record}.{field}": word for record, fields in _RECORDS.items() for word, field in enumerate(fields)},
    **{f"{record}.words": len(fields) for record, fields in _RECORDS.items()},
    "python.type": _HEAD - 1, "python.length": _HEAD, "python.first_slot": _HEAD,
    "python.items": tuple.__basicsize__ // 8,
    "ndarray.data": _HEAD, "ndarray.rank": _HEAD + 1, "ndarray.shape": _HEAD + 2, "ndarray.strides": _HEAD + 3,
    "ndarray.dtype": _HEAD + 5, "ndarray.flags": _HEAD + 6,
    "flags.contiguous": 0x1, "flags.aligned": 0x100, "flags.behaved": 0x500,
    "dtype.type": _HEAD, "dtype.order_byte": 8 * _HEAD + 10,
    "dtype.swapped": ord(np.dtype("int32").newbyteorder().byteorder),
    "layout.dense": frames.DENSE, "layout.general": frames.GENERAL,
    "frame.itself": frames.ITSELF, "frame.long": frames.LONG, "frame.interrupt": frame.INTERRUPT,
    "output.large": arrays.LARGE_BYTES, "output.alignment": arrays.ALIGNMENT,
}  # fmt: skip
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}  # places in NumPy's C interface
_FASTCALL_WITH_KEYWORDS = 0x82


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p), ("function", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)
    )  # fmt: skip


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    """Prototypes on `ctypes.pythonapi` itself are shared with every other package."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _word(address: int, word: int, kind: Any = ctypes.c_int64) -> Any:
    return kind.from_address(address + 8 * word).value


def _structures_match() -> bool:
    """Whether CPython and NumPy lay their objects out as entry.ll expects. No pointer is followed on trust."""
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        return False
    array = np.empty((3, 5), np.dtype("int32").newbyteorder())[:, ::2]
    wrapper, pair = NDArray((1,), "int32"), (None, array)

    def field(thing: object, name: str, kind: Any = ctypes.c_int64) -> Any:
        return _word(id(thing), _CONSTANTS[name], kind)

    return bool(
        field(array, "python.type") == id(np.ndarray)
        and field(wrapper, "python.first_slot") == id(wrapper._array)
        and (field(pair, "python.length"), field(pair, "python.items")) == (2, id(None))
        and (field(array, "ndarray.data"), field(array, "ndarray.dtype")) == (array.ctypes.data, id(array.dtype))
        and field(array, "ndarray.rank", ctypes.c_int) == 2
        and field(array, "ndarray.flags", ctypes.c_int) == array.flags.num == _CONSTANTS["flags.behaved"]
        and field(array.dtype, "dtype.type") == id(np.int32)
        and ctypes.c_int8.from_address(id(array.dtype) + _CONSTANTS["dtype.order_byte"]).value
        == _CONSTANTS["dtype.swapped"]
        and [_word(field(array, "ndarray.shape"), axis) for axis in (0, 1)] == [3, 3]
        and [_word(field(array, "ndarray.strides"), axis) for axis in (0, 1)] == [20, 8]
    )


@functools.cache
def _method() -> _MethodDef | None:
    """The entry as CPython describes a built-in function, or None if it cannot work in this interpreter."""
    if not _structures_match():
        return None
    template = Path(__file__).with_name("entry.ll").read_text()
    source = re.sub(r"\$(\w+\.\w+)", lambda match: str(_CONSTANTS[match[1]]), template)
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = _python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, None)
    imports = {name: _word(table, place) for name, place in _NUMPY_FUNCTIONS.items()}
    imports |= {**python_imports(source), "tecomp_watch": interrupts.watch_address()}
    library = permanent_library(source, ["tecomp_entry", "tecomp_objects"], imports)
    (ctypes.c_int64 * len(_OBJECTS)).from_address(library["tecomp_objects"])[:] = list(map(id, _OBJECTS.values()))
    return immortal(_MethodDef(b"kernel", library["tecomp_entry"], _FASTCALL_WITH_KEYWORDS, None))


_new_function = _python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def _decline(*args: Any, **named: Any) -> Any:
    return NotImplemented


def _serving(
    callbacks: Callable[[], Callbacks], entry: Callable[..., Any], fallback: Callable[..., Any]
) -> Callable[..., Any]:
    """Such an entry takes the address for the frame's slot `CALLBACK` before the arguments."""

    @public
    def call(*args: Any, **named: Any) -> Any:
        result = callbacks().during(lambda address: entry(address, *args, **named))
        return fallback(*args, **named) if result is NotImplemented else result

    return call


class Entry:
    """One kernel's tables. `fail(frame address, status)` raises the error of a program that returned `status`.

    If the program has stages in Python, `callbacks` makes what serves them for one call.
    """

    def __init__(
        self,
        slots: CallFrame,
        hidden: Mapping[Tensor, Any],
        fail: Callable[[int, int], NoReturn],
        callbacks: Callable[[], Callbacks] | None,
    ) -> None:
        self._slots, self._fail, self._callbacks = slots, fail, callbacks
        self._kept: list[object] = []  # everything that a table points to
        with COMPILING:
            self._method = _method() if slots.words <= MAX_FRAME_WORDS else None
        self._tensors: dict[Tensor, int] = {}
        self._hidden = hidden
        self._kernel = np.zeros(len(_RECORDS["kernel"]), np.int64)

    @property
    def available(self) -> bool:
        return self._method is not None

    def function(self, fallback: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """The entry as a Python function. A call that it declines goes to `fallback`, or gives `NotImplemented`."""
        if self._method is None:
            return fallback or _decline
        state = (self._kernel, None if self._callbacks else fallback, self._fail, self._kept)
        function: Callable[..., Any] = _new_function(ctypes.addressof(self._method), state, None)
        return _serving(self._callbacks, function, fallback or _decline) if self._callbacks else function

    def add_form(
        self,
        rules: Mapping[Tensor, ArrayRule],
        positional: Sequence[Tensor | Var],
        named: Mapping[str, Var],
        allocates: bool,
        procedures: tuple[int, int],
        owner: object,
    ) -> None:
        """Take calls with these arguments. `owner` keeps `procedures`, the binder and the program, loaded."""
        if not self._tensors:
            self._describe_tensors(rules)
        leading = [self._number("int64", frame.CALLBACK)] if self._callbacks else []
        parameters = leading + [
            self._number(item.dtype, self._slots.variable[item]) if isinstance(item, Var) else self._tensors[item]
            for item in (*positional, *named.values(), *self._hidden)
        ]
        self._kept.append(owner)
        form = self._record(
            "form", next=self._kernel[_CONSTANTS["kernel.forms"]], positional=len(leading) + len(positional),
            named=len(named), names=self._objects(map(sys.intern, named)), allocates=allocates, binder=procedures[0],
            run=procedures[1], parameters=self._table(parameters), parameter_count=len(parameters),
        )  # fmt: skip
        with threading.Lock():  # a fence, for Python with no GIL
            pass
        self._set(forms=form)

    def _describe_tensors(self, rules: Mapping[Tensor, ArrayRule]) -> None:
        """Not before the first call: a bfloat16 kernel can be built and exported with no NumPy dtype for it."""
        slots, ordered = self._slots, sorted(rules.values(), key=lambda rule: rule.role)
        for rule in reversed(ordered):  # an output's record points to those of inputs
            tensor, dtype = rule.tensor, dtypes.to_numpy(rule.tensor.dtype)
            self._kept.append(dtype)
            self._tensors[tensor] = self._record(
                "tensor", is_tensor=True, dtype=id(dtype), shift=rule.itemsize.bit_length() - 1,
                rank=len(tensor.shape), written=rule.written, address=slots.address[tensor],
                strides=min(slots.strides[tensor], default=0), sizes=min(slots.sizes[tensor], default=0),
                notes=slots.notes[tensor], overwrites=self._table([*[self._tensors[x] for x in rule.overwrites], 0]),
            )  # fmt: skip
        self._set(
            tensors=self._table([self._tensors[rule.tensor] for rule in ordered]), tensor_count=len(ordered),
            output_count=sum([rule.role is Role.OUTPUT for rule in ordered]),
            written_count=sum([rule.written for rule in ordered]),
            hidden=self._objects(self._hidden.values()), frame_words=slots.words,
        )  # fmt: skip

    def _number(self, dtype: str, slot: int) -> int:
        floating = dtypes.is_float(dtype)
        least, greatest = (0, 0) if floating else dtypes.integer_range(dtype)
        greatest = min(greatest, 2**63 - 1)
        return self._record("number", is_tensor=False, floating=floating, least=least, greatest=greatest, slot=slot)

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._kernel[_CONSTANTS[f"kernel.{name}"]] = value

    def _record(self, kind: str, **fields: int) -> int:
        return self._table([fields[name] for name in _RECORDS[kind]])

    def _objects(self, objects: Iterable[object]) -> int:
        kept = tuple(objects)
        self._kept.append(kept)
        return self._table(list(map(id, kept)))

    def _table(self, words: Sequence[int]) -> int:
        table = np.array(words, np.int64)
        self._kept.append(table)
        return table.ctypes.data
