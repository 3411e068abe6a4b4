"""The table through which compiled programs reach one function's variants (ir/frame.py)."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable

from tecomp.runtime.shared import immortal

_compilers: dict[int, weakref.WeakMethod[Callable[[int], None]]] = {}  # by the address of a table
_failures: dict[int, BaseException] = {}  # by thread; one cannot cross compiled code, so it waits until that returns


def _missing(table: int, frame: int) -> None:
    try:
        add_variant = _compilers[table]()
        assert add_variant is not None
        add_variant(frame)
    except BaseException as error:
        _failures[threading.get_ident()] = error


_MISSING = immortal(ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_missing))


def compilation_failure() -> BaseException:
    """Why this thread's call ended with `NOT_COMPILED`. Only a signal can strike where `_missing` does not catch."""
    thread = threading.get_ident()
    if thread not in _failures:  # then it was a worker of the pool that needed the variant
        thread = next(iter(_failures), thread)
    return _failures.pop(thread, KeyboardInterrupt())


class VariantTable:
    """When no variant takes a call, the method `add_variant` is given the address of the call's frame.

    Variants are only ever added, so a call in another thread sees each of them whole or not at all.
    """

    def __init__(self, add_variant: Callable[[int], None]) -> None:
        self._words = (ctypes.c_int64 * 2)(0, ctypes.c_int64.from_buffer(_MISSING).value)
        self.address = ctypes.addressof(self._words)
        self._kept: list[object] = []
        _compilers[self.address] = weakref.WeakMethod(add_variant)
        weakref.finalize(self, _compilers.pop, self.address, None).atexit = False

    def add(self, procedure: int, owner: object) -> None:
        """`owner` keeps the code at `procedure` loaded. One thread at a time may add."""
        fence = threading.Lock()  # programs read the table without the GIL, so the record must be visible first
        with fence:
            record = (ctypes.c_int64 * 2)(self._words[0], procedure)
            self._kept += [record, owner]
        with fence:
            self._words[0] = ctypes.addressof(record)
