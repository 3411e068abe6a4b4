"""Reading files, and writing them so that a reader sees the old one or the new one, never a part."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from tecomp.errors import ArgumentError, LibraryError


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"expected the path of a file, but got {path!r:.60}")
    return Path(os.fsdecode(path))


def read_file(path: object) -> bytes:
    try:
        return as_path(path).read_bytes()
    except OSError as error:
        raise LibraryError(f"cannot load {path}: {error.strerror}") from None


def write_files(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are on the disk."""
    try:
        with contextlib.ExitStack() as stack:
            for path, content in contents.items():
                with stack.enter_context(replacing(path)).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
    except OSError as error:
        raise LibraryError(f"cannot write {' and '.join(map(str, contents))}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """An empty file to fill, which takes the place of `path` if the block ends well. The umask applies to `mode`."""
    temporary = path.parent / f".{path.name[:128]}.{os.urandom(8).hex()}.tmp"
    temporary.touch(mode, exist_ok=False)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
