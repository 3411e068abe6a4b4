"""The cache of object code, in memory and on disk.

On disk an entry is one file, named by its key and holding a digest, then the content. The digest covers the key too,
so an entry that is cut short, altered or renamed is a miss. No failure of the disk is an error: it costs a compile.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import llvmlite
import numpy as np

from tecomp import system
from tecomp.errors import public
from tecomp.runtime.files import replacing
from tecomp.runtime.recent import Recent

MAX_BYTES = 256 << 20
MAX_ENTRIES = 4096  # bounds the time of a sweep
SWEEP_ODDS = 32  # one write in this many sweeps the folder: trades overshoot for the time to list it

_DIGEST_BYTES = hashlib.sha256().digest_size
# The folder may be shared with other files, which are never touched.
_OURS = re.compile(r"\.?[0-9a-f]{64}\.tecomp(\.[0-9a-f]+\.tmp)?")


# Entries are kept in the process too, even if the disk cache is off: `jit` builds equal graphs again and again, and a
# Dask worker is sent the same function with every task.
_memory: Recent[bytes] = Recent(max_entries=1024, max_bytes=32 << 20)


def cached(key: Sequence[str], compile: Callable[[], bytes]) -> bytes:
    """The code stored under `key`, else that of `compile()`, which is then stored."""
    code = read(key)
    if code is None:
        code = compile()
        write(key, code)
    return code


def read(key: Iterable[str]) -> bytes | None:
    name = _name(key)
    if (content := _memory.get(name)) is not None:
        return content
    path = _path(name)
    if path is None:
        return None
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content = entry[_DIGEST_BYTES:]
    if entry[:_DIGEST_BYTES] != _seal(name, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # a sweep drops the least recently used
    return content


def write(key: Iterable[str], content: bytes) -> None:
    name = _name(key)
    _memory.put(name, content, len(content))
    path = _path(name)
    if path is None:
        return
    with contextlib.suppress(OSError):
        with replacing(path, mode=0o600) as temporary:
            temporary.write_bytes(_seal(name, content) + content)
        if name[0] % SWEEP_ODDS == 0 or len(content) > MAX_BYTES // MAX_ENTRIES:
            _sweep(path.parent, MAX_BYTES, MAX_ENTRIES)


@public
def clear_cache() -> None:
    """Delete the compiled code in the cache, on disk and in memory. Kernels that are already built keep working.

    >>> tecomp.clear_cache()
    """
    _memory.clear()
    with contextlib.suppress(OSError):
        _sweep(_folder(), 0, 0)


def disk_enabled() -> bool:
    return os.environ.get("TECOMP_CACHE", "").strip().lower() not in ("0", "false", "no", "off")


def _folder() -> Path:
    if chosen := os.environ.get("TECOMP_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return system.user_cache_folder() / "tecomp"


def _name(key: Iterable[str]) -> bytes:
    return hashlib.sha256(ascii([_compiler_digest(), *key]).encode()).digest()


def _path(name: bytes) -> Path | None:
    """An entry's file, unless the disk cache is off or another user could put code in its folder."""
    if not disk_enabled():
        return None
    folder = _folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder / f"{name.hex()}.tecomp" if system.is_private(folder) else None
    except OSError:
        return None


def _seal(name: bytes, content: bytes) -> bytes:
    return hashlib.sha256(name + content).digest()


def _sweep(folder: Path, max_bytes: int, max_entries: int) -> None:
    """Keep the most recently used entries that fit. What a killed writer left behind ages out with the rest."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):  # another process may be sweeping too
            status = (folder / name).stat()
            entries.append((status.st_mtime_ns, status.st_size, name))
    total = 0
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > max_bytes or count > max_entries:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


@functools.cache
def _compiler_digest() -> str:
    """Covers our own source and the versions of what it rests on. llvmlite's version fixes LLVM's."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__} {sys.version}".encode())
    package = os.path.dirname(os.path.dirname(__file__))
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".pyc", ".ll")):
                with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb") as source:
                    digest.update(name.encode() + b"\0" + source.read())
    return digest.hexdigest()


_compiler_digest()  # now, while the files are those that were imported: an upgrade may replace them later
