"""The thread pool (pool.ll) in this process: how many threads it has, and its life across `fork`.

Its choice for short jobs (pacing.ll) and the allocator of scratch memory (scratch.ll) are loaded with it.
"""

from __future__ import annotations

import ctypes
import numbers
import os
import time
import warnings
from pathlib import Path

from tecomp import system
from tecomp.errors import ArgumentError, public
from tecomp.runtime.llvm import COMPILING, Library
from tecomp.runtime.shared import permanent_library

SOURCE = "".join([Path(__file__).with_name(name).read_text() for name in ("pool.ll", "pacing.ll", "scratch.ll")])
MAX_THREADS = 256  # the length of pool.ll's tables

_SERVICES = ("tecomp_parallel", "tecomp_block_size", "tecomp_allocate", "tecomp_release", "tecomp_now")
_CONTROLS = ("tecomp_threads", "tecomp_pool_try_stop", "tecomp_pool_resume", "tecomp_pool_forget")
_PATIENCE = 0.001  # seconds between attempts to stop a busy pool


class _Pool:
    """Its code is loaded when a kernel first needs it. Everything here changes under `COMPILING`."""

    def __init__(self) -> None:
        self._library: Library | None = None
        self._threads: int | None = None
        self._stopped_for_fork = False
        system.around_fork(before=self._before_fork, in_parent=self._in_parent, in_child=self._in_child)

    @property
    def threads(self) -> int:
        if self._threads is None:
            self._threads = min(_from_environment() or system.usable_cores(), MAX_THREADS)
        return self._threads

    def resize(self, threads: int) -> None:
        """Waits for the job in hand, with no lock held, and open to Ctrl-C."""
        while True:
            with COMPILING:
                if self._try_stop():
                    try:
                        self._threads = threads
                        self._publish()
                    finally:
                        self._control("tecomp_pool_resume")
                    return
            time.sleep(_PATIENCE)

    def services(self) -> dict[str, int]:
        with COMPILING:
            if self._library is None:
                # An exported library hides these symbols; the JIT finds only visible ones.
                self._library = permanent_library(SOURCE.replace(" hidden ", " "), _SERVICES + _CONTROLS)
                self._publish()
            return {name: self._library[name] for name in _SERVICES}

    def _publish(self) -> None:
        if self._library is not None:
            ctypes.c_int64.from_address(self._library["tecomp_threads"]).value = self.threads

    def _before_fork(self) -> None:
        """Idle workers end, or Python would warn of a fork among threads. A job in hand is not waited for."""
        COMPILING.acquire()
        self._stopped_for_fork = self._try_stop()

    def _in_parent(self) -> None:
        if self._stopped_for_fork:
            self._control("tecomp_pool_resume")
        COMPILING.release()

    def _in_child(self) -> None:
        self._control("tecomp_pool_forget")
        COMPILING.release()

    def _try_stop(self) -> bool:
        return self._library is None or bool(ctypes.CFUNCTYPE(ctypes.c_int64)(self._library["tecomp_pool_try_stop"])())

    def _control(self, name: str) -> None:
        if self._library is not None:
            ctypes.CFUNCTYPE(None)(self._library[name])()


_POOL = _Pool()


def imports_for(code: bytes) -> dict[str, int]:
    """The addresses of the pool's functions, if this object code names any."""
    return _POOL.services() if any(name.encode() in code for name in _SERVICES) else {}


@public
def set_num_threads(n: int) -> None:
    """Let each kernel call use up to `n` threads, its caller included. No result depends on the number.

    More than 256 means 256.

    >>> before = tecomp.get_num_threads()
    >>> tecomp.set_num_threads(1)
    >>> tecomp.get_num_threads()
    1
    >>> tecomp.set_num_threads(before)
    """
    if not isinstance(n, numbers.Integral) or isinstance(n, bool) or n < 1:
        raise ArgumentError(f"the number of threads must be an integer of 1 or more, not {n!r}")
    _POOL.resize(min(int(n), MAX_THREADS))


@public
def get_num_threads() -> int:
    """How many threads a kernel call may use.

    Until `set_num_threads` is called, it is `TECOMP_NUM_THREADS`, else `OMP_NUM_THREADS`, else the number of cores
    that this process may use.

    >>> tecomp.get_num_threads() >= 1
    True
    """
    return _POOL.threads


def _from_environment() -> int | None:
    for name in ("TECOMP_NUM_THREADS", "OMP_NUM_THREADS"):
        text = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP lists one number for each nesting level
        if text.isdecimal() and int(text) > 0:
            return int(text)
        if text:
            warnings.warn(f"{name}={text} is ignored: it is not a positive integer", RuntimeWarning, stacklevel=1)
    return None
