"""Loads interrupts.ll, through which Ctrl-C stops a kernel."""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
from pathlib import Path

from tecomp import system
from tecomp.runtime.llvm import COMPILING
from tecomp.runtime.shared import permanent_library, python_imports

_WATCH = "tecomp_watch"


def watch_address() -> int:
    """Of `int64 *watch(void)`, which gives what belongs in a frame's slot `INTERRUPT`."""
    with COMPILING:
        return _load()


def watch() -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_int64)(watch_address())())


@functools.cache
def _load() -> int:
    signals = importlib.import_module("_signal")  # `signal` wraps its functions in slower ones
    words = {
        "tecomp_main_thread": threading.main_thread().ident,
        "tecomp_getsignal": id(signals.getsignal),
        "tecomp_default_handler": id(signals.default_int_handler),
    }
    source = Path(__file__).with_name("interrupts.ll").read_text()
    library = permanent_library(source, [_WATCH, *words], python_imports(source))

    def fill(name: str, word: int | None) -> None:
        ctypes.c_void_p.from_address(library[name]).value = word

    for name, word in words.items():
        fill(name, word)
    system.around_fork(in_child=lambda: fill("tecomp_main_thread", threading.get_ident()))
    return library[_WATCH]
