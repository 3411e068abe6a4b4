"""Writing a file so that a reader sees the old one or the new one, never a part."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """An empty file to fill, which takes the place of `path` if the block ends well. The umask applies to `mode`."""
    temporary = path.with_name(f".{path.name[:128]}.{os.urandom(8).hex()}.tmp")
    temporary.touch(mode, exist_ok=False)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
