"""Native code that all the kernels of a process share."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from tecomp.runtime.cache import cached
from tecomp.runtime.llvm import Library, compile_object
from tecomp.target import host_target

T = TypeVar("T")


def immortal(thing: T) -> T:
    """Keep an object even while the interpreter shuts down, when other threads may still run native code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def permanent_library(source: str, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
    """Compile LLVM IR for this CPU, or take it from the disk cache, and load it for good."""
    host = host_target()
    code = cached((host.triple, host.cpu, host.features, source), lambda: compile_object(source, host))
    return immortal(Library(code, exports, imports))


def python_imports(source: str) -> dict[str, int]:
    """The addresses of the functions of CPython that some LLVM IR names."""
    names = set(re.findall(r"@(Py(?!Array_)\w+)", source))
    return {name: ctypes.c_int64.from_buffer(ctypes.pythonapi[name]).value for name in names}
