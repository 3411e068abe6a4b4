"""All that tecomp asks of the operating system beyond portable Python. A port to another system begins here.

Native code needs POSIX too: threads in runtime/pool.ll, and signals in runtime/interrupts.ll.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path, PurePosixPath

if sys.platform not in ("linux", "darwin"):
    raise ImportError(f"tecomp needs Linux or macOS, but this system is {sys.platform}; on Windows, run it in WSL")


def _nothing() -> None:
    pass


def around_fork(
    *,
    before: Callable[[], object] = _nothing,
    in_parent: Callable[[], object] = _nothing,
    in_child: Callable[[], object],
) -> None:
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def cuda_library() -> ctypes.CDLL:
    """NVIDIA's driver. Raises OSError if there is none."""
    return ctypes.CDLL("libcuda.so.1")


def user_cache_folder() -> Path:
    """Where this user's programs keep their caches."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if os.path.isabs(base):
        return Path(base)
    return Path(os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache"))


def is_private(folder: Path) -> bool:
    """Whether no other user can write to it."""
    status = folder.stat()
    # Where the umask is 002, a user's own folders are writable by a group that holds that user alone.
    shared = status.st_mode & 0o002 or (status.st_mode & 0o020 and status.st_gid != os.getegid())
    return status.st_uid == os.geteuid() and not shared


def data_cache_bytes() -> dict[int, int]:
    """By level, where the system tells."""
    sizes = {}
    try:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            kind, level, size = [(folder / name).read_text().strip() for name in ("type", "level", "size")]
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) * 1024
    except (OSError, ValueError):
        return {}
    return sizes


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in this process's affinity mask, or fewer if a control group rations its CPU time.

    storage/export/cores.c does the same for an exported library.
    """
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
