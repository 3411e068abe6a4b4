"""The thread pool (pool.ll) in this process: how many threads it has, and its life across `fork` and exit.

The allocator of scratch memory (scratch.ll) is loaded with it.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import numbers
import os
import warnings
from pathlib import Path, PurePosixPath

from tecomp.errors import ArgumentError, public
from tecomp.runtime.llvm import COMPILING, Library
from tecomp.runtime.shared import permanent_library

SOURCE = "".join([Path(__file__).with_name(name).read_text() for name in ("pool.ll", "scratch.ll")])
MAX_THREADS = 256  # the length of pool.ll's tables

_SERVICES = ("tecomp_parallel", "tecomp_block_size", "tecomp_allocate", "tecomp_release")
_CONTROLS = ("tecomp_threads", "tecomp_pool_stop", "tecomp_pool_resume")


class _Pool:
    """Its code is loaded when a kernel first needs it. Everything here changes under `COMPILING`."""

    def __init__(self) -> None:
        self._library: Library | None = None
        self._threads: int | None = None
        os.register_at_fork(before=self._stop, after_in_parent=self._resume, after_in_child=self._resume)

    @property
    def threads(self) -> int:
        if self._threads is None:
            self._threads = min(_from_environment() or usable_cores(), MAX_THREADS)
        return self._threads

    def resize(self, threads: int) -> None:
        self._stop()
        try:
            self._threads = threads
            self._publish()
        finally:
            self._resume()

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

    def _stop(self) -> None:
        """A child of `fork` gets no threads, so it must not inherit a pool that believes it has some."""
        COMPILING.acquire()
        self._control("tecomp_pool_stop")

    def _resume(self) -> None:
        self._control("tecomp_pool_resume")
        COMPILING.release()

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


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in this process's affinity mask, or fewer if a control group rations its CPU time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *[quota for folder in _control_groups(root) if (quota := _quota(folder))]])


def _control_groups(root: Path) -> list[Path]:
    """The folders of this process's groups and of all those above them, for both versions of cgroups."""
    mount = root / "sys/fs/cgroup"
    folders = []
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                folders += [mount / controllers / each for each in (group, *group.parents)]
    return folders


def _quota(folder: Path) -> int | None:
    """A group's share of CPU time, in cores, rounded up."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
            quota, period = [int(word) for name in names for word in (folder / name).read_text().split()]
            if quota > 0 and period > 0:
                return math.ceil(quota / period)
    return None
